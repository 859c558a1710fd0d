"""A stand-in for the scheduler and the kubelet, with the real kubelet's delays and back-off.

A Pod's container is a coroutine, which SIGTERM cancels. The Pods come from the real controllers.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from proxy.kube.status import ApiError
from proxy.sandbox.api import Api
from proxy.sandbox.cluster import Cluster
from proxy.sandbox.process import Process

CRASHING_IMAGE = "crashes"
"""A sidecar with this image is always reported as being in CrashLoopBackOff."""

_BACKING_OFF = {
    "state": {"waiting": {"reason": "CrashLoopBackOff"}},
    "lastState": {"terminated": {"exitCode": 1}},
    "ready": False,
}
_START_SECONDS = 0.7
_REMOVAL_SECONDS = 0.6
"""A Pod is removed this long after its containers are reported as terminated."""
_BACKOFF_SECONDS = (0, 10, 20, 40, 80, 160, 300)
_WORKLOAD_CONTROLLERS = "deployment,replicaset,statefulset,disruption"


@dataclass(eq=False)
class RunningPod:
    manifest: dict[str, Any]
    token: str = ""
    """Of its ServiceAccount, and bound to the Pod."""
    restarts: int = 0
    deleted: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])


Program = Callable[[RunningPod], Awaitable[object]]


class Kubelet:
    def __init__(self, admin: Api, namespace: str, program: Program) -> None:
        """Run `program` for each Pod in the namespace that names a ServiceAccount."""
        self.pods: dict[str, RunningPod] = {}
        """Every Pod that there has been, by UID."""
        self.can_start: Callable[[RunningPod], bool] = lambda _: True
        self._admin, self._program = admin, program
        self._path = f"/api/v1/namespaces/{namespace}"
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def __aenter__(self) -> Self:
        self._tasks[""] = asyncio.create_task(self._follow())
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks.values():
            task.cancel()
        for result in await asyncio.gather(*self._tasks.values(), return_exceptions=True):
            if isinstance(result, Exception):
                raise result

    def lose(self, pod: RunningPod) -> None:
        """Its process stops, and nothing more is reported of it."""
        self._tasks[pod.manifest["metadata"]["uid"]].cancel()

    async def _follow(self) -> None:
        listed = await self._admin.get(path := f"{self._path}/pods")
        for manifest in listed["items"]:
            self._note(manifest, removed=False)
        async for event in await self._admin.events(path, listed["metadata"]["resourceVersion"]):
            if event.type != "BOOKMARK":
                self._note(event.item, removed=event.type == "DELETED")

    def _note(self, manifest: dict[str, Any], *, removed: bool) -> None:
        if "serviceAccountName" not in manifest["spec"]:
            return
        if (uid := manifest["metadata"]["uid"]) not in self.pods:
            self.pods[uid] = RunningPod(manifest)
            self._tasks[uid] = asyncio.create_task(self._run(self.pods[uid]))
        if removed or "deletionTimestamp" in manifest["metadata"]:
            self.pods[uid].deleted.set()

    async def _run(self, pod: RunningPod) -> None:
        keeping = asyncio.create_task(self._keep_running(pod))
        try:
            await pod.deleted.wait()
        finally:
            keeping.cancel()
            with suppress(asyncio.CancelledError, ApiError):
                await keeping
        await self._report(pod, {"terminated": {"exitCode": 0}}, phase="Succeeded")
        await asyncio.sleep(_REMOVAL_SECONDS)
        with suppress(ApiError):
            last = {
                "gracePeriodSeconds": 0,
                "preconditions": {"uid": pod.manifest["metadata"]["uid"]},
            }
            await self._admin.call("DELETE", f"{self._path}/pods/{pod.name}", last)

    async def _keep_running(self, pod: RunningPod) -> None:
        metadata, spec = pod.manifest["metadata"], pod.manifest["spec"]
        if not spec.get("nodeName"):
            binding = {"metadata": {"name": pod.name}, "target": {"name": "sandbox"}}
            await self._admin.create(f"{self._path}/pods/{pod.name}/binding", binding)
        bound = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": metadata["uid"]}
        account = f"{self._path}/serviceaccounts/{spec['serviceAccountName']}"
        issued = await self._admin.create(f"{account}/token", {"spec": {"boundObjectRef": bound}})
        pod.token = issued["status"]["token"]
        while True:
            await asyncio.sleep(_START_SECONDS)
            if not self.can_start(pod):
                continue
            await asyncio.gather(self._program(pod), self._report(pod, {"running": {}}))
            await self._report(pod, {"terminated": {"exitCode": 1}})
            await asyncio.sleep(_BACKOFF_SECONDS[min(pod.restarts, len(_BACKOFF_SECONDS) - 1)])
            pod.restarts += 1

    async def _report(self, pod: RunningPod, state: dict[str, Any], phase: str = "Running") -> None:
        ready = "running" in state
        containers = [
            {"name": each["name"], "image": each["image"], "imageID": ""}
            | {"state": state, "ready": ready, "restartCount": pod.restarts}
            | (_BACKING_OFF if each["image"] == CRASHING_IMAGE and phase == "Running" else {})
            for each in pod.manifest["spec"]["containers"]
        ]
        conditions = [{"type": "Ready", "status": str(all(each["ready"] for each in containers))}]
        status = {"phase": phase, "conditions": conditions, "containerStatuses": containers}
        with suppress(ApiError):
            await self._admin.patch(f"{self._path}/pods/{pod.name}/status", {"status": status})


def workload_controllers(cluster: Cluster, more: str = "") -> Process:
    """The real controllers that make the Pods of Deployments and StatefulSets. Not yet started."""
    command = [
        f"{cluster.binaries}/kube-controller-manager",
        f"--kubeconfig={cluster.kubeconfig()}",
        f"--controllers={_WORKLOAD_CONTROLLERS},{more}".rstrip(","),
        *("--secure-port=0", "--leader-elect=false", "--kube-api-qps=200"),
    ]
    return Process(command, cluster.directory / "workload-controllers.log")
