"""The next ring while a step works on it, and what the facts say of each member."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from msgspec.structs import replace

from proxy.members.core import durations
from proxy.members.core.facts import (
    AnnounceRefusal,
    Copy,
    Effect,
    Facts,
    Heartbeat,
    PodState,
    Sighting,
)
from proxy.members.core.phases import NEXT_PHASE, Change
from proxy.members.core.state import Cause, Definition, Ending, Member, Phase, Ring, Share, overlap

Since = Mapping[Hashable, float]
"""When each condition that still holds was first seen."""


class Timer(Enum):
    """The conditions whose duration matters. See `Draft.lasted`."""

    ACTIVE = auto()
    AUDIENCE = auto()
    BLIND = auto()
    CLEARED = auto()
    CONTAINER_EXITED = auto()
    EVICTING = auto()
    GAP = auto()
    HEARING = auto()
    HEIR_WAITS = auto()
    HUNG_UP = auto()
    IN_PHASE = auto()
    KNOWN = auto()
    LAST_READY = auto()
    NOT_STEADY = auto()
    POD_UNKNOWN = auto()
    POPULATION = auto()
    PROBATION = auto()
    STALLED = auto()
    STARTING = auto()
    UNEVEN = auto()
    UNOWNED = auto()
    WORKLOAD_EMPTY = auto()


@dataclass(frozen=True, slots=True)
class Signs:
    """All replicas' sightings of one process, taken together."""

    latest: Sighting | None = None
    quiet: float = math.inf
    """It has surely been silent for this long."""
    heard: float = math.inf
    """It was surely alive this long ago."""
    lists: bool = False
    resumes: bool = False
    watches: bool = False
    between_watches: bool = False
    """A watch of the process has just ended, and it has not opened that watch again."""
    blind: bool = False
    """A replica has died with watches that the process has not opened again."""
    blind_for: float = 0
    """For how long that has been so. An outage restarts this."""
    hint: str = ""


