"""LIST and WATCH of one resource type under the proxy's identity, as records."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from proxy import metrics
from proxy.feeds.pager import Pager, WholePage
from proxy.kube.fields import name_selector
from proxy.kube.record import EventType, Record
from proxy.kube.resource import Resource
from proxy.kube.status import ApiError
from proxy.upstream.client import QUICK_SECONDS, Client, Parameters, breaks_as_unreachable
from proxy.upstream.reading import AS_METADATA_LIST, PAGE_SIZE, batches, count_objects, exactly
from proxy.wire.codec import Frame, WireError
from proxy.wire.formats import reader_for

_OVERDUE_SECONDS = 3
"""A watch that is still open this long after its timeout has stalled."""

_UNUSED_NAME = "shardwatch-probe"
_CONFIRMING_PAUSES = (0.05, 0.25, 1.0)
"""Seconds between probes that seem to show a restore. kine reads its database each second."""
_TOO_OLD = re.compile(r"too old resource version: \d+ \((\d{1,19})\)")

Events = list[tuple[EventType, Record]]


def oldest_resumable(problem: Exception) -> int | None:
    """From a watch's 410: the oldest RV from which the API server can still start a watch."""
    return int(match[1]) if (match := _TOO_OLD.search(str(problem))) else None


def own_pager() -> Pager:
    return Pager(usual_bytes=4 * 2**20, first_size=PAGE_SIZE, pause=partial(asyncio.sleep, 0))


def just_before(record: Record) -> Parameters:
    """The parameters that list one object as it was before the write that made this record."""
    return {**exactly(int(record.version) - 1), "fieldSelector": name_selector(record.name)}


def watching(selectors: Parameters, *, after: int, seconds: int) -> Parameters:
    return {
        **selectors,
        "watch": "true",
        "resourceVersion": after,
        "allowWatchBookmarks": "true",
        "timeoutSeconds": seconds,
    }


class Source:
    def __init__(self, client: Client, resource: Resource, encoding: str) -> None:
        self.resource = resource
        self.encoding = encoding
        self.warnings: list[str] = []
        """The Warning headers of the last reply, such as that the version is deprecated."""
        self._client = client
        self._reader = reader_for(resource, encoding)

    async def page(
        self,
        namespace: str,
        parameters: Parameters,
        pager: Pager,
        *,
        metadata_only: bool = False,
        **options: Any,
    ) -> WholePage:
        """Read one page. `options` are those of `Pager.read`."""
        accept = self.encoding + (AS_METADATA_LIST if metadata_only else "")
        ask = partial(self._client.open, self.resource.path(namespace), accept=accept)
        page = await pager.read(ask, self._reader.page, parameters, **options)
        self.warnings = page.warnings
        if not page.meta.version.isdecimal():  # Any JSON object would pass for an empty list.
            raise WireError("the reply to a LIST has no numeric resourceVersion")
        return page

    async def probe(self, *, known: int = 0, skip_objects: bool = False) -> int:
        """Return the cluster's revision. No write that has finished is later.

        A revision below one that is already `known` means a restore of etcd, so it is returned
        only if it stays that low for a while. With kine, a LIST can trail a watch for a moment.

        Even for one item, the API server counts all objects of the type. So for a large type,
        `skip_objects` asks for a namespace, or else a name, that is not expected to exist.
        """
        namespace, parameters = "", {}
        if skip_objects and self.resource.namespaced:
            namespace = _UNUSED_NAME
        elif skip_objects:
            parameters = {"fieldSelector": name_selector(_UNUSED_NAME)}
        pauses = iter(_CONFIRMING_PAUSES)
        while True:
            metrics.PROBES.labels(self.resource.name).inc()
            page = await self.page(
                namespace, parameters, own_pager(), most=1, seconds=QUICK_SECONDS
            )
            if (revision := int(page.meta.version)) >= known or not (pause := next(pauses, 0)):
                return revision
            await asyncio.sleep(pause)

    async def count(self, parameters: Parameters) -> int | None:
        return await count_objects(self._client, self.resource, parameters)

    async def state_before(self, record: Record) -> Record | None:
        """Fetch an object's state from just before the write that made this record."""
        page = await self.page(
            record.namespace, just_before(record), own_pager(), seconds=QUICK_SECONDS
        )
        return next(iter(page.records), None)

    @asynccontextmanager
    async def watch(
        self, namespace: str, selectors: Parameters, *, after: int, seconds: int
    ) -> AsyncIterator[AsyncIterator[Events]]:
        """Open a watch. A stall raises Unreachable, and an ERROR event raises itself."""
        parameters = watching(selectors, after=after, seconds=seconds)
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
                    yield _until_error(batches(reply, self._reader.frames))
                finally:
                    overdue.cancel()


async def _until_error(arriving: AsyncIterator[list[Frame]]) -> AsyncIterator[Events]:
    async for frames in arriving:
        events: Events = []
        for frame in frames:
            if isinstance(frame, ApiError):
                if events:
                    yield events
                raise frame
            events.append(frame)
        yield events
