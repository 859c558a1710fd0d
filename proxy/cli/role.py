"""`shardwatch role`."""

import sys
from collections.abc import Iterator
from typing import Annotated, Any

import yaml

from proxy.cli.options import ConfigFile, examples, flag
from proxy.config.load import find_view, load_config
from proxy.filters.shard import Shard
from proxy.filters.views import View
from proxy.kube.names import ACCOUNT_PREFIX
from proxy.kube.status import SetupError

EXAMPLES = examples(
    "shardwatch role --config views.yaml --view workloads --members | kubectl apply -f -",
    "shardwatch role --config views.yaml --view workloads --shards 3 \\",
    "  --user system:kube-controller-manager | kubectl apply -f -",
)

_RBAC = "rbac.authorization.k8s.io"
_VERBS = ("get", "list", "watch", "update", "patch")

Subject = dict[str, str]


def command(
    view: Annotated[str, flag("view", "A view that lists leases.")],
    shards: Annotated[
        list[int] | None,
        flag("shards", "How many fixed shards. Repeat it while resharding.", min=1, max=10_000),
    ] = None,
    members: Annotated[
        bool, flag("members", "For members. The Role is bound to the view's users by default.")
    ] = False,
    config: ConfigFile = None,
    user: Annotated[list[str] | None, flag("user", "Bind the Role to this user.")] = None,
    service_account: Annotated[
        list[str] | None, flag("service-account", "Or to this ServiceAccount: NAMESPACE:NAME.")
    ] = None,
) -> None:
    """Print the Role that a view's members or fixed shards need for their own Leases."""
    found = find_view(load_config(config), view)
    if not found.leases:
        raise SetupError(f"the view {view} lists no leases, so it needs no Role")
    if members and not found.takes_members:
        raise SetupError(f"the view {view} has no shardBy, so it takes no members")
    counts = shards or ([found.shards] if found.shards and not members else [])
    if not (counts or members):
        raise SetupError("give --members, or --shards N for fixed shards")
    subjects = [*map(_user, user or ()), *map(_service_account, service_account or ())]
    manifests: list[dict[str, Any]] = []
    if counts:
        every = [Shard(index, count) for count in sorted(set(counts)) for index in range(count)]
        manifests += _manifests(found, every, subjects)
    if members:
        manifests += _manifests(found, None, subjects or list(_subjects_of(found)))
    print(yaml.safe_dump_all(manifests, sort_keys=False), end="")


def _user(name: str) -> Subject:
    return {"apiGroup": _RBAC, "kind": "User", "name": name}


def _service_account(text: str) -> Subject:
    namespace, _, name = text.partition(":")
    if not (namespace and name):
        raise SetupError(f"--service-account: {text!r} is not NAMESPACE:NAME")
    return {"kind": "ServiceAccount", "namespace": namespace, "name": name}


def _subjects_of(view: View) -> Iterator[Subject]:
    for user in view.users:
        account = user.removeprefix(ACCOUNT_PREFIX)
        if "*" not in user:
            yield _user(user) if account == user else _service_account(account)
        elif account != user and "*" not in (namespace := account.removesuffix(":*")):
            yield _user(f"system:serviceaccounts:{namespace}") | {"kind": "Group"}
        else:
            print(f"warning: RBAC cannot bind {user}; name them with --user", file=sys.stderr)


def _manifests(
    view: View, shards: list[Shard] | None, subjects: list[Subject]
) -> Iterator[dict[str, Any]]:
    """Yield a Role and its binding for each namespace. `shards` is None for members."""
    from proxy.leases.seat import Seat  # It imports aiohttp, which would slow every command.

    for namespace in sorted({namespace for namespace, _ in view.leases}):
        originals = sorted(name for where, name in view.leases if where == namespace)
        # RBAC cannot limit `create` to names, nor match a pattern or a future member's name.
        rules: list[dict[str, Any]] = [{"verbs": ["create"]}, {"verbs": list(_VERBS)}]
        if shards and not any("*" in name for name in originals):
            renamed = [Seat(view, shard).copy_name(name) for name in originals for shard in shards]
            rules[1]["resourceNames"] = originals + renamed
        name = f"shardwatch-{'leases' if shards else 'members'}-{view.name}"
        metadata = {"name": name, "namespace": namespace}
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
                "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name},
                "subjects": subjects,
            }
