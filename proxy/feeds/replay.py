"""Bringing a subscription from before the feed's history up to it, by a short watch of its own.

A restart of the proxy, or a move to a colder replica, thus costs no relist. Whether an RV is too
old is for the API server to say.
"""

import asyncio
from collections.abc import Awaitable, Callable

from proxy import metrics
from proxy.cache.subscription import State, Subscription
from proxy.feeds.feed import Feed
from proxy.feeds.source import Events
from proxy.filters.criteria import Selection
from proxy.kube.record import Change, EventType, Record
from proxy.kube.status import ApiError
from proxy.upstream.reading import BOOKMARK_SECONDS

_LATER_WATCH_SECONDS = 10

Drain = Callable[[], Awaitable[None]]
"""Waits until the subscription's sink has room."""


async def replay(
    subscription: Subscription, feed: Feed, selection: Selection, drain: Drain
) -> None:
    metrics.REPLAYS.labels(feed.source.resource.name).inc()
    await _Replay(subscription, feed, selection, drain).run()


class _Replay:
    def __init__(
        self, subscription: Subscription, feed: Feed, selection: Selection, drain: Drain
    ) -> None:
        self._subscription = subscription
        self._feed = feed
        self._selection = selection
        self._drain = drain
        self._latest: dict[str, Record] = {}

    @property
    def _done(self) -> bool:
        self._subscription.replay((), self._subscription.rv)  # The history may now reach it.
        return self._subscription.state is not State.REPLAYING

    async def run(self) -> None:
        seconds = BOOKMARK_SECONDS
        while not self._done:
            try:
                await self._watch(seconds)
                seconds = _LATER_WATCH_SECONDS
            except ApiError as error:
                if error.code != 429 and error.code < 500:
                    metrics.DROPS.labels("too_old").inc()
                    self._subscription.end(error if error.code == 410 else None)
                    return
            if not self._done:
                await asyncio.sleep(0.5)

    async def _watch(self, seconds: int) -> None:
        namespace, selectors = self._selection.namespace, self._selection.selectors
        source, after = self._feed.source, self._subscription.rv
        async with source.watch(namespace, selectors, after=after, seconds=seconds) as batches:
            async for events in batches:
                await self._deliver(events)
                if self._done:
                    return
                await self._drain()

    async def _deliver(self, events: Events) -> None:
        changes = []
        seen: dict[str, Record] = {}
        for event_type, record in events:
            if event_type is not EventType.BOOKMARK:
                old = await self._old_state(event_type, record, seen)
                new = None if event_type is EventType.DELETED else record
                changes.append(Change(int(record.version), old, new))
        # Only now, as a lookup may fail and the batch be read again.
        self._latest |= seen
        self._subscription.replay(changes, up_to=int(events[-1][1].version))

    async def _old_state(
        self, event_type: EventType, record: Record, seen: dict[str, Record]
    ) -> Record | None:
        old: Record | None = None if event_type is EventType.ADDED else record
        if self._subscription.filter.needs_previous_state:
            if event_type is EventType.MODIFIED:
                known = seen.get(record.key) or self._latest.get(record.key)
                old = known or await self._feed.source.state_before(record)
            seen[record.key] = record
        return old
