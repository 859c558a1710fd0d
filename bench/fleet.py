"""Real kube-controller-managers as the members of a view, in the Pods of a Deployment."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import msgspec
import yaml

from bench.pods import NAMESPACES, namespace_of
from bench.relay import relay_to
from bench.rig import PATIENCE_SECONDS, Rig, running
from hashring import hash_name
from proxy.members.ring.report import MemberReport, RingReport
from proxy.sandbox.kubelet import Kubelet, RunningPod
from proxy.sandbox.pods import sample_pod
from proxy.sandbox.process import Process
from proxy.sandbox.replica import Replica
from proxy.sandbox.rights import EVERYWHERE, Right

LEASE_SECONDS = 15

_NAME = "controller"
_DEFAULTS = {
    "--controllers": "replicationcontroller",
    "--leader-elect": "false",
    "--kube-api-qps": "200",
}
"""ReplicaSets are left to the controller that makes the members' own Pods."""


class _Status(msgspec.Struct):
    rings: list[RingReport]


def controller_manager(rig: Rig, server: str, token: str, *flags: str) -> Process:
    kubeconfig = rig.cluster.kubeconfig({"token": token}, server=server)
    program = rig.cluster.binaries / "kube-controller-manager"
    command = [str(program), f"--kubeconfig={kubeconfig}", "--secure-port=0", *flags]
    given = {each.partition("=")[0] for each in flags}
    command += [f"{name}={value}" for name, value in _DEFAULTS.items() if name not in given]
    return Process(command, kubeconfig.with_suffix(".log"))


class Fleet:
    def __init__(self, rig: Rig, flags: Sequence[str]) -> None:
        self.namespace = f"fleet-{secrets.token_hex(4)}"
        self.replicas: list[Replica] = []
        self.members: dict[RunningPod, Process] = {}
        """Those that run now."""
        self.starts = 0
        self.url = ""
        self.kubelet = Kubelet(rig.writer, self.namespace, self._run_member)
        self._rig, self._size = rig, 0
        self._apps = f"/apis/apps/v1/namespaces/{self.namespace}"
        self._flags = [
            *flags,
            "--leader-elect=true",
            f"--leader-elect-resource-namespace={self.namespace}",
            f"--leader-elect-resource-name={_NAME}",
            f"--leader-elect-lease-duration={LEASE_SECONDS}s",
        ]

    async def start(self, stack: AsyncExitStack, proxies: int) -> None:
        cluster, writer = self._rig.cluster, self._rig.writer
        user, _ = cluster.service_account(self.namespace, _NAME)
        cluster.grant(user, {EVERYWHERE: [Right("*", "*", "*")]})
        view = {
            "extends": "by-namespace",
            "resources": {"pods": {"shardBy": "namespace"}},  # Naming them weighs the first cut.
            "users": [user],
            "leases": [f"{self.namespace}/{_NAME}"],
        }
        config = yaml.safe_dump({"apiVersion": "shardwatch/v1", "views": {_NAME: view}})
        for _ in range(proxies):
            replica = Replica(cluster, config=config, namespace=self.namespace)
            self.replicas.append(stack.enter_context(replica))
        self.url = self.replicas[0].url
        if proxies > 1:
            self.url = (await stack.enter_async_context(relay_to(self._any_replica))).url

        labels = {"app": _NAME}
        pod = sample_pod(_NAME)["spec"] | {"serviceAccountName": _NAME}
        template = {"metadata": {"labels": labels}, "spec": pod}
        spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
        await writer.create(
            f"{self._apps}/deployments", {"metadata": {"name": _NAME}, "spec": spec}
        )
        pods = f"/api/v1/namespaces/{self.namespace}/pods"
        for collection in (pods, f"{self._apps}/replicasets", f"{self._apps}/deployments"):
            stack.push_async_callback(writer.delete, collection)
        token, makes_pods = cluster.tokens["admin"], "--controllers=deployment,replicaset"
        stack.enter_context(running(controller_manager(self._rig, writer.url, token, makes_pods)))
        await stack.enter_async_context(self.kubelet)

    async def scale(self, size: int) -> None:
        self._size = size
        await self._change({"replicas": size})
        await self.settled()

    async def roll_out(self) -> None:
        old = set(self.members)
        await self._change({"template": {"metadata": {"labels": {"build": secrets.token_hex(4)}}}})
        await self.settled(without=old)

    async def lose_a_node(self) -> None:
        self.kubelet.lose(lost := next(iter(self.members)))
        await self.settled(without={lost})

    async def settled(self, without: set[RunningPod] | None = None) -> dict[str, RunningPod]:
        """Wait until no handover is left, and return the owner of each of the rig's namespaces."""
        async with asyncio.timeout(PATIENCE_SECONDS):
            while True:
                reports = await self._working()
                pods = {each.name: each for each in self.members.keys() - (without or set())}
                owners = {
                    tenant: pods[member.name]
                    for member in reports
                    if member.name in pods and member.ranges == member.planned
                    for tenant in map(namespace_of, range(NAMESPACES))
                    if any(hash_name(tenant) in span.hashes for span in member.ranges)
                }
                if len(owners) == NAMESPACES and len(reports) == len(self.members) == self._size:
                    return owners
                await asyncio.sleep(0.5)

    async def _working(self) -> list[MemberReport]:
        replica = next(each for each in self.replicas if each.process.running)
        async with self._rig.writer.session.get(f"{replica.metrics_url}/statusz") as reply:
            rings = msgspec.json.decode(await reply.read(), type=_Status).rings
        return [each for ring in rings for each in ring.members if each.phase == "working"]

    async def _change(self, spec: object) -> None:
        await self._rig.writer.patch(f"{self._apps}/deployments/{_NAME}", {"spec": spec})

    async def _run_member(self, pod: RunningPod) -> None:
        self.starts += 1
        with running(controller_manager(self._rig, self.url, pod.token, *self._flags)) as process:
            self.members[pod] = process
            try:
                while process.running:
                    await asyncio.sleep(0.05)
            finally:
                del self.members[pod]

    def _any_replica(self) -> int:
        """As a Service chooses, with no affinity."""
        return secrets.choice([each.port for each in self.replicas if each.process.running])


@asynccontextmanager
async def fleet_of(rig: Rig, *flags: str, proxies: int = 1) -> AsyncIterator[Fleet]:
    """Start the proxies, and a Deployment of no Pods. `flags` are for each member."""
    async with AsyncExitStack() as stack:
        await (fleet := Fleet(rig, flags)).start(stack, proxies)
        yield fleet
