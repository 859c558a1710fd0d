"""A WATCH from the cache.

The handler sleeps while its watcher is in a group, where the feed writes to its socket. It acts
only when the watcher is on its own: at the start, after its socket has filled, and at the end.
"""

import asyncio
from contextlib import suppress

from aiohttp import web

from proxy.cache.watcher import Watcher
from proxy.feeds.feed import NoFeed
from proxy.feeds.freshness import Snapshot
from proxy.feeds.pool import PooledFeed
from proxy.kube.media import Format
from proxy.kube.record import Event, EventType
from proxy.kube.status import ApiError
from proxy.routes.call import Call, Read
from proxy.routes.list import select
from proxy.routes.replay import replay
from proxy.routes.stream import Stalled, Stream
from proxy.routes.watches import OpenWatch, cut_short
from proxy.wire.codec import list_pieces
from proxy.wire.formats import writer_for

_PATIENCE_SECONDS = 5
"""How long a client may read nothing once it has fallen off the history, or its watch is over."""


class CachedWatch:
    def __init__(
        self, call: Call, read: Read, output: Format, pooled: PooledFeed, bookmark_interval: float
    ) -> None:
        self._call = call
        self._read = read
        self._feed, self._freshness = pooled.feed, pooled.freshness
        self._cache = pooled.feed.cache
        self._bookmark_interval = bookmark_interval
        self._stream = Stream(call, output.content_type(watch=True))
        self._writer = writer_for(read.resource, output)
        self._alone = asyncio.Event()
        self._synced = not read.options.initial_events
        self._watcher = Watcher(
            filter=read.selection.filter,
            writer=self._writer,
            sink=self._stream,
            wake=self._alone.set,
            rv=read.options.rv or self._cache.rv,
        )

    async def serve(self, watch: OpenWatch) -> web.StreamResponse:
        start = await self._starting_point()
        if self._feed.closed:
            raise NoFeed(self._feed.closed)
        self._cache.add(self._watcher)
        try:
            await self._stream.begin(self._feed.source.warnings)
            async with watch.lifetime(self._read.options.timeout):
                if isinstance(start, ApiError):
                    self._watcher.error = start
                else:
                    if start:
                        await self._send_snapshot(start)
                    del start  # It would keep old states of every object alive.
                    await self._follow()
            self._finish()
        finally:
            self._cache.remove(self._watcher)
            self._cache.traffic.bytes_out += self._stream.bytes
        await self._stream.drain(_PATIENCE_SECONDS)
        return self._stream.response

    async def _starting_point(self) -> Snapshot | ApiError | None:
        options = self._read.options
        if not options.initial_events:
            if options.rv is None:
                self._watcher.rv = await self._freshness.revision()
            return None
        try:
            snapshot = await self._freshness.snapshot(
                self._read.selection, options.rv, arrived=self._call.arrived
            )
        except ApiError as error:
            if error.code != 504:
                raise
            return error  # The API server reports a future RV inside the stream.
        self._watcher.rv = snapshot.rv
        return snapshot

    async def _send_snapshot(self, snapshot: Snapshot) -> None:
        records = await select(self._watcher.filter, snapshot.candidates)
        encode = self._writer.event
        await self._stream.write_all(
            b"".join([encode(Event(EventType.ADDED, record, snapshot.rv)) for record in piece])
            for piece in list_pieces(records)
        )
        self._cache.traffic.events_out += len(records)
        if self._read.options.end_bookmark:
            self._stream.write(self._writer.bookmark(snapshot.rv, ends_initial_events=True))
        self._synced = True

    async def _follow(self) -> None:
        watcher, cache = self._watcher, self._cache
        while True:
            while not await self._stream.drained(_PATIENCE_SECONDS):
                if watcher.ended or watcher.rv < cache.history.floor:
                    raise Stalled
            if watcher.ended:
                return
            if watcher.rv < cache.history.floor:
                await replay(watcher, self._stream, self._feed, self._read.selection)
            elif cache.catch_up(watcher):
                await self._rest_in_group()
            else:
                await asyncio.sleep(0)

    async def _rest_in_group(self) -> None:
        self._alone.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._until_bookmark()):
                await self._alone.wait()
                return
        self._send_bookmark()

    def _until_bookmark(self) -> float | None:
        """A bookmark flushes the group, so its members take theirs at the same moment."""
        if not self._read.options.bookmarks:
            return None
        phase = hash(self._watcher.filter) % 1000 / 1000 * self._bookmark_interval
        now = asyncio.get_running_loop().time()
        return 0.01 + (phase - now - 0.01) % self._bookmark_interval

    def _send_bookmark(self) -> None:
        self._cache.settle(self._watcher)
        rv = self._watcher.rv
        if self._read.options.bookmarks and not self._watcher.ended and rv <= self._cache.rv:
            self._stream.write(self._writer.bookmark(rv))

    def _finish(self) -> None:
        if self._watcher.error:
            self._stream.write(self._writer.error(self._watcher.error))
        elif self._synced:
            self._send_bookmark()
        else:
            self._stream.write(self._writer.error(cut_short()))
