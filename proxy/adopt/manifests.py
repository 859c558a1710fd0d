"""The objects that `enable` makes, and its edits of those that exist."""

from collections.abc import Iterator
from copy import deepcopy

import orjson
from kubernetes_asyncio import client as k8s

from proxy.adopt.api import RBAC, Api, stub
from proxy.adopt.edits import Edit, Object, difference, edited, undone, with_undo
from proxy.adopt.injection import Refused, Skipped, Target, inject
from proxy.adopt.installation import Installation
from proxy.adopt.survey import Survey
from proxy.adopt.workload import Workload, selector_text
from proxy.config.views import VIEW_ANNOTATION
from proxy.filters.views import shortened
from proxy.kube.services import WEBHOOK_KINDS, address_of
from proxy.kube.status import SetupError
from proxy.kube.workloads import ROLE_ANNOTATION

MADE_FOR_LABEL = "shardwatch.io/made-for"
OBSERVER_LABEL = "shardwatch.io/observer-of"

_MAX_LABEL = 63
_OBSERVERS = 2
_SAFE_ROLLOUT = {
    "type": "RollingUpdate",
    "rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0},
}
_NEEDED_TO_START_THE_PROXY = {"*", "pods", "bindings", "replicasets", "endpointslices", "leases"}


def made_for(workload: Workload) -> dict[str, str]:
    return {MADE_FOR_LABEL: shortened(workload.owner, _MAX_LABEL)}


def injected(manifest: Object, target: Target, others: list[Object]) -> tuple[Object, list[str]]:
    """Return it with its Pods pointed at the proxy, and what may still defeat that."""
    manifest = deepcopy(manifest)
    try:
        return manifest, inject(manifest, target, others)
    except (Skipped, Refused) as reason:
        raise SetupError(f"its Pods cannot be pointed at the proxy: {reason}") from None


def members(found: Survey, manifest: Object, view: Object, *, recreate: bool) -> Object:
    """`manifest` is injected. With `recreate`, applying it first stops the Pods that run now."""
    path = ["spec", "template", "metadata", "annotations", VIEW_ANNOTATION]
    new = edited(manifest, [(path, orjson.dumps(view).decode())])
    if new["kind"] == "Deployment":
        new["spec"]["strategy"] = {"type": "Recreate"} if recreate else _SAFE_ROLLOUT
    original = undone(found.manifest, found.workload.owner)
    replicas: Edit = (["spec", "replicas"], original["spec"]["replicas"])
    same_size = {"spec": edited(new, [replicas])["spec"]}
    undo = [*difference(same_size, {"spec": original["spec"]}), replicas]
    return with_undo(new, found.workload.owner, undo)


def grants(api: Api, found: Survey, proxy: Installation | None, *, elects: bool) -> list[Object]:
    workload = found.workload

    def make(kind: str, name: str, **parts: object) -> Object:
        namespace = "" if kind.startswith("Cluster") else workload.namespace
        body: Object = api.sanitize_for_serialization(parts)
        return _made(workload, kind, name, namespace) | body

    def bind(kind: str, name: str, role: tuple[str, str], account: tuple[str, str]) -> Object:
        subject = k8s.RbacV1Subject(kind="ServiceAccount", namespace=account[0], name=account[1])
        reference = k8s.V1RoleRef(api_group=RBAC, kind=role[0], name=role[1])
        return make(kind, name, roleRef=reference, subjects=[subject])

    made = []
    if elects:  # RBAC cannot name the Leases of members that are yet to come.
        name = f"shardwatch:{workload.name}:members"
        verbs = ["get", "list", "watch", "create", "update", "patch"]
        rule = k8s.V1PolicyRule(["coordination.k8s.io"], resources=["leases"], verbs=verbs)
        made.append(make("Role", name, rules=[rule]))
        made.append(bind("RoleBinding", name, ("Role", name), (workload.namespace, found.account)))
    if proxy:
        name, account = f"shardwatch:{workload.name}:proxy", (proxy.namespace, proxy.name)
        made.append(bind("RoleBinding", name, ("ClusterRole", proxy.members_role), account))
    if proxy and found.own_types:
        name = f"shardwatch:{workload.namespace}:{workload.name}:cache"
        rules = [
            k8s.V1PolicyRule([each.group], resources=[each.plural], verbs=["list", "watch"])
            for each in found.own_types
        ]
        made.append(make("ClusterRole", name, rules=rules))
        made.append(bind("ClusterRoleBinding", name, ("ClusterRole", name), account))
    return made


def observers(workload: Workload, of_members: Object) -> Object:
    """They keep the members' labels, by which a NetworkPolicy lets the API server in."""
    if of_members["spec"].get("volumeClaimTemplates"):
        raise SetupError(f"{workload} serves webhooks, and observers could not share its volumes")
    template = deepcopy(of_members["spec"]["template"])
    template["metadata"]["labels"] |= _observer_label(workload)
    template["metadata"]["annotations"][ROLE_ANNOTATION] = "observer"
    spec = {
        "replicas": _OBSERVERS,
        "selector": {"matchLabels": _observer_label(workload)},
        "strategy": _SAFE_ROLLOUT,
        "template": template,
    }
    made = _made(workload, "Deployment", f"{workload.name}-observers", workload.namespace)
    return made | {"spec": spec}


def redirected_services(found: Survey) -> Iterator[Object]:
    label = _observer_label(found.workload)
    for service in {port.address[1]: port.service for port in found.webhook_ports}.values():
        new = edited(service, [(["spec", "selector", key], label[key]) for key in label])
        yield with_undo(new, found.workload.owner, difference(new, service))


async def exemptions(api: Api, found: Survey, proxy: Installation) -> list[Object]:
    """Observers need the proxy. A webhook that could keep it from starting must skip it."""
    served, owner = {port.address for port in found.webhook_ports}, found.workload.owner
    skip = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [proxy.namespace]}
    changed = []
    for old in [undone(each, owner) for kind in WEBHOOK_KINDS for each in await api.find(kind)]:
        edits: list[Edit] = [
            (
                ["webhooks", {"name": each["name"]}, "namespaceSelector", "matchExpressions", skip],
                skip,
            )
            for each in old.get("webhooks", ())
            if address_of(each["clientConfig"]) in served and await _can_block(api, each, proxy)
        ]
        if edits:
            changed.append(with_undo(edited(old, edits), owner, [(at, None) for at, _ in edits]))
    return changed


async def _can_block(api: Api, webhook: Object, proxy: Installation) -> bool:
    judged = {
        resource.partition("/")[0]
        for rule in webhook.get("rules", ())
        if {"*", "CREATE", "UPDATE"}.intersection(rule["operations"])
        and any("." not in group or group.endswith(".k8s.io") for group in rule["apiGroups"])
        for resource in rule["resources"]
    }
    if webhook["failurePolicy"] != "Fail" or not judged & _NEEDED_TO_START_THE_PROXY:
        return False
    selected = await api.core.list_namespace(
        field_selector=f"metadata.name={proxy.namespace}",
        label_selector=selector_text(webhook.get("namespaceSelector", {})),
    )
    return bool(selected.items)


def _made(workload: Workload, kind: str, name: str, namespace: str) -> Object:
    made = stub(kind, name, namespace)
    made["metadata"]["labels"] = made_for(workload)
    return made


def _observer_label(workload: Workload) -> dict[str, str]:
    return {OBSERVER_LABEL: shortened(workload.name, _MAX_LABEL)}
