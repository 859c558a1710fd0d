"""The load's own namespace, its ConfigMaps, and the writes to them. All go to the API server."""

import asyncio
import itertools
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

from proxy.kube.status import ApiError, SetupError
from proxy.upstream.client import Client

LABEL = "app.kubernetes.io/managed-by"
LABEL_VALUE = "shardwatch-load"
"""Kubernetes puts a ConfigMap of its own into each namespace, so watchers select ours by label."""

_NAMESPACES = "/api/v1/namespaces"
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_RIGHTS = {"namespaces": ("create", "delete"), "configmaps": ("create", "patch", "watch")}
_MERGE_PATCH = "application/merge-patch+json"
_CREATES_AT_ONCE = 8
_UPDATES_AT_ONCE = 64
_ATTEMPTS = 5


class Write(NamedTuple):
    uid: str
    version: int
    sent_at: float


class Workspace:
    def __init__(self, client: Client) -> None:
        self.namespace = f"shardwatch-load-{secrets.token_hex(4)}"
        self.collection = f"{_NAMESPACES}/{self.namespace}/configmaps"
        self.writes: list[Write] = []
        """Every create and update so far."""
        self._client = client
        self._objects = 0
        self._turns = itertools.count()

    async def check_rights(self) -> None:
        """Above all, nobody may make a namespace that they cannot remove."""
        missing = [
            f"{verb} {resource}"
            for resource, verbs in _RIGHTS.items()
            for verb in verbs
            if not await self._may(verb, resource)
        ]
        if missing:
            raise SetupError(
                f"a load test works in a new namespace, and you may not {', '.join(missing)}. "
                "Ask for these rights in a ClusterRole, or use another --kubeconfig or --context"
            )

    async def _may(self, verb: str, resource: str) -> bool:
        attributes = {"verb": verb, "resource": resource, "namespace": self.namespace}
        review = await self._ask("POST", _REVIEWS, {"spec": {"resourceAttributes": attributes}})
        return bool(review["status"]["allowed"])

    @asynccontextmanager
    async def existing(self) -> AsyncIterator[None]:
        """Make the namespace, and remove it however the block ends."""
        metadata = {"name": self.namespace, "labels": {LABEL: LABEL_VALUE}}
        try:  # A create that got no answer may still have been carried out.
            await self._ask("POST", _NAMESPACES, {"metadata": metadata})
            yield
        finally:
            await self._remove()

    async def _remove(self) -> None:
        try:
            await self._ask("DELETE", f"{_NAMESPACES}/{self.namespace}")
        except ApiError as error:
            if error.code == 404:
                return
            raise SetupError(
                f"the namespace {self.namespace} may be left behind: {error.message}. "
                f"Remove it with `kubectl delete namespace {self.namespace}`"
            ) from None
        # Kubernetes' namespace controller does this too, but a test cluster may run none.
        with suppress(ApiError):
            await self._ask("DELETE", self.collection)

    async def create(self, count: int, size: int, on_write: Callable[[], None]) -> None:
        """The data is random hexadecimal text, which compresses to about half its size."""

        async def create_one(number: int) -> None:
            metadata = {"name": f"load-{number}", "labels": {LABEL: LABEL_VALUE}}
            data = {"ballast": secrets.token_hex(size // 2)}
            await self._write("POST", self.collection, {"metadata": metadata, "data": data})
            on_write()

        self._objects = count
        await _for_each_number(create_one, count, _CREATES_AT_ONCE)

    async def update(self, count: int, rate: float, on_write: Callable[[], None]) -> list[Write]:
        """Update the ConfigMaps in turn at a steady rate, or as fast as the API server allows."""
        started, before = time.perf_counter(), len(self.writes)

        async def update_one(number: int) -> None:
            await asyncio.sleep(started + number / rate - time.perf_counter())
            turn = next(self._turns)
            path = f"{self.collection}/load-{turn % self._objects}"
            await self._write("PATCH", path, {"data": {"turn": str(turn)}}, _MERGE_PATCH)
            on_write()

        await _for_each_number(update_one, count, _UPDATES_AT_ONCE)
        return self.writes[before:]

    async def _write(self, *request: Any) -> None:
        sent_at = time.perf_counter()
        metadata = (await self._ask(*request))["metadata"]
        self.writes.append(Write(metadata["uid"], int(metadata["resourceVersion"]), sent_at))

    async def _ask(self, *request: Any) -> Any:
        """A request that got 429 was not carried out, so it is safe to send again."""
        for _ in range(_ATTEMPTS - 1):
            try:
                return await self._client.request(*request)
            except ApiError as error:
                if error.code != 429:
                    raise
                await asyncio.sleep(error.retry_after or 1)
        return await self._client.request(*request)


async def _for_each_number(
    work: Callable[[int], Awaitable[None]], count: int, at_once: int
) -> None:
    numbers = iter(range(count))

    async def take_numbers() -> None:
        for number in numbers:
            await work(number)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(take_numbers())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
