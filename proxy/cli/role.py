"""`shardwatch role`."""

from collections.abc import Iterator
from typing import Annotated, Any

import yaml

from proxy.cli.options import ConfigFile, examples, flag
from proxy.config.load import find_view, load_config
from proxy.filters.shard import Shard
from proxy.filters.views import View, shard_lease_name
from proxy.kube.status import SetupError

EXAMPLES = examples(
    "shardwatch role --config views.yaml --view workloads --shards 3 \\",
    "  --user system:kube-controller-manager | kubectl apply -f -",
)

_RBAC = "rbac.authorization.k8s.io"


def command(
    view: Annotated[str, flag("view", "A view that lists leases.")],
    shards: Annotated[
        list[int], flag("shards", "How many shards. Repeat it while resharding.", min=1, max=10_000)
    ],
    config: ConfigFile = None,
    user: Annotated[list[str] | None, flag("user", "Bind the Role to this user.")] = None,
    service_account: Annotated[
        list[str] | None, flag("service-account", "Or to this ServiceAccount: NAMESPACE:NAME.")
    ] = None,
) -> None:
    """Print the Role that a view's renamed Leases need."""
    found = find_view(load_config(config), view)
    if not found.leases:
        raise SetupError(f"the view {view} lists no leases, so it needs no Role")
    subjects = [{"apiGroup": _RBAC, "kind": "User", "name": name} for name in user or ()]
    for account in service_account or ():
        namespace, _, name = account.partition(":")
        if not (namespace and name):
            raise SetupError(f"--service-account: {account!r} is not NAMESPACE:NAME")
        subjects.append({"kind": "ServiceAccount", "namespace": namespace, "name": name})
    print(yaml.safe_dump_all(_manifests(found, shards, subjects), sort_keys=False), end="")


def _manifests(
    view: View, counts: list[int], subjects: list[dict[str, str]]
) -> Iterator[dict[str, Any]]:
    shards = [Shard(index, count) for count in sorted(set(counts)) for index in range(count)]
    for namespace in sorted({namespace for namespace, _ in view.leases}):
        originals = sorted(name for where, name in view.leases if where == namespace)
        renamed = [shard_lease_name(name, shard) for name in originals for shard in shards]
        metadata = {"name": f"shardwatch-leases-{view.name}", "namespace": namespace}
        # RBAC cannot limit `create` to names.
        rules = [
            {"verbs": ["create"]},
            {"verbs": ["get", "update"], "resourceNames": originals + renamed},
        ]
        yield {
            "apiVersion": f"{_RBAC}/v1",
            "kind": "Role",
            "metadata": metadata,
            "rules": [
                {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], **r} for r in rules
            ],
        }
        if subjects:
            yield {
                "apiVersion": f"{_RBAC}/v1",
                "kind": "RoleBinding",
                "metadata": metadata,
                "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": metadata["name"]},
                "subjects": subjects,
            }
