"""Deciding who answers a LIST or WATCH, and in which format. Pure: all it knows is passed in."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from proxy.config.model import CacheSettings
from proxy.filters.filter import Filter
from proxy.filters.shard import ShardTerm
from proxy.kube.media import Format, Shape, negotiate
from proxy.kube.resource import Origin
from proxy.kube.status import ApiError, bad_request, too_many_requests
from proxy.reasons import Reason
from proxy.routes.call import Route
from proxy.routes.read import Read


@dataclass(frozen=True, slots=True)
class FeedOutlook:
    """How things stand with the feed of one resource in one encoding."""

    running: bool = False
    obstacle: Reason | None = None
    """Why none can be started."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Circumstances:
    accept: str
    settings: CacheSettings
    serves_protobuf: bool = False
    feeds: Mapping[str, FeedOutlook] = field(default_factory=dict)
    """By encoding."""
    others_listing: bool = False
    """Another consistent LIST of the resource is under way, as when informers start together."""
    ruled_out: Reason | None = None
    """What is already known to keep this request from the cache."""


@dataclass(frozen=True, slots=True)
class Plan:
    route: Route
    reason: Reason
    output: Format | None = None
    """What the proxy writes. None where the API server's own bytes are forwarded."""
    filter: Filter = field(default_factory=Filter)
    """What the proxy applies. A relay leaves field selectors to the API server."""


def plan_read(read: Read, known: Circumstances) -> Plan:
    """Raise where no route could give a correctly filtered answer."""
    wanted = read.selection.filter
    needs_cache = read.options.watch and wanted.needs_previous_state
    output = _format(read, known, protobuf=known.serves_protobuf and _suits_protobuf(read))
    feed = known.feeds.get(output.encoding if output else "", FeedOutlook())
    reason = _uncacheable(read, output, known.settings) or known.ruled_out or feed.obstacle
    if not (reason or feed.running or needs_cache):
        reason = _not_worth_a_feed(read, known)
    if not reason:
        return Plan(Route.CACHE, Reason.CACHEABLE, output, wanted)
    if needs_cache and reason.lasting and output:
        raise bad_request(
            "a watch with paused, onChange or shardBy=owner|node|label must come from the cache, "
            f"and this one cannot: {reason.explanation}"
        )
    if needs_cache and output:
        raise too_many_requests(f"no feed for {read.resource.name} can be started now: {reason}")
    if not read.filtered:
        return Plan(Route.FORWARD, reason)
    if not (relayed := _format(read, known, protobuf=False)):
        raise ApiError(406, "NotAcceptable", "filtered results are served as application/json")
    return Plan(Route.RELAY, reason, relayed, wanted.without_fields())


def _format(read: Read, known: Circumstances, *, protobuf: bool) -> Format | None:
    watch = read.options.watch
    return negotiate(known.accept, watch=watch, protobuf=protobuf, must_write=read.filtered)


def _suits_protobuf(read: Read) -> bool:
    """Of a protobuf object, only the metadata and the selectable fields are decoded."""
    resource, wanted = read.resource, read.selection.filter
    by_node = any(term.key == "node" for term in wanted.of_type(ShardTerm))
    lacks_node = by_node and not resource.node_field.numbers
    return resource.origin is Origin.BUILT_IN and not (wanted.reads_documents or lacks_node)


def _uncacheable(read: Read, output: Format | None, settings: CacheSettings) -> Reason | None:
    resource, options = read.resource, read.options
    reasons = {
        Reason.FORMAT: output is None,
        Reason.TABLE: output and output.shape is Shape.TABLE,
        Reason.AGGREGATED: resource.origin is Origin.AGGREGATED,
        Reason.NOT_WATCHABLE: not resource.watchable,
        Reason.EXPIRING: resource.name in ("events", "events.events.k8s.io"),
        Reason.NOT_PERMITTED: not settings.permits(resource.name),
        Reason.CONTINUE: options.continued,
        Reason.EXACT_VERSION: options.exact,
        Reason.OPAQUE_VERSION: options.opaque_version,
        Reason.FIELD_SELECTOR: not read.selection.complete,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _not_worth_a_feed(read: Read, known: Circumstances) -> Reason | None:
    if read.selection.filter.name:
        return Reason.SINGLE_OBJECT
    consistent_list = not read.options.watch and read.options.rv is None
    return Reason.ONE_OFF_LIST if consistent_list and not known.others_listing else None
