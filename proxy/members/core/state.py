"""The ring: what is stored about a view's members. Only `step` changes it."""

from enum import StrEnum
from functools import lru_cache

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
    """`phases.py` has the table of changes."""

    WAITING = "waiting"
    """It may fill its cache, but gets no Lease and may not write."""
    WORKING = "working"
    LEAVING = "leaving"
    """It is being ended, and works until then."""
    GONE = "gone"
    """It has stopped, and its share is free."""


class Ending(StrEnum):
    EVICT = "evict"
    REFUSE = "refuse"
    """Its Lease is not renewed, so that it exits."""


class Cause(StrEnum):
    """Why a member is ended."""

    SHARES = "shares"
    VIEW = "view"
    SILENT = "silent"
    """It does no work: it has frozen, keeps crashing, or never finishes starting."""
    BLIND = "blind"
    """Its watches are connected to a replica that has died, so it sees no changes."""
    PREDATES_VIEW = "stranger"
    """It holds objects that it did not get under its share, so none of its requests is served."""


class Remedy(StrEnum):
    """The steps of a repair, in the order in which `repair.py` takes them."""

    REPLACE = "replace"
    MOVE = "move"
    LEAVE = "leave"


class Repair(msgspec.Struct, frozen=True):
    """Ranges whose member has failed, and in which no member has worked steadily since."""

    ranges: Share
    remedy: Remedy


class Pod(msgspec.Struct, frozen=True, omit_defaults=True):
    namespace: str
    name: str
    uid: str
    workload: str = ""
    """NAMESPACE/KIND/NAME of what replaces it. Empty if nothing does, or that is not known."""


class Definition(msgspec.Struct, frozen=True):
    """A view, as it was when a process joined. The process keeps it for life."""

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
    """Names the current stage of its handover, which every replica must confirm. It is a serial."""
    draining: bool = False
    """That stage is the wait for earlier writes to land. In the next, its watches catch up."""
    ending: Ending | None = None
    cause: Cause | None = None
    obstacle: str = ""
    """Why it cannot be evicted."""
    stays: bool = False
    """It did not exit when it was refused its Lease."""
    proven: bool = False
    """Some process in its Pod has worked steadily."""
    crashed: bool = False
    """Its container has exited unasked, and it has not worked steadily since."""
    sidelined: bool = False
    """It has failed, and gets no share until it has recovered."""

    @property
    def active(self) -> bool:
        return self.phase in (Phase.WORKING, Phase.LEAVING)

    @property
    def owns_share(self) -> bool:
        return self.active and not self.predates_view

    @property
    def bound(self) -> bool:
        """Whether its share is fixed. Until the process has read or worked, it may get another."""
        return self.has_read or self.phase is not Phase.WAITING

    @property
    def predates_view(self) -> bool:
        return self.cause is Cause.PREDATES_VIEW

    @property
    def evictable(self) -> bool:
        return bool(self.pod and self.pod.workload and not self.obstacle)


class Ring(msgspec.Struct, frozen=True, rename="camel"):
    format: int = 2
    serial: int = 0
    """Counts the changes."""
    from_annotation: bool = msgspec.field(default=False, name="carried")
    """The members' Pods carry the view, and the config file does not have it."""
    definition: str = ""
    """The digest of the definition that newcomers get. Empty once the view has been removed."""
    definitions: dict[str, Definition] = {}
    plan: tuple[Share, ...] = ()
    """The shares that there should be."""
    members: dict[str, Member] = {}
    """By `key_of`."""
    workloads: dict[str, bool] = {}
    """The members' workloads, and whether any Pod of each has asked for the Lease."""
    stalls: int = 0
    """How often new Pods have failed to come in time, since all was last well."""
    repairs: tuple[Repair, ...] = ()

    @property
    def in_use(self) -> bool:
        """It has members, or a workload that has just lost its last is waited for."""
        return bool(self.members or self.workloads)

    def timeout(self, member: Member) -> float:
        """Never shorter than its Lease, since a controller works on until that has run out."""
        stated = self.definitions[member.definition].timeout or 0
        return max(stated, member.lease_seconds) or durations.TIMEOUT

    def elects(self, member: Member) -> bool:
        return self.definitions[member.definition].elects

    def unowned(self) -> list[HashRange]:
        return [*holes(tuple(each.share for each in self.members.values() if each.owns_share))]

    def owner_of(self, point: int) -> Member | None:
        owners = (each for each in self.members.values() if each.owns_share)
        return next((each for each in owners if holds(each.share, point)), None)


def key_of(name: str, pod: Pod | None) -> str:
    """A StatefulSet's new Pod has the name of the old one, and is another member."""
    return f"{name}/{pod.uid}" if pod else name


@lru_cache(maxsize=1024)
def holes(shares: tuple[Share, ...]) -> Share:
    """The ranges that none of these shares covers. Every step asks this several times."""
    return tuple(gaps(part for share in shares for part in share))


def holds(share: Share, point: int) -> bool:
    return any(each.start <= point < each.end for each in share)


def overlap(one: Share, other: Share) -> bool:
    return any(a.start < b.end and b.start < a.end for a in one for b in other)


def same_lease(holder: str, other: str) -> bool:
    """A process may use another identity for each of its Leases, so only one is compared."""
    return holder.partition(" ")[0] == other.partition(" ")[0]
