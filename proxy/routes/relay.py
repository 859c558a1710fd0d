"""The relay route: the API server answers the caller, and the proxy filters that answer."""

import asyncio
from contextlib import suppress
from urllib.parse import urlencode

import aiohttp
import msgspec
from aiohttp import web

from proxy.feeds.source import PAGE_SIZE
from proxy.filters.coalesce import Batch
from proxy.filters.parameters import OWN_PARAMETERS
from proxy.kube.media import Format
from proxy.kube.record import EventType, Record
from proxy.kube.status import bad_parameter
from proxy.routes.call import Call, Read
from proxy.routes.forward import Forwarder, own_request_headers
from proxy.routes.list import select
from proxy.routes.stream import Stream
from proxy.routes.watches import OpenWatch, cut_short
from proxy.upstream.client import LIST_SECONDS, breaks_as_unreachable, failure
from proxy.wire.codec import ListMeta
from proxy.wire.json_reader import WatchEvent
from proxy.wire.json_writer import json_frame
from proxy.wire.relayed import transcriber_for

_REQUESTS_A_PAGE = 64
"""A page is filled with matches by at most this many requests. After that it may be short."""
_TIMEOUT_MARGIN = 5


class Relay:
    def __init__(self, call: Call, read: Read, output: Format, forwarder: Forwarder) -> None:
        include_object = call.query.get("includeObject")
        if include_object not in ("", "None", "Metadata", "Object"):
            problem = f"{include_object!r} is not None, Metadata or Object"
            raise bad_parameter("includeObject", problem, "Metadata")
        self._call = call
        self._read = read
        self._forwarder = forwarder
        self._filter = read.selection.filter.without_fields()
        self._transcriber = transcriber_for(read.resource, output, include_object)
        self._stream = Stream(call, output.content_type(watch=read.options.watch))
        self._past_initial_events = not read.options.initial_events
        given = {name: call.query.get(name) for name, _ in call.query.pairs}
        self._parameters = (
            {name: value for name, value in given.items() if name not in OWN_PARAMETERS}
            | read.selection.selectors
            | self._transcriber.parameters
            | {"pretty": "false"}
        )

    async def list(self) -> web.StreamResponse:
        """Ask for as many objects as the page has room for, so the last token is the right one."""
        options, parameters = self._read.options, self._parameters.copy()
        if options.rv and not (options.exact or options.continued):
            parameters["resourceVersionMatch"] = "NotOlderThan"  # With a limit, it would be Exact.
        kept: list[Record] = []
        requests = 0
        while True:
            parameters["limit"] = str(options.limit - len(kept) if options.limit else PAGE_SIZE)
            with breaks_as_unreachable():
                async with asyncio.timeout(LIST_SECONDS), await self._ask(parameters) as reply:
                    page = self._transcriber.page(await reply.read())
            kept += await select(self._filter, [*page.records])
            requests += 1
            full = options.limit and (len(kept) >= options.limit or requests == _REQUESTS_A_PAGE)
            if full or not page.meta.next_page:
                break
            parameters = {
                k: v for k, v in parameters.items() if not k.startswith("resourceVersion")
            }
            parameters["continue"] = page.meta.next_page
        meta = ListMeta(page.meta.version, page.meta.next_page, self._filter.shard_selector)
        await self._stream.begin(reply.headers.getall("Warning", []))
        await self._stream.write_all(self._transcriber.list(meta, kept))
        return self._stream.response

    async def watch(self, watch: OpenWatch) -> web.StreamResponse:
        batch: Batch[bytes] = Batch(coalescing=bool(self._filter.coalesce))
        timeout = self._read.options.timeout
        async with await self._ask(self._parameters) as reply:
            await self._stream.begin(reply.headers.getall("Warning", []))
            async with watch.lifetime(timeout + _TIMEOUT_MARGIN if timeout > 0 else None):
                with breaks_as_unreachable():
                    await self._filter_events(reply, batch)
            interrupted = not reply.content.at_eof()
        self._stream.write(b"".join(batch.take()))
        if interrupted and not self._past_initial_events:
            self._stream.write(json_frame(EventType.ERROR, cut_short().to_status()))
        await self._stream.drain(_TIMEOUT_MARGIN)
        return self._stream.response

    async def _filter_events(self, reply: aiohttp.ClientResponse, batch: Batch[bytes]) -> None:
        loop = asyncio.get_running_loop()
        unread = b""
        due: float | None = None
        while not reply.content.at_eof():
            urgent = False
            with suppress(TimeoutError):
                async with asyncio.timeout_at(due):
                    *lines, unread = (unread + await reply.content.readany()).split(b"\n")
                for line in lines:
                    urgent |= self._offer(msgspec.json.decode(line, type=WatchEvent), batch)
            if batch and due is None:
                due = loop.time() + self._filter.coalesce
            if due is not None and (urgent or batch.full or loop.time() >= due):
                self._stream.write(b"".join(batch.take()))
                due = None
                await self._stream.drain()

    def _offer(self, event: WatchEvent, batch: Batch[bytes]) -> bool:
        """Hold an event that passes the filter. Return whether it must go out at once."""
        self._past_initial_events |= event.type is not EventType.ADDED
        key = ""
        if about_object := event.type not in (EventType.BOOKMARK, EventType.ERROR):
            record = self._transcriber.record(event)
            if not self._filter.matches(record):
                return False
            key = record.key
        frame = self._transcriber.event(event)
        batch.add(frame, event.type, key, len(frame))
        return not about_object

    async def _ask(self, parameters: dict[str, str]) -> aiohttp.ClientResponse:
        call = self._call
        headers = own_request_headers(call, self._transcriber.accept)
        target = f"{call.path}?{urlencode(parameters)}"
        with breaks_as_unreachable():
            async with asyncio.timeout(LIST_SECONDS):
                reply = await self._forwarder.send(call, "GET", target, headers)
                if reply.status == 200:
                    return reply
                async with reply:
                    raise await failure(reply)
