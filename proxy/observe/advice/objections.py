"""The reasons not to shard a controller in some way, as pure functions of the evidence."""

from collections import Counter
from collections.abc import Iterator, Mapping
from enum import StrEnum

import msgspec

from proxy.observe.advice.evidence import LEASES, WHOLE, Evidence, TypeEvidence, pairing

Keys = Mapping[str, str]
"""The key by which each resource is sharded, or `WHOLE`."""

_MANY_TYPES, _MANY_CLUSTER_TYPES = 30, 12
_LEAST_HEAVY_KEY = 15
"""A key with fewer objects burdens no shard, whatever part of the whole it is."""
_SHARE_TOLERANCE = 1.1
_NAMED_IN_LOG = "The proxy's log names it in a line that starts with `advice:`."


class Kind(StrEnum):
    WHOLE_CLUSTER = "whole-cluster"
    NODE_DECISIONS = "node-decisions"
    SEVERAL_WRITERS = "several-writers"
    OUTSIDE_RANGE = "outside-range"
    OWNERS_APART = "owners-apart"
    SHARED_LEASE = "shared-lease"
    HEAVY_KEY = "heavy-key"


class Objection(msgspec.Struct):
    kind: Kind
    resource: str
    reason: str
    remedy: str


def objections_to_view(evidence: Evidence) -> list[Objection]:
    """Judge the view as it is, by what its shards did and by what more of them would do."""
    keys = {name: each.key for name, each in evidence.types.items()}
    return [
        *foreseen(evidence, keys),
        *_several_writers(evidence),
        *_outside_range(evidence),
        *heavy_keys(evidence, keys, evidence.shares),
    ]


def foreseen(evidence: Evidence, keys: Keys) -> Iterator[Objection]:
    """What would go wrong under these keys. This needs no more than one client."""
    watched = {name: each for name, each in evidence.types.items() if each.watched}
    # A client that watches everything watches what a scheduler does too.
    yield from [*_whole_cluster(watched, keys)] or _node_decisions(evidence, watched, keys)
    yield from _owners_apart(watched, keys)
    # Shards that are running show whether they write the same objects, so this need not guess.
    for name, each in watched.items() if evidence.shares < 2 else ():
        if keys[name] == WHOLE and name != LEASES and each.writes - {"create"}:
            yield Objection(
                Kind.SEVERAL_WRITERS,
                name,
                f"The client watches and writes {name}, which every shard would see in full, so "
                "several shards could write one object.",
                _one_writer_remedy(name, WHOLE),
            )


def heavy_keys(evidence: Evidence, keys: Keys, shares: int) -> Iterator[Objection]:
    sharded = [each for name, each in evidence.types.items() if keys[name] != WHOLE]
    total = sum(each.census.objects for each in sharded)
    for each in sharded if shares > 1 else ():
        key, objects = keys[each.resource], each.census.objects
        most = each.census.heaviest.get(key, 0)
        matters = most >= _LEAST_HEAVY_KEY and objects * len(sharded) >= total
        if matters and most > _SHARE_TOLERANCE * objects / shares:
            yield Objection(
                Kind.HEAVY_KEY,
                each.resource,
                f"One key holds more than a share: {most:,} of {objects:,} {each.resource} have "
                f"the same {key}, and a share is {objects / shares:,.0f}. A key cannot be split, "
                "so its shard stays the busiest however many there are.",
                "Shard by a finer key, or run fewer shards. Members give such a key a replica to "
                f"itself. {_NAMED_IN_LOG}",
            )


def _whole_cluster(watched: Mapping[str, TypeEvidence], keys: Keys) -> Iterator[Objection]:
    cluster_scoped = sum(not each.namespaced for each in watched.values())
    if len(watched) >= _MANY_TYPES and cluster_scoped >= _MANY_CLUSTER_TYPES and any(keys.values()):
        yield Objection(
            Kind.WHOLE_CLUSTER,
            "*",
            f"The client watches nearly everything ({len(watched)} types), as the garbage "
            "collector does. It takes what another shard holds to be gone: sharded, the garbage "
            "collector deletes dependents that were to be orphaned.",
            "Do not shard it. Give a sharded kube-controller-manager a --controllers list without "
            "the garbage collector, and run one unsharded for the rest.",
        )


