"""A small controller with client-go's habits. It knows nothing of sharding.

It elects a leader with a Lease, watches ConfigMaps, and signs each change that it finds in one.
"""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import aiohttp

from proxy.kube.status import ApiError
from proxy.sandbox.api import Api

_RETRY_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class Election:
    leases: str
    """The path of the namespace's Leases."""
    name: str
    duration: int = 15
    renew_deadline: float = 10
    retry_period: float = 2


class Elector:
    def __init__(self, api: Api, election: Election, name: str) -> None:
        self.identity = f"{name}_{secrets.token_hex(4)}"
        self._api, self._election = api, election
        self._path = f"{election.leases}/{election.name}"
        self._seen: tuple[object, float] = (None, 0)

    async def acquire(self) -> None:
        while not await self._try():
            await asyncio.sleep(self._election.retry_period)

    async def keep(self) -> None:
        """Return once the Lease is lost."""
        with suppress(TimeoutError):
            while True:
                await asyncio.sleep(self._election.retry_period)
                async with asyncio.timeout(self._election.renew_deadline):
                    await self.acquire()

    async def _try(self) -> bool:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": self.identity, "renewTime": now}
        own = {"spec": spec | {"leaseDurationSeconds": self._election.duration}}
        with _failure_ignored():
            found = await self._api.open(self._path)
            lease = await found.json()
            if found.status == 404:
                named = {"metadata": {"name": self._election.name}}
                return bool(await self._api.create(self._election.leases, named | own))
            if found.ok and self._may_take(lease["spec"]):
                return bool(await self._api.call("PUT", self._path, lease | own))
        return False

    def _may_take(self, spec: dict[str, Any]) -> bool:
        now = asyncio.get_running_loop().time()
        self._seen = self._seen if spec == self._seen[0] else (spec, now)
        expired = now > self._seen[1] + spec.get("leaseDurationSeconds", 0)
        return expired or spec.get("holderIdentity") in (None, "", self.identity)


class Controller:
    def __init__(self, api: Api, name: str, election: Election | None, selector: str = "") -> None:
        self.api, self.name = api, name
        self.cache: dict[tuple[str, str], dict[str, Any]] = {}
        self.vanished: set[tuple[str, str]] = set()
        """The objects that it was told are gone."""
        self.working = False
        self.synced = asyncio.Event()
        self._election, self._selector = election, selector
        self._queue = asyncio.Queue[tuple[str, str]]()

    async def run(self) -> None:
        """Return, as a process exits, once the Lease is lost."""
        elector = self._election and Elector(self.api, self._election, self.name)
        if elector:
            await elector.acquire()
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self.inform()), group.create_task(self.work())]
            await (elector.keep() if elector else asyncio.Event().wait())
            for task in tasks:
                task.cancel()

    async def inform(self) -> None:
        path, rv = "/api/v1/configmaps", ""
        while True:
            try:
                rv = rv or await self._list(path)
                async for event in await self.api.events(path, rv, labelSelector=self._selector):
                    rv = event.item["metadata"]["resourceVersion"]
                    if event.type != "BOOKMARK":
                        self._take(event.item, deleted=event.type == "DELETED")
            except ApiError as error:
                rv = rv if error.code == 429 else ""
            except aiohttp.ClientError:
                pass
            await asyncio.sleep(_RETRY_SECONDS)

    async def work(self) -> None:
        await self.synced.wait()
        self.working = True
        try:
            while key := await self._queue.get():
                if not await self._reconcile(key):
                    asyncio.get_running_loop().call_later(
                        _RETRY_SECONDS, self._queue.put_nowait, key
                    )
        finally:
            self.working = False

    async def _list(self, path: str) -> str:
        listed = await self.api.get(path, resourceVersion="0", labelSelector=self._selector)
        before, self.cache = self.cache, {}
        for each in listed["items"]:
            self._take(each, deleted=False)
        self.vanished |= before.keys() - self.cache.keys()
        self.synced.set()
        return str(listed["metadata"]["resourceVersion"])

    def _take(self, config_map: dict[str, Any], *, deleted: bool) -> None:
        key = config_map["metadata"]["namespace"], config_map["metadata"]["name"]
        self.cache[key] = config_map
        self._queue.put_nowait(key)
        if deleted:
            del self.cache[key]
            self.vanished.add(key)

    async def _reconcile(self, key: tuple[str, str]) -> bool:
        data = self.cache.get(key, {}).get("data", {})
        if data.get("signed") == data.get("change"):
            return True
        with _failure_ignored():
            path = "/api/v1/namespaces/{}/configmaps/{}".format(*key)
            signature = {"signed": data["change"], "by": self.name}
            return bool(await self.api.patch(path, {"data": signature}))
        return False


@contextmanager
def _failure_ignored() -> Iterator[None]:
    with suppress(ApiError, aiohttp.ClientError):
        yield
