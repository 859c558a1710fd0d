"""A WATCH from the cache: connects a subscription to the client's socket, and drives it.

While the subscription is live the handler sleeps, because the feed's task writes to the socket.
"""

import asyncio
from contextlib import closing, suppress

from aiohttp import web

from proxy.cache.subscription import State, Subscription
from proxy.feeds.pooled import PooledFeed
from proxy.feeds.readiness import NoFeed
from proxy.kube.media import Format
from proxy.kube.status import ApiError
from proxy.routes.call import Call, Route
from proxy.routes.read import Read
from proxy.routes.stream import Stalled
from proxy.routes.watches import OpenWatch
from proxy.routes.websocket import watch_stream
from proxy.waiting import Pulse, give_way
from proxy.wire.formats import writer_for

_PATIENCE_SECONDS = 5
"""How long a client may read nothing, once it is behind the history's start or its watch ended."""


class CachedWatch:
    _subscription: Subscription

    def __init__(
        self, call: Call, read: Read, output: Format, pooled: PooledFeed, bookmark_interval: float
    ) -> None:
        self._call = call
        self._read = read
        self._feed, self._freshness = pooled.feed, pooled.freshness
        self._path_warnings = pooled.path_warnings
        self._bookmark_interval = bookmark_interval
        self._stream = watch_stream(call, output)
        self._writer = writer_for(read.resource, output)
        self._state_changed = Pulse()

    async def serve(self, watch: OpenWatch) -> web.StreamResponse:
        wanted, store = self._read.selection.filter, self._feed.cache.store
        warnings = await self._path_warnings.for_watch(wanted, store)
        subscription = self._subscription = await self._subscribe()
        with closing(subscription):
            await self._stream.begin([*self._feed.source.warnings, *warnings])
            if self._read.supervisor:
                self._read.supervisor.opened(self)
            async with watch.lifetime(self._read.options.timeout):
                await self._follow()
            subscription.end()
            subscription.say_goodbye(bookmark=self._read.options.bookmarks)
        await self._stream.drain(_PATIENCE_SECONDS)
        return self._stream.response

    def end(self, error: ApiError | None = None) -> None:
        self._subscription.end(error)

    async def catch_up(self) -> bool:
        """Send the client every write that finished before this call. False if that failed."""
        subscription = self._subscription
        with suppress(ApiError, NoFeed):
            if await self._freshness.catch_up():
                await self._state_changed.until(
                    lambda: subscription.state in (State.LIVE, State.ENDED)
                )
                subscription.flush()
                return not subscription.ended and await self._stream.emptied()
        return False

    async def _subscribe(self) -> Subscription:
        options, snapshot, error = self._read.options, None, None
        rv = options.rv or self._feed.cache.rv
        if options.initial_events:
            try:
                snapshot = await self._freshness.snapshot(
                    self._read.selection, options.rv, arrived=self._call.arrived
                )
                rv = snapshot.rv
                self._call.note_route(Route.CACHE, snapshot.reason)
            except ApiError as refusal:
                if refusal.code != 504:
                    raise
                error = refusal  # The API server reports a future RV inside the stream.
        elif options.rv is None:
            rv = await self._freshness.revision()
        if self._feed.closed:
            raise NoFeed(self._feed.closed)
        wanted = self._read.selection.filter
        subscription = Subscription(
            self._feed.cache,
            wanted,
            self._writer,
            self._stream,
            rv=rv,
            wake=self._state_changed.beat,
        )
        if snapshot:
            subscription.start_with(snapshot.candidates, end_bookmark=options.end_bookmark)
        elif error:
            subscription.end(error)
        return subscription

    async def _follow(self) -> None:
        subscription = self._subscription
        while True:
            while not await self._stream.drained(_PATIENCE_SECONDS):
                if subscription.ended or subscription.before_history or self._feed.closed:
                    raise Stalled
            match subscription.state:
                case State.ENDED:
                    return
                case State.REPLAYING:
                    selection, drain = self._read.selection, self._stream.drain
                    await self._feed.replays.bring_up(subscription, selection, drain)
                case State.LIVE:
                    await self._rest()
                case State.INITIAL_EVENTS | State.LAGGING:
                    subscription.advance()
                    await give_way()

    async def _rest(self) -> None:
        if not await self._state_changed.next(self._until_bookmark()):
            self._subscription.send_bookmark()

    def _until_bookmark(self) -> float | None:
        """Watches with one filter get their bookmarks together, as each flushes their group."""
        if not self._read.options.bookmarks:
            return None
        phase = hash(self._subscription.filter) % 1000 / 1000 * self._bookmark_interval
        now = asyncio.get_running_loop().time()
        return 0.01 + (phase - now - 0.01) % self._bookmark_interval
