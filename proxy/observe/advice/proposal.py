"""Proposing a view for a controller that has been seen running as one replica."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from proxy.observe.advice.evidence import LEASES, WHOLE, Evidence
from proxy.observe.advice.objections import Keys, Objection, foreseen, heavy_keys

_LIKELY_SHARES = 3
LEASE_PLACEHOLDER = "NAMESPACE/NAME"


class Proposal(NamedTuple):
    view: dict[str, Any]
    """As it would stand in the config file. It is safe only if there are no objections."""
    objections: list[Objection]
    notes: list[Objection]
    """What limits the gain, and does no harm."""


def propose(evidence: Evidence) -> Proposal | None:
    """Return the best of the usual layouts, or None if the client watches nothing to divide."""
    elects = LEASES in evidence.types and bool(evidence.types[LEASES].writes)
    leases = {"leases": [LEASE_PLACEHOLDER]} if elects or evidence.lists_leases else {}
    proposals = [
        Proposal(
            view | leases,
            list(foreseen(evidence, keys)),
            list(heavy_keys(evidence, keys, _LIKELY_SHARES)),
        )
        for view, keys in (*_by_namespace(evidence), *_by_owner(evidence))
        if any(keys[name] for name, each in evidence.types.items() if each.watched)
    ]
    return min(proposals, key=lambda each: (len(each.objections), len(each.notes)), default=None)


def _by_namespace(evidence: Evidence) -> Iterator[tuple[dict[str, Any], Keys]]:
    keys = {name: "namespace" if t.namespaced else WHOLE for name, t in evidence.types.items()}
    yield {"extends": "by-namespace"}, keys | {"namespaces": "name", LEASES: WHOLE}


def _by_owner(evidence: Evidence) -> Iterator[tuple[dict[str, Any], Keys]]:
    """Divide what the client reconciles by UID, and keep what that owns with it."""
    watched = {each.kind: each for each in evidence.types.values() if each.watched}
    written = {kind for kind, each in watched.items() if each.writes and each.resource != LEASES}
    owners = {
        kind: {o.owner_kind for o in watched[kind].owners} & watched.keys() for kind in written
    }
    dependents = {kind for kind in written if owners[kind]}
    roots = written.union(*owners.values()) - dependents
    # What a shard creates by UID lands in any shard, and an owner with an owner has two places.
    creates_a_root = any("create" in watched[kind].writes for kind in roots)
    # A Node or a Namespace is judged by what is on it or in it, which no owner reference shows.
    if (
        creates_a_root
        or roots & {"Node", "Namespace"}
        or dependents & set().union(*owners.values())
    ):
        return
    rules: dict[str, dict[str, Any]] = {
        **{watched[kind].resource: {"shardBy": "uid"} for kind in sorted(roots)},
        **{
            watched[k].resource: {"shardBy": "owner", "shareOwnerless": True}
            for k in sorted(dependents)
        },
    }
    keys = {name: rules[name]["shardBy"] if name in rules else WHOLE for name in evidence.types}
    yield {"resources": rules}, keys
