"""One process of a controller: it elects, keeps informers and writes, much as client-go does."""

import asyncio
import itertools
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

import aiohttp

from proxy.kube.status import ApiError
from proxy.sandbox.controller import Election, Elector
from tests.soak.truth import Item
from tests.support.client import Client, read_events, version

WRITTEN_BY = "written-by"
LEASE_SECONDS = 8

_RENEW_DEADLINE, _RETRY_SECONDS = 6, 1
_WRITES_A_SECOND = 1
_STRAY_SHARE = 0.3
"""Of its writes go to any object, as from a controller that acts on stale work."""


@dataclass
class Write:
    process: "Member"
    seen_when_answered: int | None = None
    """The object's newest RV that the process had been sent. None if the write got no answer."""
    rivals: frozenset = frozenset()
    """The processes that ran then, and had never been frozen."""


class _AnyReplica(Client):
    """Sends each request to a replica of its choice, and none while its process is frozen."""

    def __init__(self, member, clients):
        self._member, self._clients = member, clients

    async def open(self, path, **options):
        await self._member.awake.wait()
        reply = await self._member.chance.choice(self._clients).open(path, **options)
        if reply.status in (400, 401, 403):
            details = f"{self._member}: {await reply.text()}"
            self._member.rig.tally.fail(f"a {reply.status} for a member", details)
        return reply


class Member:
    def __init__(self, team, name, token, prefix=""):
        self.name, self.rig = name, team.rig
        self.stores = {}
        """For each resource that it has listed, the items by UID."""
        self.leads = self.was_frozen = False
        self.awake = asyncio.Event()
        self.awake.set()
        self.crash = asyncio.Event()
        self._team, self._token, self._prefix = team, token, prefix
        self._life = next(team.numbers)
        self.chance = self.rig.chance(f"{team.name} {self._life}")
        self._numbers = itertools.count(1)
        self._positions, self._seen = {}, {}

    def __repr__(self):
        return f"{self.name}_{self._life}"

    async def run(self):
        """Return, as a process exits, if it crashes or loses its Lease."""
        async with AsyncExitStack() as stack:
            urls = (each.url + self._prefix for each in self.rig.replicas.values())
            clients = (Client(url, self.rig.cluster.ca_file, self._token) for url in urls)
            self._api = _AnyReplica(self, [await stack.enter_async_context(c) for c in clients])
            self._team.running.append(self)
            stack.callback(self._team.running.remove, self)
            group = await stack.enter_async_context(asyncio.TaskGroup())
            work = [*map(self._inform, self._team.resources), self._work(), self._elect()]
            tasks = [group.create_task(each) for each in work]
            await self.crash.wait()
            for task in tasks:
                task.cancel()

    async def write(self, resource, item):
        """Return the status. Only the UID is a precondition, so the fence alone protects it."""
        label = f"{self}/{next(self._numbers)}"
        write = self._team.writes[label] = Write(self)
        foreign = self._has_passed_over(resource, item, self.stores[resource])
        path = f"{self.rig.truths[resource].collection.within(item.namespace).path}/{item.name}"
        body = {"metadata": {"uid": item.uid, "annotations": {WRITTEN_BY: label}}}
        with suppress(aiohttp.ClientError):
            reply = await self._api.ask(path, method="PATCH", body=body)
            self.rig.tally.member_writes[reply.status] += 1
            if reply.status == 200:
                write.seen_when_answered = self._seen.get(item.uid, 0)
                write.rivals = frozenset(m for m in self._team.running if not m.was_frozen)
                if foreign:
                    self._fail("a write outside a member's share", resource, item)
            return reply.status
        return None

    def _has_passed_over(self, resource, item, store):
        """Whether the process would have been sent this by now, if it were in its share."""
        return item.uid not in store and item.rv <= self._positions.get(resource, 0)

    def _fail(self, kind, resource, item):
        self.rig.tally.fail(kind, f"{self}: {resource} {item.key} at {item.rv}")

    async def _elect(self):
        if not self._team.elects:
            self.leads = True
            return
        leases = f"/apis/coordination.k8s.io/v1/namespaces/{self._team.name}/leases"
        election = Election(leases, "leader", LEASE_SECONDS, _RENEW_DEADLINE, _RETRY_SECONDS)
        await (elector := Elector(self._api, election, self.name)).acquire()
        self.leads = True
        await elector.keep()
        self.rig.tally.trace(f"{self} has lost its Lease")
        self.rig.tally.refusals["a member lost its Lease"] += 1
        self.crash.set()

    async def _work(self):
        while True:
            await asyncio.sleep(self.chance.expovariate(_WRITES_A_SECOND))
            if self.leads and len(self.stores) == len(self._team.resources):
                resource = self.chance.choice(self._team.resources)
                stray = self.chance.random() < _STRAY_SHARE
                known = self.rig.truths[resource].state if stray else self.stores[resource]
                if known:
                    await self.write(resource, self.chance.choice(list(known.values())))

    async def _inform(self, resource):
        """It starts before the election is won, as controller-runtime's informers do."""
        path, listed = self.rig.truths[resource].collection.everywhere, False
        while True:
            try:
                if not listed:
                    self._replace(resource, await self._api.get(path, resourceVersion=0))
                    listed = True
                start = {"resourceVersion": self._positions[resource]}
                async with await self._api.open(path, watch=1, allowWatchBookmarks=1, **start) as r:
                    if not r.ok:
                        raise ApiError.from_status(await r.read(), r.status)
                    async for _, event in read_events(r):
                        await self.awake.wait()
                        self._apply(resource, event["type"], event["object"])
                continue
            except ApiError as error:
                listed = listed and error.code == 429
            except aiohttp.ClientError:
                pass
            await asyncio.sleep(0.5)

    def _replace(self, resource, listed):
        before = self.stores.get(resource, {})
        after = {item.uid: item for item in map(Item.of, listed["items"])}
        for item in after.values():
            self._seen[item.uid] = item.rv
            if self._has_passed_over(resource, item, before):
                self._fail("a share that grew", resource, item)
        for uid in before.keys() - after.keys():
            self._team.told_gone.append((self, resource, before[uid], version(listed)))
        self.stores[resource], self._positions[resource] = after, version(listed)

    def _apply(self, resource, kind, document):
        if kind == "ERROR":
            raise ApiError(document["code"], document.get("reason", ""), document["message"])
        if kind != "BOOKMARK":
            item, store = Item.of(document), self.stores[resource]
            if (kind == "ADDED") == (item.uid in store) or item.rv <= self._positions[resource]:
                self._fail(f"a member's {kind} event that does not follow", resource, item)
            if kind == "DELETED":
                store.pop(item.uid, None)
                self._team.told_gone.append((self, resource, item, item.rv))
            else:
                store[item.uid], self._seen[item.uid] = item, item.rv
            self.rig.tally.member_events += 1
        self._positions[resource] = version(document)
