"""The metrics that are counted as things happen. `server.report` adds those read from state.

The metrics port has no authentication, so no label may hold a user's name or a selector's value.
"""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

disable_created_metrics()  # type: ignore[no-untyped-call]

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def _counter(name: str, description: str, *labels: str) -> Counter:
    return Counter(f"shardwatch_{name}", description, labels, registry=REGISTRY)


REQUESTS = _counter("requests", "Requests, by the route that answered them.", "route")
ROUTE_REASONS = _counter("route_reasons", "Requests, by route and its reason.", "route", "reason")
REFUSALS = _counter("refusals", "Requests refused before they had a route.", "code")
DROPS = _counter("watcher_drops", "Watches that the proxy ended early.", "reason")
AUTH_CACHE = _counter("auth_cache_lookups", "Lookups of cached reviews.", "review", "result")
FEED_LOADS = _counter("feed_loads", "Lists that filled a feed.", "resource")
FEED_ERRORS = _counter("feed_errors", "Upstream failures that a feed met.", "resource", "code")
PROBES = _counter("probes", "Requests for the cluster's current revision.", "resource")
UPSTREAM_READS = _counter(
    "upstream_reads", "Shared lists that answered consistent reads for a feed.", "resource"
)
REPLAYS = _counter("replays", "Watches resumed from before a feed's history.", "resource")
LEASE_REFUSALS = _counter(
    "lease_refusals", "Writes refused because another set of shards leads.", "view"
)
UNLISTED_LEASES = _counter(
    "unlisted_leases", "Leases that several shards share, as the view does not list them.", "view"
)
LOOP_LAG = Histogram(
    "shardwatch_event_loop_lag_seconds",
    "How late a timer ran.",
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5),
    registry=REGISTRY,
)

for _route in ("cache", "relay", "forward"):
    REQUESTS.labels(_route)
