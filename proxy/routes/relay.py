"""The relay route: the API server answers the caller, and the proxy filters that answer."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from itertools import islice
from urllib.parse import urlencode

import aiohttp
from cachetools import LRUCache

from hashring import shard_range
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
from proxy.wire.codec import ListMeta
from proxy.wire.protobuf_reader import read_status
from proxy.wire.relayed import relay_codec

_USUAL_PAGE_BYTES = 2**20
_LARGEST_PAGE_BYTES = 3 * _USUAL_PAGE_BYTES
"""A client that stops reading pins one page, so large objects are asked for a few at a time."""
_FIRST_PAGE_SIZE = 100
_RECORDS_A_TURN = 100
_RETRIES = 3

_page_sizes = LRUCache[str, int](1024)
"""By resource: how many objects filled the usual page when it was last listed."""


@dataclass(frozen=True, slots=True)
class RelayedPage:
    meta: ListMeta
    records: list[Record]


class Relay:
    """Asks the API server for one read, under the caller's identity."""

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
        self.warnings: list[str] = []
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
        # It is no object but, say, a metric. Only its own server knows what selectors mean for it.
        return all(term.matches(record) for term in self.filter.of_type(PausedTerm))

    async def page(self, parameters: Parameters, path: str = "", *, most: int = 0) -> RelayedPage:
        """Read one page, not yet filtered, of `most` objects or as many as are cheap to hold."""
        name = self.read.resource.name
        size = min(_page_sizes.get(name, _FIRST_PAGE_SIZE), most or PAGE_SIZE)
        while (body := await self._body_unless_large(parameters, path, size)) is None:
            if parameters.get("resourceVersion") == "0":
                # The API server's cache ignores `limit` there. The latest snapshot will do too.
                parameters = next_page(parameters, str(parameters.get("continue", "")))
            else:
                size = _page_sizes[name] = max(size // 8, 1)
        page = self.codec.page(body)
        if not self.read.selection.namespace and (selected := self.filter.namespace):
            page.meta.next_page = with_namespace(page.meta.next_page, selected)
        records: list[Record] = []
        while decoded := [*islice(page.records, _RECORDS_A_TURN)]:
            records += decoded
            if len(decoded) == _RECORDS_A_TURN:
                await asyncio.sleep(0)
        if records:
            _page_sizes[name] = min(_USUAL_PAGE_BYTES * len(records) // len(body) + 1, PAGE_SIZE)
        return RelayedPage(page.meta, records)

    async def pages(
        self, parameters: Parameters, path: str = "", *, room: Callable[[], int] = lambda: 0
    ) -> AsyncIterator[RelayedPage]:
        """Read a LIST to its end. `room` says before each page how long that may be."""
        page = await self.page(parameters, path, most=room())
        yield page
        while page.meta.next_page:
            page.records.clear()
            page = await self._later_page(next_page(parameters, page.meta.next_page), path, room())
            yield page

    async def ask(self, parameters: Parameters, path: str = "") -> aiohttp.ClientResponse:
        """Send a GET as the caller, by default for the path that it asked for."""
        return await _get(self.call, self._forwarder, path, parameters, self.codec.accept)

    async def _later_page(self, parameters: Parameters, path: str, most: int) -> RelayedPage:
        """The response has begun, so the client can no longer be told to try again."""
        for _ in range(_RETRIES):
            try:
                return await self.page(parameters, path, most=most)
            except ApiError as error:
                if error.code != 429 and error.code < 500:
                    raise
                await asyncio.sleep(min(error.retry_after or 1, QUICK_SECONDS))
        return await self.page(parameters, path, most=most)

    async def _body_unless_large(
        self, parameters: Parameters, path: str, size: int
    ) -> bytes | None:
        can_be_shorter = size > 1 or parameters.get("resourceVersion") == "0"
        chunks, length = [], 0
        with breaks_as_unreachable():
            async with (
                asyncio.timeout(LIST_SECONDS),
                await self.ask({**parameters, "limit": size}, path) as reply,
            ):
                self.warnings = reply.headers.getall("Warning", [])
                async for chunk in reply.content.iter_any():
                    chunks.append(chunk)
                    if (length := length + len(chunk)) > _LARGEST_PAGE_BYTES and can_be_shorter:
                        return None
        return b"".join(chunks)


async def raise_if_refused(call: Call, forwarder: Forwarder) -> None:
    """Send the caller's read to the API server, only to hear whether it objects."""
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
