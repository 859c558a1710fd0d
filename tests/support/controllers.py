"""Kubernetes' own controllers as processes, and enough of a kubelet for their rollouts."""

import asyncio
from contextlib import suppress

from proxy.kube.status import ApiError
from proxy.sandbox.process import Process
from tests.support import objects
from tests.support.client import name
from tests.support.waiting import eventually


def start_component(stack, cluster, program, server, *flags):
    """Run kube-controller-manager or kube-scheduler as its own user, with its stock rights."""
    kubeconfig = cluster.kubeconfig(f"system:{program}", server=server)
    command = [cluster.binaries / program, f"--kubeconfig={kubeconfig}", "--secure-port=0", *flags]
    if program == "kube-controller-manager":
        command += ["--use-service-account-credentials", "--kube-api-qps=200"]
    process = Process(command, cluster.directory / f"{objects.unique(program)}.log")
    stack.callback(process.kill)
    process.start()
    return process


class Pods:
    """Every Pod that is made from now on, as the API server itself reports it. Each turns ready."""

    async def start(self, direct, stack):
        options = {"resourceVersion": await direct.revision(), "accept": "application/json"}
        self._direct, self.watch = direct, await direct.watch("/api/v1/pods", **options)
        stack.callback(asyncio.create_task(self._make_ready()).cancel)
        return self

    def made(self, namespace):
        added = (event["object"] for event in self.watch.changes if event["type"] == "ADDED")
        return [pod for pod in added if pod["metadata"]["namespace"] == namespace]

    async def settle(self, namespace, count, image=objects.CONTAINERS[0]["image"]):
        async def images():
            found = await objects.pods(self._direct, namespace).items()
            return [
                (pod["spec"]["containers"][0]["image"], pod["status"]["phase"]) for pod in found
            ]

        await eventually(images, equals=[(image, "Running")] * count)

    async def _make_ready(self):
        ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        for seen in range(10**6):
            event = (await self.watch.count(seen + 1)).changes[seen]
            if event["type"] == "ADDED":
                pods = objects.pods(self._direct, event["object"]["metadata"]["namespace"])
                with suppress(ApiError):
                    await pods.set_status(name(event["object"]), **ready)
