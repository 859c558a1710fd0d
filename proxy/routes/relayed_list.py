"""A LIST on the relay route. It is written as it is read, so only one page is ever held."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import replace

from aiohttp import web

from proxy.feeds.pager import WholePage
from proxy.kube.record import Record
from proxy.routes.list_body import ListBody
from proxy.routes.relay import Relay
from proxy.upstream.reading import exactly
from proxy.wire.codec import ListMeta, WireError

_REQUESTS_A_PAGE = 64
"""A client's page is filled by at most this many requests. After that it may be short."""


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
        self._matches = 0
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
        """Ask for as many objects as there is room for, so that the last token is the right one."""
        relay, limit, requests = self._relay, self._options.limit, 0
        room = (lambda: limit - self._matches) if limit else (lambda: 0)
        async for page in relay.pages(self._parameters, room=room):
            self._keep_matches(page.records)
            self._matches += len(page.records)
            requests += 1
            full = limit and (self._matches >= limit or requests == _REQUESTS_A_PAGE)
            self._finished = bool(full) or not page.meta.next_page
            # The API server's count of later items includes those that our filter hides.
            counts_hidden = relay.filter.terms != relay.filter.for_api_server().terms
            remaining = 0 if counts_hidden else page.meta.remaining
            meta = replace(
                page.meta, shard_selector=relay.filter.shard_selector, remaining=remaining
            )
            yield replace(page, meta=meta)
            if self._finished:
                return

    async def _send_as_read(self, page: WholePage, later: AsyncIterator[WholePage]) -> None:
        """The metadata goes last, as only the last page gives the continue token."""
        await self._begin(page.meta, None)
        await self._body.write(self._codec.items(page.records))
        async for page in later:
            await self._body.write(self._codec.items(page.records))
        await self._body.write([self._codec.list_end(page.meta)])

    async def _measure_then_send(self, page: WholePage, later: AsyncIterator[WholePage]) -> None:
        """Protobuf states a list's length first, so a long list is read twice from one snapshot."""
        length = self._codec.measure(page.records)
        async for page in later:
            length += self._codec.measure(page.records)
        await self._begin(page.meta, length)
        pinned = {} if self._options.continued else exactly(int(page.meta.version))
        unsent = self._matches
        async for page in self._relay.pages(self._parameters | pinned):
            self._keep_matches(page.records)
            del page.records[unsent:]
            await self._body.write(self._codec.items(page.records))
            length -= self._codec.measure(page.records)
            if not (unsent := unsent - len(page.records)):
                break
        if length:
            raise WireError("one snapshot gave two different lists")

    async def _begin(self, meta: ListMeta, length: int | None) -> None:
        """`length` is that of all the items, if it is known, and then `meta` is final."""
        if self._supervisor and meta.version.isdecimal():
            self._supervisor.listed(int(meta.version))
        start = self._codec.list_start(None if length is None else meta, length or 0)
        await self._body.write([start])

    def _keep_matches(self, records: list[Record]) -> None:
        records[:] = filter(self._relay.shows, records)
