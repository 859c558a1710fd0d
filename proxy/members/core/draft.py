"""The next ring while a step works on it, and what the facts say of each member."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from proxy.members.core import durations
from proxy.members.core.facts import Effect, Facts, Heartbeat, PodState, Sighting
from proxy.members.core.state import Definition, Member, Ring, Share, overlap

Since = Mapping[Hashable, float]
"""When each condition that still holds was first seen."""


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
    blind_for: float = 0
    """How long ago a replica died with watches that the process has not opened again."""
    hint: str = ""


class Draft:
    def __init__(self, ring: Ring, since: Since, facts: Facts, now: float) -> None:
        self.ring = replace(ring, serial=ring.serial + 1, members=dict(ring.members))
        self.facts = facts
        self.since: dict[Hashable, float] = {}
        self.effects: list[Effect] = []
        self.living: list[Heartbeat] = [r.heartbeat for r in facts.replicas.values() if r.living]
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

    def lasted(self, *condition: Hashable) -> float:
        """For how long every step has asked about this. One step that does not, resets it."""
        self.since[condition] = self._earlier.get(condition, self._now)
        return self._now - self.since[condition]

    def in_phase(self, key: str) -> float:
        member = self.members[key]
        return self.lasted("phase", key, member.epoch, member.phase, member.ending)

    def definition_of(self, member: Member) -> Definition:
        return self.ring.definitions[member.definition]

    def pod(self, member: Member) -> PodState | None:
        """None if it has no Pod, or nothing is known of it."""
        if not (member.pod and member.pod.namespace in self.facts.watched_namespaces):
            return None
        if known := self.facts.pods.get(member.pod.uid):
            return known
        overdue = self.lasted("no Pod", member.pod.uid) >= durations.LEAST_PATIENCE
        return PodState(terminating=True, removed=True) if overdue else None

    def terminating(self, member: Member) -> bool:
        return bool((pod := self.pod(member)) and pod.terminating)

    def restarting(self, member: Member) -> bool:
        return bool((pod := self.pod(member)) and pod.restarting)

    def outdated(self, member: Member) -> bool:
        return bool((pod := self.pod(member)) and pod.outdated)

    def ready(self, member: Member) -> bool:
        """Whether it would work if it were let. One with no Lease to ask for always would."""
        asks = member.holder or not self.ring.elects(member)
        return bool(asks) and not self.restarting(member)

    def clash(self, member: Member, share: Share, other: Member) -> bool:
        """Whether `member`, with this share, could not work beside `other`."""
        return (
            overlap(share, other.share)
            or member.name == other.name
            or self.definition_of(member).division != self.definition_of(other).division
        )

    def blockers(self, member: Member, share: Share) -> Iterator[str]:
        """Only active members block. Two that wait would block each other for ever."""
        others = self.members.items()
        return (key for key, other in others if other.active and self.clash(member, share, other))

    def outsiders(self, member: Member) -> tuple[str, ...]:
        """Unsharded Pods of its own workload, if no gate keeps those from working beside it."""
        if not (self.ring.carried and member.pod) or self.ring.elects(member):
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
            for replica in self.facts.replicas.values()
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
            # A living replica may have heard it since its heartbeat.
            quiet=min((ago - r.age * r.living for ago, _, r in heard), default=math.inf),
            heard=latest[0] if latest else math.inf,
            lists=any(sighting.lists for sighting in living),
            resumes=any(sighting.resumes for sighting in living),
            watches=bool(watched),
            blind_for=min(*lost, self.lasted("hearing")) if lost else 0,
            hint=max((sighting.hint for sighting in living), default=""),
        )
