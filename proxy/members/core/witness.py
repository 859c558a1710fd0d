"""One replica's memory of the members' requests, from which it writes its heartbeat."""

import math
from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from proxy.members.core import durations
from proxy.members.core.facts import Heartbeat, Sighting
from proxy.members.core.state import MAX_MEMBERS, Definition, Phase, Pod, Ring, key_of, same_lease

_MOST_LISTS = 8
_LONGEST_HINT = 400


@dataclass(frozen=True, slots=True)
class Applicant:
    """The sender of a request, which may or may not be in the ring yet."""

    name: str
    pod: Pod | None
    digest: str
    definition: Definition

    @property
    def key(self) -> str:
        return key_of(self.name, self.pod)


@dataclass(slots=True)
class _Seen:
    sighting: Sighting
    definition: Definition
    asked_at: float
    heard_at: float | None = None
    watches: Counter[str] = field(default_factory=Counter)


class Witness:
    def __init__(self) -> None:
        self.ring = Ring()
        self.cleared: dict[str, int] = {}
        self.trusted_until = -math.inf
        """Until then, no share that this replica's ring shows as worked can go to another."""
        self._seen: dict[str, _Seen] = {}
        self._sent: Heartbeat | None = None
        self._sent_at = -math.inf

    @property
    def idle(self) -> bool:
        return not (self.ring.in_use or self._seen)

    def follow(self, ring: Ring, now: float) -> None:
        """Forget what was seen of processes that have ended, or were never let in."""
        self.ring = ring
        for key, seen in list(self._seen.items()):
            epoch = ring.members[key].epoch if key in ring.members else 0
            if epoch and not seen.sighting.epoch:
                seen.sighting = replace(seen.sighting, epoch=epoch)
            forgotten = not epoch and now > seen.asked_at + durations.TIMEOUT
            if epoch != seen.sighting.epoch or forgotten:
                del self._seen[key]
        free = {key: member.free_since for key, member in ring.members.items()}
        self.cleared = {key: at for key, at in self.cleared.items() if free.get(key) == at}

    def note_lease(self, who: Applicant, holder: str, seconds: int, now: float) -> None:
        """`holder` is a digest of the Lease, a space, and a digest of the identity."""
        if seen := self._note(who, now):
            known = self.ring.members.get(who.key)
            if same_lease(
                holder, (known.holder if known else "") or seen.sighting.holder or holder
            ):
                seen.sighting = replace(
                    seen.sighting, holder=holder, lease_seconds=seconds, hint=""
                )
            seen.heard_at = now

    def note_look_at_lease(self, who: Applicant, now: float) -> None:
        """Outside a Pod, this is all that is heard while a new process outwaits the old Lease."""
        member = self.ring.members.get(who.key)
        works = member and member.phase is Phase.WORKING
        if works and not who.pod and (seen := self._note(who, now)):
            seen.heard_at = now

    def note_hint(self, who: Applicant, hint: str, now: float, *, asks: bool) -> bool:
        """Return whether it is news. One that `asks` for its Lease in vain still lives."""
        known = who.key in self._seen or who.key in self.ring.members
        if not ((asks or known) and (seen := self._note(who, now))):
            return False
        earlier, seen.sighting = seen.sighting, replace(seen.sighting, hint=hint[:_LONGEST_HINT])
        seen.heard_at = now if asks else seen.heard_at
        return seen.sighting != earlier

    def note_read(self, who: Applicant, resource: str, now: float, *, resumes: bool) -> None:
        if not (seen := self._note(who, now)):
            return
        member, sighting = self.ring.members.get(who.key), seen.sighting
        # A leader's informers go on after its election has stopped, so they prove nothing.
        leads = who.definition.elects and member and member.phase is not Phase.WAITING
        if not leads or (resumes and member and member.stranger):
            seen.heard_at = now
        if not (member and member.has_read):
            lists = sorted({*sighting.lists, *([] if resumes else [resource])})[:_MOST_LISTS]
            seen.sighting = replace(
                sighting, lists=tuple(lists), resumes=sighting.resumes or resumes
            )

    def watches_of(self, key: str) -> Counter[str]:
        """By type, for the caller to keep up. It is dropped with the process that it belongs to."""
        return self._seen[key].watches if key in self._seen else Counter()

    def quiet(self, key: str, now: float) -> float:
        seen = self._seen.get(key)
        return now - seen.heard_at if seen and seen.heard_at is not None else math.inf

    def heartbeat(
        self, address: str, filed: tuple[str, Definition] | None, now: float
    ) -> Heartbeat:
        """`filed` is the view in this replica's file, with its digest."""
        offered = {seen.sighting.definition: seen.definition for seen in self._seen.values()}
        offered.update([filed] if filed else [])
        return Heartbeat(
            address=address,
            definition=filed[0] if filed else "",
            definitions={k: v for k, v in offered.items() if v != self.ring.definitions.get(k)},
            sightings={key: _sighting(seen, now) for key, seen in self._seen.items()},
            cleared=dict(self.cleared),
        )

    def is_due(self, heartbeat: Heartbeat, now: float) -> bool:
        return now >= self._sent_at + durations.BEAT or self._news(heartbeat) != self._sent

    def note_stored(self, heartbeat: Heartbeat, sent_at: float) -> None:
        """Call this once the heartbeat has come back on the watch that also brings the ring."""
        self._sent, self._sent_at = self._news(heartbeat), sent_at
        self.trusted_until = sent_at + durations.TRUST

    def _news(self, heartbeat: Heartbeat) -> Heartbeat:
        """How long a member has been quiet is news only when that passes its timeout."""

        def coarse(key: str, sighting: Sighting) -> Sighting:
            member = self.ring.members.get(key)
            timeout = self.ring.timeout(member) if member else durations.TIMEOUT
            return replace(
                sighting, quiet=sighting.quiet is None or sighting.quiet >= timeout, watch_count=0
            )

        return replace(
            heartbeat, sightings={k: coarse(k, s) for k, s in heartbeat.sightings.items()}
        )

    def _note(self, who: Applicant, now: float) -> _Seen | None:
        member = self.ring.members.get(who.key)
        if who.key not in self._seen:
            if not member and len(self._seen) >= MAX_MEMBERS:
                return None
            sighting = Sighting(who.name, who.pod, who.digest, member.epoch if member else 0)
            self._seen[who.key] = _Seen(sighting, who.definition, now)
        seen = self._seen[who.key]
        if seen.sighting.definition != who.digest:
            seen.sighting, seen.definition = (
                replace(seen.sighting, definition=who.digest),
                who.definition,
            )
        seen.asked_at = now
        return seen


def _sighting(seen: _Seen, now: float) -> Sighting:
    quiet = None if seen.heard_at is None else round(now - seen.heard_at, 2)
    return replace(
        seen.sighting,
        quiet=quiet,
        watches=tuple(sorted(+seen.watches)),
        watch_count=seen.watches.total(),
    )
