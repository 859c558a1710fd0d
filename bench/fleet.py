"""Real kube-controller-managers as the members of a view, with a Service and a kubelet's part."""

import asyncio
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, suppress
from typing import Any

import orjson
import yaml

from bench import ring
from bench.rig import Rig, running
from proxy.sandbox.pods import sample_pod
from proxy.sandbox.process import Process
from proxy.sandbox.replica import Replica
from proxy.sandbox.rights import EVERYWHERE, Right

_LEASE = "leader"
_ACCOUNT = "controller"


def controller_manager(rig: Rig, server: str, token: str, *flags: str) -> Process:
    """Unless the flags say otherwise, it runs the ReplicaSet controller, with no election."""
    kubeconfig = rig.cluster.kubeconfig({"token": token}, server=server)
    program = rig.cluster.binaries / "kube-controller-manager"
    command = [str(program), f"--kubeconfig={kubeconfig}", "--secure-port=0", *flags]
    given = {each.partition("=")[0] for each in flags}
    defaults = {"--controllers": "replicaset", "--leader-elect": "false", "--kube-api-qps": "200"}
    command += [f"{name}={value}" for name, value in defaults.items() if name not in given]
    return Process(command, kubeconfig.with_suffix(".log"))


class Fleet:
    def __init__(self, rig: Rig, stack: ExitStack, flags: Sequence[str]) -> None:
        self.namespace = f"fleet-{secrets.token_hex(4)}"
        self.lease_seconds = 8 if rig.short else 15
        self.replicas: list[Replica] = []
        self.members: dict[str, Process] = {}
        self.exits: Counter[str] = Counter()
        self.url = ""
        self._rig, self._stack = rig, stack
        self.tokens: dict[str, str] = {}
        self._pods = f"/api/v1/namespaces/{self.namespace}/pods"
        self._flags = [
            *flags,
            "--leader-elect=true",
            f"--leader-elect-resource-namespace={self.namespace}",
            f"--leader-elect-resource-name={_LEASE}",
            f"--leader-elect-lease-duration={self.lease_seconds}s",
            *["--leader-elect-renew-deadline=7s", "--leader-elect-retry-period=1s"] * rig.short,
        ]

    def start_proxies(self, count: int, handover: str) -> None:
        cluster = self._rig.cluster
        user, _ = cluster.service_account(self.namespace, _ACCOUNT)
        cluster.grant(user, {EVERYWHERE: [Right("*", "*", "*")]})
        view = {
            "extends": "by-namespace",
            "resources": {"pods": {"shardBy": "namespace"}},  # Naming them weighs the first plan.
            "users": [user],
            "leases": [f"{self.namespace}/{_LEASE}"],
            "members": {"handover": handover} | ({"delay": "12s"} if self._rig.short else {}),
        }
        views = {ring.VIEW: view}
        config = yaml.safe_dump({"apiVersion": "shardwatch/v1", "views": views})
        for _ in range(count):
            replica = Replica(cluster, config=config, namespace=self.namespace)
            self.replicas.append(self._stack.enter_context(replica))
        self.url = self.replicas[0].url

    async def join(self, *names: str) -> None:
        """Make a Pod for each name, and start a process with a token that is bound to it."""
        api, accounts = self._rig.writer, f"/api/v1/namespaces/{self.namespace}/serviceaccounts"
        for name in names:
            pod = sample_pod(name)
            pod["spec"]["serviceAccountName"] = _ACCOUNT
            uid = (await api.create(self._pods, pod))["metadata"]["uid"]
            bound = {
                "boundObjectRef": {"kind": "Pod", "apiVersion": "v1", "name": name, "uid": uid}
            }
            issued = await api.create(f"{accounts}/{_ACCOUNT}/token", {"spec": bound})
            self.tokens[name] = issued["status"]["token"]
        for name in names:
            process = controller_manager(self._rig, self.url, self.tokens[name], *self._flags)
            self.members[name] = self._stack.enter_context(running(process))

    async def divided(self) -> ring.Owners:
        return await ring.divided_among(self._rig, self.namespace, self.members)

    async def standing_by(self, name: str) -> None:
        async with asyncio.timeout(ring.PATIENCE_SECONDS):
            while "stands by" not in self.members[name].log.read_text():
                await asyncio.sleep(0.1)

    async def kill(self, name: str) -> None:
        """End a member for good and without a word, as the loss of its node does."""
        self.members.pop(name).kill()

    async def delete_pod(self, name: str) -> None:
        await self.kill(name)
        await self._rig.writer.delete(f"{self._pods}/{name}")

    async def release_lease(self, name: str) -> None:
        """kube-controller-manager never releases its Lease, so send what client-go would."""
        await self.kill(name)
        path = f"{ring.leases_in(self.namespace)}/{_LEASE}"
        async with self._rig.client_of(self.url, self.tokens[name]) as member:
            lease = await member.get(path)
            lease["spec"] |= {"holderIdentity": "", "leaseDurationSeconds": 1}
            await member.call("PUT", f"{path}-{name}", lease)

    async def kill_coordinator(self) -> None:
        address = (await ring.stored_state(self._rig, self.namespace))["shardwatch.io/address"]
        [coordinator] = [each for each in self.replicas if each.url.endswith(address)]
        coordinator.process.kill()

    def requests(self) -> list[dict[str, Any]]:
        """The access log of the first replica, so far."""
        *lines, _ = self.replicas[0].process.log.read_bytes().split(b"\n")
        return [orjson.loads(line) for line in lines if b'"message":"request"' in line]

    async def restart_those_that_exit(self) -> None:
        """As the kubelet does the first time, with no backoff."""
        while True:
            for name, process in self.members.items():
                if not process.running:
                    self.exits[name] += 1
                    process.start()
            await asyncio.sleep(0.05)

    async def pass_to_any_replica(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """As a Service does, with no affinity."""
        replica = secrets.choice([each for each in self.replicas if each.process.running])
        with suppress(OSError), closing(writer):
            their_reader, their_writer = await asyncio.open_connection("127.0.0.1", replica.port)
            await asyncio.gather(_copy(reader, their_writer), _copy(their_reader, writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError), closing(writer):
        while (data := await reader.read(2**18)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()


@asynccontextmanager
async def fleet_of(
    rig: Rig, *flags: str, handover: str = "restart", proxies: int = 1
) -> AsyncIterator[Fleet]:
    """Start the proxies. `flags` are for each member that joins."""
    with ExitStack() as processes:
        fleet = Fleet(rig, processes, flags)
        fleet.start_proxies(proxies, handover)
        async with AsyncExitStack() as stack:
            pods = f"/api/v1/namespaces/{fleet.namespace}/pods"
            stack.push_async_callback(rig.writer.delete, pods)
            stack.callback(asyncio.create_task(fleet.restart_those_that_exit()).cancel)
            if proxies > 1:
                service = await asyncio.start_server(fleet.pass_to_any_replica, "127.0.0.1", 0)
                stack.callback(service.close)
                fleet.url = f"https://127.0.0.1:{service.sockets[0].getsockname()[1]}"
            yield fleet
