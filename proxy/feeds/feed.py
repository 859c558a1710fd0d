"""The one upstream watch of a resource type, which keeps its cache current.

Invariant: the cache sees every change after its load, in order. Where that cannot be kept up,
its watchers are ended before it is loaded again.
"""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import suppress

from proxy import logs, metrics
from proxy.cache.cache import Cache
from proxy.feeds.source import BOOKMARK_SECONDS, Source, exactly
from proxy.kube.record import EventType
from proxy.kube.resource import Origin
from proxy.kube.status import ApiError, expired, too_many_requests, unavailable
from proxy.upstream.client import Parameters, Unreachable
from proxy.upstream.discovery import Discovery
from proxy.wire.codec import WireError

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.1, 4
_THROTTLES_WAITED_OUT = 3
"""A cold watch cache upstream answers 429 for a moment. Clients need not hear of that."""
_FINAL_CODES = {400: "unreadable", 403: "forbidden", 404: "gone", 405: "gone", 406: "unreadable"}


class NoFeed(Exception):
    """The cache cannot answer. The argument is the reason, as logs and metrics name it."""


class Feed:
    def __init__(
        self, source: Source, cache: Cache, discovery: Discovery, *, watch_seconds: float
    ) -> None:
        self.source = source
        self.cache = cache
        self.ready = False
        self.closed = ""
        """Why the feed has stopped for good, once it has."""
        self.heard_at = time.monotonic()
        self.complete_at = 0.0
        """The cache holds every write that finished before this moment."""
        self._discovery = discovery
        self._watch_seconds = int(watch_seconds)
        self._loaded = False
        self._failure: ApiError | None = None
        self._failures = 0
        self._progress = asyncio.Event()
        self._awaited: list[int] = []
        self._interruption: asyncio.Timeout | None = None
        self._bookmark_due = False

    async def run(self, seed: int) -> None:
        """Feed the cache until `closed` is set. A seed is the RV that history should start at."""
        suspicious = False
        while not self.closed:
            try:
                if suspicious and self._loaded:
                    await self.probe()
                if not self._loaded:
                    await self._load(seed)
                    seed = 0
                suspicious = True
                suspicious = not await self._watch()
                self._failures = self._failures + 1 if suspicious else 0
                if not self._awaited:
                    await self._check_definition()
            except ApiError as error:
                self._failures += 1
                await self._on_error(error)
            except WireError as problem:
                logs.warning("cannot follow", resource=self.source.resource.name, error=problem)
                self.close("unreadable", expired("shardwatch cannot follow this resource"))
            if self._failures > 1:
                backoff = min(_FIRST_BACKOFF * 2 ** min(self._failures - 2, 10), _LONGEST_BACKOFF)
                await asyncio.sleep(backoff * random.uniform(0.5, 1))

    def close(self, reason: str, error: ApiError | None = None) -> None:
        if not self.closed:
            self.closed, self.ready = reason, False
            self._end_watchers(reason, error)
            self._interrupt()
            self._announce()

    def close_as_redefined(self) -> None:
        self.close("redefined", expired("the definition of this resource has changed"))

    async def wait_until_ready(self) -> None:
        await self._until(lambda: self.ready or bool(self._failure))
        if not self.ready and (failure := self._failure):
            # Not the failure itself, which is about the proxy's request and not the caller's.
            refuse = too_many_requests if failure.code == 429 else unavailable
            raise refuse(f"shardwatch cannot read {self.source.resource.name} at the moment")

    def has_reached(self, rv: int) -> bool:
        return self.ready and self.cache.rv >= rv

    async def reach(self, rv: int, *, seconds: float, hurry: bool = False) -> bool:
        """Wait for the cache to pass an RV. In a hurry, get a bookmark by reopening the watch."""
        if hurry:
            self._awaited.append(rv)
            if not self._bookmark_due:
                self._interrupt()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._until(lambda: self.has_reached(rv))
        finally:
            if hurry:
                self._awaited.remove(rv)
        return self.has_reached(rv)

    async def probe(self) -> int:
        """Return the cluster's revision, which only a restore of etcd can have lowered."""
        known = self.cache.rv
        revision = await self.source.probe()
        if self._loaded and revision < known <= self.cache.rv:
            logs.warning("resource versions went back", resource=self.source.resource.name)
            self._end_watchers("restored", expired(f"etcd went back from {known} to {revision}"))
            self._loaded = self.ready = False
            self._interrupt()
        return revision

    async def _load(self, seed: int) -> None:
        if seed and seed <= await self.source.probe():
            with suppress(ApiError):  # Compacted, most likely. The API server will tell the client.
                return await self._fill(exactly(seed))
        asked_at = time.monotonic()
        await self._fill({})
        self.complete_at = asked_at
        return None

    async def _fill(self, parameters: Parameters) -> None:
        store, rv = await self.source.load("", parameters)
        self.cache.load(store, rv)
        self._loaded = True
        name = self.source.resource.name
        metrics.FEED_LOADS.labels(name).inc()
        logs.info("feed loaded", resource=name, encoding=self.source.encoding, objects=len(store))

    async def _watch(self) -> bool:
        """Follow one upstream watch. Return whether it ended when it was meant to."""
        self._bookmark_due = self._is_awaited()
        seconds = BOOKMARK_SECONDS if self._bookmark_due else self._watch_seconds
        started = time.monotonic()
        try:
            async with (
                asyncio.timeout(None) as self._interruption,
                self.source.watch("", {}, after=self.cache.rv, seconds=seconds) as batches,
            ):
                self._heard()
                async for events in batches:
                    if not self._loaded or self.closed:
                        break
                    self.cache.apply(events)
                    self._failures = 0  # A feed that is cut off for being slow must not back off.
                    self._heard()
                    if self._bookmark_due and events[-1][0] is EventType.BOOKMARK:
                        self._bookmark_due = False
                        if self._is_awaited():
                            return True
        except TimeoutError:
            return True
        finally:
            self._interruption, self._bookmark_due = None, False
        if ran_its_time := time.monotonic() - started > seconds - 0.5:
            self.heard_at = time.monotonic()
        return ran_its_time

    async def _check_definition(self) -> None:
        resource = self.source.resource
        if resource.origin is Origin.CUSTOM and not self.closed:
            if not (current := await self._discovery.find_again(resource)):
                self.close("gone")
            elif current != resource:
                self.close_as_redefined()

    async def _on_error(self, error: ApiError) -> None:
        name = self.source.resource.name
        metrics.FEED_ERRORS.labels(name, error.code).inc()
        cause = error.cause if isinstance(error, Unreachable) else error.message
        logs.warning("feed interrupted", resource=name, code=error.code, error=cause)
        if error.code in _FINAL_CODES:
            self.close(_FINAL_CODES[error.code])
        elif error.code == 410:
            # Those ahead of the feed missed nothing yet, and can replay up to its new start.
            self._end_watchers("expired", error, spare_those_ahead=True)
            self._loaded = self.ready = False
        else:
            if error.code != 429 or self._failures > _THROTTLES_WAITED_OUT:
                self._failure = error
                self._announce()
            if error.code == 429:
                await asyncio.sleep(error.retry_after or 0)

    def _end_watchers(
        self, reason: str, error: ApiError | None, *, spare_those_ahead: bool = False
    ) -> None:
        if ended := self.cache.end_watchers(error, spare_those_ahead=spare_those_ahead):
            metrics.DROPS.labels(reason).inc(ended)

    def _is_awaited(self) -> bool:
        return any(rv > self.cache.rv for rv in self._awaited)

    def _heard(self) -> None:
        self.heard_at = time.monotonic()
        self.ready, self._failure = self._loaded and not self.closed, None
        self._announce()

    def _interrupt(self) -> None:
        if self._interruption and not self._interruption.expired():
            self._interruption.reschedule(0)

    def _announce(self) -> None:
        self._progress.set()
        self._progress.clear()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not (self.closed or condition()):
            await self._progress.wait()
        if self.closed:
            raise NoFeed(self.closed)
