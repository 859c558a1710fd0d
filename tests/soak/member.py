"""One process of a controller: it elects, keeps informers and writes, much as client-go does."""

import asyncio
import itertools
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import aiohttp

from proxy.kube.status import ApiError
from tests.soak.truth import Item
from tests.soak.writers import NAMESPACES
from tests.support.client import read_events, version

WRITTEN_BY = "written-by"
LEASE_SECONDS = 8

_LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACES[0]}/leases"
_RENEW_DEADLINE, _RETRY_SECONDS = 6, 1
_WRITES_A_SECOND = 1
_STRAY_SHARE = 0.3
"""Of its writes go to any object, as from a controller that acts on stale work."""


@dataclass
class Write:
    """What a process knew of an object around a write. A tenure is one stay in its informer."""

    process: str
    tenure_when_sent: int | None
    tenure_when_answered: int | None = None
    seen_when_answered: int | None = None
    """The newest RV that it had been sent. None if the write got no answer."""


class Member:
    def __init__(self, team, name, identity):
        self.name, self.identity = name, identity
        self.stores = {}
        """For each resource that it has listed, the items by UID."""
        self.leads = False
        self.awake = asyncio.Event()
        self.awake.set()
        self._team, self._rig = team, team.rig
        self._chance = team.rig.chance(identity)
        self._prefix = f"/views/{team.view}/members/{name}"
        self._numbers = itertools.count(1)
        self._tenures, self._seen = {}, {}

    async def run(self):
        """Return if it loses its Lease, as a real process exits."""
        while self._team.elects and not await self._claim(self.identity):
            await asyncio.sleep(_RETRY_SECONDS)
        self.leads = True
        async with asyncio.TaskGroup() as group:
            work = [*map(self._inform, self._team.resources), self._work()]
            tasks = [group.create_task(each) for each in work]
            await (self._renew() if self._team.elects else asyncio.Future())
            for task in tasks:
                task.cancel()

    async def release(self):
        if self._team.elects:
            await self._claim("")

    async def write(self, resource, item):
        """Return the status. Only the UID is a precondition, so the fence alone protects it."""
        label = f"{self.identity}/{next(self._numbers)}"
        write = self._team.writes[label] = Write(self.identity, self._tenures.get(item.uid))
        path = f"{self._rig.truths[resource].collection.within(item.namespace).path}/{item.name}"
        body = {"metadata": {"uid": item.uid, "annotations": {WRITTEN_BY: label}}}
        with suppress(aiohttp.ClientError):
            reply = await self._client().ask(self._prefix + path, method="PATCH", body=body)
            self._rig.tally.member_writes[reply.status] += 1
            self._note_refusal(reply.status, reply.body)
            if reply.status == 200:
                write.tenure_when_answered = self._tenures.get(item.uid)
                write.seen_when_answered = self._seen.get(item.uid, 0)
            return reply.status
        return None

    def _client(self):
        return self._chance.choice(self._rig.controllers)

    def _note_refusal(self, status, body):
        if status in (400, 401, 403):
            self._rig.tally.fail(f"a {status} for a member", f"{self.identity}: {body}")

    async def _renew(self):
        with suppress(TimeoutError):
            while True:
                await asyncio.sleep(_RETRY_SECONDS)
                await self.awake.wait()
                async with asyncio.timeout(_RENEW_DEADLINE):
                    while not await self._claim(self.identity):
                        await asyncio.sleep(_RETRY_SECONDS)

    async def _claim(self, holder):
        """The team never runs two processes under one name, so an old holder is always dead."""
        leases = self._prefix + _LEASES
        spec = {"holderIdentity": holder, "leaseDurationSeconds": LEASE_SECONDS}
        spec["renewTime"] = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        with suppress(aiohttp.ClientError):
            reply = await self._client().ask(f"{leases}/{self._team.view}")
            if reply.status == 404:
                body = {"metadata": {"name": self._team.view}, "spec": spec}
                reply = await self._client().ask(leases, method="POST", body=body)
            elif reply.status == 200:
                path = f"{leases}/{reply.body['metadata']['name']}"
                body = reply.body | {"spec": spec}
                reply = await self._client().ask(path, method="PUT", body=body)
            self._note_refusal(reply.status, reply.body)
            return reply.status < 300
        return False

    async def _work(self):
        while True:
            await asyncio.sleep(self._chance.expovariate(_WRITES_A_SECOND))
            await self.awake.wait()
            if len(self.stores) == len(self._team.resources):
                resource = self._chance.choice(self._team.resources)
                stray = self._chance.random() < _STRAY_SHARE
                known = self._rig.truths[resource].state if stray else self.stores[resource]
                if known:
                    await self.write(resource, self._chance.choice(list(known.values())))

    async def _inform(self, resource):
        path, rv = self._prefix + self._rig.truths[resource].collection.everywhere, 0
        while True:
            await self.awake.wait()
            try:
                rv = rv or await self._list(resource, path)
                asked = {"watch": 1, "allowWatchBookmarks": 1, "resourceVersion": rv}
                async with await self._client().open(path, **asked) as reply:
                    if not reply.ok:
                        raise ApiError.from_status(await reply.read(), reply.status)
                    async for _, event in read_events(reply):
                        await self.awake.wait()
                        rv = self._apply(resource, event)
                continue
            except ApiError as error:
                self._note_refusal(error.code, error.message)
                rv = rv if error.code == 429 else 0
            except aiohttp.ClientError:
                pass
            await asyncio.sleep(0.5)

    async def _list(self, resource, path):
        listed = await self._client().get(path)
        before, self.stores[resource] = self.stores.get(resource, {}), {}
        for uid in before:
            del self._tenures[uid]
        for document in listed["items"]:
            self._apply(resource, {"type": "ADDED", "object": document})
        for uid in before.keys() - self.stores[resource].keys():
            self._team.told_gone.append((self.identity, resource, before[uid], version(listed)))
        return version(listed)

    def _apply(self, resource, event):
        """Return the RV to resume from, which for an object that was handed over is an old one."""
        kind, document = event["type"], event["object"]
        if kind == "ERROR":
            raise ApiError(document["code"], document.get("reason", ""), document["message"])
        if kind != "BOOKMARK":
            item, store = Item.of(document), self.stores[resource]
            if (kind == "ADDED") == (item.uid in store):
                what = f"{self.identity} got {kind} for {resource} {item.key} at {item.rv}"
                self._rig.tally.fail("a lost or repeated event for a member", what)
            if kind == "DELETED":
                store.pop(item.uid, None)
                self._tenures.pop(item.uid, None)
                self._team.told_gone.append((self.identity, resource, item, item.rv))
            else:
                store[item.uid], self._seen[item.uid] = item, item.rv
                self._tenures.setdefault(item.uid, next(self._numbers))
            self._rig.tally.member_events += 1
        return version(document)