def _node_decisions(
    evidence: Evidence, watched: Mapping[str, TypeEvidence], keys: Keys
) -> Iterator[Objection]:
    def writes(resource: str) -> set[str]:
        return evidence.types[resource].writes if resource in evidence.types else set()

    if "pods" not in watched or keys["pods"] == WHOLE:
        return
    binds = "create/binding" in writes("pods") or writes("bindings")
    if binds or {"nodes", "csinodes.storage.k8s.io"} <= watched.keys():
        conduct = "places work on Nodes, as a scheduler does"
        harm = "each shard would fill the same Nodes, and overcommit them"
    elif writes("nodes") and (keys["pods"], keys["nodes"]) != ("node", "name"):
        conduct = "changes Nodes while it watches Pods, as the node lifecycle controller does"
        harm = "each shard would judge a Node by only some of its Pods"
    else:
        return
    yield Objection(
        Kind.NODE_DECISIONS,
        "pods",
        f"The client {conduct}. That needs every Pod of a Node: {harm}.",
        "Do not shard it. Run one unsharded replica, with standbys if need be.",
    )


def _owners_apart(watched: Mapping[str, TypeEvidence], keys: Keys) -> Iterator[Objection]:
    by_kind = {each.kind: each for each in watched.values()}
    for name, dependent in watched.items():
        reported = set()
        for ownership in dependent.owners:
            owner = by_kind.get(ownership.owner_kind)
            if not owner or owner.resource in reported:
                continue
            key, owner_key = keys[name], keys[owner.resource]
            if apart := ownership.apart.get(pairing(key, owner_key)):
                reported.add(owner.resource)
                yield Objection(
                    Kind.OWNERS_APART,
                    name,
                    f"Owners and their dependents fall into different shards: {name} go by {key} "
                    f"and {owner.resource} by {owner_key}, which differ for {apart} of "
                    f"{ownership.sampled} sampled. A controller that cannot see a dependent makes "
                    "another. Only a client that never writes is unharmed.",
                    "Shard both by namespace (`extends: by-namespace`). With one level of owners, "
                    "`shardBy: uid` for them and `shardBy: owner` for their dependents works too.",
                )


def _several_writers(evidence: Evidence) -> Iterator[Objection]:
    for name, each in evidence.types.items():
        contested = sum(map(_are_rivals, each.writers.values()))
        if contested and name == LEASES:
            yield Objection(
                Kind.SHARED_LEASE,
                name,
                "Shards share a Lease that the view does not list. If they elect a leader with "
                "it, only one shard works, and the other shards' objects wait.",
                f"Add the Lease to the view's `leases`. {_NAMED_IN_LOG}",
            )
        elif contested:
            yield Objection(
                Kind.SEVERAL_WRITERS,
                name,
                f"Several shards write one object ({contested:,} of the {name}). Each may undo "
                "what another did, knowing only its own part of the cluster.",
                _one_writer_remedy(name, each.key),
            )


def _outside_range(evidence: Evidence) -> Iterator[Objection]:
    for name, each in evidence.types.items():
        if each.writes_outside:
            yield Objection(
                Kind.OUTSIDE_RANGE,
                name,
                f"A shard writes outside its range: {each.writes_outside:,} sampled writes were "
                f"to {name} whose {each.key} belongs to another shard. It never sees those "
                "objects in its cache, and may make them again and again.",
                "Choose a key that keeps an object with what is written for it, or list the "
                f"namespace under this rule's `sharedNamespaces`. {_NAMED_IN_LOG}",
            )


def _are_rivals(clients: set[str]) -> bool:
    """Shards of different counts take turns at an object, when one set replaces another."""
    return max(Counter(client.partition("-of-")[2] for client in clients).values()) > 1


def _one_writer_remedy(resource: str, key: str) -> str:
    if key == WHOLE:
        return (
            f"If each object can be handled alone, give {resource} `shardBy: name`. Otherwise run "
            "the part that writes them unsharded."
        )
    return f"Run the part that writes it unsharded. {_NAMED_IN_LOG}"
