"""Snapshots that are as fresh as a request demands.

A consistent read must hold every write that finished before it, also those that bypassed the
proxy. There are two ways to be sure of that:

- Probe the API server for the current revision, and wait for the feed to get there. One probe
  serves a crowd. RVs count the writes to all types, so the feed gets there with its type's next
  event. If the type is quiet, that takes a bookmark, and so a second or two.
- Ask the API server for the answer. If the answer is short, that costs about as much as a probe.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from proxy import metrics
from proxy.cache.store import Store
from proxy.feeds.feed import Feed
from proxy.feeds.listing import Listing, Load
from proxy.feeds.memory import NoRoom
from proxy.feeds.readiness import NoFeed
from proxy.filters.criteria import Selection
from proxy.kube.labels import is_subdomain
from proxy.kube.record import Record
from proxy.kube.status import ApiError, too_large_version, too_many_requests
from proxy.reasons import Reason
from proxy.upstream.memo import Memo
from proxy.upstream.reading import BOOKMARK_SECONDS, PAGE_SIZE
from proxy.waiting import FreshAnswer, give_way, shared_task
from proxy.wire.codec import WireError

_IN_FLIGHT_SECONDS = 0.02
"""How long to wait for an event that may already be on its way."""
_BUSY_EVENTS_A_SECOND = 10
"""The next event of a type that is this busy comes soon enough to wait for."""
_GAPS_WAITED = 4
"""How long to wait for that event, in average gaps between events."""
_FUTURE_SECONDS = 3
"""How long the API server waits for an RV that does not exist yet."""
_CROWD_SECONDS = 0.25
"""The gap between probes while requests overlap, so that many requests share each probe."""
_SHORT_OBJECTS, _SHORT_BYTES = PAGE_SIZE, 2**20
"""The API server gives an answer up to this size sooner than it sends a bookmark."""
_OVERLAPPING_BURST, _OVERLAPPING_PER_SECOND = 8, 4
"""How many short reads may go upstream while another consistent read is in progress."""
_RECORDS_A_TURN = 2000


@dataclass(frozen=True, slots=True)
class Snapshot:
    candidates: list[Record]
    """In key order, and still to be filtered."""
    rv: int
    reason: Reason = Reason.CACHEABLE
    """Whether the objects are the cache's, or were read from the API server."""


