"""The demo's second experiment: members join and die while their objects keep changing."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from proxy.kube.status import ApiError
from proxy.sandbox.api import Api, in_parallel

USER = "controller"
VIEW = "demo"
DEFINITION = {
    "resources": {"configmaps": {"shardBy": "name"}},
    "users": [USER],
    "members": {"handover": "live", "timeout": "5s"},
}

_CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
_NAMES = [f"order-{number}" for number in range(60)]
_PAUSE_SECONDS = 0.05
_SECONDS = 120


@dataclass
class Outcome:
    stages: dict[str, dict[str, int]] = field(default_factory=dict)
    """After each join or death, how many objects each member held."""
    shared: set[str] = field(default_factory=set)
    """The objects that two members held at the same moment."""
    asked: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The name and number of each change."""
    handled: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The same for each write of a member, from the API server's own watch."""

    @property
    def missed(self) -> int:
        return (self.asked - self.handled).total()

    @property
    def repeated(self) -> int:
        return (self.handled - self.asked).total()


class Controller:
    """It signs each change of each ConfigMap that it sees, and knows nothing of sharding."""

    def __init__(self, name: str, api: Api, on_sight: Callable[[str], None]) -> None:
        self.cache: dict[str, dict[str, str]] = {}
        self._name, self._api, self._on_sight = name, api, on_sight
        self._path = f"/views/{VIEW}/members/{name}{_CONFIG_MAPS}"
        self._queue = asyncio.Queue[str]()

    async def run(self) -> None:
        await asyncio.gather(self._inform(), self._work())

    async def _inform(self) -> None:
        while True:
            with suppress(ApiError):
                listed = await self._api.get(self._path)
                for each in listed["items"]:
                    self._take(each)
                rv = listed["metadata"]["resourceVersion"]
                async for event in await self._api.events(self._path, rv):
                    if event.type == "DELETED":
                        del self.cache[event.item["metadata"]["name"]]
                    elif event.type != "BOOKMARK":
                        self._take(event.item)
            self.cache.clear()
            await asyncio.sleep(_PAUSE_SECONDS)

    def _take(self, config_map: dict[str, Any]) -> None:
        self.cache[name := config_map["metadata"]["name"]] = config_map["data"]
        self._on_sight(name)
        self._queue.put_nowait(name)

    async def _work(self) -> None:
        while name := await self._queue.get():
            if (data := self.cache.get(name)) and data.get("signed") != data["change"]:
                signed = {"data": {"signed": data["change"], "by": self._name}}
                with suppress(ApiError):  # After a 423, the object's owner is sent it again.
                    await self._api.patch(f"{self._path}/{name}", signed)


class Experiment:
    def __init__(self, direct: Api, proxied: Api) -> None:
        self._direct, self._proxied = direct, proxied
        self._outcome = Outcome()
        self._members: dict[str, Controller] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._latest = dict.fromkeys(_NAMES, "0")
        self._changing = True

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def run(self) -> Outcome:
        """The members that survive go on running, until the experiment is left."""
        async with asyncio.timeout(_SECONDS):
            self._tasks["audit"] = asyncio.create_task(self._audit(await self._direct.revision()))
            await in_parallel(self._create, _NAMES)
            self._tasks["changes"] = asyncio.create_task(self._keep_changing())
            for name in "abc":
                self._members[name] = Controller(name, self._proxied, self._check_one_owner)
                self._tasks[name] = asyncio.create_task(self._members[name].run())
                await self._settle(f"{name} joins")
            self._tasks["a"].cancel()
            del self._members["a"]
            await self._settle("a is killed")
            self._changing = False
            await self._tasks["changes"]
            await self._until(lambda: not self._outcome.missed)
        return self._outcome

    def _check_one_owner(self, name: str) -> None:
        if sum(name in each.cache for each in self._members.values()) > 1:
            self._outcome.shared.add(name)

    async def _settle(self, stage: str) -> None:
        """Wait until every object has an owner, and all that was asked by then is handled."""
        caches = {name: each.cache for name, each in self._members.items()}
        held = caches.values()
        await self._until(lambda: all(held) and set().union(*held) == set(_NAMES))
        asked = self._outcome.asked.copy()
        await self._until(lambda: not asked - self._outcome.handled)
        self._outcome.stages[stage] = {name: len(cache) for name, cache in caches.items()}

    async def _create(self, name: str) -> None:
        self._outcome.asked[name, "0"] += 1
        body = {"metadata": {"name": name}, "data": {"change": "0"}}
        await self._direct.create(_CONFIG_MAPS, body)

    async def _keep_changing(self) -> None:
        for number, name in enumerate(itertools.cycle(_NAMES), 1):
            if not self._changing:
                return
            # A controller sees only the latest state, so a change waits for the one before it.
            if self._outcome.handled[name, self._latest[name]]:
                self._latest[name] = change = str(number)
                self._outcome.asked[name, change] += 1
                await self._direct.patch(f"{_CONFIG_MAPS}/{name}", {"data": {"change": change}})
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _audit(self, start: str) -> None:
        async for event in await self._direct.events(_CONFIG_MAPS, start):
            data = event.item.get("data")
            if data and data.get("signed") == data["change"]:
                self._outcome.handled[event.item["metadata"]["name"], data["change"]] += 1

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            for task in self._tasks.values():
                if task.done() and not task.cancelled():
                    task.result()  # Raises what ended it.
            await asyncio.sleep(_PAUSE_SECONDS)
