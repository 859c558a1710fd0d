"""The document behind /advicez. The metrics port has no authentication, so names are hashed."""

import copy
from collections.abc import Iterable

import msgspec

LEASES = "leases.coordination.k8s.io"
WHOLE = ""
"""In place of a shard key: every shard sees all objects of this type."""
UNKNOWN = "unknown"
"""In place of a Service's purpose: the proxy could not list Services or Pods."""
REMEMBER_SECONDS = 1800
HARM_SECONDS = 300
"""For how long after the last harmful write `status --check` still fails."""


class Census(msgspec.Struct, rename="camel"):
    objects: int = 0
    heaviest: int = 0
    """The most objects that share one value of the key."""
    namespaces: set[str] = set()
    apart_from: set[str] = set()
    """The types of owners that fall into other shards than their dependents of this type."""


class TypeEvidence(msgspec.Struct, rename="camel", kw_only=True):
    resource: str
    namespaced: bool
    custom: bool
    key: str
    """In a view that divides nothing, the key that the default view would use."""
    watched: bool = False
    watched_everywhere: bool = False
    drops_updates: bool = False
    """A watch had `paused=mute` or `onChange`."""
    writes: set[str] = set()
    """Verbs, each with its subresource if it has one, such as `create/binding`."""
    visited: set[str] = set()
    """The namespaces, other than shared ones, that requests named."""
    writes_outside: int = 0
    hidden_at_home: bool = False
    """A shard read this type in the namespace where it runs, which belongs to another shard."""
    changes: dict[str, set[tuple[str, str]]] = {}
    """For each object that every shard sees: the versions that writes left, and by which client."""
    census: Census = msgspec.field(default_factory=Census)


class Evidence(msgspec.Struct, rename="camel", kw_only=True):
    view: str
    sharded: bool = False
    clients: set[str] = set()
    """Fixed shards as `1-of-3`, and members by a digest of their names."""
    watching: set[str] = set()
    """The clients that have a watch open."""
    homes: set[str] = set()
    """The namespaces in which the clients run."""
    types: dict[str, TypeEvidence] = {}
    services: set[str] = set()
    """The purposes of the Services that select the clients' Pods."""

    @property
    def has_worked(self) -> bool:
        return any(each.writes for name, each in self.types.items() if name != LEASES)

    @property
    def shares(self) -> int:
        """The number of fixed shards, or else of members that are watching."""
        counts = (int(count) for each in self.clients if (count := each.partition("-of-")[2]))
        return max(counts, default=len(self.watching))


def merge_evidence(replicas: Iterable[Evidence]) -> dict[str, Evidence]:
    """Merge the evidence for each view, since one client's requests may reach several replicas."""
    views: dict[str, Evidence] = {}
    for other in copy.deepcopy(list(replicas)):
        if (merged := views.setdefault(other.view, other)) is other:
            continue
        merged.sharded |= other.sharded
        merged.clients |= other.clients
        merged.watching |= other.watching
        merged.homes |= other.homes
        merged.services |= other.services
        for name, theirs in other.types.items():
            if (ours := merged.types.setdefault(name, theirs)) is not theirs:
                _merge_type(ours, theirs)
    return views


def _merge_type(ours: TypeEvidence, theirs: TypeEvidence) -> None:
    ours.watched |= theirs.watched
    ours.watched_everywhere |= theirs.watched_everywhere
    ours.drops_updates |= theirs.drops_updates
    ours.writes |= theirs.writes
    ours.visited |= theirs.visited
    ours.writes_outside += theirs.writes_outside
    ours.hidden_at_home |= theirs.hidden_at_home
    for digest, changes in theirs.changes.items():
        ours.changes.setdefault(digest, set()).update(changes)
    apart_from = ours.census.apart_from | theirs.census.apart_from
    ours.census = max(ours.census, theirs.census, key=lambda census: census.objects)
    ours.census.apart_from = apart_from
