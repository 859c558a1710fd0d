"""The ring: what is stored about a view's members. Only `step` changes it."""

from enum import StrEnum

import msgspec

from hashring import SPACE, HashRange, gaps
from proxy.members.core import durations

Share = tuple[HashRange, ...]
"""One range, unless it was given out by release 0.2.0."""

EVERYTHING: Share = (HashRange(0, SPACE),)
MAX_SHARES = 64
MAX_MEMBERS = 2 * MAX_SHARES + 16
"""Room for a rollout that doubles the Pods."""
MAX_DEFINITIONS = 4


class Phase(StrEnum):
    """
    From      To        When
    waiting   working   no active member overlaps it, and every replica has cleared it
    waiting   gone      its Pod is deleted or evicted
    working   leaving   its Pod is deleted, or the planner ends it
    working   waiting   its container has ended, and will come back to the same share
    leaving   working   it turns out that it cannot be ended
    leaving   waiting   it was refused its Lease and has exited; the next process gets a new share
    active    gone      it has been silent for its timeout, or has released its Lease
    gone      waiting   it is heard again, or a new process has taken its name
    any       (removed) its Pod has ended, or nothing more is heard of it
    """

    WAITING = "waiting"
    WORKING = "working"
    LEAVING = "leaving"
    GONE = "gone"


class Ending(StrEnum):
    EVICT = "evict"
    REFUSE = "refuse"
    """Its Lease is not renewed, so that it exits."""


class Cause(StrEnum):
    """Why a member is ended."""

    SHARES = "shares"
    VIEW = "view"
    SILENT = "silent"
    BLIND = "blind"
    STRANGER = "stranger"
    """It holds objects that it did not get under its share, so none of its requests is served."""


class Pod(msgspec.Struct, frozen=True, omit_defaults=True):
    namespace: str
    name: str
    uid: str
    workload: str = ""
    """NAMESPACE/KIND/NAME of what replaces it. Empty if nothing does, or that is not known."""


class Definition(msgspec.Struct, frozen=True):
    """A view, as a process is bound to it."""

    text: str
    division: str
    """A digest of which object falls to which hash."""
    audience: str
    """A digest of its users and Leases."""
    elects: bool
    timeout: float | None
    delay: float
    settle: float


class Member(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    name: str
    pod: Pod | None
    definition: str
    epoch: int
    """The ring's serial when this process was first known."""
    phase: Phase = Phase.WAITING
    share: Share = ()
    has_read: bool = False
    has_watched: bool = False
    holder: str = ""
    """One of its Leases, and a digest of its identity there. Empty until it has asked."""
    lease_seconds: int = 0
    exits: int | None = None
    """How often its Pod's containers have ended."""
    free_since: int = 0
    """The ring's serial when its share became free, which every replica must then clear."""
    ending: Ending | None = None
    cause: Cause | None = None
    obstacle: str = ""
    """Why it cannot be evicted."""
    stays: bool = False
    """It did not exit when it was refused its Lease."""

    @property
    def active(self) -> bool:
        return self.phase in (Phase.WORKING, Phase.LEAVING)

    @property
    def bound(self) -> bool:
        """Until then it has seen nothing, and its share is only pencilled in."""
        return self.has_read or self.phase is not Phase.WAITING

    @property
    def stranger(self) -> bool:
        return self.cause is Cause.STRANGER

    @property
    def evictable(self) -> bool:
        return bool(self.pod and self.pod.workload and not self.obstacle)


class Ring(msgspec.Struct, frozen=True, rename="camel"):
    format: int = 2
    serial: int = 0
    """Counts the changes."""
    carried: bool = False
    """Its Pods carry the view in an annotation."""
    definition: str = ""
    """The digest of the one that newcomers get. Empty once the view has been removed."""
    definitions: dict[str, Definition] = {}
    plan: tuple[Share, ...] = ()
    """The shares that there should be."""
    members: dict[str, Member] = {}
    """By `key_of`."""
    workloads: dict[str, bool] = {}
    """Those of the members, and whether any Pod of each has asked for the Lease."""
    stalls: int = 0
    """How often new Pods have failed to come in time, since all was last well."""

    @property
    def in_use(self) -> bool:
        """It has members, or a workload that has just lost its last is waited for."""
        return bool(self.members or self.workloads)

    def timeout(self, member: Member) -> float:
        stated = self.definitions[member.definition].timeout
        return stated or member.lease_seconds or durations.TIMEOUT

    def elects(self, member: Member) -> bool:
        return self.definitions[member.definition].elects

    def unowned(self) -> list[HashRange]:
        owners = (each for each in self.members.values() if each.active and not each.stranger)
        return gaps(part for each in owners for part in each.share)

    def owner_of(self, point: int) -> Member | None:
        owners = (each for each in self.members.values() if each.active and not each.stranger)
        return next((each for each in owners if holds(each.share, point)), None)


def key_of(name: str, pod: Pod | None) -> str:
    """A StatefulSet's new Pod has the name of the old one, and is another member."""
    return f"{name}/{pod.uid}" if pod else name


def holds(share: Share, point: int) -> bool:
    return any(each.start <= point < each.end for each in share)


def overlap(one: Share, other: Share) -> bool:
    return any(a.start < b.end and b.start < a.end for a in one for b in other)


def same_lease(holder: str, other: str) -> bool:
    """A process may use another identity for each of its Leases, so only one is compared."""
    return holder.partition(" ")[0] == other.partition(" ")[0]
