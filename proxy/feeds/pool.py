"""The running feeds: started on demand, shared, stopped when idle, and capped in number.

A type has one feed. It is in protobuf, unless a watch needs JSON. To change the encoding, a second
feed (the twin) is loaded at the first feed's RV. The first feed then stops, and its clients resume
on the twin with no relist.

A type moves to JSON as soon as a watch needs it. It moves back once no watch has needed JSON for a
while. That wait doubles with each move back, so that the encoding cannot keep flapping.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Coroutine, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from cachetools import TTLCache

from proxy import logs
from proxy.cache.cache import Cache
from proxy.cache.group import Traffic
from proxy.cache.history import History
from proxy.cache.pace import Pace
from proxy.config.model import Config
from proxy.feeds.feed import Feed
from proxy.feeds.freshness import Freshness
from proxy.feeds.memory import Memory, NoRoom
from proxy.feeds.pooled import PooledFeed
from proxy.feeds.readiness import NoFeed
from proxy.feeds.source import Source
from proxy.feeds.verify import keep_verifying
from proxy.kube.media import JSON, PROTOBUF
from proxy.kube.resource import Origin, Resource
from proxy.kube.status import expired
from proxy.reasons import Reason
from proxy.upstream.client import Client
from proxy.upstream.credentials import Credentials
from proxy.upstream.discovery import Discovery
from proxy.wire.codec import WireError

_BRIEF_REST_SECONDS = 2
"""The wait before restarting a feed that the API server refused. A try costs one small request."""
_LONG_REST_SECONDS = 30
"""The wait before restarting a feed that failed in a way that may take a whole load to show."""
_REMEMBER_SECONDS = 600
_TWIN_IDLE_SECONDS = 5
"""An idle feed stops this soon while the type has another in its other encoding."""
_MOST_DOUBLINGS = 7
_WORTH_EVICTING = 0.05
"""Stopping a feed in use frees too little if its objects are below this share of the limit."""

_Key = tuple[str, str, str]


@dataclass(frozen=True, slots=True)
class _Rest:
    """Keeps a feed that has failed from starting again at once."""

    reason: Reason
    until: float
    bytes_needed: int = 0


class Pool:
    def __init__(
        self, credentials: Credentials, discovery: Discovery, config: Config, *, keeps_twins: bool
    ) -> None:
        """With `keeps_twins`, a type has a feed in each encoding that its clients prefer."""
        self.traffic: defaultdict[str, Traffic] = defaultdict(Traffic)
        """By resource name. It outlives feeds, as counters must."""
        self.memory = Memory(lambda: config.limits.memory_bytes)
        self.memory.shed_with("idle_feeds", self._stop_idle_feeds)
        self.memory.shed_with("history_events", self._shorten_histories)
        self._credentials = credentials
        self._discovery = discovery
        self._config = config
        self._keeps_twins = keeps_twins
        self._feeds: dict[_Key, PooledFeed] = {}
        self._resting: TTLCache[_Key, _Rest] = TTLCache(4096, _REMEMBER_SECONDS)
        self._pace = Pace()
        self._one_check_at_a_time = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._governor = self._spawn(self.memory.govern(last_resort=self._evict_largest))

    def __iter__(self) -> Iterator[PooledFeed]:
        return (pooled for pooled in self._feeds.values() if not pooled.feed.closed)

    def is_running(self, resource: Resource, encoding: str) -> bool:
        return self._running(resource, encoding) is not None

    def is_current(self, name: str, version: str) -> bool:
        """Whether a feed of the type is watching, and so would notice a change of its CRD."""
        feeds = (self._feeds.get((name, version, encoding)) for encoding in (JSON, PROTOBUF))
        return any(pooled and pooled.feed.ready for pooled in feeds)

    def obstacle(
        self, resource: Resource, encoding: str, *, to_watch: bool = True
    ) -> Reason | None:
        """Return why `hold` may not be called, or None. Only a watch may move a type to JSON."""
        pooled = self._running(resource, encoding)
        loaded = pooled and pooled.feed.cache.rv
        may_replace = to_watch and encoding == JSON
        if not (loaded or may_replace) and self._rival(resource, encoding):
            return Reason.OTHER_ENCODING
        return None if pooled else self._obstacle_to_start(resource, encoding)

    def encoding_of(self, resource: Resource) -> str:
        """For a user that can read both encodings: the one that leaves the feeds as they are."""
        if self.is_running(resource, JSON) or resource.origin is not Origin.BUILT_IN:
            return JSON
        return JSON if self.obstacle(resource, PROTOBUF) is Reason.UNREADABLE else PROTOBUF

    @contextmanager
    def hold(
        self, resource: Resource, encoding: str, *, seed: int, insists: bool = True
    ) -> Iterator[PooledFeed]:
        """Keep a feed running. Check `obstacle` first, with no await between.

        The feed's cache may be read only inside this block, as it is emptied once the feed has
        stopped and no one holds it. A holder that `insists` on JSON keeps the feed in JSON.
        """
        with self._use(resource, encoding, seed=seed, insists=insists) as pooled:
            self._return_to_protobuf(pooled)
            yield pooled

    def hold_to_list(self, resource: Resource, encoding: str) -> AbstractContextManager[PooledFeed]:
        """As `hold`, for a LIST, which has a say in the encoding only of a feed that it starts."""
        starts = not self.is_running(resource, encoding)
        return self._use(resource, encoding, seed=0, insists=starts)

    @contextmanager
    def _use(
        self, resource: Resource, encoding: str, *, seed: int, insists: bool
    ) -> Iterator[PooledFeed]:
        pooled = self._running(resource, encoding)
        if pooled and pooled.feed.source.resource != resource:
            pooled.feed.close_as_redefined()
        if not pooled or pooled.feed.closed:
            pooled = self._start(resource, encoding, seed)
        with ExitStack() as held:
            held.callback(pooled.free_if_unused)
            stop = partial(pooled.stop, Reason.IDLE)
            held.enter_context(pooled.demand.use(partial(self._idle_seconds, pooled), stop))
            if insists and encoding == JSON:
                lapsed = partial(self._return_to_protobuf, pooled)
                held.enter_context(
                    pooled.json_demand.use(partial(self._json_seconds, pooled), lapsed)
                )
            yield pooled

    async def close(self) -> None:
        self._governor.cancel()
        for pooled in list(self):
            pooled.stop(Reason.SHUTDOWN)
        while self._tasks:  # A feed's task starts another task as it ends, to close connections.
            await asyncio.wait(self._tasks)

    def _running(self, resource: Resource, encoding: str) -> PooledFeed | None:
        pooled = self._feeds.get(_key(resource, encoding))
        return pooled if pooled and not pooled.feed.closed else None

    def _rival(self, resource: Resource, encoding: str) -> PooledFeed | None:
        """The type's feed in the other encoding, unless a type may have both."""
        return None if self._keeps_twins else self._running(resource, _other(encoding))

    def _obstacle_to_start(self, resource: Resource, encoding: str) -> Reason | None:
        in_use = sum(1 for pooled in self if pooled.demand.users)
        if in_use >= self._config.limits.feeds and not self._rival(resource, encoding):
            return Reason.FEED_LIMIT
        rest = self._resting.get(_key(resource, encoding))
        if rest and time.monotonic() < rest.until:
            return rest.reason
        idle = sum(pooled.feed.cache.store.memory for pooled in self if not pooled.demand.users)
        fits = self.memory.can_load((rest.bytes_needed if rest else 0) - idle)
        return None if fits else Reason.LOW_MEMORY

    def _return_to_protobuf(self, pooled: PooledFeed) -> None:
        """Start a protobuf twin if no client needs JSON. Clients stay on JSON until it loads."""
        resource = pooled.feed.source.resource
        if (
            self._rival(resource, PROTOBUF) is pooled
            and resource.origin is Origin.BUILT_IN
            and pooled.demand.users
            and not pooled.json_demand
            and not self.is_running(resource, PROTOBUF)
            and _key(resource, PROTOBUF) not in self._resting
            and not self._obstacle_to_start(resource, PROTOBUF)
        ):
            pooled.moves_back += 1
            held = ExitStack()
            twin = held.enter_context(self.hold(resource, PROTOBUF, seed=0))
            self._spawn(_until_loaded(twin.feed)).add_done_callback(lambda _: held.close())

    def _keep_one(self, resource: Resource) -> None:
        """Called when a feed has loaded. If the type now has two feeds, stop one."""
        json, protobuf = self._rival(resource, PROTOBUF), self._rival(resource, JSON)
        if json and protobuf:
            json_stays = json.json_demand or not protobuf.feed.cache.rv
            (protobuf if json_stays else json).stop(Reason.OTHER_ENCODING)

    def _start(self, resource: Resource, encoding: str, seed: int) -> PooledFeed:
        if rival := self._rival(resource, encoding):
            seed = rival.feed.cache.rv or seed
        elif len(running := list(self)) >= self._config.limits.feeds:
            next(pooled for pooled in running if not pooled.demand.users).stop(Reason.IDLE)
        settings = self._config.cache
        history = History(max_bytes=self._config.limits.history_bytes, max_age=settings.history_age)
        loop = asyncio.get_running_loop()
        traffic = self.traffic[resource.name]
        cache = Cache(history=history, clock=loop, traffic=traffic, pace=self._pace)
        # Each feed has its own connections. A watch that is reopened after a probe then reuses the
        # probe's connection, and so reaches the API server whose cache the probe has advanced.
        client = Client(self._credentials)
        feed = Feed(
            Source(client, resource, encoding),
            cache,
            self._discovery,
            self.memory,
            watch_seconds=settings.upstream_watch_timeout,
        )
        pooled = self._feeds[_key(resource, encoding)] = PooledFeed(feed, Freshness(feed))
        pooled.moves_back = rival.moves_back if rival else 0
        pooled.task = self._spawn(self._run(feed, seed))
        # A callback, since a task that is cancelled before its first step runs no `finally`.
        pooled.task.add_done_callback(lambda _: self._clean_up(pooled, client))
        return pooled

    async def _run(self, feed: Feed, seed: int) -> None:
        name = feed.source.resource.name
        checks = self._spawn(keep_verifying(feed, self._config, self._one_check_at_a_time))
        try:
            await feed.run(seed, loaded=partial(self._keep_one, feed.source.resource))
            gave_up_loading = feed.has_read_objects and not feed.cache.rv
            if gave_up_loading and feed.closed is not Reason.FORBIDDEN:
                self._rest(feed, _LONG_REST_SECONDS)
            elif feed.closed not in (Reason.REDEFINED, Reason.OTHER_ENCODING):
                self._rest(feed, _BRIEF_REST_SECONDS)
        except NoRoom as problem:
            logs.warning("feed does not fit", resource=name, loadedBytes=problem.loaded)
            feed.close(Reason.LOW_MEMORY)
            self._rest(feed, _LONG_REST_SECONDS, 2 * problem.loaded)
        except Exception as problem:
            log = logs.warning if isinstance(problem, WireError) else logs.exception
            log("cannot follow", resource=name, error=problem)
            feed.close(Reason.UNREADABLE, expired("shardwatch cannot follow this resource"))
            self._rest(feed, _LONG_REST_SECONDS)
        finally:
            checks.cancel()

    def _rest(self, feed: Feed, seconds: float, bytes_needed: int = 0) -> None:
        if feed.closed:
            rest = _Rest(feed.closed, time.monotonic() + seconds, bytes_needed)
            self._resting[_key(feed.source.resource, feed.source.encoding)] = rest

    def _clean_up(self, pooled: PooledFeed, client: Client) -> None:
        source = pooled.feed.source
        if self._feeds.get(key := _key(source.resource, source.encoding)) is pooled:
            del self._feeds[key]
        logs.info("feed stopped", resource=source.resource.name, reason=pooled.feed.closed)
        pooled.task = None  # A cancelled task keeps its frames alive, and any half-loaded store.
        pooled.free_if_unused()
        self._spawn(client.close())

    def _idle_seconds(self, pooled: PooledFeed) -> float:
        source, seconds = pooled.feed.source, self._config.cache.idle_timeout
        has_twin = self._keeps_twins and self.is_running(source.resource, _other(source.encoding))
        return min(seconds, _TWIN_IDLE_SECONDS) if has_twin else seconds

    def _json_seconds(self, pooled: PooledFeed) -> float:
        return self._config.cache.idle_timeout * (1 << min(pooled.moves_back, _MOST_DOUBLINGS))

    def _stop_idle_feeds(self) -> int:
        idle = [pooled for pooled in self if not pooled.demand.users]
        for pooled in idle:
            pooled.stop(Reason.IDLE)
        return len(idle)

    def _shorten_histories(self) -> int:
        return sum(each.feed.cache.history.halve() + each.feed.replays.shed() for each in self)

    def _evict_largest(self) -> int:
        """Stop the largest feed. Its watchers resume at the API server, with no relist."""
        largest = max(self, key=lambda pooled: pooled.feed.cache.store.memory, default=None)
        size = largest.feed.cache.store.memory if largest else 0
        if not largest or size < _WORTH_EVICTING * self.memory.limit:
            return 0
        logs.warning("feed does not fit", resource=largest.feed.source.resource.name, bytes=size)
        largest.stop(Reason.LOW_MEMORY)
        self._rest(largest.feed, _LONG_REST_SECONDS, size)
        return 1

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def _until_loaded(feed: Feed) -> None:
    with suppress(NoFeed):
        await feed.wait_until_ready(resuming=True)


def _other(encoding: str) -> str:
    return JSON if encoding == PROTOBUF else PROTOBUF


def _key(resource: Resource, encoding: str) -> _Key:
    return resource.name, resource.version, encoding
