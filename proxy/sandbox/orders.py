"""Work for the sandbox's controller, and a ledger of who did it, kept by a direct watch."""

import asyncio
import itertools
from collections import Counter
from typing import Self

from proxy.sandbox.api import Api, in_parallel

_PAUSE_SECONDS = 0.05


class Orders:
    """One ConfigMap in each of some new namespaces. Each is changed again once it is signed."""

    def __init__(self, admin: Api, prefix: str, count: int) -> None:
        self.namespaces = [f"{prefix}-{number}" for number in range(count)]
        self.selector = f"orders={prefix}"
        self.signatures: dict[tuple[str, int], set[str]] = {}
        """By namespace and number of the change, those who signed it."""
        self._admin, self._labels = admin, {"orders": prefix}
        self._latest = dict.fromkeys(self.namespaces, 0)
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        self._tasks.append(asyncio.create_task(self._audit(await self._admin.revision())))
        await in_parallel(self._create, self.namespaces)
        self._tasks.append(asyncio.create_task(self._keep_changing()))
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        for result in await asyncio.gather(*self._tasks, return_exceptions=True):
            if isinstance(result, Exception):
                raise result

    @property
    def signed_twice(self) -> list[tuple[str, int]]:
        return [change for change, names in self.signatures.items() if len(names) > 1]

    async def next_round(self) -> Counter[str]:
        """Wait until a new change of every order is signed, and say how many each signed."""
        wanted = [(namespace, number + 1) for namespace, number in self._latest.items()]
        while not all(change in self.signatures for change in wanted):
            await asyncio.sleep(_PAUSE_SECONDS)
        return Counter(name for change in wanted for name in self.signatures[change])

    async def _create(self, namespace: str) -> None:
        await self._admin.create_namespace(namespace)
        order = {"metadata": {"name": "order", "labels": self._labels}, "data": {"change": "0"}}
        await self._admin.create(f"/api/v1/namespaces/{namespace}/configmaps", order)

    async def _keep_changing(self) -> None:
        for namespace in itertools.cycle(self.namespaces):
            # A controller sees only the latest state, so a change waits for the one before it.
            if (namespace, self._latest[namespace]) in self.signatures:
                self._latest[namespace] += 1
                change = {"data": {"change": str(self._latest[namespace])}}
                await self._admin.patch(f"/api/v1/namespaces/{namespace}/configmaps/order", change)
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _audit(self, start: str) -> None:
        events = await self._admin.events("/api/v1/configmaps", start, labelSelector=self.selector)
        async for event in events:
            if signed := event.item.get("data", {}).get("signed"):
                change = event.item["metadata"]["namespace"], int(signed)
                self.signatures.setdefault(change, set()).add(event.item["data"]["by"])
