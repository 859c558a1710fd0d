"""The order in which a gainer is given each type: dependents before their owners.

A controller that saw a ReplicaSet before its Pods would make them all again.
"""

from collections.abc import Collection, Mapping

_BUILT_IN_OWNERS = {
    **dict.fromkeys(("replicasets.apps", "statefulsets.apps", "daemonsets.apps"), 1),
    **dict.fromkeys(("replicationcontrollers", "jobs.batch", "services"), 1),
    **dict.fromkeys(("deployments.apps", "cronjobs.batch"), 2),
    "namespaces": 3,
}
"""Known in advance, since a dependent may be made just as its range moves."""
_CUSTOM = 4


def dependents_first(
    is_custom: Mapping[str, bool], owned_by: Collection[tuple[str, str]]
) -> list[list[str]]:
    """Sort resources into levels. `owned_by` has the pairs of dependent and owner seen so far."""
    level = {
        name: _CUSTOM if custom else _BUILT_IN_OWNERS.get(name, 0)
        for name, custom in is_custom.items()
    }
    edges = [(a, b) for a, b in owned_by if a != b and a in level and b in level]
    for _ in level:  # No chain is longer than this, and a cycle has no right order anyway.
        for dependent, owner in sorted(edges):
            level[owner] = max(level[owner], level[dependent] + 1)
    return [sorted(n for n in level if level[n] == each) for each in sorted(set(level.values()))]
