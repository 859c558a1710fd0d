"""One replica's memory of the members' requests, from which it writes its heartbeat."""

import math
from dataclasses import dataclass, field

from msgspec.structs import replace

from proxy.members.core import durations
from proxy.members.core.facts import Sighting
from proxy.members.core.state import MAX_MEMBERS, Definition, Phase, Pod, Ring, key_of, same_lease
from proxy.members.core.traffic import Traffic

_MOST_LISTS = 8
_MOST_SCOPES = 256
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
    """The time of its last request that counts as a sign of life."""
    scopes: set[tuple[str, str]] = field(default_factory=set)


class Witness:
    def __init__(self) -> None:
        self.ring = Ring()
        self._seen: dict[str, _Seen] = {}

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

    def note_lease(self, who: Applicant, holder: str, seconds: int, now: float) -> None:
        """`holder` is a digest of the Lease, a space, and a digest of the identity."""
        if seen := self._note(who, now):
            known = self.ring.members.get(who.key)
            first = (known.holder if known else "") or seen.sighting.holder or holder
            if same_lease(holder, first):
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

    def note_other_request(self, who: Applicant, now: float) -> None:
        """Any request shows that a Pod which is still starting up is alive."""
        member = self.ring.members.get(who.key)
        if member and member.phase is Phase.WAITING and who.pod and (seen := self._note(who, now)):
            seen.heard_at = now

    def note_hint(self, who: Applicant, hint: str, now: float, *, asks: bool) -> bool:
        """Return whether the hint is new. A member that `asks` for its Lease in vain is alive."""
        known = who.key in self._seen or who.key in self.ring.members
        if not ((asks or known) and (seen := self._note(who, now))):
            return False
        earlier, seen.sighting = seen.sighting, replace(seen.sighting, hint=hint[:_LONGEST_HINT])
        seen.heard_at = now if asks else seen.heard_at
        return seen.sighting != earlier

    def note_read(
        self, who: Applicant, scope: tuple[str, str] | None, now: float, *, resumes: bool
    ) -> None:
        """`scope` is a type and a namespace, if the member may list all of that."""
        if not (seen := self._note(who, now)):
            return
        member, sighting = self.ring.members.get(who.key), seen.sighting
        # A leader's informers go on after its election has stopped, so they prove nothing.
        leads = who.definition.elects and member and member.phase is not Phase.WAITING
        # But the next process in the Pod of a member that has gone may list before it elects.
        starts_again = member and member.phase is Phase.GONE and who.pod and not resumes
        if not leads or starts_again or (resumes and member and member.predates_view):
            seen.heard_at = now
        if scope and len(seen.scopes) < _MOST_SCOPES:
            seen.scopes.add(scope)
        if not (member and member.has_read):
            listed = [] if resumes else [scope[0] if scope else ""]
            lists = tuple(sorted({*sighting.lists, *listed})[:_MOST_LISTS])
            seen.sighting = replace(sighting, lists=lists, resumes=sighting.resumes or resumes)

    def note_caches_filling(self, traffic: Traffic, now: float) -> None:
        """A waiting member is alive while it is being sent its objects, however long that takes."""
        for key, member in self.ring.members.items():
            if member.phase is Phase.WAITING and (seen := self._seen.get(key)):
                reads = traffic.own_reads(key, member.epoch)
                if any(read.is_probed or not read.is_streaming for read in reads):
                    seen.heard_at = now

    def quiet(self, key: str, now: float) -> float:
        seen = self._seen.get(key)
        return now - seen.heard_at if seen and seen.heard_at is not None else math.inf

    def definitions(self) -> dict[str, Definition]:
        return {seen.sighting.definition: seen.definition for seen in self._seen.values()}

    def scopes(self) -> tuple[tuple[str, str], ...]:
        return tuple(sorted(set().union(*(it.scopes for it in self._seen.values())))[:_MOST_SCOPES])

    def sightings(self, traffic: Traffic, now: float) -> dict[str, Sighting]:
        def sighting(key: str, seen: _Seen) -> Sighting:
            reads = traffic.own_reads(key, seen.sighting.epoch)
            watched = [read.resource for read in reads if read.is_watch and read.resource]
            return replace(
                seen.sighting,
                quiet=None if seen.heard_at is None else round(now - seen.heard_at, 2),
                watches=tuple(sorted(set(watched))),
                watch_count=len(watched),
                awaited=traffic.awaited(key, seen.sighting.epoch),
            )

        return {key: sighting(key, seen) for key, seen in self._seen.items()}

    def _note(self, who: Applicant, now: float) -> _Seen | None:
        member = self.ring.members.get(who.key)
        if who.key not in self._seen:
            if not member and len(self._seen) >= MAX_MEMBERS:
                return None
            sighting = Sighting(who.name, who.pod, who.digest, member.epoch if member else 0)
            self._seen[who.key] = _Seen(sighting, who.definition, now)
        seen = self._seen[who.key]
        if seen.sighting.definition != who.digest:
            seen.sighting = replace(seen.sighting, definition=who.digest)
            seen.definition = who.definition
        seen.asked_at = now
        return seen
