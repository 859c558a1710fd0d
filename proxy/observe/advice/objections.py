"""The reasons not to shard a controller, as pure functions of the evidence."""

from collections.abc import Iterator
from enum import StrEnum

import msgspec

from proxy.observe.advice.evidence import LEASES, UNKNOWN, WHOLE, Evidence, TypeEvidence
from proxy.refusals import Reason

_MANY_TYPES, _MANY_CLUSTER_TYPES = 30, 12
_LEAST_HEAVY_KEY = 15
"""A value of the shard key with fewer objects is never reported, however large its fraction."""
_SHARE_TOLERANCE = 1.1
_LIKELY_SHARES = 3
_JOINED = ("services", "endpoints", "endpointslices.discovery.k8s.io", "pods")
"""Service discovery looks up each of these types by a reference in another."""
_SET_UP_GROUPS = (
    ".admissionregistration.k8s.io",
    ".apiextensions.k8s.io",
    ".apiregistration.k8s.io",
)
"""A program that serves a webhook writes its CA bundle into these, once."""


class Kind(StrEnum):
    """The objections that only a running client can show. `enable` shares those in `Reason`."""

    WHOLE_CLUSTER = "whole-cluster"
    NODE_DECISIONS = "node-decisions"
    SEVERAL_WRITERS = "several-writers"
    OUTSIDE_RANGE = "outside-range"
    HIDDEN_NAMESPACE = "hidden-namespace"
    OWNERS_APART = "owners-apart"
    SHARED_LEASE = "shared-lease"
    HEAVY_KEY = "heavy-key"
    RELATED_APART = "related-apart"
    DROPPED_UPDATES = "dropped-updates"


class Objection(msgspec.Struct):
    kind: Kind | Reason
    resource: str
    reason: str
    remedy: str


_REMEDIES: dict[Kind | Reason, str] = {
    Kind.SEVERAL_WRITERS: "Divide those objects in the view, or run what writes them unsharded.",
    Kind.OUTSIDE_RANGE: "Shard the written objects like the reconciled ones, or do not shard.",
    Kind.HIDDEN_NAMESPACE: "List its own namespace under the view's `sharedNamespaces`.",
    Kind.OWNERS_APART: "Shard both by namespace (`extends: by-namespace`).",
    Kind.SHARED_LEASE: "Add the Lease to the view's `leases`.",
    Kind.HEAVY_KEY: "Shard by a finer key, or run fewer shards.",
    Kind.RELATED_APART: "If it joins them, as Prometheus does, shard them all by namespace.",
    Kind.DROPPED_UPDATES: "Use `paused=mute` and `onChange` only for clients that do not write.",
    Reason.OTHER_NAMESPACES: "If those are few and fixed, list them under `sharedNamespaces`.",
    Reason.SERVES_REQUESTS: (
        "Serve those requests from a separate Deployment, whose Pods have the annotation "
        "`shardwatch.io/role: observer` and so see every object."
    ),
    Reason.OWN_NAMESPACE: "Move those objects to another namespace.",
}


def _objection(kind: Kind | Reason, resource: str, seen: str) -> Objection:
    reason = f"{seen} {kind.harm}" if isinstance(kind, Reason) else seen
    return Objection(kind, resource, reason, _REMEDIES.get(kind, "Do not shard it."))


def objections(evidence: Evidence) -> list[Objection]:
    """Judge a sharded view as it is. Judge an unsharded one as if it were divided by namespace."""
    watched = [each for each in evidence.types.values() if each.watched]
    cluster_scoped = sum(not each.namespaced for each in watched)
    if len(watched) >= _MANY_TYPES and cluster_scoped >= _MANY_CLUSTER_TYPES:
        seen = (
            f"The client watches nearly everything ({len(watched)} types), as the garbage "
            "collector does. It would treat the objects of other shards as deleted."
        )
        return [_objection(Kind.WHOLE_CLUSTER, "*", seen)]
    if placing := list(_node_decisions(evidence)):
        return placing
    found = [*harm_done(evidence), *_namespaces(evidence), *_services(evidence)]
    for each in evidence.types.values():
        found += (*_shared_writes(each, evidence), *_owners_apart(each))
    return [*found, *heavy_keys(evidence, evidence.shares)]


def notes(evidence: Evidence) -> Iterator[Objection]:
    """Risks that depend on the client's code, which the proxy cannot see. They fail no check."""
    if not evidence.sharded:
        yield from heavy_keys(evidence, _LIKELY_SHARES)
    types = evidence.types
    keys = {name: types[name].key for name in _JOINED if name in types and types[name].watched}
    divided = {name: key for name, key in keys.items() if key != WHOLE}
    if evidence.sharded and len(divided) > 1 and set(divided.values()) != {"namespace"}:
        seen = "A Service, its endpoints and its Pods may fall into different shards."
        yield _objection(Kind.RELATED_APART, ", ".join(divided), seen)
    for name, each in types.items():
        if each.drops_updates and each.writes:
            seen = (
                f"The client writes {name}, and is not sent all their updates. It may act on an "
                "old copy, or wait for ever to see its own write."
            )
            yield _objection(Kind.DROPPED_UPDATES, name, seen)


def harm_done(evidence: Evidence) -> Iterator[Objection]:
    """The objections for harm that running shards have already done, and not merely could do."""
    if evidence.shares > 1 and evidence.has_worked:
        yield from _node_decisions(evidence)
    for name, each in evidence.types.items():
        contested = sum(map(_has_several_writers, each.changes.values()))
        if contested and name == LEASES:
            seen = "Shards share a Lease that the view does not list, so only one of them may work."
            yield _objection(Kind.SHARED_LEASE, name, seen)
        elif contested:
            seen = f"Several shards changed {contested:,} of the {name}, and may undo each other."
            yield _objection(Kind.SEVERAL_WRITERS, name, seen)
        if each.writes_outside:
            seen = f"Shards write {name} whose {each.key} is in another shard, and never see them."
            yield _objection(Kind.OUTSIDE_RANGE, name, seen)
        if each.hidden_at_home:
            seen = f"A shard read the {name} in its own namespace, and was shown none."
            yield _objection(Kind.HIDDEN_NAMESPACE, name, seen)


