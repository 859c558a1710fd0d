"""A WATCH on the relay route: one upstream watch as the caller, filtered event by event.

To steer it, the upstream watch is closed and later reopened at the same RV. In between, a LIST at
exactly that RV shows what the client holds.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from typing import Any, TypeVar

import aiohttp
from aiohttp import web

from proxy.filters.filter import Filter
from proxy.kube.media import Shape
from proxy.kube.record import Event, EventType, Record
from proxy.kube.status import ApiError, cut_short
from proxy.routes.held import HeldEvents
from proxy.routes.moves import Moves
from proxy.routes.relay import Relay
from proxy.routes.steering import CannotSteer, advance_to
from proxy.routes.watches import OpenWatch
from proxy.routes.websocket import watch_stream
from proxy.upstream.client import Parameters, breaks_as_unreachable
from proxy.upstream.reading import BOOKMARK_SECONDS, batches, exactly
from proxy.wire.codec import INITIAL_EVENTS_END
from proxy.wire.formats import writer_for
from proxy.wire.json_reader import WatchEvent

T = TypeVar("T")

_TIMEOUT_MARGIN = 5
"""The API server ends the watch when it times out. We do so this much later, if it has not."""


class RelayedWatch:
    def __init__(self, relay: Relay) -> None:
        read, output = relay.read, relay.output
        self.quiet = False
        self.rv = self.sent_rv = read.options.rv or 0
        self._relay = relay
        self._stream = watch_stream(relay.call, output, read.supervisor)
        self._read = read
        self._steerable = read.steered and output.shape is not Shape.TABLE
        self._writer = writer_for(read.resource, output)
        self._held = HeldEvents(relay.filter.coalesce, self._stream)
        self._moves = Moves(relay) if relay.filter.needs_previous_state else None
        self._past_initial_events = not read.options.initial_events
        self._interruption: asyncio.Timeout | None = None
        self._jobs: list[tuple[Callable[[], Awaitable[Any]], asyncio.Future[Any]]] = []
        self._ended = False
        self._error: ApiError | None = None

    async def serve(self, watch: OpenWatch) -> web.StreamResponse:
        options, supervisor = self._read.options, self._read.supervisor
        parameters = self._relay.parameters.copy()
        if self._steerable:
            parameters["allowWatchBookmarks"] = "true"
        if self._moves and not options.initial_events:
            self.rv = parameters["resourceVersion"] = await self._moves.start_at(options.rv)
        reply = await self._relay.ask(parameters)
        whole = False
        try:
            await self._stream.begin(reply.headers.getall("Warning", []))
            if supervisor:
                supervisor.opened(self)
            seconds = options.timeout + _TIMEOUT_MARGIN if options.timeout > 0 else None
            async with watch.lifetime(seconds):
                while not (whole := await self._follow(reply)) and await self._do_jobs():
                    reply = await self._reopen(options.timeout)
        finally:
            reply.close()
            self._ended = True
            self._held.send()
            for _, result in self._jobs:
                if not result.done():
                    result.set_exception(CannotSteer())
        if error := self._error or (None if whole or self._past_initial_events else cut_short()):
            self._stream.write(self._writer.error(error))
        await self._stream.drain(_TIMEOUT_MARGIN)
        return self._stream.response

    async def _follow(self, reply: aiohttp.ClientResponse, until_rv: int | None = None) -> bool:
        """Filter one upstream watch. Return True if it ended, and False if it was interrupted."""
        with suppress(TimeoutError), closing(reply):
            interrupted = until_rv is None and (self._jobs or self._ended)
            async with asyncio.timeout(0 if interrupted else None) as interruption:
                self._interruption = interruption if until_rv is None else None
                try:
                    with breaks_as_unreachable():
                        async for events in batches(reply, self._relay.codec.split):
                            await self._pass_on(events)
                            if until_rv is not None and self.rv >= until_rv:
                                return False
                finally:
                    self._interruption = None
                return True
        return False

    async def _pass_on(self, events: list[WatchEvent]) -> None:
        if self._error:
            return
        urgent = False
        for event in events:
            self._past_initial_events |= event.type is not EventType.ADDED
            if event.type in (EventType.BOOKMARK, EventType.ERROR):
                urgent |= self._offer_marker(event)
            else:
                await self._offer_change(event)
        self._held.send_when_due(now=urgent)
        await self._stream.drain()

    async def _offer_change(self, event: WatchEvent) -> None:
        """Hold an event about an object, if it passes the filter."""
        codec, moves = self._relay.codec, self._moves
        record = codec.record(event)
        if moves:
            seen_as = moves.as_seen(event.type, record)
        else:
            seen_as = event.type if self._relay.shows(record) else None
        if moves and seen_as is EventType.DELETED and event.type is not EventType.DELETED:
            left = Event(seen_as, await moves.state_before(record), int(record.version))
            self._held.add(self._writer.event(left), seen_as, record.key)
        elif seen_as:
            self._held.add(codec.event(WatchEvent(seen_as, event.object)), seen_as, record.key)
        if moves and seen_as:
            moves.note_sent(seen_as, record.key)
        self._note(record, sent=bool(seen_as))

    def _offer_marker(self, event: WatchEvent) -> bool:
        """Hold a bookmark or an error, and return whether the client is to get it."""
        codec, sent = self._relay.codec, True
        if event.type is EventType.ERROR:
            self._ended = True
        elif self._steerable:
            closes_snapshot = INITIAL_EVENTS_END.encode() in bytes(event.object)
            sent = self._read.options.bookmarks and (closes_snapshot or not self.quiet)
            self._note(codec.record(event), sent)
        if sent:
            self._held.add(codec.event(event), event.type, "")
        return sent

    def _note(self, record: Record, sent: bool) -> None:
        if self._steerable and record.version.isdecimal():
            self.rv = max(self.rv, int(record.version))
            self.sent_rv = max(self.sent_rv, int(record.version) * sent)

    async def _reopen(self, seconds: int) -> aiohttp.ClientResponse:
        parameters: Parameters = {
            **self._read.selection.selectors,
            "watch": "true",
            "resourceVersion": self.rv,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
        }
        return await self._relay.ask(parameters, self._collection)

    @property
    def _collection(self) -> str:
        return self._read.resource.path(self._read.selection.namespace)

    # What follows is `Steerable`.

    async def catch_up(self) -> None:
        async def attempt() -> bool:
            with suppress(CannotSteer):  # The watch has lost nothing, and goes on.
                await self._catch_up()
                return True
            return False

        if not await self._between_watches(attempt):
            raise CannotSteer

    async def change_filter(self, wanted: Filter) -> tuple[int, int]:
        async def change() -> tuple[int, int]:
            before, after = self._relay.filter, wanted.without_fields()

            def difference(record: Record) -> EventType | None:
                was, now = before.matches(record), after.matches(record)
                return None if was == now else EventType.DELETED if was else EventType.ADDED

            count = await self._send_from_list(difference)
            self._relay.filter = after
            return count, self.sent_rv

        return await self._between_watches(change)

    async def send_again(self, part: Filter) -> None:
        matches = part.without_fields().matches

        async def send() -> None:
            await self._send_from_list(lambda r: EventType.MODIFIED if matches(r) else None)
            self._send_bookmark()

        await self._between_watches(send)

    async def end_on_bookmark(self, rv: int) -> None:
        async def end() -> None:
            await advance_to(rv, self, self._catch_up)
            self._send_bookmark()
            self._ended = True

        await self._between_watches(end)

    def expire(self, error: ApiError) -> None:
        self._ended, self._error = True, error
        self._interrupt()

    async def _between_watches(self, job: Callable[[], Awaitable[T]]) -> T:
        if self._ended or not (self._steerable and self._past_initial_events and self.rv):
            raise CannotSteer
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.append((job, result))
        self._interrupt()
        return await result

    def _interrupt(self) -> None:
        if self._interruption and not self._interruption.expired():
            self._interruption.reschedule(0)

    async def _do_jobs(self) -> bool:
        """Return whether the watch goes on."""
        while self._jobs and not self._ended:
            self._held.send()
            job, result = self._jobs[0]
            try:
                value = await job()
            except (ApiError, CannotSteer):
                self._error = self._error or cut_short()
                return False
            del self._jobs[0]
            if not result.done():
                result.set_result(value)
        return not self._ended

    async def _catch_up(self) -> None:
        # A consistent LIST also makes the API server's own cache advance, so a bookmark follows.
        probe = await self._relay.page(self._read.selection.selectors, self._collection, most=1)
        revision = int(probe.meta.version)
        if self.rv < revision:
            await self._follow(await self._reopen(BOOKMARK_SECONDS), until_rv=revision)
        self._held.send()
        if self.rv < revision:
            raise CannotSteer

    async def _send_from_list(self, event_type_of: Callable[[Record], EventType | None]) -> int:
        parameters = {**self._read.selection.selectors, **exactly(self.rv)}
        count = 0
        self._past_initial_events = False  # If the watch ends now, it cannot be resumed.
        async for page in self._relay.pages(parameters, self._collection):
            for record in page.records:
                if event_type := event_type_of(record):
                    event = Event(event_type, record, int(record.version))
                    self._stream.write(self._writer.event(event))
                    self._note(record, sent=True)
                    if self._moves:
                        self._moves.note_sent(event_type, record.key)
                    await self._stream.drain()
                    count += 1
        self._past_initial_events = True
        return count

    def _send_bookmark(self) -> None:
        if self._read.options.bookmarks:
            self._stream.write(self._writer.bookmark(self.rv))
            self.sent_rv = self.rv
