"""The one upstream watch of a resource type, which keeps its cache current.

Invariant: the cache sees every change after its load, in order. If a change may have been missed,
the clients' watches are ended before the cache is loaded again. `states.py` holds the rules for
each failure, and this file does the I/O.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from proxy import logs, metrics
from proxy.cache.cache import Cache
from proxy.feeds.comparison import Comparison
from proxy.feeds.label_index import LabelIndexes
from proxy.feeds.listing import Listing, Load
from proxy.feeds.memory import Memory
from proxy.feeds.readiness import Readiness
from proxy.feeds.replays import Replays
from proxy.feeds.source import Events, Source
from proxy.feeds.states import AWAY, Failures, State, Step
from proxy.kube.record import EventType
from proxy.kube.resource import Origin
from proxy.kube.status import ApiError, expired
from proxy.reasons import Reason
from proxy.upstream.client import Unreachable
from proxy.upstream.discovery import Discovery
from proxy.upstream.reading import BOOKMARK_SECONDS, PAGE_SIZE, exactly

_TURN_SECONDS = 0.005


class Feed(Readiness):
    def __init__(
        self,
        source: Source,
        cache: Cache,
        discovery: Discovery,
        memory: Memory,
        *,
        watch_seconds: float,
    ) -> None:
        super().__init__()
        self.source = source
        self.cache = cache
        self.memory = memory
        self.heard_at = time.monotonic()
        self.complete_at = 0.0
        """The cache holds every write that finished before this moment."""
        self.replays = Replays(source, cache, memory)
        self.by_label = LabelIndexes(cache)
        self._discovery = discovery
        self._watch_seconds = int(watch_seconds)
        self._failures = Failures()
        self._goal = 0
        """The revision at which a feed that is catching up becomes current."""
        self._awaited: list[int] = []
        """The revisions for which reads are waiting, and for which a bookmark is worth asking."""
        self._bookmark_due = False
        self._interruption: asyncio.Timeout | None = None

    async def run(self, seed: int, *, loaded: Callable[[], None]) -> None:
        """Fill and update the cache until the feed closes.

        `seed` is the RV at which to load, so that a client can resume from it, or 0 for the latest.
        """
        while not self.closed:
            spans_outage = await self._load(seed)
            seed = 0
            loaded()
            await self._follow(load_spans_outage=spans_outage)

    def close(self, reason: Reason, error: ApiError | None = None) -> None:
        if not self.closed:
            self._reason = reason
            self._take(Step.CLOSED)
            if reason is Reason.OTHER_ENCODING:
                metrics.DROPS.labels(reason).inc(self.cache.retire())
            else:
                self._end_watchers(reason, error)
            self.replays.discard()
            self.by_label.clear()
            self._interrupt()

    def close_as_redefined(self) -> None:
        self.close(Reason.REDEFINED, expired("the definition of this resource has changed"))

    def discard_as_wrong(self, cause: str, *, compared_at: int) -> None:
        """The cache differs from the API server. Clients that resume from its RVs get 410 too."""
        name = self.source.resource.name
        logs.warning(
            "the cache differs from the API server", resource=name, resourceVersion=compared_at
        )
        self.replays.discard(wrong_until=self.cache.rv)
        self._load_again(cause, "shardwatch found its cache to be wrong; list again")

    def _load_again(self, cause: str, message: str) -> None:
        """Throw the cache away. Its watchers get 410, so that they list again."""
        self._take(Step.HISTORY_LOST)
        self._end_watchers(cause, expired(message))
        self.replays.discard()
        self._interrupt()

    def has_reached(self, rv: int) -> bool:
        return self.ready and self.cache.rv >= rv

    async def reach(self, rv: int, *, seconds: float, hurry: bool = False) -> bool:
        """Wait for the cache to reach an RV. With `hurry`, reopen the watch to get a bookmark."""
        if hurry:
            self._awaited.append(rv)
            if rv > self.cache.rv and not self._bookmark_due:
                self._interrupt()
        try:
            return await self._within(seconds, lambda: self.has_reached(rv))
        finally:
            if hurry:
                self._awaited.remove(rv)

    async def probe(self) -> int:
        """Return the cluster's revision. If etcd was restored to an earlier one, load again."""
        known, store = self.cache.rv, self.cache.store
        revision = await self.source.probe(known=known, skip_objects=len(store) > PAGE_SIZE)
        if revision < known and self.state.is_loaded and self.cache.store is store:
            logs.warning("resource versions went back", resource=self.source.resource.name)
            self._load_again("restored", f"etcd went back from {known} to {revision}")
        return revision

    async def _load(self, seed: int) -> bool:
        """Fill the cache. Return whether the API server was away between two of the pages."""
        load, asked_at, spans_outage = None, 0.0, False
        while not self.closed and not (load and load.listing.done):
            try:
                if not load:
                    asked_at, spans_outage = time.monotonic(), False
                    self._goal = await self.source.probe() if seed else 0
                    seed = seed if seed <= self._goal else 0
                    listing = Listing(self.source, self.memory, "", exactly(seed) if seed else {})
                    load = Load(listing, similar=self.cache.store)
                await load.read_page()
            except ApiError as error:
                has_objects = bool(load and load.store)
                if error.code == 410 or (seed and error.code not in (403, 429)):
                    load, seed = None, 0  # That snapshot is unavailable, so take the latest.
                spans_outage |= has_objects and error.code in AWAY
                await self._recover(error, has_objects=has_objects)
            else:
                self._page_read_at = self.heard_at = time.monotonic()
                self._failures.page_read()
                self._take(Step.PAGE_READ)
        if load and not self.closed:
            self.cache.load(load.store, load.listing.rv)
            self.by_label.clear()
            self.complete_at = 0 if seed else asked_at
            self._take(Step.LOADED)
            name, encoding = self.source.resource.name, self.source.encoding
            metrics.FEED_LOADS.labels(name).inc()
            logs.info("feed loaded", resource=name, encoding=encoding, objects=len(load.store))
        return spans_outage

    async def _follow(self, *, load_spans_outage: bool) -> None:
        """Open one watch after another, until the feed closes or must load again.

        An outage may hide a restore of etcd, so the next watch waits for a check of the cache.
        """
        has_failed = load_spans_outage
        check = self._outage_check(thorough=True) if load_spans_outage else None
        await self._check_definition()
        while self.state.is_loaded:
            try:
                if has_failed:
                    self._goal = await self.probe()
                    await self._check_definition()
                if check and self.state.is_loaded and not await check():
                    self.discard_as_wrong("restored", compared_at=self.cache.rv)
                has_failed, check = False, None
                if self.state.is_loaded:
                    await self._watch()
                if not self._is_awaited():
                    await self._check_definition()
            except ApiError as error:
                has_failed = True
                if error.code in AWAY:
                    check = check or self._outage_check(thorough=False)
                await self._recover(error, has_objects=True)

    def _outage_check(self, *, thorough: bool) -> Callable[[], Awaitable[bool]]:
        """A load whose pages came from both sides of a restore needs the `thorough` check."""
        comparison = Comparison(self.source, self.cache, self.memory)
        return comparison.all_objects_match if thorough else comparison.survived_outage

    async def _watch(self) -> None:
        """Follow one upstream watch. Raise ApiError if it fails, or ends before its timeout."""
        self._bookmark_due = self._is_awaited()
        seconds = BOOKMARK_SECONDS if self._bookmark_due else self._watch_seconds
        started, first_rv = time.monotonic(), self.cache.rv
        try:
            async with (
                asyncio.timeout(None) as self._interruption,
                self.source.watch("", {}, after=first_rv, seconds=seconds) as batches,
            ):
                self._take(Step.WATCH_OPENED)
                self._heard()
                async for events in batches:
                    if not self.state.is_watching:
                        return
                    await self._apply(events)
                    if self._failures.count:  # So a watch cut for being slow reopens at once.
                        self._failures.watch_worked()
                    self._heard()
                    if self._bookmark_due and events[-1][0] is EventType.BOOKMARK:
                        self._bookmark_due = False
                        if self._is_awaited():
                            return
        except TimeoutError:  # From `_interrupt`.
            return
        finally:
            self._interruption, self._bookmark_due = None, False
        if time.monotonic() - started < seconds - 0.5:
            raise Unreachable(EOFError("the watch ended early"))
        if self.cache.rv == first_rv:
            self._goal = 0  # No event was outstanding. With an old etcd, no bookmark says so.
        self._failures.watch_worked()
        self._heard()

    async def _apply(self, events: Events) -> None:
        """Store and deliver events, letting other tasks run every few milliseconds."""
        steps = self.cache.apply_in_steps(events)
        try:
            turn_ends = time.monotonic() + _TURN_SECONDS
            for _ in steps:
                if time.monotonic() > turn_ends:
                    await asyncio.sleep(0)
                    turn_ends = time.monotonic() + _TURN_SECONDS
        finally:
            for _ in steps:  # After an interruption, no event may be left stored and unsent.
                pass

    async def _check_definition(self) -> None:
        """Close the feed if its CRD has changed. A deleted CRD shows as the next watch's 404."""
        resource = self.source.resource
        if resource.origin is Origin.CUSTOM and not self.closed:
            with suppress(ApiError):
                current = await self._discovery.find_again(resource)
                if current and current.origin is Origin.CUSTOM and current != resource:
                    self.close_as_redefined()

    async def _recover(self, error: ApiError, *, has_objects: bool) -> None:
        if self.closed:
            return
        response = self._failures.respond(
            error, self.state, has_objects=has_objects, now=time.monotonic()
        )
        name = self.source.resource.name
        metrics.FEED_ERRORS.labels(name, error.code).inc()
        lacks_the_right = error.code == 403 and not has_objects
        # A long outage is logged less and less often.
        if self._failures.count.bit_count() == 1 and not lacks_the_right:
            cause = error.cause if isinstance(error, Unreachable) else error.message
            logs.warning("feed interrupted", resource=name, code=error.code, error=cause)
        if response.step is Step.CLOSED:
            self.close(response.reason)
            return
        self._reason = response.reason
        self._take(response.step)
        if response.step is Step.HISTORY_LOST:
            # A client whose RV is ahead of the feed has missed nothing, so its watch stays open.
            self._end_watchers("expired", error, spare_those_ahead=True)
        await asyncio.sleep(response.delay)

    def _end_watchers(
        self, cause: str, error: ApiError | None, *, spare_those_ahead: bool = False
    ) -> None:
        if ended := self.cache.end_watchers(error, spare_those_ahead=spare_those_ahead):
            metrics.DROPS.labels(cause).inc(ended)

    def _is_awaited(self) -> bool:
        return any(rv > self.cache.rv for rv in (self._goal, *self._awaited))

    def _heard(self) -> None:
        self.heard_at = time.monotonic()
        if self.state is State.CATCHING_UP and self.cache.rv >= self._goal:
            self._take(Step.CAUGHT_UP)
        elif self._waiting:
            self._progress.beat()

    def _interrupt(self) -> None:
        if self._interruption and not self._interruption.expired():
            self._interruption.reschedule(0)
