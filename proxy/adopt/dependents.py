"""Finding the workloads whose Pods reach the API only through a given proxy."""

from collections.abc import AsyncIterator

from proxy.adopt.api import Api
from proxy.adopt.edits import Object
from proxy.adopt.injection import HOST_VARIABLE
from proxy.kube.workloads import workload_behind

_KINDS = {
    "deployment": "/apis/apps/v1/deployments",
    "statefulset": "/apis/apps/v1/statefulsets",
    "daemonset": "/apis/apps/v1/daemonsets",
    "cronjob": "/apis/batch/v1/cronjobs",
    "pod": "/api/v1/pods",
}
_PAGE = 250


async def dependents(api: Api, service: str, namespace: str) -> list[tuple[str, str]]:
    """Return the namespace and KIND/NAME of each. Other kinds are found through their Pods."""
    found = set()
    for kind, path in _KINDS.items():
        async for each in _listed(api, path):
            metadata, spec = each["metadata"], each["spec"]
            template = spec.get("jobTemplate", each)["spec"].get("template", each)
            ended = each.get("status", {}).get("phase") in ("Succeeded", "Failed")
            if ended or "deletionTimestamp" in metadata:
                continue
            if any(
                _is_service(host, metadata, service, namespace) for host in _hosts(template["spec"])
            ):
                name = _workload_of(metadata) if kind == "pod" else f"{kind}/{metadata['name']}"
                found.add((metadata["namespace"], name))
    return sorted(found)


def _hosts(pod: Object) -> list[str]:
    return [
        variable.get("value", "")
        for container in (*pod.get("initContainers", ()), *pod["containers"])
        for variable in container.get("env", ())
        if variable["name"] == HOST_VARIABLE
    ]


def _is_service(host: str, client: Object, service: str, namespace: str) -> bool:
    """A name with no dot is looked up in the client's own namespace."""
    return [*host.split("."), client["namespace"]][:2] == [service, namespace]


def _workload_of(pod: Object) -> str:
    owner = next((each for each in pod.get("ownerReferences", ()) if each.get("controller")), None)
    if not owner:
        return f"pod/{pod['name']}"
    kind, name = workload_behind(owner["kind"], owner["name"], pod.get("labels", {}))
    return f"{kind.lower()}/{name}"


async def _listed(api: Api, path: str) -> AsyncIterator[Object]:
    rest = ""
    while True:
        page = await api.ask("GET", path, None, **{"limit": _PAGE, "continue": rest})
        for each in page["items"]:
            yield each
        if not (rest := page["metadata"].get("continue")):
            return
