"""What the commands wait for. Each returns what is still missing, or nothing."""

from contextlib import suppress

from kubernetes_asyncio.client import V1Pod

from proxy.adopt.api import Api
from proxy.adopt.edits import Object
from proxy.adopt.stored import state_of, working_members
from proxy.adopt.workload import Workload, selector_text
from proxy.kube.status import ApiError, SetupError
from proxy.members.core.state import MAX_SHARES

_MOST_EXITS = 2
_LOG_LINES = 5


async def gone(api: Api, workload: Workload) -> str:
    manifest = await workload.read(api)
    if manifest["spec"]["replicas"]:
        raise SetupError(f"something else has scaled {workload} up again")
    return _still_there(await workload.pods(api, manifest)) or _unnoticed(manifest)


async def no_members(api: Api, workload: Workload) -> str:
    return _still_there(await workload.members(api))


async def ready(api: Api, workload: Workload) -> str:
    manifest = await workload.read(api)
    desired, status = manifest["spec"]["replicas"], manifest["status"]
    count = status.get("readyReplicas", 0)
    if not (missing := _unnoticed(manifest) or _old_pods(manifest)) and count < desired:
        missing = f"{count} of {desired} are ready"
    return missing and await _with_cause(api, missing, manifest, await workload.pods(api, manifest))


async def members_work(api: Api, workload: Workload) -> str:
    manifest = await workload.read(api)
    desired = min(manifest["spec"]["replicas"], MAX_SHARES)
    pods = await workload.pods(api, manifest)
    working = await working_members(api, workload, pods)
    if not (missing := _unnoticed(manifest) or _old_pods(manifest)) and working < desired:
        missing = f"{working} of {desired} work"
    return missing and await _with_cause(api, missing, manifest, pods)


async def forgotten(api: Api, workload: Workload) -> str:
    return "it still has their Leases" if await state_of(api, workload) else ""


async def only_selected(api: Api, service: Object) -> str:
    """The endpoints are the Pods that the Service selects now."""
    namespace, name = service["metadata"]["namespace"], service["metadata"]["name"]
    selector = selector_text({"matchLabels": service["spec"]["selector"]})
    pods = await api.core.list_namespaced_pod(namespace, label_selector=selector)
    slices = await api.find(
        "EndpointSlice", namespace, labelSelector=f"kubernetes.io/service-name={name}"
    )
    endpoints = (endpoint for each in slices for endpoint in each.get("endpoints") or ())
    served = {endpoint["targetRef"]["name"] for endpoint in endpoints if "targetRef" in endpoint}
    others = sorted(served - {pod.metadata.name for pod in pods.items})
    return f"it still leads to {', '.join(others)}" if others else ""


def _still_there(pods: list[V1Pod]) -> str:
    return f"{', '.join(pod.metadata.name for pod in pods)} still running" if pods else ""


def _unnoticed(manifest: Object) -> str:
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
    """The workload is stopped meanwhile, so what will not pass ends the wait at once."""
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
            and _is_of(pod, template)
        ):
            raise SetupError(f"{name} keeps exiting{await _last_words(api, pod, each.name)}")
    return found


def _is_of(pod: V1Pod, template: Object) -> bool:
    """A Pod of an earlier template may be failing for the reason that is now being mended."""
    marks = template["metadata"].get("annotations", {})
    return bool(marks.items() <= (pod.metadata.annotations or {}).items())


async def _last_words(api: Api, pod: V1Pod, container: str) -> str:
    with suppress(ApiError):
        log = await api.core.read_namespaced_pod_log(
            pod.metadata.name, pod.metadata.namespace, container=container, tail_lines=_LOG_LINES
        )
        return ". Its log ends:" + "".join(f"\n    {line!r}" for line in str(log).splitlines())
    return ""
