"""What goes into a step, and the effects that come out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from proxy.members.core import durations
from proxy.members.core.state import Definition, Member, Pod


class Sighting(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """What one replica has seen of one process."""

    name: str
    pod: Pod | None
    definition: str
    epoch: int = 0
    """Zero until the process is in the ring."""
    quiet: float | None = None
    """The seconds since its last sign of life here."""
    holder: str = ""
    lease_seconds: int = 0
    lists: tuple[str, ...] = ()
    """The types that it has asked for before it could read."""
    resumes: bool = False
    """It has asked to go on with a read that it did not begin as this member."""
    watches: tuple[str, ...] = ()
    watch_count: int = 0
    awaited: tuple[str, ...] = ()
    """The types whose watch has just ended here, and which it is expected to watch again."""
    hint: str = ""
    """What keeps it from asking for its Lease."""


class Heartbeat(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    address: str = ""
    definition: str = ""
    """The digest of the view in this replica's file."""
    definitions: dict[str, Definition] = {}
    """The definitions that this heartbeat refers to, unless the ring has them already."""
    sightings: dict[str, Sighting] = {}
    cleared: dict[str, int] = {}
    """By heir, the `free_since` of the stage of its handover that is complete on this replica."""
    relisted: dict[str, tuple[int, ...]] = {}
    """By heir, a `free_since`, and then the RVs of the consistent LISTs served in that stage."""
    slow_writes: bool = False
    scopes: tuple[tuple[str, str], ...] = ()
    """Each type and namespace that a member was allowed to list. No namespace stands for all."""
    retired: bool = False
    """The replica has shut down, and admits no more writes."""


@dataclass(frozen=True, slots=True)
class Peer:
    """A replica of the proxy, as its last heartbeat shows it."""

    heartbeat: Heartbeat
    age: float
    """The seconds since that heartbeat was seen. It was sent earlier."""

    @property
    def living(self) -> bool:
        return self.age < durations.TRUST and not self.heartbeat.retired

    @property
    def may_have_writes(self) -> bool:
        """Whether a write that it admitted could still land, so that handovers must wait for it."""
        wait = durations.OUTWAIT_SLOW_WRITES if self.heartbeat.slow_writes else durations.OUTWAIT
        return self.age < wait and not self.heartbeat.retired


@dataclass(frozen=True, slots=True)
class PodState:
    workload: str = ""
    terminating: bool = False
    removed: bool = False
    ended: bool = False
    """The kubelet has reported every container as terminated, and will start none again."""
    restarting: bool = False
    """Some container is down. It may be a sidecar."""
    exits: int = 0
    containers: int = 1
    outdated: bool = False
    """It was made from an earlier template."""


@dataclass(frozen=True, slots=True)
class Workload:
    desired: int
    pods: tuple[str, ...]
    """The names of its Pods that are not being deleted, and should become members."""
    rolling: bool = False
    outsiders: tuple[str, ...] = ()
    """The names of Pods that may be running, and do not carry the view."""
    ready: tuple[str, ...] = ()
    """The names of its Pods that are Ready, and so answer the workload's Services."""


@dataclass(frozen=True, slots=True)
class Copy:
    """A member's copy of one of the view's Leases."""

    member: str
    namespace: str
    name: str
    version: str
    held: bool
    age: float = field(compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Facts:
    """The cluster as one replica sees it at one moment."""

    peers: Mapping[str, Peer]
    from_config: str = ""
    """The digest of the view in this replica's own file, if that expects members."""
    pods: Mapping[str, PodState] = field(default_factory=dict)
    """By UID."""
    watched_namespaces: frozenset[str] = frozenset()
    """Nothing is known of Pods in other namespaces."""
    workloads: Mapping[str, Workload] = field(default_factory=dict)
    copies: Sequence[Copy] = ()
    weights: Mapping[int, int] = field(default_factory=dict)
    weights_age: float = math.inf
    obstacles: Mapping[str, str] = field(default_factory=dict)
    """By a Pod's UID, why its last eviction was refused. Empty if it was not."""
    eviction_errors: Mapping[str, str] = field(default_factory=dict)
    """By a Pod's UID, an error of its last eviction that may pass."""

    @property
    def planner(self) -> str | None:
        """Prefer a replica with watches, which has objects to count. Two at once do no harm."""

        def rank(name: str) -> tuple[bool, str]:
            sightings = self.peers[name].heartbeat.sightings.values()
            return not any(each.watches for each in sightings), name

        living = (name for name, peer in self.peers.items() if peer.living)
        return min(living, key=rank, default=None)


@dataclass(frozen=True, slots=True)
class Evict:
    member: Member
    grace: int | None = None
    dry_run: bool = False


@dataclass(frozen=True, slots=True)
class AnnounceRefusal:
    member: Member


@dataclass(frozen=True, slots=True)
class DeleteCopy:
    copy: Copy


@dataclass(frozen=True, slots=True)
class ForgetReplica:
    name: str


@dataclass(frozen=True, slots=True)
class CountObjects:
    pass


@dataclass(frozen=True, slots=True)
class DeleteRing:
    pass


Effect = Evict | AnnounceRefusal | DeleteCopy | ForgetReplica | CountObjects | DeleteRing
"""Each is carried out after the ring is stored. All but an announcement recur until they work."""
