"""The objects that `enable` wants: RBAC, and the workload with a new Pod template."""

from collections.abc import Iterable
from copy import deepcopy

import orjson
from kubernetes_asyncio import client as k8s

from proxy.adopt.api import RBAC, Api, stub
from proxy.adopt.edits import Edit, Object, annotated, difference, edited, undone, with_undo
from proxy.adopt.injection import Refused, Skipped, Target, inject
from proxy.adopt.installation import Installation
from proxy.adopt.survey import Survey
from proxy.adopt.workload import ACCEPTED_ANNOTATION, Workload
from proxy.config.views import VIEW_ANNOTATION
from proxy.filters.views import shortened
from proxy.kube.status import SetupError

MADE_FOR_LABEL = "shardwatch.io/made-for"

_MAX_LABEL = 63


def made_for(workload: Workload) -> dict[str, str]:
    return {MADE_FOR_LABEL: shortened(workload.owner, _MAX_LABEL)}


def injected(manifest: Object, target: Target, others: list[Object]) -> tuple[Object, list[str]]:
    """Return a copy whose Pods are pointed at the proxy, and the warnings of `inject`."""
    manifest = deepcopy(manifest)
    try:
        return manifest, inject(manifest, target, others)
    except (Skipped, Refused) as reason:
        raise SetupError(f"its Pods cannot be pointed at the proxy: {reason}") from None


def members(found: Survey, manifest: Object, view: Object, accepted: Iterable[str]) -> Object:
    """Add to an injected manifest its view, and the records that later commands read."""
    path = ["spec", "template", "metadata", "annotations", VIEW_ANNOTATION]
    new = edited(manifest, [(path, orjson.dumps(view).decode())])
    original = undone(found.manifest, found.workload.owner)
    # `disable` restores the number of replicas, although `enable` does not change it.
    replicas: Edit = (["spec", "replicas"], original["spec"]["replicas"])
    same_size = {"spec": edited(new, [replicas])["spec"]}
    undo = [*difference(same_size, {"spec": original["spec"]}), replicas]
    if reasons := ",".join(sorted(accepted)):
        undo.append((["metadata", "annotations", ACCEPTED_ANNOTATION], None))
    new = annotated(new, ACCEPTED_ANNOTATION, reasons or None)
    return with_undo(new, found.workload.owner, undo)


def grants(api: Api, found: Survey, proxy: Installation | None, *, elects: bool) -> list[Object]:
    workload = found.workload

    def make(kind: str, name: str, **parts: object) -> Object:
        namespace = "" if kind.startswith("Cluster") else workload.namespace
        body: Object = api.sanitize_for_serialization(parts)
        made = stub(kind, name, namespace)
        made["metadata"]["labels"] = made_for(workload)
        return made | body

    def bind(kind: str, name: str, role: tuple[str, str], account: tuple[str, str]) -> Object:
        subject = k8s.RbacV1Subject(kind="ServiceAccount", namespace=account[0], name=account[1])
        reference = k8s.V1RoleRef(api_group=RBAC, kind=role[0], name=role[1])
        return make(kind, name, roleRef=reference, subjects=[subject])

    made = []
    if elects:  # RBAC cannot name the Leases of future members, so the Role covers every Lease.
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
