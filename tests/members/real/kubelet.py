"""Enough of a kubelet to run a controller's Pods as processes, and restart those that exit."""

import asyncio
import json
import os
import signal

from proxy.sandbox.process import Process
from tests.support import objects
from tests.support.waiting import eventually

_BACKOFF_SECONDS = 0.5


class Container:
    def __init__(self, name, process):
        self.name, self.process = name, process
        self.restarts = 0
        self.lifetime = None
        """If this is set, each process crashes after so many seconds."""
        process.start()
        self._task = asyncio.create_task(self._restart_on_exit())

    @property
    def output(self):
        """The whole lines of all of its processes."""
        return self.process.log.read_text().split("\n")[:-1]

    @property
    def reports(self):
        """Those of its lines that are JSON lists."""
        return [tuple(json.loads(line)) for line in self.output if line.startswith('["')]

    def freeze(self):
        os.kill(self.process.pid, signal.SIGSTOP)

    def thaw(self):
        os.kill(self.process.pid, signal.SIGCONT)

    def crash(self):
        self.process.kill()

    def lose_node(self):
        """It stops without a word, and its Pod stays."""
        self._task.cancel()
        self.process.kill()

    async def terminate(self):
        self._task.cancel()
        await asyncio.to_thread(self.process.terminate)

    async def _restart_on_exit(self):
        now = asyncio.get_running_loop().time
        while True:
            started = now()
            while self.process.running:
                if self.lifetime and now() > started + self.lifetime:
                    self.crash()
                await asyncio.sleep(0.05)
            await asyncio.sleep(_BACKOFF_SECONDS)
            self.restarts += 1
            self.process.start()


class Kubelet:
    def __init__(self, cluster, direct, namespace, stack):
        self.user = f"system:serviceaccount:{namespace}:controller"
        self._cluster, self._direct, self._stack = cluster, direct, stack
        self._pods = objects.pods(direct, namespace)

    async def make_account(self, *rules):
        await objects.service_account(self._direct, self._pods.namespace, "controller")
        await objects.grant(self._direct, self.user, *rules)

    async def make_pod(self, name, server):
        """Return a kubeconfig with a token that is bound to a new Pod."""
        spec = {"serviceAccountName": "controller", "nodeName": "node-a"}
        uid = (await self._pods.create(name, spec=spec))["metadata"]["uid"]
        bound = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid}
        path = f"/api/v1/namespaces/{self._pods.namespace}/serviceaccounts/controller/token"
        issued = await self._direct.create(path, {"spec": {"boundObjectRef": bound}})
        return self._cluster.kubeconfig({"token": issued["status"]["token"]}, server=server)

    def run(self, name, command, **environment):
        log = self._cluster.directory / f"{self._pods.namespace}-{name}.log"
        environment = os.environ | {"HOSTNAME": name} | environment
        container = Container(name, Process(command, log, environment=environment))
        self._stack.callback(container.lose_node)
        return container

    async def delete_pod(self, container):
        """The Pod is terminating until its process has answered SIGTERM."""
        await self._direct.call("DELETE", f"{self._pods.path}/{container.name}")
        await container.terminate()
        await self._pods.delete(container.name)


async def restarted(container, since):
    await eventually(lambda: container.restarts > since)
