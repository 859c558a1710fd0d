"""One side of a load test: informers sync, follow the updates, and are checked.

The API server cannot shard, so each direct informer gets every object, as each replica of a
controller does without the proxy. Through the proxy, each asks for one shard.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from yarl import URL

from hashring import hash_uid, shard_index
from proxy.load.checks import Faults, compare, percentile
from proxy.load.informer import Informer
from proxy.load.meters import OwnLoad, cpu_between, read_api_server, read_replicas
from proxy.load.progress import ProgressBar
from proxy.load.settings import Settings
from proxy.load.workspace import Workspace, Write
from proxy.upstream.client import LIST_SECONDS, Client

_QUIET_SECONDS = 10
"""An event counts as lost once no watcher has received anything for this long."""
_LINGER_SECONDS = 0.5
"""How long watches stay open after their last event, in case that event is repeated."""


@dataclass(frozen=True)
class Outcome:
    """The names of the fields are keys in the output of `--json`."""

    sync_seconds: float | None
    """None if a watcher never got all of its objects."""
    events: int
    bytes: int
    median_delay_ms: float | None
    p99_delay_ms: float | None
    updates_per_second: float
    api_server_cpu_seconds: float | None
    proxy_cpu_seconds: float | None
    faults: Faults
    resumed_watches: int
    routes: dict[str, int]
    """The number of watches that had each value of the proxy's header Shardwatch-Route."""
    problems: dict[str, int]
    """The number of watchers that each problem stopped."""
    bottleneck_in: list[str]
    """The phases, of `sync` and `updates`, in which this process had no CPU to spare."""


@dataclass
class Side:
    name: str
    client: Client
    """Of the server that the informers watch."""
    api_server: Client
    workspace: Workspace
    settings: Settings
    bar: ProgressBar
    sharded: bool = False
    metrics: Sequence[URL] = ()
    _running: dict[Informer, asyncio.Task[None]] = field(default_factory=dict)

    async def measure(self) -> Outcome:
        settings, earlier = self.settings, sorted(self.workspace.writes, key=_version)
        initial = self._by_shard({write.uid: write for write in earlier}.values())
        # A cache that lags may start a watch with versions that have since been replaced.
        replaced = set(map(_version, earlier)).difference(*initial)
        shards = {
            self._informer(index, initial[index], earlier[-1].version): index
            for index in (number % len(initial) for number in range(settings.watchers))
        }
        before = await read_api_server(self.api_server), await read_replicas(self.metrics)
        started = time.perf_counter()
        async with self._watching(shards):
            self.bar.begin(f"{self.name}: syncing {settings.watchers:,} watchers", len(shards))
            async with OwnLoad() as syncing:
                await self._until(lambda each: each.synced_at is not None)

            self.bar.begin(f"{self.name}: following {settings.updates:,} updates", settings.updates)
            async with OwnLoad() as following:
                writing_since = time.perf_counter()
                writes = await self.workspace.update(
                    settings.updates, settings.rate, self.bar.advance
                )
                rate = len(writes) / (time.perf_counter() - writing_since + 1 / settings.rate)
                updates = self._by_shard(writes)
                last = [max(each, default=0) for each in updates]
                self.bar.begin(f"{self.name}: waiting for the last events", len(shards))
                await self._until(lambda i: not last[shards[i]] or i.has(last[shards[i]]))
            await asyncio.sleep(_LINGER_SECONDS)
            after = await read_api_server(self.api_server), await read_replicas(self.metrics)

        faults = Faults()
        for informer, index in shards.items():
            received = [version for version, _ in informer.events if version not in replaced]
            faults += compare(received, initial[index], updates[index])
        sent_at = {write.version: write.sent_at for write in writes}
        delays = [1000 * (at - sent_at[v]) for i in shards for v, at in i.events if v in sent_at]
        synced = [each.synced_at for each in shards if each.synced_at is not None]
        phases = {"sync": syncing, "updates": following}
        return Outcome(
            sync_seconds=max(synced) - started if len(synced) == len(shards) else None,
            events=sum(each.count for each in shards),
            bytes=sum(each.bytes for each in shards),
            median_delay_ms=percentile(delays, 50) or None,
            p99_delay_ms=percentile(delays, 99) or None,
            updates_per_second=rate,
            api_server_cpu_seconds=cpu_between(before[0], after[0]),
            proxy_cpu_seconds=cpu_between(before[1], after[1]),
            faults=faults,
            resumed_watches=sum(len(each.watches[1:]) for each in shards),
            routes=dict(Counter(w.route for each in shards for w in each.watches if w.route)),
            problems=dict(Counter(each.problem for each in shards if each.problem)),
            bottleneck_in=[name for name, load in phases.items() if load.saturated],
        )

    def _by_shard(self, writes: Iterable[Write]) -> list[frozenset[int]]:
        count = self.settings.shards if self.sharded else 1
        versions: list[list[int]] = [[] for _ in range(count)]
        for write in writes:
            versions[shard_index(hash_uid(write.uid), count)].append(write.version)
        return [*map(frozenset, versions)]

    def _informer(self, index: int, initial: frozenset[int], as_of: int) -> Informer:
        shard = f"{index}-of-{self.settings.shards}" if self.sharded else ""
        return Informer(self.client, self.workspace.collection, shard, initial, as_of)

    @asynccontextmanager
    async def _watching(self, informers: Iterable[Informer]) -> AsyncIterator[None]:
        self._running = {each: asyncio.create_task(each.run()) for each in informers}
        try:
            yield
        finally:
            for task in self._running.values():
                task.cancel()
            await asyncio.gather(*self._running.values(), return_exceptions=True)

    async def _until(self, done: Callable[[Informer], bool]) -> None:
        """Wait for all informers, or until nothing more arrives. A refused watch raises."""
        waiting, most, heard_at = list(self._running), 0, time.perf_counter()
        while True:
            for task in self._running.values():
                if task.done():
                    task.result()
            waiting = [i for i in waiting if not self._running[i].done() and not done(i)]
            self.bar.reach(len(self._running) - len(waiting))
            if (received := sum(each.count for each in self._running)) > most:
                most, heard_at = received, time.perf_counter()
            # Before a proxy answers a watch, it may have to load every ConfigMap of the cluster.
            patience = _QUIET_SECONDS if all(each.watches for each in waiting) else LIST_SECONDS
            if not waiting or time.perf_counter() - heard_at > patience:
                return
            await asyncio.sleep(0.1)


def _version(write: Write) -> int:
    return write.version