def own_types(evidence: Evidence) -> list[TypeEvidence]:
    """Guess which types the client reconciles, among those that it watches and never creates."""

    def likelihood(each: TypeEvidence) -> tuple[bool, ...]:
        return each.watched_everywhere, each.custom, bool(each.writes)

    watched = (each for each in evidence.types.values() if each.watched and each.namespaced)
    candidates = [t for t in watched if t.key != WHOLE and "create" not in t.writes]
    best = max(map(likelihood, candidates), default=None)
    return [each for each in candidates if likelihood(each) == best]


def namespaces_of(own: list[TypeEvidence]) -> set[str]:
    """The namespaces that hold the reconciled objects, by the cache or the client's requests."""
    return {space for each in own for space in each.census.namespaces | each.visited}


def _namespaces(evidence: Evidence) -> Iterator[Objection]:
    if not (own := own_types(evidence)):
        if not evidence.sharded:
            seen = "The client watches no namespaced type but those that it creates itself."
            yield _objection(Reason.NO_OWN_TYPE, "*", seen)
        return
    names = " or ".join(sorted(each.resource for each in own))
    inhabited = namespaces_of(own)
    shared = set() if evidence.sharded else evidence.homes
    if inhabited & shared:
        yield _objection(Reason.OWN_NAMESPACE, names, f"It has {names} in its own namespace.")
    for name, each in evidence.types.items():
        foreign = each.visited - inhabited - shared
        if foreign and each.key == "namespace" and not (each.writes_outside or each.hidden_at_home):
            seen = f"It lists or writes {name} in namespaces where no {names} were seen."
            yield _objection(Reason.OTHER_NAMESPACES, name, seen)


def _services(evidence: Evidence) -> Iterator[Objection]:
    for purpose in sorted(evidence.services):
        seen = f"A Service for {purpose} selects its Pods."
        if purpose == UNKNOWN:
            seen = (
                "A Service may select its Pods: the proxy could not list Services and Pods there."
            )
        yield _objection(Reason.SERVES_REQUESTS, "services", seen)


def _shared_writes(each: TypeEvidence, evidence: Evidence) -> Iterator[Objection]:
    """Predict from a single client whether its shards would all write the same objects.

    Once several shards run, `harm_done` reports what they really did.
    """
    name = each.resource
    reconciled = each.key == WHOLE and each.watched and not name.endswith(_SET_UP_GROUPS)
    repeatedly = any(len(changes) > 1 for changes in each.changes.values())
    if evidence.shares < 2 and name != LEASES and (repeatedly or (reconciled and each.changes)):
        kind = Kind.SEVERAL_WRITERS if each.namespaced else Reason.CLUSTER_SCOPED
        yield _objection(kind, name, f"The client changes {name} that every shard would see.")


def _owners_apart(each: TypeEvidence) -> Iterator[Objection]:
    for owner in sorted(each.census.apart_from):
        seen = f"Some {each.resource} fall into other shards than the {owner} that own them."
        yield _objection(Kind.OWNERS_APART, each.resource, f"{seen} A controller makes them again.")


def heavy_keys(evidence: Evidence, shares: int) -> Iterator[Objection]:
    divided = [each for each in evidence.types.values() if each.key != WHOLE]
    total = sum(each.census.objects for each in divided)
    for each in divided if shares > 1 else ():
        objects, most = each.census.objects, each.census.heaviest
        matters = most >= _LEAST_HEAVY_KEY and objects * len(divided) >= total
        if matters and most > _SHARE_TOLERANCE * objects / shares:
            seen = (
                f"{most:,} of {objects:,} {each.resource} have the same {each.key}, and a share "
                f"is {objects / shares:,.0f}. A key cannot be split."
            )
            yield _objection(Kind.HEAVY_KEY, each.resource, seen)


def _node_decisions(evidence: Evidence) -> Iterator[Objection]:
    types = evidence.types
    watched = {name for name, each in types.items() if each.watched}
    if not (pods := types.get("pods")) or pods.key == WHOLE:
        return
    binds = "create/binding" in pods.writes or "bindings" in types
    places = binds or watched >= {"nodes", "csinodes.storage.k8s.io"}
    nodes = types.get("nodes")
    if nodes and (pods.key, nodes.key) == ("node", "name") and not places:
        return  # Each shard has its Nodes with all their Pods.
    if "nodes" in watched and "create/eviction" in pods.writes:
        yield _objection(Reason.CLUSTER_SCOPED, "pods", "The client watches Nodes and evicts Pods.")
    elif pods.watched and (places or (nodes and (nodes.writes if nodes.key else nodes.changes))):
        seen = "The client places work on Nodes or judges them, and needs every Pod of a Node."
        yield _objection(Kind.NODE_DECISIONS, "pods", seen)


def _has_several_writers(changes: set[tuple[str, str]]) -> bool:
    """Whether it took more than one client to write all these versions of an object.

    Each shard count is judged separately: when shards of 3 replace shards of 2, both write it.
    """
    sets: dict[str, dict[str, set[str]]] = {}
    for version, client in changes:
        sets.setdefault(client.partition("-of-")[2], {}).setdefault(version, set()).add(client)
    return any(not set.intersection(*writers.values()) for writers in sets.values())
