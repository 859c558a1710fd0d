"""What the stand-ins for operators share: informers, an election, and a loop that reconciles."""

import asyncio
from contextlib import suppress

import aiohttp

from proxy.kube.status import ApiError
from proxy.sandbox.controller import Election, Elector
from tests.support import objects

_RETRY_SECONDS = 0.2


def key(item):
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


class Operator:
    """It marks each Thing as done. It syncs, and then asks for its Leases."""

    leases = ("lock",)
    lease_seconds = 15
    exits_when_deposed = True
    rules = ()
    """More rights, as (verbs, group, resource)."""
    watches = ()
    """More paths to watch, with `{group}` for its own."""

    def __init__(self, installed, pod, api):
        self.installed, self.pod, self.api = installed, pod, api
        self.home, self.name = key(pod)
        self.caches = {}
        self._held = set()
        self._news = asyncio.Event()

    @classmethod
    async def set_up(cls, installed):
        """Apply what else its manifests hold."""

    @classmethod
    async def give_work(cls, installed, tenant, name):
        await installed.things.within(tenant).create(name)

    @classmethod
    async def after_work(cls, installed, name):
        pass

    @classmethod
    async def outcome(cls, installed, tenant, name):
        return (await installed.direct.get(f"{installed.things.within(tenant).path}/{name}"))[
            "status"
        ]

    async def reconcile(self, thing):
        """Return its status."""
        return {}

    async def after_each_pass(self):
        pass

    @property
    def things(self):
        return self.caches.get("things", {})

    @property
    def works(self):
        return "things" in self.caches and self._held == set(self.leases)

    async def main(self):
        group = self.installed.group
        paths = [each.format(group=group) for each in (*self.watches, "/apis/{group}/v1/things")]
        async with asyncio.TaskGroup() as tasks:
            for path in paths:
                tasks.create_task(self._inform(path, await self._list(path)))
            for lease in self.leases:
                tasks.create_task(self._elect(lease))
            while True:
                self._news.clear()
                if self.works:
                    await self._pass()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_SECONDS):
                        await self._news.wait()

    async def _pass(self):
        self.installed.note_work(self)
        for (namespace, name), thing in list(self.things.items()):
            if "status" not in thing:
                with self.installed.noting_refusals():
                    status = await self.reconcile(thing) | {"done": True}
                    await self.at(self.installed.things, namespace).set_status(name, **status)
                    self.installed.workers[namespace, name] = self.name
        with self.installed.noting_refusals():
            await self.after_each_pass()

    def at(self, like, namespace):
        """A collection, reached with this Pod's own connection."""
        return objects.Collection(self.api, like.root, like.plural, namespace, like.template)

    async def _list(self, path):
        while True:
            try:
                listed = await self.api.get(path)
                break
            except ApiError as error:
                if error.code not in (429, 503):
                    raise
            await asyncio.sleep(_RETRY_SECONDS)
        plural = path.rpartition("/")[2]
        self.caches[plural] = {key(item): item for item in listed["items"]}
        return listed["metadata"]["resourceVersion"]

    async def _inform(self, path, version):
        plural = path.rpartition("/")[2]
        while True:
            with suppress(ApiError, aiohttp.ClientError):
                async for kind, item, _ in await self.api.events(path, version):
                    if kind == "DELETED":
                        self.caches[plural].pop(key(item), None)
                    elif kind != "BOOKMARK":
                        self.caches[plural][key(item)] = item
                    self._news.set()
            await asyncio.sleep(_RETRY_SECONDS)
            version = await self._list(path)

    async def _elect(self, name):
        leases = objects.leases(self.api, self.home).path
        election = Election(leases, name, duration=self.lease_seconds, retry_period=1)
        elector = Elector(self.api, election, self.name)
        while True:
            await elector.acquire()
            self._held.add(name)
            self._news.set()
            await elector.keep()
            self._held.remove(name)
            assert not self.exits_when_deposed, "it has lost its Lease"
