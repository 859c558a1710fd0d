"""Deciding who answers a LIST or WATCH. Pure: all that it knows is passed in."""

from proxy.config.model import CacheSettings
from proxy.filters.filter import Filter
from proxy.filters.shard import ShardTerm
from proxy.kube.media import Shape
from proxy.kube.resource import Origin, Resource
from proxy.kube.status import ApiError, bad_request, too_many_requests
from proxy.routes.call import Read, Route

_NEVER_CACHED = {
    "impersonation": "impersonated requests are left to the API server",
    "no_review": "the proxy may not create TokenReviews and SubjectAccessReviews",
    "table": "tables are made by the API server; ask for JSON, as `kubectl get -o json` does",
    "aggregated": "it is an aggregated API, or the proxy may not get its CustomResourceDefinition",
    "not_watchable": "this resource cannot be watched",
    "expiring": "Events expire many at a time under one resourceVersion, so they are not cached",
    "not_permitted": "the proxy's config does not let it cache this resource",
    "field_selector": "the proxy cannot evaluate this fieldSelector",
    "continue": "a watch cannot have a continue token",
    "opaque_version": "the resourceVersion is not a number",
    "forbidden": "the proxy may not list and watch this resource in all namespaces",
    "unreadable": "the proxy cannot read this resource",
    "gone": "the API server does not serve this resource",
}


def choose_route(
    read: Read, *, settings: CacheSettings, obstacle: str, feed_wanted: bool
) -> tuple[Route, str]:
    """Return the route and its reason, or raise where no route could filter correctly.

    `obstacle` is anything that the caller already knows to rule the cache out. `feed_wanted` is
    whether a feed runs, or is worth starting for the sake of other requests.
    """
    options, wanted = read.options, read.selection.filter
    needs_cache = options.watch and wanted.needs_previous_state
    reason = _uncacheable(read, settings) or obstacle
    if not (reason or feed_wanted or needs_cache):
        if wanted.name:
            reason = "single_object"
        elif not options.watch and options.rv is None:
            reason = "one_off_list"
    if not reason:
        return Route.CACHE, "cacheable"
    if needs_cache and reason in _NEVER_CACHED:
        raise bad_request(
            "a watch with paused, onChange or shardBy=owner|node|label must come from the cache, "
            f"and this one cannot: {_NEVER_CACHED[reason]}"
        )
    if needs_cache:
        raise too_many_requests(f"no feed for {read.resource.name} can be started now: {reason}")
    if not read.filtered:
        return Route.FORWARD, reason
    if not read.output:
        raise ApiError(406, "NotAcceptable", "filtered results are served as application/json")
    return Route.RELAY, reason


def suits_protobuf(resource: Resource, wanted: Filter) -> bool:
    """Of a protobuf object, only the metadata and the selectable fields are decoded."""
    by_node = any(term.key == "node" for term in wanted.of_type(ShardTerm))
    lacks_node = by_node and not resource.fields[0].numbers
    return resource.origin is Origin.BUILT_IN and not (wanted.reads_documents or lacks_node)


def _uncacheable(read: Read, settings: CacheSettings) -> str:
    resource, options = read.resource, read.options
    reasons = {
        "format": read.output is None,
        "table": read.output and read.output.shape is Shape.TABLE,
        "aggregated": resource.origin is Origin.AGGREGATED,
        "not_watchable": not resource.watchable,
        "expiring": resource.name in ("events", "events.events.k8s.io"),
        "not_permitted": not settings.permits(resource.name),
        "continue": options.continued,
        "exact_version": options.exact,
        "opaque_version": options.opaque_version,
        "field_selector": not read.selection.complete,
    }
    return next((reason for reason, applies in reasons.items() if applies), "")
