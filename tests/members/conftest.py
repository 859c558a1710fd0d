import asyncio
from contextlib import suppress

import aiohttp
import pytest

from hashring import HashRange
from proxy.sharding.members.rules.stored import ANNOTATION, StoredRing, state_lease_name
from tests.members.reference import Process, key_of
from tests.support import objects
from tests.support.waiting import LEISURELY, eventually


class Stage:
    """A view `v` over this test's own objects, its replicas, and the members that it starts."""

    def __init__(self, direct, connect, start_replica, stack, namespace):
        self.direct, self.namespace = direct, namespace
        self.replicas, self.items = [], []
        self.label = {"stage": namespace}
        self.server = ""
        """The replicas' way to the API server, if it is not the direct one."""
        self.leases = objects.leases(direct, namespace)
        self._connect, self._start_replica, self._stack = connect, start_replica, stack

    async def start(self, rules, *flags, replicas=1, leases=True, view=None, cache=None, **members):
        only_ours = {"labelSelector": f"stage={self.namespace}"}
        resources = {name: only_ours | rule for name, rule in rules.items()}
        self.view = {"resources": resources, "members": {"delay": "1s"} | members} | (view or {})
        self.view |= {"leases": [f"{self.namespace}/leader"]} if leases else {"users": ["admin"]}
        self._options = flags, {"views": {"v": self.view}, "cache": cache or {}}
        await asyncio.gather(*(self.add_replica() for _ in range(replicas)))

    async def add_replica(self):
        flags, sections = self._options
        self.replicas.append(await self._start_replica(*flags, server=self.server, **sections))

    async def fill(self, collection, count, *, namespaces=1, **parts):
        """Make objects, spread over new namespaces."""
        names = [f"{self.namespace}-{index}" for index in range(namespaces)]
        for name in names:
            await self.direct.ask(
                "/api/v1/namespaces", method="POST", body={"metadata": {"name": name}}
            )
        for index in range(count):
            own = {key: value(index) for key, value in parts.items()}
            labels = self.label | {"tenant": f"t{index}"}
            within = collection.within(names[index % namespaces])
            self.items.append(
                (within, await within.create(f"{collection.plural}-{index}", labels, **own))
            )

    def clients(self, name, user="admin"):
        prefix = f"/views/v/members/{name}" if name else ""
        return [self._connect(each, user, prefix=prefix) for each in self.replicas]

    def join(self, name, *collections, user="admin", **options):
        lease = f"{self.leases.path}/leader" if "leases" in self.view else None
        paths = [each.everywhere for each in collections]
        process = Process(name, self.clients(name, user), paths, lease=lease, **options)
        self._stack.callback(process.kill)
        return process.start()

    async def ring(self):
        lease = await self.state_lease()
        return (
            StoredRing.decode(lease["metadata"]["annotations"][ANNOTATION])
            if lease
            else StoredRing()
        )

    async def state_lease(self):
        path = objects.leases(self.direct, self.replicas[0].namespace).path
        reply = await self.direct.ask(f"{path}/{state_lease_name('v')}", accept="application/json")
        return reply.body if reply.status == 200 else None

    async def coordinator(self):
        address = (await self.state_lease())["metadata"]["annotations"]["shardwatch.io/address"]
        return next(each for each in self.replicas if each.url.endswith(address))

    async def divided_among(self, *processes):
        """Wait until these hold each object once, and may write in all of the hash space."""

        async def divided():
            members = (await self.ring()).members.values()
            owners = [each for each in members if each.claim]
            space = sum(hashes.size for each in owners for hashes in each.granted)
            whole = space == HashRange(0, 2**64).size and len(owners) == len(processes)
            held = sorted(key for each in processes for key in each.keys)
            everything = sorted(key_of(item) for _, item in self.items)
            steady = not any(each.in_handover for each in owners)
            return whole and steady and held == everything and all(each.keys for each in processes)

        await eventually(divided, pause=LEISURELY)

    async def touch(self, process, key):
        """Return the reply to a member's write of one object."""
        within, item = next(each for each in self.items if key_of(each[1]) == key)
        path = f"{within.path}/{item['metadata']['name']}"
        change = {"metadata": {"annotations": {"by": process.name}}}
        while True:
            with suppress(aiohttp.ClientError):
                return await process.client.ask(
                    path, method="PATCH", body=change, accept="application/json"
                )

    async def check_fence(self, *processes):
        for process in processes:
            for _, item in self.items:
                expected = 200 if key_of(item) in process.keys else 423
                assert (await self.touch(process, key_of(item))).status == expected


@pytest.fixture
def stage(direct, connect, start_replica, stack, namespace):
    return Stage(direct, connect, start_replica, stack, namespace)
