"""The metrics port: /metrics, /livez, /readyz, /statusz and /advicez."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from proxy import metrics
from proxy.feeds.pool import Pool
from proxy.kube.media import JSON
from proxy.observe.advice.evidence import REMEMBER_SECONDS
from proxy.observe.coverage import ShardSets
from proxy.observe.observer import Observer
from proxy.observe.report import SLICES, DeclaredSetReport, Report, ShardSetReport, report
from proxy.routes.watches import Watches

_FEED_GAUGES = {
    "feed_ready": ("ready", "Whether the feed has loaded and can serve."),
    "feed_objects": ("objects", "Objects in the feed's store."),
    "feed_bytes": ("bytes", "Their size."),
    "feed_history_bytes": ("history_bytes", "The size of the feed's history."),
    "feed_staleness_seconds": ("staleness_seconds", "Time since the API server was last heard."),
    "lagging_watchers": ("lagging_watchers", "Watchers that are behind the feed."),
    "watcher_max_lag_events": ("max_lag_events", "Changes that the slowest watcher has to read."),
}
_TRAFFIC_COUNTERS = {
    "events_received": ("events_in", "Events received from the API server."),
    "events_sent": ("events_out", "Events sent to watchers from the cache."),
    "sent_bytes": ("bytes_out", "Bytes sent to clients from the cache."),
    "filtered_bytes": ("bytes_filtered", "Bytes of events that filters kept from watchers."),
}
_LAG_SAMPLE_SECONDS = 0.25


@dataclass(eq=False)
class Health(Collector):
    pool: Pool
    watches: Watches
    observer: Observer | ShardSets
    _advising: asyncio.Lock = field(default_factory=asyncio.Lock)

    def application(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/livez", self._livez)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_get("/statusz", self._statusz)
        app.router.add_get("/advicez", self._advicez)
        return app

    def collect(self) -> Iterator[Metric]:
        state = self._report()
        yield GaugeMetricFamily("shardwatch_feeds", "Running feeds.", len(state.feeds))
        yield GaugeMetricFamily(
            "shardwatch_tasks", "Tasks on the event loop.", len(asyncio.all_tasks())
        )
        watchers = _gauge("watchers", "Open watches of clients.", "resource", "route")
        for each in state.watchers:
            watchers.add_metric([each.resource, each.route], each.count)
        yield watchers
        for name, (attribute, description) in _FEED_GAUGES.items():
            gauge = _gauge(name, description, "resource", "version", "encoding")
            for feed in state.feeds:
                labels = [feed.resource, feed.version, feed.encoding]
                gauge.add_metric(labels, getattr(feed, attribute))
            yield gauge
        for name, (attribute, description) in _TRAFFIC_COUNTERS.items():
            counter = CounterMetricFamily(f"shardwatch_{name}", description, labels=["resource"])
            for resource, traffic in self.pool.traffic.items():
                counter.add_metric([resource], getattr(traffic, attribute))
            yield counter
        yield from _shard_set_metrics(state.shard_sets)
        yield from _declared_set_metrics(state.declared_sets)

    def _report(self) -> Report:
        if isinstance(self.observer, ShardSets):
            return report(self.pool, self.watches, self.observer)
        state = report(self.pool, self.watches, self.observer.shard_sets)
        state.declared_sets = self.observer.declared_sets()
        return state

    async def _metrics(self, _: web.Request) -> web.Response:
        body = generate_latest(metrics.REGISTRY) + generate_latest(self)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _livez(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self, _: web.Request) -> web.Response:
        # An absent API server is no reason: it would take every replica out at once.
        if self.watches.draining:
            return web.Response(status=503, text="shutting down\n")
        return web.Response(text="ok\n")

    async def _statusz(self, _: web.Request) -> web.Response:
        body = msgspec.json.encode(self._report())
        return web.Response(body=body, content_type=JSON)

    async def _advicez(self, request: web.Request) -> web.Response:
        if isinstance(self.observer, ShardSets):
            raise web.HTTPNotFound
        view = request.query.get("view", "")
        try:
            seconds = min(float(request.query.get("seconds", "inf")), REMEMBER_SECONDS)
        except ValueError:
            return web.Response(status=422, text="seconds must be a number")
        async with self._advising:  # It reads every watched object, and anyone may ask.
            evidence = await self.observer.evidence(view, seconds)
        if evidence is None:
            known = ", ".join(sorted(self.observer.config().views))
            return web.Response(status=422, text=f"there is no view {view!r}; there are {known}")
        return web.Response(body=msgspec.json.encode(evidence), content_type=JSON)


async def measure_loop_lag() -> None:
    loop = asyncio.get_running_loop()
    while True:
        due = loop.time() + _LAG_SAMPLE_SECONDS
        await asyncio.sleep(_LAG_SAMPLE_SECONDS)
        metrics.LOOP_LAG.observe(max(loop.time() - due, 0))


def _shard_set_metrics(shard_sets: list[ShardSetReport]) -> Iterator[Metric]:
    names = ("resource", "view", "key")
    uncovered = _gauge("shard_uncovered_ratio", "Hash space that no client here watches.", *names)
    overlap = _gauge("shard_overlap_ratio", "Hash space that several clients here watch.", *names)
    slices = _gauge(
        "shard_slice_watchers",
        f"Mean watchers in each of {SLICES} slices of the hash space. Sum it over replicas.",
        *names,
        "slice",
    )
    for each in shard_sets:
        labels = [each.resource, each.view, each.key]
        uncovered.add_metric(labels, each.uncovered_ratio())
        overlap.add_metric(labels, each.overlap_ratio())
        for index, depth in enumerate(each.slice_depths()):
            slices.add_metric([*labels, str(index)], depth)
    yield from (uncovered, overlap, slices)


def _declared_set_metrics(declared_sets: list[DeclaredSetReport]) -> Iterator[Metric]:
    wanted = _gauge("declared_shards", "Shards that should watch, or lead.", "view", "duty")
    found = _gauge(
        "declared_shard_up",
        "1 for each declared shard that watches, or leads, through this replica.",
        *("view", "duty", "shard"),
    )
    for each in declared_sets:
        for duty, indexes in (("watch", each.watching), ("lead", each.leading)):
            if indexes is not None:
                wanted.add_metric([each.view, duty], each.count)
                for index in indexes:
                    found.add_metric([each.view, duty, f"{index}-of-{each.count}"], 1)
    yield from (wanted, found)


def _gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"shardwatch_{name}", description, labels=labels)
