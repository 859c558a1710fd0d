"""The metrics that are counted as things happen. `observe` adds those read from state.

The metrics port has no authentication, so no label may hold a user's name or a selector's value.
"""

from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

disable_created_metrics()  # type: ignore[no-untyped-call]

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def counter(name: str, description: str, *labels: str) -> Counter:
    return Counter(f"shardwatch_{name}", description, labels, registry=REGISTRY)


REFUSALS = counter("refusals", "Requests refused before they had a route.", "code")
DROPS = counter("watcher_drops", "Watches that the proxy ended early.", "reason")
AUTH_CACHE = counter("auth_cache_lookups", "Lookups of cached reviews.", "review", "result")
FEED_LOADS = counter("feed_loads", "Lists that filled a feed.", "resource")
FEED_ERRORS = counter("feed_errors", "Upstream failures that a feed met.", "resource", "code")
PROBES = counter("probes", "Requests for the cluster's current revision.", "resource")
UPSTREAM_READS = counter(
    "upstream_reads", "Shared lists that answered consistent reads for a feed.", "resource"
)
REPLAYS = counter("replays", "Watches resumed from before a feed's history.", "resource")
LEASE_REFUSALS = counter(
    "lease_refusals", "Writes refused because another set of shards leads.", "view"
)
UNLISTED_LEASES = counter(
    "unlisted_leases", "Leases that several shards share, as the view does not list them.", "view"
)
LOOP_LAG = Histogram(
    "shardwatch_event_loop_lag_seconds",
    "How late a timer ran.",
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5),
    registry=REGISTRY,
)

ROUTED = defaultdict[tuple[str, str], int](int)
"""Requests by route and reason, in a dictionary as it is counted for every request."""


class _Routes(Collector):
    def collect(self) -> Iterator[CounterMetricFamily]:
        routes = CounterMetricFamily(
            "shardwatch_requests", "Requests, by the route that answered them.", labels=["route"]
        )
        for route in ("cache", "relay", "forward"):
            routes.add_metric([route], sum(n for key, n in ROUTED.items() if key[0] == route))
        reasons = CounterMetricFamily(
            "shardwatch_route_reasons",
            "Requests, by route and its reason.",
            labels=["route", "reason"],
        )
        for key, count in ROUTED.items():
            reasons.add_metric(key, count)
        yield from (routes, reasons)


REGISTRY.register(_Routes())
