"""The relay route: the API server answers the caller, and the proxy filters that answer."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import ClassVar
from urllib.parse import urlencode

import aiohttp
from cachetools import LRUCache

from hashring import shard_range
from proxy.feeds.pager import Pager, WholePage
from proxy.filters.filter import Filter
from proxy.filters.parameters import OWN_PARAMETERS
from proxy.filters.paused import PausedTerm
from proxy.filters.shard import ShardTerm
from proxy.kube.media import JSON, PROTOBUF, Format
from proxy.kube.paging import with_namespace
from proxy.kube.record import Record
from proxy.kube.status import ApiError, bad_parameter, bad_request
from proxy.routes.call import Call
from proxy.routes.forward import Forwarder, own_request_headers
from proxy.routes.read import Read
from proxy.upstream.client import (
    LIST_SECONDS,
    QUICK_SECONDS,
    Parameters,
    breaks_as_unreachable,
    failure,
)
from proxy.upstream.reading import PAGE_SIZE, next_page
from proxy.waiting import give_way
from proxy.wire.protobuf_reader import read_status
from proxy.wire.relayed import relay_codec

_RETRIES = 3

_PAGE_BYTES, _LARGE_PAGE_BYTES = 2**20, 5 * 2**20
"""A client that stops reading pins the matches of one page. Where few objects match, larger pages
pin no more, and cost the API server less."""
_LARGE_PAGES_AT_ONCE = 3

_pagers = LRUCache[tuple[str, str, int], Pager](1024)
"""A pager remembers how many objects fill a page, so the next LIST of that type starts right."""


class Relay:
    """Asks the API server for one read, under the caller's identity."""

    _pages_being_read: ClassVar[int] = 0

    def __init__(
        self, call: Call, read: Read, output: Format, wanted: Filter, forwarder: Forwarder
    ) -> None:
        include_object = call.query.get("includeObject")
        if include_object not in ("", "None", "Metadata", "Object"):
            problem = f"{include_object!r} is not None, Metadata or Object"
            raise bad_parameter("includeObject", problem, "Metadata")
        self.call, self.read, self.output = call, read, output
        self.filter = wanted
        self.codec = relay_codec(read.resource, output, include_object)
        self.parameters: dict[str, str | int] = {
            **_kubernetes_parameters(call),
            **read.selection.selectors,
            **self.codec.parameters,
            "pretty": "false",
        }
        self.keeps_few = False
        """Set by a caller that has seen the filter drop most of the objects."""
        self._forwarder = forwarder

    def shows(self, record: Record) -> bool:
        """Apply the filter. Raise if the item lacks what the filter goes by."""
        if record.uid and record.name:
            return self.filter.matches(record)
        for term in self.filter.of_type(ShardTerm):
            if _cannot_place(term, record, self.read.selection.namespace):
                raise bad_request(
                    f"the items of {self.read.resource.name} have no metadata to shard by "
                    f"{term.key}. Read them without a shard, or give them `shardBy: none` in "
                    "the view"
                )
        if record.name:
            return self.filter.matches(record)
        # An item with no name, such as a metric. Only its server knows what selectors mean for it.
        return all(term.matches(record) for term in self.filter.of_type(PausedTerm))

    async def page(self, parameters: Parameters, path: str = "", *, most: int = 0) -> WholePage:
        """Read one page, not yet filtered, of `most` objects or as many as are cheap to hold."""
        large = self.keeps_few and Relay._pages_being_read < _LARGE_PAGES_AT_ONCE
        size = _LARGE_PAGE_BYTES if large else _PAGE_BYTES
        if not (pager := _pagers.get(key := (self.read.resource.name, self.codec.accept, size))):
            pager = _pagers[key] = Pager(usual_bytes=size, first_size=100, pause=give_way)
        ask = partial(self._opened, path)
        Relay._pages_being_read += 1
        try:
            page = await pager.read(ask, self.codec.page, parameters, most=most or PAGE_SIZE)
        finally:
            Relay._pages_being_read -= 1
        if not self.read.selection.namespace and (selected := self.filter.namespace):
            page.meta.next_page = with_namespace(page.meta.next_page, selected)
        return page

    async def pages(
        self, parameters: Parameters, path: str = "", *, room: Callable[[], int] = lambda: 0
    ) -> AsyncIterator[WholePage]:
        """Read a LIST to its end. Before each page, `room` gives its limit, or 0 for none."""
        page = await (
            self._later_page(parameters, path, room())
            if self.call.response
            else self.page(parameters, path, most=room())
        )
        yield page
        while page.meta.next_page:
            page.records.clear()
            page = await self._later_page(next_page(parameters, page.meta.next_page), path, room())
            yield page

    async def ask(self, parameters: Parameters, path: str = "") -> aiohttp.ClientResponse:
        """Send a GET as the caller, by default for the path that it asked for."""
        return await _get(self.call, self._forwarder, path, parameters, self.codec.accept)

    async def _later_page(self, parameters: Parameters, path: str, most: int) -> WholePage:
        """Retry brief failures here: once its response has begun, the client cannot be told to."""
        for _ in range(_RETRIES):
            try:
                return await self.page(parameters, path, most=most)
            except ApiError as error:
                if error.code != 429 and error.code < 500:
                    raise
                await asyncio.sleep(min(error.retry_after or 1, QUICK_SECONDS))
        return await self.page(parameters, path, most=most)

    @asynccontextmanager
    async def _opened(
        self, path: str, parameters: Parameters
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        async with await self.ask(parameters, path) as reply:
            yield reply


async def raise_if_refused(call: Call, forwarder: Forwarder) -> None:
    """Send the caller's read to the API server, and raise the error if it is refused there."""
    reply = await _get(call, forwarder, "", {**_kubernetes_parameters(call), "limit": 1}, JSON)
    reply.close()


async def _get(
    call: Call, forwarder: Forwarder, path: str, parameters: Parameters, accept: str
) -> aiohttp.ClientResponse:
    target = f"{path or call.path}?{urlencode(parameters)}"
    with breaks_as_unreachable():
        async with asyncio.timeout(LIST_SECONDS):
            reply = await forwarder.send(call, "GET", target, own_request_headers(call, accept))
            if reply.status == 200:
                return reply
            async with reply:
                if reply.content_type == PROTOBUF:
                    raise read_status(await reply.read())
                raise await failure(reply)


def _kubernetes_parameters(call: Call) -> dict[str, str]:
    query = call.query
    return {name: query.get(name) for name, _ in query.pairs if name not in OWN_PARAMETERS}


def _cannot_place(term: ShardTerm, record: Record, namespace: str) -> bool:
    """External metrics have no metadata at all, and Pod metrics no UID, owner or node."""
    namespace = namespace or record.namespace
    if term.ranges == (shard_range(0, 1),) or (namespace and term.covers_namespace(namespace)):
        return False
    return not record.name or term.key in ("uid", "owner", "node")