class Freshness:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._probe = FreshAnswer[int]()
        self._probers = 0
        self._crowded_until = 0.0
        self._consistent_reads = 0
        self._allowance_spent_until = 0.0
        self._bookmarks_come = True
        self._bookmark_trial: asyncio.Task[bool] | None = None
        self._shared_reads = Memo[tuple[Store, int]](lifetime=lambda _: 0)

    async def snapshot(
        self,
        selection: Selection,
        rv: int | None,
        *,
        arrived: float,
        paged: bool = False,
        may_pass_on: bool = False,
    ) -> Snapshot:
        """Return a snapshot not older than `rv`, or, with None, than the request's arrival.

        NoFeed means that the client's own request should go to the API server. That happens if
        (a) the client wants one page (`paged`), and the proxy would have to read them all, or
        (b) the answer is short, the type is quiet, and the request is one that we `may_pass_on`.
        """
        feed = self._feed
        if rv is None:
            if feed.ready and feed.complete_at >= arrived:
                return self._cached(selection)
            with self.consistent_read():
                return await self._consistent(selection, paged, may_pass_on)
        if await feed.reach(rv, seconds=_IN_FLIGHT_SECONDS):
            return self._cached(selection)
        if (revision := await self.revision()) < rv:
            if await feed.reach(rv, seconds=_FUTURE_SECONDS):
                return self._cached(selection)
            if (revision := await self.revision()) < rv:
                raise too_large_version(rv, revision)
        if await self._comes_soon(revision):
            return self._cached(selection)
        return await self._as_of(revision, selection, paged)

    @contextmanager
    def consistent_read(self) -> Iterator[None]:
        """Count a consistent read as in progress. Reads that overlap share their work."""
        self._consistent_reads += 1
        try:
            yield
        finally:
            self._consistent_reads -= 1

    async def revision(self) -> int:
        """Return the cluster's revision, by a probe that is sent after this call."""
        if self._probers:
            self._crowded_until = time.monotonic() + 2 * _CROWD_SECONDS
        gather_for = _CROWD_SECONDS if time.monotonic() < self._crowded_until else 0
        self._probers += 1
        try:
            with _as_own_failure():
                return await self._probe.get(self._feed.probe, gather_for=gather_for)
        finally:
            self._probers -= 1

    async def catch_up(self) -> bool:
        """Bring the feed past every write that finished before this call, if that can be done."""
        revision = await self.revision()
        while not self._feed.has_reached(revision):
            trial = self._try_for_bookmark(revision, 2 * BOOKMARK_SECONDS)
            if not (self._bookmarks_come and await asyncio.shield(trial)):
                return False
        return True

    async def _consistent(self, selection: Selection, paged: bool, may_pass_on: bool) -> Snapshot:
        overlaps, revision = self._consistent_reads > 1, 0
        if self._events_a_second() >= _BUSY_EVENTS_A_SECOND:
            revision = await self.revision()
            if await self._comes_soon(revision):
                return self._cached(selection)
        if await self._is_narrow(selection) and (not overlaps or self._take_allowance()):
            if may_pass_on:
                raise NoFeed(Reason.QUIET_TYPE)
            with _as_own_failure():
                store, rv = await self._read_upstream(*_scope(selection))
            return Snapshot(store.candidates(selection.filter), rv, Reason.READ_UPSTREAM)
        revision = revision or await self.revision()
        if await self._comes_soon(revision):
            return self._cached(selection)
        return await self._as_of(revision, selection, paged)

    def _events_a_second(self) -> int:
        history, now = self._feed.cache.history, asyncio.get_running_loop().time()
        return history.count_after(history.rv_at(now - 1))

    async def _comes_soon(self, revision: int) -> bool:
        """Wait a moment for an event at or after a revision."""
        rate = self._events_a_second()
        seconds = _GAPS_WAITED / rate if rate >= _BUSY_EVENTS_A_SECOND else 0
        return await self._feed.reach(revision, seconds=max(seconds, _IN_FLIGHT_SECONDS))

    def _take_allowance(self) -> bool:
        """Limit the rate at which overlapping reads each get a request to the API server."""
        now = time.monotonic()
        spent_until = max(self._allowance_spent_until, now) + 1 / _OVERLAPPING_PER_SECOND
        if allowed := spent_until - now <= _OVERLAPPING_BURST / _OVERLAPPING_PER_SECOND:
            self._allowance_spent_until = spent_until
        return allowed

    async def _is_narrow(self, selection: Selection) -> bool:
        """Whether the API server would select a short answer from a longer collection."""
        if not (selection.selectors or (selection.namespace and not self._is_small())):
            return False
        upstream = selection.filter.for_api_server()
        candidates = self._feed.by_label.candidates(upstream)
        count = size = 0
        for start in range(0, len(candidates), _RECORDS_A_TURN):
            if start:
                await give_way()
            matching = upstream.select(candidates[start : start + _RECORDS_A_TURN])
            count += len(matching)
            size += sum(record.size for record in matching)
            if count > _SHORT_OBJECTS or size > _SHORT_BYTES:
                return False
        return True

    def _is_small(self) -> bool:
        store = self._feed.cache.store
        return len(store) <= _SHORT_OBJECTS and store.bytes <= _SHORT_BYTES

    async def _as_of(self, revision: int, selection: Selection, paged: bool) -> Snapshot:
        """For a revision that no event has brought: get a bookmark, or read the API server."""
        small = self._is_small()
        if not small:
            if not self._bookmarks_come:
                self._try_for_bookmark(revision, BOOKMARK_SECONDS)
            elif await self._get_bookmark(revision, BOOKMARK_SECONDS):
                return self._cached(selection)
            if paged:
                raise NoFeed(Reason.SEVERAL_PAGES)
        one_for_all = small and self._consistent_reads > 1
        namespace, selectors = ("", {}) if one_for_all else _scope(selection)
        with _as_own_failure():
            store, rv = await self._shared_reads.get(
                (revision, namespace, *selectors.items()),
                lambda: self._read_upstream(namespace, selectors),
            )
        return Snapshot(store.candidates(selection.filter), rv, Reason.READ_UPSTREAM)

    def _try_for_bookmark(self, revision: int, seconds: float) -> asyncio.Task[bool]:
        """Ask in the background, so that one late bookmark does not rule out bookmarks for good."""
        if not self._bookmark_trial or self._bookmark_trial.done():
            self._bookmark_trial = shared_task(self._get_bookmark(revision, seconds))
        return self._bookmark_trial

    async def _get_bookmark(self, revision: int, seconds: float) -> bool:
        """No bookmark comes if the API server has no watch cache for the type, or an old etcd."""
        self._bookmarks_come = await self._feed.reach(revision, seconds=seconds, hurry=True)
        return self._bookmarks_come

    async def _read_upstream(self, namespace: str, selectors: dict[str, str]) -> tuple[Store, int]:
        feed = self._feed
        metrics.UPSTREAM_READS.labels(feed.source.resource.name).inc()
        known, listing = feed.cache.rv, Listing(feed.source, feed.memory, namespace, selectors)
        store = await Load(listing, similar=feed.cache.store).finish()
        if listing.rv < known:
            await feed.probe()  # It finds out whether etcd was restored.
        return store, listing.rv

    def _cached(self, selection: Selection) -> Snapshot:
        return Snapshot(self._feed.by_label.candidates(selection.filter), self._feed.cache.rv)


def _scope(selection: Selection) -> tuple[str, dict[str, str]]:
    """Return the namespace and the selectors with which to read a selection from the API server.

    A namespace from a field selector goes into the path too, or paging would skip objects (see
    `kube.paging.with_namespace`). A value that is not a valid name is never put into a path.
    """
    selected = selection.filter.namespace or ""
    namespace = selection.namespace or (selected if is_subdomain(selected) else "")
    return namespace, selection.selectors


@contextmanager
def _as_own_failure() -> Iterator[None]:
    """Turn a failure of the proxy's own request into NoFeed: the caller's may still succeed."""
    try:
        yield
    except WireError as problem:
        raise NoFeed(Reason.UNREADABLE) from problem
    except NoRoom as problem:
        raise NoFeed(Reason.LOW_MEMORY) from problem
    except ApiError as error:
        if error.code != 429:
            raise NoFeed(Reason.PROBE_REFUSED) from error
        # The API server is overloaded, and relaying would turn one shared request into many.
        busy = too_many_requests("the API server is throttling shardwatch; try again")
        busy.details["retryAfterSeconds"] = error.retry_after or 1
        raise busy from error
