"""The running feeds: started on demand, shared, stopped when idle, and capped in number."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cachetools import TTLCache

from proxy import logs
from proxy.cache.cache import Cache
from proxy.cache.group import Traffic
from proxy.cache.history import History
from proxy.config.model import Config
from proxy.feeds.feed import Feed
from proxy.feeds.freshness import Freshness
from proxy.feeds.source import Source
from proxy.kube.media import JSON, PROTOBUF
from proxy.kube.resource import Resource
from proxy.upstream.client import Client
from proxy.upstream.credentials import Credentials
from proxy.upstream.discovery import Discovery

_RETRY_REFUSED_SECONDS = 30
_TWIN_IDLE_SECONDS = 5
"""An idle feed stops this soon while the type has another in its other encoding."""

_Key = tuple[str, str, str]


@dataclass(eq=False, slots=True)
class PooledFeed:
    feed: Feed
    freshness: Freshness
    holders: int = 0
    idle_timer: asyncio.TimerHandle | None = None
    task: asyncio.Task[None] | None = None


class Pool:
    def __init__(self, credentials: Credentials, discovery: Discovery, config: Config) -> None:
        self.traffic: defaultdict[str, Traffic] = defaultdict(Traffic)
        """By resource name. It outlives feeds, as counters must."""
        self._credentials = credentials
        self._discovery = discovery
        self._config = config
        self._feeds: dict[_Key, PooledFeed] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._refused: TTLCache[_Key, str] = TTLCache(4096, _RETRY_REFUSED_SECONDS)

    def __iter__(self) -> Iterator[PooledFeed]:
        return (pooled for pooled in self._feeds.values() if not pooled.feed.closed)

    def is_running(self, resource: Resource, encoding: str) -> bool:
        pooled = self._feeds.get(_key(resource, encoding))
        return bool(pooled and not pooled.feed.closed)

    def obstacle(self, resource: Resource, encoding: str) -> str:
        """Return why no feed can be had, or the empty string."""
        if self.is_running(resource, encoding):
            return ""
        if sum(1 for pooled in self if pooled.holders) >= self._config.limits.feeds:
            return "feed_limit"
        return self._refused.get(_key(resource, encoding), "")

    @contextmanager
    def hold(self, resource: Resource, encoding: str, *, seed: int) -> Iterator[PooledFeed]:
        """Keep a feed running. Check `obstacle` first, with no await between."""
        key = _key(resource, encoding)
        pooled = self._feeds.get(key)
        if pooled and pooled.feed.source.resource != resource:
            pooled.feed.close_as_redefined()
        if not pooled or pooled.feed.closed:
            pooled = self._start(resource, encoding, seed)
        if pooled.idle_timer:
            pooled.idle_timer.cancel()
        pooled.holders += 1
        try:
            yield pooled
        finally:
            pooled.holders -= 1
            if not pooled.holders:
                self._stop_later(pooled)

    async def close(self) -> None:
        for pooled in list(self):
            _stop(pooled, "shutdown")
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _start(self, resource: Resource, encoding: str, seed: int) -> PooledFeed:
        if len(running := list(self)) >= self._config.limits.feeds:
            _stop(next(pooled for pooled in running if not pooled.holders), "idle")
        settings = self._config.cache
        history = History(max_bytes=self._config.limits.history_bytes, max_age=settings.history_age)
        loop = asyncio.get_running_loop()
        cache = Cache(history=history, clock=loop, traffic=self.traffic[resource.name])
        # Connections of its own: a reopened watch then takes the probe's, and so its API server.
        client = Client(self._credentials)
        source = Source(client, resource, encoding)
        feed = Feed(source, cache, self._discovery, watch_seconds=settings.upstream_watch_timeout)
        pooled = self._feeds[_key(resource, encoding)] = PooledFeed(feed, Freshness(feed))
        pooled.task = loop.create_task(self._run(pooled, client, seed))
        self._tasks.add(pooled.task)
        pooled.task.add_done_callback(self._tasks.discard)
        return pooled

    async def _run(self, pooled: PooledFeed, client: Client, seed: int) -> None:
        feed = pooled.feed
        resource = feed.source.resource
        key = _key(resource, feed.source.encoding)
        try:
            await feed.run(seed)
        except Exception:
            logs.exception("feed failed", resource=resource.name)
            feed.close("unreadable")
        finally:
            if self._feeds.get(key) is pooled:
                del self._feeds[key]
            if feed.closed in ("forbidden", "unreadable"):
                self._refused[key] = feed.closed
            logs.info("feed stopped", resource=resource.name, reason=feed.closed)
            await client.close()

    def _stop_later(self, pooled: PooledFeed) -> None:
        source = pooled.feed.source
        seconds = self._config.cache.idle_timeout
        if self.is_running(source.resource, JSON if source.encoding == PROTOBUF else PROTOBUF):
            seconds = min(seconds, _TWIN_IDLE_SECONDS)
        if not pooled.feed.closed:
            pooled.idle_timer = asyncio.get_running_loop().call_later(
                seconds, _stop, pooled, "idle"
            )


def _stop(pooled: PooledFeed, reason: str) -> None:
    if pooled.task and not pooled.feed.closed:
        pooled.feed.close(reason)
        pooled.task.cancel()


def _key(resource: Resource, encoding: str) -> _Key:
    return resource.name, resource.version, encoding
