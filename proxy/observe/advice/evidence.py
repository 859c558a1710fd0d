"""The document behind /advicez. That port has no authentication, so nothing here names anyone."""

from collections.abc import Sequence

import msgspec

LEASES = "leases.coordination.k8s.io"
WHOLE = ""
"""The key of a type that every shard sees in full."""
REMEMBER_SECONDS = 1800


class Ownership(msgspec.Struct, rename="camel"):
    """A sample of a type's objects that have an owner of one kind."""

    owner_kind: str
    """With its group, such as `ReplicaSet.apps`."""
    sampled: int
    apart: dict[str, int]
    """By `pairing`: how many would hash differently from their owners."""


class Census(msgspec.Struct, rename="camel"):
    objects: int = 0
    heaviest: dict[str, int] = {}
    """By key: the most objects that share one value of it."""


class TypeEvidence(msgspec.Struct, rename="camel", kw_only=True):
    resource: str
    kind: str
    """With its group, such as `ReplicaSet.apps`."""
    namespaced: bool
    key: str
    watched: bool = False
    writes: set[str] = set()
    """Verbs, each with its subresource if it has one, such as `create/binding`."""
    writes_outside: int = 0
    census: Census = msgspec.field(default_factory=Census)
    owners: list[Ownership] = []
    writers: dict[str, set[str]] = {}
    """The clients that wrote each object, by a digest of the object."""


class Evidence(msgspec.Struct, rename="camel", kw_only=True):
    view: str
    sharded: bool
    clients: set[str]
    """Fixed shards as `1-of-3`, and members by a digest of their names."""
    shares: int
    """Into how many parts the space is divided."""
    lists_leases: bool
    types: dict[str, TypeEvidence]


def pairing(dependent_key: str, owner_key: str) -> str:
    return f"{dependent_key} {owner_key}"


def merge_evidence(replicas: Sequence[Evidence]) -> Evidence:
    """A replica sees only its own clients, and one client's requests may land on several."""
    merged, *others = replicas
    for other in others:
        merged.clients |= other.clients
        merged.shares = max(merged.shares, other.shares)
        for name, theirs in other.types.items():
            if (ours := merged.types.setdefault(name, theirs)) is not theirs:
                _merge_type(ours, theirs)
    return merged


def _merge_type(ours: TypeEvidence, theirs: TypeEvidence) -> None:
    ours.watched |= theirs.watched
    ours.writes |= theirs.writes
    ours.writes_outside += theirs.writes_outside
    ours.census = max(ours.census, theirs.census, key=lambda census: census.objects)
    ours.owners += theirs.owners
    for digest, clients in theirs.writers.items():
        ours.writers.setdefault(digest, set()).update(clients)
