"""Serving watches that resume from an RV older than the feed's history, by replays that they share.

So a client need not list again when the proxy restarts, or when it moves to a replica whose feed
is younger. Many such clients cause few requests. The API server decides whether an RV is too old.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from proxy import metrics
from proxy.cache.cache import Cache
from proxy.cache.subscription import State, Subscription
from proxy.feeds.memory import Memory
from proxy.feeds.replay import Replay, Scope
from proxy.feeds.source import Source
from proxy.filters.criteria import Selection
from proxy.kube.status import expired
from proxy.waiting import give_way

_MAX_NARROW, _MAX_REPLAYS = 2, 6
_START_GAP_SECONDS = 0.25
"""Subscriptions that arrive within this time of a replay's start share the next one."""
_QUEUE_SECONDS = 10
_LINGER_SECONDS = 10
"""A replay is kept this long for clients that come later."""

Drain = Callable[[], Awaitable[None]]
"""Waits until the subscription's sink has room."""


class Replays:
    """The replays of one feed."""

    def __init__(self, source: Source, cache: Cache, memory: Memory) -> None:
        self._source = source
        self._cache = cache
        self._memory = memory
        self._replays: list[Replay] = []
        self._queue: dict[Subscription, Scope] = {}
        self._starting = asyncio.Lock()
        self._started_at = 0.0
        self._wrong_until = 0

    async def bring_up(
        self, subscription: Subscription, selection: Selection, drain: Drain
    ) -> None:
        """Return once the subscription has reached the feed's history, or has ended."""
        metrics.REPLAYS.labels(self._source.resource.name).inc()
        scope: Scope = None
        if not subscription.filter.needs_previous_state:
            scope = selection.namespace, tuple(selection.selectors.items())
        while _is_replaying(subscription):
            if subscription.rv <= self._wrong_until:
                _expire(subscription, "shardwatch's cache was wrong at this resource version")
            elif replay := await self._find(subscription, scope):
                await self._read_from(replay, subscription, drain)
                scope = None if replay.too_narrow else scope
            else:
                _expire(subscription, "too many watches resume from old resource versions")

    def discard(self, *, wrong_until: int = 0) -> None:
        """Forget all replays. A client that resumes from `wrong_until` or before gets 410."""
        self._wrong_until = max(self._wrong_until, wrong_until)
        for replay in list(self._replays):
            self._drop(replay)

    def shed(self) -> int:
        """Free memory, and return how many changes went."""
        return sum(replay.history.halve() for replay in self._replays)

    async def _read_from(self, replay: Replay, subscription: Subscription, drain: Drain) -> None:
        if replay.linger:
            replay.linger.cancel()
        replay.readers += 1
        try:
            while _is_replaying(subscription) and replay.history.floor <= subscription.rv:
                if subscription.rv < replay.rv:
                    subscription.replay(replay.history, up_to=replay.rv)
                    await drain()
                    await give_way()
                elif replay.stopped:
                    if subscription.rv < replay.serves_from:
                        _expire(subscription, replay.explain(subscription.rv))
                    return
                else:
                    await replay.fetch_more()
        finally:
            replay.readers -= 1
            if replay.stopped:
                self._drop(replay)
            elif not replay.readers:
                replay.pause()
                loop = asyncio.get_running_loop()
                replay.linger = loop.call_later(_LINGER_SECONDS, self._drop, replay)

    async def _find(self, subscription: Subscription, scope: Scope) -> Replay | None:
        if found := self._covering(subscription.rv, scope):
            return found
        self._queue[subscription] = scope
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_QUEUE_SECONDS), self._starting:
                    while not (found := self._covering(subscription.rv, scope)):
                        if not self._start(self._affordable(scope)):
                            await asyncio.sleep(_START_GAP_SECONDS / 5)
            return found
        finally:
            del self._queue[subscription]

    def _affordable(self, scope: Scope) -> Scope:
        """Return the scope to replay. Past a few narrow replays, one whole replay is cheaper."""
        narrow = {each.scope for each in self._replays if each.scope}
        return scope if scope in narrow or len(narrow) < _MAX_NARROW else None

    def _covering(self, rv: int, scope: Scope) -> Replay | None:
        scope = self._affordable(scope)
        fitting = (each for each in self._replays if each.scope == scope and not each.stopped)
        return next((each for each in fitting if each.history.floor <= rv), None)

    def _start(self, scope: Scope) -> bool:
        if len(self._replays) >= _MAX_REPLAYS:
            if not (unused := next((each for each in self._replays if not each.readers), None)):
                return False
            self._drop(unused)
        if self._replays and time.monotonic() < self._started_at + _START_GAP_SECONDS:
            return False
        oldest = min(each.rv for each, its in self._queue.items() if scope in (None, its))
        self._replays.append(Replay(self._source, self._cache, self._memory, scope, oldest))
        self._started_at = time.monotonic()
        return True

    def _drop(self, replay: Replay) -> None:
        replay.stop()
        if replay in self._replays:
            self._replays.remove(replay)


def _is_replaying(subscription: Subscription) -> bool:
    subscription.leave_replay_if_done()
    return subscription.state is State.REPLAYING


def _expire(subscription: Subscription, message: str) -> None:
    if not subscription.ended:
        metrics.DROPS.labels("too_old").inc()
        subscription.end(expired(message))
