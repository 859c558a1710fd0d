"""What the commands wait for. Each function says what is still missing, or returns ""."""

from contextlib import suppress

from kubernetes_asyncio.client import V1Pod

from proxy.adopt.api import Api
from proxy.adopt.edits import Object
from proxy.adopt.injection import HOST_VARIABLE
from proxy.adopt.stored import has_state_of_members, working_members
from proxy.adopt.workload import Workload, is_member
from proxy.kube.status import ApiError, SetupError
from proxy.members.core.state import MAX_SHARES

_MOST_EXITS = 2
_LOG_LINES = 5


async def gone(api: Api, workload: Workload) -> str:
    manifest = await workload.read(api)
    if manifest["spec"]["replicas"]:
        raise SetupError(f"something else has scaled {workload} up again")
    return _still_there(await workload.pods(api, manifest)) or _unobserved(manifest)


async def no_members(api: Api, workload: Workload) -> str:
    return _still_there(await workload.members(api))


async def ready(api: Api, workload: Workload) -> str:
    manifest = await workload.read(api)
    desired, status = manifest["spec"]["replicas"], manifest["status"]
    count = status.get("readyReplicas", 0)
    if not (missing := _unobserved(manifest) or _old_pods(manifest)) and count < desired:
        missing = f"{count} of {desired} are ready"
    return missing and await _with_cause(api, missing, manifest, await workload.pods(api, manifest))


async def members_work(api: Api, workload: Workload) -> str:
    manifest = await workload.read(api)
    desired = min(manifest["spec"]["replicas"], MAX_SHARES)
    pods = await workload.pods(api, manifest)
    for pod in pods:
        _check_address(pod, manifest["spec"]["template"])
    working = await working_members(api, workload, pods)
    unsharded = [pod for pod in pods if not is_member(pod)]
    missing = _unobserved(manifest) or _old_pods(manifest) or _still_there(unsharded)
    if not missing and working < desired:
        missing = f"{working} of {desired} work"
    return missing and await _with_cause(api, missing, manifest, pods)


async def forgotten(api: Api, workload: Workload) -> str:
    """The proxy keeps an empty ring for a while, in case members come back. That does not count."""
    return "it still has their Leases" if await has_state_of_members(api, workload) else ""


def _check_address(pod: V1Pod, template: Object) -> None:
    """Admission may replace the proxy's address in a Pod, which would then see everything."""
    if not _is_made_from(pod, template):
        return
    actual = {c.name: {each.name: each.value for each in c.env or ()} for c in pod.spec.containers}
    for container in template["spec"]["containers"]:
        wanted = {each["name"]: each.get("value") for each in container.get("env", ())}
        host = actual.get(container["name"], wanted).get(HOST_VARIABLE)
        if HOST_VARIABLE in wanted and host != wanted[HOST_VARIABLE]:
            raise SetupError(
                f"admission has set {HOST_VARIABLE} to {host!r} in {pod.metadata.name}, so that "
                "Pod does not use the proxy"
            )


def _still_there(pods: list[V1Pod]) -> str:
    return f"{', '.join(pod.metadata.name for pod in pods)} still running" if pods else ""


def _unobserved(manifest: Object) -> str:
    behind = manifest["status"].get("observedGeneration", 0) < manifest["metadata"]["generation"]
    return "Kubernetes has yet to act on the change" if behind else ""


def _old_pods(manifest: Object) -> str:
    status = manifest["status"]
    old = status.get("replicas", 0) - status.get("updatedReplicas", 0)
    return f"{old} of its Pods are yet to be replaced" if old > 0 else ""


async def _with_cause(api: Api, missing: str, manifest: Object, pods: list[V1Pod]) -> str:
    causes = [
        each["message"]
        for each in manifest["status"].get("conditions", ())
        if each["type"] == "ReplicaFailure"
    ]
    for pod in pods:
        causes += await _troubles(api, pod, manifest["spec"]["template"])
    return "; ".join([missing, *causes[:1]])


async def _troubles(api: Api, pod: V1Pod, template: Object) -> list[str]:
    """Say why a Pod does not run. A crash loop raises at once, since no work is being done."""
    name, status = pod.metadata.name, pod.status
    found = [
        f"{name}: {each.message}"
        for each in status.conditions or ()
        if each.type == "PodScheduled" and each.message
    ]
    for each in (*(status.init_container_statuses or ()), *(status.container_statuses or ())):
        waiting = each.state.waiting
        if waiting and waiting.message:
            found.append(f"{name}: {waiting.reason}: {waiting.message}")
        exits = each.restart_count + 1
        if (
            exits >= _MOST_EXITS
            and not (each.ready or each.state.running)
            and _is_made_from(pod, template)
        ):
            raise SetupError(f"{name} keeps exiting{await _end_of_log(api, pod, each.name)}")
    return found


def _is_made_from(pod: V1Pod, template: Object) -> bool:
    """A Pod of an earlier template may be failing for a reason that the new one removes."""
    marks = template["metadata"].get("annotations", {})
    return bool(marks.items() <= (pod.metadata.annotations or {}).items())


async def _end_of_log(api: Api, pod: V1Pod, container: str) -> str:
    with suppress(ApiError):
        log = await api.core.read_namespaced_pod_log(
            pod.metadata.name, pod.metadata.namespace, container=container, tail_lines=_LOG_LINES
        )
        return ". Its log ends:" + "".join(f"\n    {line!r}" for line in str(log).splitlines())
    return ""
