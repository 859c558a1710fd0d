"""LIST and WATCH of one resource type under the proxy's identity, as records."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp

from proxy import metrics
from proxy.cache.store import Store
from proxy.kube.fields import name_selector
from proxy.kube.record import EventType, Record
from proxy.kube.resource import Resource
from proxy.kube.status import ApiError
from proxy.upstream.client import (
    LIST_SECONDS,
    QUICK_SECONDS,
    Client,
    Parameters,
    breaks_as_unreachable,
)
from proxy.wire.codec import Page, Reader
from proxy.wire.formats import reader_for

PAGE_SIZE = 500
BOOKMARK_SECONDS = 3
"""The API server sends a bookmark 2 s before a watch times out: this gets one soonest."""

_OVERDUE_SECONDS = 3
"""A watch that is still open this long after its timeout has stalled."""
_LONG_READ_BYTES = 2**18
_RECORDS_A_TURN = 50

Events = list[tuple[EventType, Record]]


class Source:
    def __init__(self, client: Client, resource: Resource, encoding: str) -> None:
        self.resource = resource
        self.encoding = encoding
        self.warnings: list[str] = []
        """The Warning headers of the last reply, such as that the version is deprecated."""
        self._client = client
        self._reader = reader_for(resource, encoding)

    async def load(self, namespace: str, parameters: Parameters) -> tuple[Store, int]:
        """List one snapshot without stalling the event loop, and return it with its RV."""
        store = Store()
        parameters = {**parameters, "limit": PAGE_SIZE}
        while True:
            page = await self._page(namespace, parameters, LIST_SECONDS)
            for count, record in enumerate(page.records):
                if count % _RECORDS_A_TURN == 0:
                    await asyncio.sleep(0)
                store.put(record)
            if not page.meta.next_page:
                return store, int(page.meta.version)
            kept = {k: v for k, v in parameters.items() if not k.startswith("resourceVersion")}
            parameters = kept | {"continue": page.meta.next_page}

    async def probe(self) -> int:
        """Return the cluster's revision. No write that has finished is later."""
        metrics.PROBES.labels(self.resource.name).inc()
        return int((await self._page("", {"limit": 1}, QUICK_SECONDS)).meta.version)

    async def state_before(self, record: Record) -> Record | None:
        """Fetch what an object was just before the write that made this record."""
        parameters = exactly(int(record.version) - 1) | {
            "fieldSelector": name_selector(record.name)
        }
        page = await self._page(record.namespace, parameters, QUICK_SECONDS)
        return next(page.records, None)

    @asynccontextmanager
    async def watch(
        self, namespace: str, selectors: Parameters, *, after: int, seconds: int
    ) -> AsyncIterator[AsyncIterator[Events]]:
        """Open a watch. A stall raises Unreachable, and an ERROR event raises itself."""
        parameters = {
            **selectors,
            "watch": "true",
            "resourceVersion": after,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
        }
        path = self.resource.path(namespace)
        with breaks_as_unreachable():
            async with (
                asyncio.timeout(QUICK_SECONDS) as opening,
                self._client.open(path, parameters, accept=self.encoding) as reply,
            ):
                opening.reschedule(None)
                overdue = asyncio.get_running_loop().call_later(
                    seconds + _OVERDUE_SECONDS, reply.content.set_exception, TimeoutError()
                )
                try:
                    yield _events(reply, self._reader)
                finally:
                    overdue.cancel()

    async def _page(self, namespace: str, parameters: Parameters, seconds: float) -> Page:
        path = self.resource.path(namespace)
        with breaks_as_unreachable():
            async with (
                asyncio.timeout(seconds),
                self._client.open(path, parameters, accept=self.encoding) as reply,
            ):
                body = await reply.read()
        self.warnings = reply.headers.getall("Warning", [])
        return self._reader.page(body)


def exactly(rv: int) -> dict[str, str | int]:
    return {"resourceVersion": rv, "resourceVersionMatch": "Exact"}


async def _events(reply: aiohttp.ClientResponse, reader: Reader) -> AsyncIterator[Events]:
    """Yield all that has arrived at once, so that batches grow by themselves under load."""
    unread = b""
    while data := await reply.content.readany():
        frames, unread = reader.frames(unread + data)
        if events := [frame for frame in frames if not isinstance(frame, ApiError)]:
            yield events
        if frames and isinstance(frames[-1], ApiError):
            raise frames[-1]
        if len(data) > _LONG_READ_BYTES:
            await asyncio.sleep(0)  # Reading what is already buffered never yields to the loop.