class Draft:
    def __init__(self, ring: Ring, since: Since, facts: Facts, now: float) -> None:
        self.ring = replace(ring, serial=ring.serial + 1, members=dict(ring.members))
        self.facts = facts
        self.since: dict[Hashable, float] = {}
        self.effects: list[Effect] = []
        self.living: list[Heartbeat] = [r.heartbeat for r in facts.peers.values() if r.living]
        self._earlier, self._now = since, now
        self._signs: dict[tuple[str, int], Signs] = {}

    @property
    def members(self) -> dict[str, Member]:
        return self.ring.members

    @property
    def current(self) -> Definition | None:
        return self.ring.definitions.get(self.ring.definition)

    def set(self, **fields: Any) -> None:
        self.ring = replace(self.ring, **fields)

    def change(self, key: str, **fields: Any) -> None:
        self.members[key] = replace(self.members[key], **fields)

    def move(self, key: str, change: Change, **fields: Any) -> None:
        """Change a member's phase as the table says. Any handover that it was in is over."""
        phase = NEXT_PHASE[change][self.members[key].phase]
        if phase is None:
            del self.members[key]
            return
        if phase in (Phase.WAITING, Phase.WORKING):
            fields |= {"ending": None, "cause": None}
        self.change(key, phase=phase, free_since=0, draining=False, **fields)

    def end(self, key: str, ending: Ending, cause: Cause) -> None:
        self.move(key, Change.MUST_END, ending=ending, cause=cause)
        if ending is Ending.REFUSE:
            self.effects.append(AnnounceRefusal(self.members[key]))

    def lasted(self, timer: Timer, *subject: Hashable) -> float:
        """Seconds for which this condition has held. A step that skips the call resets it."""
        condition = timer, *subject
        self.since[condition] = self._earlier.get(condition, self._now)
        return self._now - self.since[condition]

    def in_phase(self, key: str) -> float:
        member = self.members[key]
        return self.lasted(Timer.IN_PHASE, key, member.epoch, member.phase, member.ending)

    def known_for(self, key: str) -> float:
        member = self.members[key]
        return self.lasted(Timer.KNOWN, key, member.epoch, member.active, member.exits)

    def quiet(self, key: str) -> float:
        """Seconds with no sign of life. An outage of the proxy or the API server restarts this."""
        return min(self.known_for(key), self.signs(key).quiet)

    def definition_of(self, member: Member) -> Definition:
        return self.ring.definitions[member.definition]

    def pod(self, member: Member) -> PodState | None:
        """None if the member has no Pod, or nothing is known of that Pod."""
        if not (member.pod and member.pod.namespace in self.facts.watched_namespaces):
            return None
        if known := self.facts.pods.get(member.pod.uid):
            return known
        overdue = self.lasted(Timer.POD_UNKNOWN, member.pod.uid) >= durations.LEAST_PATIENCE
        return PodState(terminating=True, removed=True) if overdue else None

    def terminating(self, member: Member) -> bool:
        return bool((pod := self.pod(member)) and pod.terminating)

    def restarting(self, key: str) -> bool:
        """Whether its container is down. If the process has shown life, that was a sidecar."""
        pod = self.pod(self.members[key])
        return bool(pod and pod.restarting and not self.signs(key).latest)

    def outdated(self, member: Member) -> bool:
        return bool((pod := self.pod(member)) and pod.outdated)

    def ready(self, key: str) -> bool:
        """Whether the member would start to work if it were allowed to."""
        member = self.members[key]
        return bool(member.holder) if self.ring.elects(member) else not self.restarting(key)

    def can_be_refused(self, member: Member) -> bool:
        """Whether refusing its Lease would make it exit. Only a leader exits for that."""
        return member.active and self.ring.elects(member) and not member.stays

    def has_led(self, key: str) -> bool:
        """Whether an active member has taken its Lease yet. Only then can a refusal end it."""
        return bool(self.copies(self.members[key])) or self.known_for(key) >= durations.STEADY

    def copies(self, member: Member) -> list[Copy]:
        """Its copies of the view's Leases. Those of a member that is not active are left over."""
        return [it for it in self.facts.copies if member.active and it.member == member.name]

    def late_copies(self, key: str) -> list[Copy]:
        """Copies that it took after it had stopped being active, and that have not yet run out.

        A replica can grant one in the moment before it sees the new ring.
        """
        member = self.members[key]
        # A StatefulSet's old and new Pod have one name, and so the same copies.
        if any(each.active and each.name == member.name for each in self.members.values()):
            return []
        own = [it for it in self.facts.copies if it.member == member.name]
        newer_than = min(self.in_phase(key), self.ring.timeout(member))
        return [it for it in own if it.held and it.age < newer_than]

    def stays_in_ring(self, key: str) -> bool:
        """Whether the member is there to be given a share, now or after its container restarts."""
        member = self.members[key]
        if member.phase is Phase.LEAVING:
            return member.ending is Ending.REFUSE and not self.terminating(member)
        return member.phase is not Phase.GONE

    def clash(self, member: Member, share: Share, other: Member) -> bool:
        """Whether `member`, with this share, could not work beside `other`."""
        return (
            overlap(share, other.share)
            or member.name == other.name
            or self.definition_of(member).division != self.definition_of(other).division
        )

    def blockers(self, member: Member, share: Share) -> Iterator[str]:
        """The active members that clash. Two waiting members must not block each other."""
        others = self.members.items()
        return (key for key, other in others if other.active and self.clash(member, share, other))

    def outsiders(self, member: Member) -> tuple[str, ...]:
        """Unsharded Pods of its own workload, if no gate keeps those from working beside it."""
        if not (self.ring.from_annotation and member.pod) or self.ring.elects(member):
            return ()
        workload = self.facts.workloads.get(member.pod.workload)
        return workload.outsiders if workload else ()

    def signs(self, key: str) -> Signs:
        process = key, self.members[key].epoch
        if process not in self._signs:
            self._signs[process] = self._gather(*process)
        return self._signs[process]

    def _gather(self, key: str, epoch: int) -> Signs:
        seen = [
            (sighting, replica)
            for replica in self.facts.peers.values()
            if (sighting := replica.heartbeat.sightings.get(key))
            and (sighting.epoch == epoch or (replica.living and not sighting.epoch))
        ]
        living = [sighting for sighting, replica in seen if replica.living]
        heard = [(s.quiet + r.age, s, r) for s, r in seen if s.quiet is not None]
        watched = {name for sighting in living for name in sighting.watches}
        lost = [r.age for s, r in seen if not watched.issuperset(s.watches)]
        latest = min(heard, key=lambda each: each[0], default=None)
        return Signs(
            latest=latest[1] if latest else None,
            # A living replica may have heard the process since its last heartbeat.
            quiet=min((ago - r.age * r.living for ago, _, r in heard), default=math.inf),
            heard=latest[0] if latest else math.inf,
            lists=any(sighting.lists for sighting in living),
            resumes=any(sighting.resumes for sighting in living),
            watches=bool(watched),
            between_watches=any(not watched.issuperset(each.awaited) for each in living),
            blind=bool(lost),
            blind_for=self._blind_for(key, epoch, min(lost)) if lost else 0,
            hint=max((sighting.hint for sighting in living), default=""),
        )

    def _blind_for(self, key: str, epoch: int, replica_dead_for: float) -> float:
        """The timer restarts whenever the process is seen to watch through a living replica."""
        unwatched_for = durations.TRUST + self.lasted(Timer.BLIND, key, epoch)
        return min(replica_dead_for, unwatched_for, self.lasted(Timer.HEARING))
