"""A LIST on the relay route: the API server's pages, filtered, joined into one reply.

The reply is written while it is read, so a long list is never held whole.
"""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import replace

from aiohttp import web

from proxy.feeds.pager import WholePage
from proxy.kube.paging import ContinueToken
from proxy.kube.record import Record
from proxy.kube.resource import Origin
from proxy.routes.list_body import ListBody
from proxy.routes.relay import Relay
from proxy.upstream.reading import next_page
from proxy.wire.codec import ListMeta, WireError, object_size

_REQUESTS_A_PAGE = 64
"""A client's page is filled by at most this many requests. After that it may be short."""
_HELD_BYTES = 5 * 2**20
"""How much of a protobuf list is kept while its length is measured: about 500 Pods."""


class RelayedList:
    def __init__(self, relay: Relay) -> None:
        self._relay, self._codec = relay, relay.codec
        self._options, self._supervisor = relay.read.options, relay.read.supervisor
        self._body = ListBody(relay.call, relay.output)
        self._parameters = relay.parameters.copy()
        names_rv = self._options.rv and "resourceVersion" in self._parameters
        if names_rv and not (self._options.exact or self._options.continued):
            # With a limit and no match, the API server would take the RV as exact.
            self._parameters["resourceVersionMatch"] = "NotOlderThan"
        self._examined = self._matches = 0
        self._token: ContinueToken | None = None
        """The API server's latest token, if the proxy can write others like it."""
        self._finished = False

    async def serve(self) -> web.StreamResponse:
        async with aclosing(self._filtered_pages()) as pages:
            first = await anext(pages)
            self._body.warnings = first.warnings
            if self._finished:
                await self._begin(first.meta, self._codec.measure(first.records))
                await self._body.write(self._codec.items(first.records))
                await self._body.write([self._codec.list_end(None)])
            elif self._codec.states_length:
                await self._measure_then_send(first, pages)
            else:
                await self._send_as_read(first, pages)
        return await self._body.finish()

    async def _filtered_pages(self) -> AsyncGenerator[WholePage, None]:
        """Yield the matches of each upstream page, until the client's page is full."""
        relay, limit, requests = self._relay, self._options.limit, 0
        hides_objects = relay.filter.terms != relay.filter.for_api_server().terms
        async for page in relay.pages(self._parameters, room=self._objects_to_ask_for):
            meta = replace(page.meta, shard_selector=relay.filter.shard_selector)
            if hides_objects:
                meta.remaining = 0  # The API server's count includes the hidden objects.
            self._examined += len(page.records)
            self._keep_matches(page.records)
            if limit and self._token and len(page.records) > (room := limit - self._matches):
                del page.records[room:]
                last = page.records[-1]
                key = last.name if relay.read.selection.namespace else last.key
                meta.next_page = str(ContinueToken(self._token.rv, key))
            elif relay.read.resource.origin is not Origin.AGGREGATED:
                self._token = ContinueToken.parse(meta.next_page)
            self._matches += len(page.records)
            relay.keeps_few = self._matches < self._examined / 4
            requests += 1
            full = limit and (self._matches >= limit or requests == _REQUESTS_A_PAGE)
            self._finished = bool(full) or not meta.next_page
            yield replace(page, meta=meta)
            if self._finished:
                return

    def _objects_to_ask_for(self) -> int:
        """Return how many objects should fill the client's page, or 0 if it has no limit.

        Asking for more than there is room for saves requests. It is done only where the proxy can
        write the token that continues from the middle of an upstream page.
        """
        if not self._options.limit:
            return 0
        room = self._options.limit - self._matches
        return room * (self._examined + 1) // (self._matches + 1) if self._token else room

    async def _send_as_read(self, page: WholePage, later: AsyncIterator[WholePage]) -> None:
        """The metadata goes last, as only the last page gives the continue token."""
        await self._begin(page.meta, None)
        await self._body.write(self._codec.items(page.records))
        async for page in later:
            await self._body.write(self._codec.items(page.records))
        await self._body.write([self._codec.list_end(page.meta)])

    async def _measure_then_send(self, page: WholePage, later: AsyncIterator[WholePage]) -> None:
        """Protobuf states a list's length first. What is too much to hold is read a second time."""
        held, after_held = [*page.records], page.meta.next_page
        length, size = self._codec.measure(held), sum(map(object_size, held))
        async for page in later:
            length += self._codec.measure(page.records)
            size += sum(map(object_size, page.records))
            if size <= _HELD_BYTES:
                held += page.records
                after_held = page.meta.next_page
        page.records.clear()
        await self._begin(page.meta, length)
        unsent = self._matches - len(held)
        length -= await self._send(held)
        if unsent:
            async for page in self._relay.pages(next_page(self._parameters, after_held)):
                self._keep_matches(page.records)
                del page.records[unsent:]
                unsent -= len(page.records)
                length -= await self._send(page.records)
                if not unsent:
                    break
        if length:
            raise WireError("one snapshot gave two different lists")

    async def _send(self, records: list[Record]) -> int:
        """Write the records, let go of them, and return their length in the list."""
        await self._body.write(self._codec.items(records))
        length = self._codec.measure(records)
        records.clear()
        return length

    async def _begin(self, meta: ListMeta, length: int | None) -> None:
        """`length` is that of all the items. Without it, the metadata is left for the end."""
        if self._supervisor and meta.version.isdecimal():
            self._supervisor.listed(int(meta.version))
        start = self._codec.list_start(None if length is None else meta, length or 0)
        await self._body.write([start])

    def _keep_matches(self, records: list[Record]) -> None:
        records[:] = filter(self._relay.shows, records)
