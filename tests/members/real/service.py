"""Two replicas of the proxy behind one address with no affinity, serving one view."""

import asyncio

import yaml

from hashring import gaps
from proxy.sharding.members.rules.stored import ANNOTATION, StoredRing, state_lease_name
from tests.support import objects
from tests.support.commands import log_lines, shardwatch
from tests.support.link import Link
from tests.support.waiting import LEISURELY, eventually

VIEW = "workloads"


class Service:
    def __init__(self, direct, start_replica, stack):
        self.replicas, self.url = [], ""
        self._direct, self._start_replica, self._stack = direct, start_replica, stack
        self._link = Link()

    async def start(self, view, *flags):
        starting = (self._start_replica(*flags, views={VIEW: view}) for _ in range(2))
        self.replicas = await asyncio.gather(*starting)
        self._link.ports = [each.port for each in self.replicas]
        self.url = (await self._stack.enter_async_context(self._link)).url

    async def apply_role(self, *flags):
        """Grant members what `shardwatch role` prints for them."""
        config = f"--config={self.replicas[0].config_file}"
        printed = await shardwatch("role", config, f"--view={VIEW}", "--members", *flags)
        for manifest in yaml.safe_load_all(printed.ok):
            within = f"{objects.RBAC}/namespaces/{manifest['metadata']['namespace']}"
            await self._direct.create(f"{within}/{manifest['kind'].lower()}s", manifest)

    async def ring(self):
        stored = (await self._annotations()).get(ANNOTATION)
        return StoredRing.decode(stored) if stored else StoredRing()

    async def coordinator(self):
        address = (await self._annotations())["shardwatch.io/address"]
        return next(each for each in self.replicas if each.url.endswith(address))

    async def bystander(self):
        coordinator = await self.coordinator()
        return next(each for each in self.replicas if each is not coordinator)

    async def owners(self):
        """The members that share all of the hash space, or None while any of it moves."""
        ring = await self.ring()
        owners = {name: each for name, each in ring.members.items() if each.claim}
        granted = {name: each.granted for name, each in owners.items()}
        whole = not gaps(hashes for ranges in granted.values() for hashes in ranges)
        at_work = all(each.phase == "working" and not each.in_handover for each in owners.values())
        return set(owners) if whole and at_work and granted == ring.target else None

    async def divided_among(self, *containers):
        await eventually(self.owners, equals={each.name for each in containers}, pause=LEISURELY)

    async def planned_for(self, container):
        """Return as soon as a plan gives it ranges, which is at the start of a handover."""

        async def planned():
            return container.name in (await self.ring()).target

        await eventually(planned)

    def logged(self, message, *containers):
        names = {each.name for each in containers}
        lines = (line for each in self.replicas for line in log_lines(each))
        return [line for line in lines if line["message"] == message and line["member"] in names]

    def unanswered_creates(self, namespace, containers):
        """How many creates of a Pod were cut off, at a member or at the replica between."""
        pods = f"/namespaces/{namespace}/pods"
        output = (line for each in containers for line in each.output)
        cut_off = [line for line in output if "Post " in line and f'{pods}\\": ' in line]
        posts = (e for each in self.replicas for e in log_lines(each) if e.get("method") == "POST")
        return len(cut_off) + sum(e["path"].endswith(pods) and e["status"] == 503 for e in posts)

    def kill(self, replica):
        self._link.ports.remove(replica.port)
        replica.process.kill()

    async def crash_coordinator(self):
        self.kill(replica := await self.coordinator())
        await asyncio.to_thread(replica.process.start)
        self._link.ports.append(replica.port)

    async def _annotations(self):
        leases = objects.leases(self._direct, self.replicas[0].namespace)
        path = f"{leases.path}/{state_lease_name(VIEW)}"
        reply = await self._direct.ask(path, accept="application/json")
        return reply.body["metadata"]["annotations"] if reply.status == 200 else {}
