"""The metrics that are read from a replica's state at each scrape."""

import asyncio
from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from hashring import coverage
from proxy.feeds.pool import Pool
from proxy.members.core.state import Phase
from proxy.observe.advice.objections import harm_done
from proxy.observe.report import SLICES, DeclaredSetReport, Report, ShardSetReport

_FEED_GAUGES = {
    "feed_ready": ("ready", "Whether the feed has loaded and can serve."),
    "feed_objects": ("objects", "Objects in the feed's store."),
    "feed_bytes": ("bytes", "The size of those objects."),
    "feed_history_bytes": ("history_bytes", "The size of the feed's history."),
    "feed_staleness_seconds": ("staleness_seconds", "Time since the API server was last heard."),
    "lagging_watchers": ("lagging_watchers", "Watchers that are behind the feed."),
    "watcher_max_lag_events": ("max_lag_events", "Changes that the slowest watcher has to read."),
}
_TRAFFIC_COUNTERS = {
    "events_received": ("events_in", "Events received from the API server."),
    "events_sent": ("events_out", "Events sent to watchers from the cache."),
    "sent_bytes": ("bytes_out", "Bytes sent to clients from the cache."),
    "filtered_bytes": ("bytes_filtered", "Bytes that filters kept out of LISTs and watches."),
}


def replica_metrics(state: Report, pool: Pool) -> Iterator[Metric]:
    for name, description, value in (
        ("feeds", "Running feeds.", len(state.feeds)),
        ("tasks", "Tasks on the event loop.", len(asyncio.all_tasks())),
        ("memory_limit_bytes", "What the replica keeps its memory under, or 0.", pool.memory.limit),
    ):
        yield GaugeMetricFamily(f"shardwatch_{name}", description, value)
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
        for resource, traffic in pool.traffic.items():
            counter.add_metric([resource], getattr(traffic, attribute))
        yield counter


def sharding_metrics(state: Report) -> Iterator[Metric]:
    yield from _shard_set_metrics(state.shard_sets)
    yield from _declared_set_metrics(state.declared_sets)
    harm = _gauge("harm_seen", "1 for each harm that shards have done recently.", "view", "kind")
    for view, kind in {(each.view, h.kind) for each in state.conduct for h in harm_done(each)}:
        harm.add_metric([view, kind], 1)
    yield harm
    yield from _ring_metrics(state)


def _ring_metrics(state: Report) -> Iterator[Metric]:
    """Every replica reports each ring, so take the `max` over replicas."""
    coordinating = _gauge("coordinator", "Whether this replica plans the members' shares.", "view")
    members = _gauge("members", "Members in each phase.", "view", "phase")
    unowned = _gauge("ring_unowned_ratio", "Hash space in which no member may write.", "view")
    moving = _gauge("handover_seconds", "The age of the oldest handover, or 0.", "view", "handover")
    blind = _gauge("blind_members", "Members whose watches hang on a dead replica.", "view")
    objects = _gauge("member_objects", "Cached objects in a member's ranges.", "view", "member")
    space = _gauge("member_space_ratio", "A member's part of the hash space.", "view", "member")
    coordinated = {ring.view for ring in state.rings if ring.plans}
    for view in sorted({*state.member_views, *coordinated}):
        coordinating.add_metric([view], view in coordinated)
    for ring in state.rings:
        phases = Counter(each.phase for each in ring.members)
        for phase in Phase:
            members.add_metric([ring.view, phase], phases[phase])
        unowned.add_metric([ring.view], ring.unowned_ratio)
        blind.add_metric([ring.view], sum(each.blind for each in ring.members))
        oldest = max((each.handover_seconds for each in ring.members), default=0)
        moving.add_metric([ring.view, ring.handover], oldest)
        for each in ring.members:
            objects.add_metric([ring.view, each.name], each.objects)
            space.add_metric([ring.view, each.name], coverage(span.hashes for span in each.ranges))
    yield from (coordinating, members, unowned, moving, blind, objects, space)


def _shard_set_metrics(shard_sets: list[ShardSetReport]) -> Iterator[Metric]:
    names = ("resource", "view", "key", "user_digest")
    uncovered = _gauge("shard_uncovered_ratio", "Hash space that no client here watches.", *names)
    overlap = _gauge("shard_overlap_ratio", "Hash space that several clients here watch.", *names)
    slices = _gauge(
        "shard_slice_watchers",
        f"Mean watchers in each of {SLICES} slices of the hash space. Sum it over replicas.",
        *names,
        "slice",
    )
    for each in shard_sets:
        labels = [each.resource, each.view, each.key, each.user_digest]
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
