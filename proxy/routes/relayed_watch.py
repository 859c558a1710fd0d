"""A WATCH on the relay route: one upstream watch as the caller, filtered event by event."""

from contextlib import closing, nullcontext, suppress

import aiohttp
from aiohttp import web

from proxy.feeds.source import watching
from proxy.kube.media import Shape
from proxy.kube.record import Event, EventType, Record
from proxy.kube.status import ApiError, cut_short
from proxy.routes.held import HeldEvents
from proxy.routes.moves import Moves
from proxy.routes.relay import Relay
from proxy.routes.watches import OpenWatch
from proxy.routes.websocket import watch_stream
from proxy.upstream.client import breaks_as_unreachable
from proxy.upstream.reading import BOOKMARK_SECONDS, batches
from proxy.waiting import Pulse
from proxy.wire.formats import writer_for
from proxy.wire.json_reader import WatchEvent

_TIMEOUT_MARGIN = 5
"""The API server ends the watch when it times out. We do so this much later, if it has not."""


class RelayedWatch:
    def __init__(self, relay: Relay, watch: OpenWatch, tenant: str) -> None:
        self._relay, self._read, self._watch = relay, relay.read, watch
        self._stream = watch_stream(relay.call, relay.output)
        self._writer = writer_for(relay.read.resource, relay.output)
        self._held = HeldEvents(relay.filter.coalesce, self._stream)
        self._moves = Moves(relay, tenant) if relay.filter.needs_previous_state else None
        self._is_table = relay.output.shape is Shape.TABLE
        self._past_initial_events = not relay.read.options.initial_events
        self._rv = relay.read.options.rv or 0
        """The highest that has come from the API server."""
        self._progress = Pulse()
        self._ended = False
        self._error: ApiError | None = None

    async def serve(self) -> web.StreamResponse:
        with closing(self._moves) if self._moves else nullcontext():
            return await self._serve()

    async def _serve(self) -> web.StreamResponse:
        options, parameters = self._read.options, self._relay.parameters.copy()
        if self._moves and not options.initial_events:
            self._rv = parameters["resourceVersion"] = await self._moves.start_at(options.rv)
        whole = False
        with closing(await self._relay.ask(parameters)) as reply:
            await self._stream.begin(reply.headers.getall("Warning", []))
            try:
                if self._read.supervisor:
                    self._read.supervisor.opened(self)
                seconds = options.timeout + _TIMEOUT_MARGIN if options.timeout > 0 else None
                async with self._watch.lifetime(seconds):
                    await self._follow(reply)
                    whole = True
            finally:
                self._ended = True
                self._progress.beat()
                self._held.send()
        if error := self._error or (None if whole or self._past_initial_events else cut_short()):
            self._stream.write(self._writer.error(error))
        await self._stream.drain(_TIMEOUT_MARGIN)
        return self._stream.response

    def end(self, error: ApiError | None = None) -> None:
        if not self._ended:
            self._ended, self._error = True, error
            self._watch.end()

    async def catch_up(self) -> bool:
        if self._read.options.end_bookmark:
            await self._progress.until(lambda: self._ended or self._past_initial_events)
        with suppress(ApiError):
            if last := self._past_initial_events and await self._last_event_so_far():
                await self._progress.until(lambda: self._ended or self._rv >= last)
                self._held.send()
                return not self._ended and await self._stream.emptied()
        return False

    async def _follow(self, reply: aiohttp.ClientResponse) -> None:
        with breaks_as_unreachable():
            async for events in batches(reply, self._relay.codec.split):
                urgent = False
                for event in events:
                    if self._ended:
                        break
                    await self._offer(event)
                    urgent |= event.type in (EventType.BOOKMARK, EventType.ERROR)
                self._held.send_when_due(now=urgent)
                self._progress.beat()
                await self._stream.drain()

    async def _offer(self, event: WatchEvent) -> None:
        codec = self._relay.codec
        self._past_initial_events |= event.type is not EventType.ADDED
        if event.type is EventType.ERROR or (event.type is EventType.BOOKMARK and self._is_table):
            self._held.add(codec.event(event), event.type, "")
            return
        record = codec.record(event)
        if event.type is EventType.BOOKMARK:
            self._held.add(codec.event(event), event.type, "")
        elif self._moves:
            await self._offer_move(event, record, self._moves)
        elif self._relay.shows(record):
            self._held.add(codec.event(event), event.type, record.key)
        if record.version.isdecimal():
            self._rv = max(self._rv, int(record.version))

    async def _offer_move(self, event: WatchEvent, record: Record, moves: Moves) -> None:
        if not (seen_as := moves.follow(event.type, record)):
            return
        has_left = seen_as is EventType.DELETED and event.type is not EventType.DELETED
        # A table's row is made by the API server, for a person, who sees from it why it left.
        if has_left and not self._is_table:
            left = Event(seen_as, await moves.state_before(record), int(record.version))
            encoded = self._writer.event(left)
        else:
            encoded = self._relay.codec.event(WatchEvent(seen_as, event.object))
        self._held.add(encoded, seen_as, record.key)

    async def _last_event_so_far(self) -> int | None:
        """A second, short watch ends on a bookmark, and so shows what the first has yet to get."""
        relay, selection, last = self._relay, self._read.selection, self._rv
        path = self._read.resource.path(selection.namespace)
        # A consistent LIST also makes the API server's own cache advance, so a bookmark follows.
        probe = await relay.page(selection.selectors, path, most=1)
        if self._is_table or not (last and probe.meta.version.isdecimal()):
            return None
        if (revision := int(probe.meta.version)) <= last:
            return last
        parameters = watching(selection.selectors, after=last, seconds=BOOKMARK_SECONDS)
        with breaks_as_unreachable(), closing(await relay.ask(parameters, path)) as reply:
            async for events in batches(reply, relay.codec.split):
                for event in events:
                    if event.type is EventType.ERROR:
                        return None
                    rv = int(relay.codec.record(event).version)
                    last = last if event.type is EventType.BOOKMARK else rv
                    if rv >= revision:
                        return last
        return None
