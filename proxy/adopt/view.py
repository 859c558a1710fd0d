"""The view that a workload gets unless the user writes one."""

from collections.abc import Iterable
from typing import Any

LEASES = "leases.coordination.k8s.io"


def default_view(
    namespace: str, own_groups: Iterable[str] = (), leases: Iterable[str] = ()
) -> dict[str, Any]:
    """Divide everything by namespace, and show the workload's own namespace to every member.

    Its settings, certificates and leader-election Leases are there. The types that it reconciles,
    those of `own_groups`, are divided even there. `leases` are names in `namespace`.
    """
    rules: dict[str, Any] = {"*": {"sharedNamespaces": [namespace]}}
    rules |= {f"*.{group}": {"sharedNamespaces": []} for group in sorted(set(own_groups))}
    # `by-namespace` shows every Lease. An operator that keeps a Lease beside each of its objects
    # would see the Leases of other members' objects, and assume that those were deleted.
    rules[LEASES] = {"shardBy": "namespace"}
    view: dict[str, Any] = {"extends": "by-namespace", "resources": rules}
    if listed := sorted(f"{namespace}/{name}" for name in set(leases)):
        view["leases"] = listed
    return view
