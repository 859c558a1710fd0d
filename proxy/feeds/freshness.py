"""Snapshots that are as fresh as a request demands.

A consistent read must hold every write that finished before it, also those that bypassed the
proxy. So it asks the API server for the current revision, and waits for the feed to get there.
RVs count the writes to all types, so a quiet feed gets there only by a bookmark.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from proxy import metrics
from proxy.cache.store import Store
from proxy.feeds.feed import Feed, NoFeed
from proxy.feeds.source import BOOKMARK_SECONDS, PAGE_SIZE
from proxy.filters.criteria import Selection
from proxy.kube.record import Record
from proxy.kube.status import ApiError, too_large_version, unavailable
from proxy.upstream.memo import Memo, shared_task
from proxy.wire.codec import WireError

_IN_FLIGHT_SECONDS = 0.02
"""How long to wait for an event that may already be on its way."""
_FUTURE_SECONDS = 3
"""How long the API server waits for an RV that does not exist yet."""
_CROWD_SECONDS = 0.25
"""The gap between probes while requests overlap, so that a crowd shares a few."""
_NO_BOOKMARKS_SECONDS = 300
_SMALL_BYTES = 2**20
"""A collection of one page and this size is read sooner than a bookmark comes."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    candidates: list[Record]
    """In key order, and still to be filtered."""
    rv: int


class Freshness:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._unsent_probe: asyncio.Task[int] | None = None
        self._one_probe_at_a_time = asyncio.Lock()
        self._askers = 0
        self._crowded_until = 0.0
        self._no_bookmarks_until = 0.0
        self._reads = Memo[tuple[Store, int]](lifetime=lambda _: 0)

    async def snapshot(self, selection: Selection, rv: int | None, *, arrived: float) -> Snapshot:
        """Return a snapshot not older than `rv`, or, with None, than the request's arrival."""
        feed = self._feed
        if rv is None:
            if feed.ready and feed.complete_at >= arrived:
                return self._cached(selection)
            return await self._as_of(await self.revision(), selection)
        if await feed.reach(rv, seconds=_IN_FLIGHT_SECONDS):
            return self._cached(selection)
        if (revision := await self.revision()) < rv:
            if await feed.reach(rv, seconds=_FUTURE_SECONDS):
                return self._cached(selection)
            if (revision := await self.revision()) < rv:
                raise too_large_version(rv, revision)
        return await self._as_of(revision, selection)

    async def revision(self) -> int:
        """Return the cluster's revision, by a probe that is sent after this call."""
        if self._askers:
            self._crowded_until = time.monotonic() + 2 * _CROWD_SECONDS
        if not self._unsent_probe:
            self._unsent_probe = shared_task(self._probe())
        self._askers += 1
        try:
            with _as_own_failure():
                return await asyncio.shield(self._unsent_probe)
        finally:
            self._askers -= 1

    async def _probe(self) -> int:
        if time.monotonic() < self._crowded_until:
            await asyncio.sleep(_CROWD_SECONDS)
        async with self._one_probe_at_a_time:
            self._unsent_probe = None
            return await self._feed.probe()

    async def _as_of(self, revision: int, selection: Selection) -> Snapshot:
        feed = self._feed
        if await feed.reach(revision, seconds=_IN_FLIGHT_SECONDS):
            return self._cached(selection)
        small = len(feed.cache.store) <= PAGE_SIZE and feed.cache.store.bytes <= _SMALL_BYTES
        if not small and time.monotonic() > self._no_bookmarks_until:
            if await feed.reach(revision, seconds=BOOKMARK_SECONDS, hurry=True):
                return self._cached(selection)
            # The type has no watch cache upstream, or an old etcd does not advance a quiet one.
            self._no_bookmarks_until = time.monotonic() + _NO_BOOKMARKS_SECONDS
        namespace, selectors = ("", {}) if small else (selection.namespace, selection.selectors)
        with _as_own_failure():
            store, rv = await self._reads.get(
                (revision, namespace, *selectors.items()),
                lambda: self._read_upstream(namespace, selectors),
            )
        return Snapshot(store.candidates(selection.filter), rv)

    async def _read_upstream(self, namespace: str, selectors: dict[str, str]) -> tuple[Store, int]:
        metrics.UPSTREAM_READS.labels(self._feed.source.resource.name).inc()
        return await self._feed.source.load(namespace, selectors)

    def _cached(self, selection: Selection) -> Snapshot:
        cache = self._feed.cache
        return Snapshot(cache.store.candidates(selection.filter), cache.rv)


@contextmanager
def _as_own_failure() -> Iterator[None]:
    """A refusal of the proxy's request is no answer to the caller's."""
    try:
        yield
    except WireError as problem:
        raise NoFeed("unreadable") from problem
    except ApiError as error:
        if error.code in (429, 503):
            raise
        if error.code >= 500:
            raise unavailable("shardwatch could not confirm that its cache is current") from error
        raise NoFeed("probe_refused") from error
