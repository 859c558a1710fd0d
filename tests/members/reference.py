"""A member that lists, watches and elects as client-go does, and remembers all that it was told."""

import asyncio
import secrets
import time
from contextlib import suppress
from datetime import UTC, datetime

import aiohttp

from tests.support.client import STREAMING_LIST, Watch, ends_initial_events, version

LEASE_SECONDS = 5
_RENEW_DEADLINE = 4
_RETRY_SECONDS = 0.3


def key_of(item):
    return f"{item['metadata'].get('namespace', '')}/{item['metadata']['name']}"


class Informer:
    def __init__(self, member, path, *, streaming=False, bookmarks=True):
        self.store, self.events, self.lists = {}, [], 0
        """`events` has what its handlers would get, also from a relist: time, type and key."""
        self.may_watch = asyncio.Event()
        self.may_watch.set()
        self.watch = None
        self._member, self._path = member, path
        self._streaming, self._rv = streaming, 0
        self._options = {"allowWatchBookmarks": "true"} if bookmarks else {}

    def told(self, event_type):
        return [key for _, kind, key in self.events if kind == event_type]

    async def run(self):
        while True:
            await self.may_watch.wait()
            with suppress(aiohttp.ClientError):
                if not (self._rv or self._streaming):
                    await self._list()
                if (self._rv or self._streaming) and await self._follow():
                    continue
            await asyncio.sleep(0.1)

    async def _list(self):
        reply = await self._member.client.ask(self._path, resourceVersion="0")
        if reply.status == 200:
            self._replace(reply.items, reply.rv)

    async def _follow(self):
        client = self._member.client
        start = {"resourceVersion": self._rv, **self._options} if self._rv else STREAMING_LIST
        reply = await client.open(self._path, headers={"Accept": client.accept}, watch=1, **start)
        if reply.status != 200:
            reply.close()
            return False
        watch = self.watch = Watch(reply)
        try:
            seen, initial = 0, []
            while not (watch.ended and seen == len(watch.events)):
                await watch.until(lambda seen=seen: watch.ended or len(watch.events) > seen)
                for event in watch.events[seen:]:
                    self._take(event, initial)
                seen = len(watch.events)
        finally:
            await watch.close()
        return not (watch.error or watch.cut_off)

    def _take(self, event, initial):
        item = event["object"]
        if event["type"] == "ERROR":
            self._rv = 0
        elif ends_initial_events(event):
            self._replace(initial, version(item))
        elif not self._rv:
            initial.append(item)
        else:
            self._rv = version(item)
            if event["type"] != "BOOKMARK":
                self._handle(event["type"], item)

    def _replace(self, items, rv):
        listed = {key_of(item): item for item in items}
        for key in self.store.keys() - listed.keys():
            self._handle("DELETED", self.store[key])
        for key in listed.keys() - self.store.keys():
            self._handle("ADDED", listed[key])
        self._rv, self.lists = rv, self.lists + 1

    def _handle(self, event_type, item):
        self.events.append((time.monotonic(), event_type, key_of(item)))
        if event_type == "DELETED":
            self.store.pop(key_of(item), None)
        else:
            self.store[key_of(item)] = item


class Process:
    """One process of a member. With `lease`, its informers start once it leads, unless `early`."""

    def __init__(self, name, clients, paths, *, lease=None, early=False, **informer_options):
        self.name, self.identity = name, secrets.token_hex(4)
        self.informers = [Informer(self, path, **informer_options) for path in paths]
        self.leads = self.exited = False
        self.refusal = ""
        self.clients, self._lease, self._early = clients, lease, early or not lease
        self._tasks = []

    @property
    def client(self):
        """Each request may land on any replica, as behind a Service."""
        return secrets.choice(self.clients)

    @property
    def keys(self):
        return {key for informer in self.informers for key in informer.store}

    def start(self):
        if self._lease:
            self._tasks.append(asyncio.create_task(self._elect()))
        if self._early:
            self._inform()
        return self

    def forget(self, replica):
        self.clients[:] = [each for each in self.clients if not each.url.startswith(replica.url)]

    def kill(self):
        self.leads = False
        for task in self._tasks:
            task.cancel()

    async def release(self):
        self.kill()
        while not await self._write_lease(""):
            pass

    def _inform(self):
        self._tasks += [asyncio.create_task(each.run()) for each in self.informers]

    async def _elect(self):
        while not await self._write_lease(self.identity):
            await asyncio.sleep(_RETRY_SECONDS)
        self.leads = True
        if not self._early:
            self._inform()
        now = asyncio.get_running_loop().time
        deadline = now() + _RENEW_DEADLINE
        while now() < deadline:
            await asyncio.sleep(_RETRY_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    if await self._write_lease(self.identity):
                        deadline = now() + _RENEW_DEADLINE
        self.exited = True
        self.kill()

    async def _write_lease(self, holder):
        spec = {"holderIdentity": holder, "leaseDurationSeconds": LEASE_SECONDS}
        spec["renewTime"] = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        collection, _, name = self._lease.rpartition("/")
        options = {"accept": "application/json"}
        with suppress(aiohttp.ClientError):
            found = await self.client.ask(self._lease, **options)
            if found.status == 404:
                body = {"metadata": {"name": name}, "spec": spec}
                found = await self.client.ask(collection, method="POST", body=body, **options)
            elif found.status == 200:
                path = f"{collection}/{found.body['metadata']['name']}"
                body = found.body | {"spec": spec}
                found = await self.client.ask(path, method="PUT", body=body, **options)
            self.refusal = "" if found.status < 300 else found.message
            return found.status < 300
        return False
