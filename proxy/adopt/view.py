"""The view that a workload gets unless the user writes one."""

from collections.abc import Iterable
from typing import Any


def default_view(
    namespace: str, own_groups: Iterable[str] = (), leases: Iterable[str] = ()
) -> dict[str, Any]:
    """Divide everything by namespace, and show the workload's own namespace to every member.

    That is where its settings and certificates are. What it reconciles, the types of `own_groups`,
    is divided there too. `leases` are names in `namespace`.
    """
    rules = {"*": {"sharedNamespaces": [namespace]}}
    rules |= {f"*.{group}": {"sharedNamespaces": []} for group in sorted(set(own_groups))}
    view: dict[str, Any] = {"extends": "by-namespace", "resources": rules}
    if listed := sorted(f"{namespace}/{name}" for name in set(leases)):
        view["leases"] = listed
    return view
