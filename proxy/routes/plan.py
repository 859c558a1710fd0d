"""Deciding who answers a LIST or WATCH, and in which format. Pure: all it knows is passed in."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from proxy.config.model import CacheSettings
from proxy.filters.filter import Filter
from proxy.filters.shard import ShardTerm
from proxy.kube.media import PROTOBUF, Format, Shape, negotiate
from proxy.kube.resource import Origin
from proxy.kube.status import ApiError, bad_request, too_many_requests, unavailable
from proxy.reasons import Reason
from proxy.routes.call import Route
from proxy.routes.read import Read

_API_SERVER_MAY_OBJECT = (Reason.NO_REVIEW, Reason.REVIEW_FAILED, Reason.UNKNOWN_TOKEN, Reason.GONE)
"""With these reasons the API server may have a better answer than ours: 401, 403 or 404."""
_NAMESPACE_READS_FOR_A_FEED = 4
"""This many open reads of single namespaces are worth loading a large type in all namespaces."""


@dataclass(frozen=True, slots=True)
class FeedOutlook:
    """The state of one resource's feed in one encoding."""

    running: bool = False
    obstacle: Reason | None = None
    """Why this request can neither use the feed nor start it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Circumstances:
    accept: str
    settings: CacheSettings
    feeds: Mapping[str, FeedOutlook] = field(default_factory=dict)
    """By encoding."""
    others_listing: bool = False
    """Another consistent LIST of the resource is under way, as when informers start together."""
    namespace_reads: int = 0
    """How many other reads of single namespaces the API server is answering, for lack of a feed."""
    known_small: bool = False
    """The type has been counted, and is so small that any reader is worth a feed."""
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
    settles: bool = False
    """The client prefers protobuf, and gets JSON only because the feed is in JSON."""
    refusal: ApiError | None = None
    """The answer, unless the API server refuses the caller first, as with a 403 or a 404."""


def plan_read(read: Read, known: Circumstances) -> Plan:
    """Raise where no route could give a correctly filtered answer."""
    wanted = read.selection.filter
    needs_cache = read.options.watch and wanted.needs_previous_state
    best = output = _format(read, known, protobuf=_suits_protobuf(read))
    in_json = _format(read, known, protobuf=False)
    no_protobuf = known.feeds.get(PROTOBUF, FeedOutlook()).obstacle
    if no_protobuf in (Reason.OTHER_ENCODING, Reason.UNREADABLE):
        output = in_json or best
    feed = known.feeds.get(output.encoding if output else "", FeedOutlook())
    reason = read.undiscovered or _uncacheable(read, output, known.settings)
    reason = reason or known.ruled_out or feed.obstacle
    if not (reason or feed.running or needs_cache):
        reason = _not_worth_a_feed(read, known)
    if not reason:
        return Plan(Route.CACHE, Reason.CACHEABLE, output, wanted, settles=output != best)
    if not read.filtered:
        improves = best and (best.drops_managed_fields or _gets_a_wrong_token(read))
        if improves and _is_readable(read, no_protobuf):
            return Plan(Route.RELAY, reason, best, wanted.without_fields())
        return Plan(Route.FORWARD, reason)
    if read.undiscovered and (read.options.watch or not read.selection.namespace):
        # A filter must know whether the type has namespaces, and a watch what its kind is.
        problem = f"shardwatch cannot filter {read.resource.name}: {reason.explanation}"
        return Plan(Route.RELAY, reason, refusal=unavailable(problem))
    if needs_cache and output and not _relay_can_follow_moves(read, reason):
        refusal = _needs_the_cache(read, reason)
        if reason in _API_SERVER_MAY_OBJECT:
            return Plan(Route.RELAY, reason, refusal=refusal)
        raise refusal
    if not (relayed := in_json or best if no_protobuf is Reason.UNREADABLE else best):
        raise ApiError(
            406,
            "NotAcceptable",
            "filtered results are served as application/json. Built-in types are served as "
            "protobuf too, unless paused or onChange applies",
        )
    return Plan(Route.RELAY, reason, relayed, wanted.without_fields())


def _gets_a_wrong_token(read: Read) -> bool:
    """Whether the API server's continue token would skip objects: see `paging.with_namespace`."""
    is_paged = read.options.limit and not read.options.watch
    return bool(is_paged and read.selection.filter.namespace and not read.selection.namespace)


def _is_readable(read: Read, no_protobuf: Reason | None) -> bool:
    """A read with no filter is not worth the risk that its relay fails."""
    return read.resource.origin is not Origin.AGGREGATED and no_protobuf is not Reason.UNREADABLE


def _relay_can_follow_moves(read: Read, reason: Reason) -> bool:
    """A relay can do without the cache, at the cost of a LIST at an exact RV for each watch.

    While the cache is only in trouble, those LISTs would all fall on the API server at once. So
    they are spent where the cache would never answer, and for members, which must go on working.
    """
    resource = read.resource
    ordered = resource.origin is not Origin.AGGREGATED and not read.options.opaque_version
    if read.of_member and reason is Reason.EXPIRING:
        return False  # Events get no bookmarks, so a member's watch could not be caught up.
    return ordered and resource.watchable and (reason.lasting or read.of_member)


def _needs_the_cache(read: Read, reason: Reason) -> ApiError:
    """Return 400 only if a retry cannot succeed, since controllers give up on a 400. Else 429."""
    message = (
        "a watch with paused, onChange or shardBy=owner|node|label must come from the cache, "
        f"and this one cannot: {reason.explanation} ({reason})"
    )
    lacks_right = reason is Reason.AGGREGATED and read.resource.definition_refused
    own_trouble = lacks_right or not reason.lasting
    return too_many_requests(message) if own_trouble else bad_request(message)


def _format(read: Read, known: Circumstances, *, protobuf: bool) -> Format | None:
    watch = read.options.watch
    output = negotiate(known.accept, watch=watch, protobuf=protobuf, must_write=read.filtered)
    if output and read.selection.drops_managed_fields:
        return replace(output, drops_managed_fields=True)
    return output


def _suits_protobuf(read: Read) -> bool:
    """Filters can read only the metadata and the selectable fields of a protobuf object."""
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
        Reason.CONTINUE: options.continued and not options.token,
        Reason.EXACT_VERSION: options.exact,
        Reason.OPAQUE_VERSION: options.opaque_version,
        Reason.FIELD_SELECTOR: not read.selection.complete,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _not_worth_a_feed(read: Read, known: Circumstances) -> Reason | None:
    if read.options.continued:
        return Reason.CONTINUE  # A new feed's history would start after the token's snapshot.
    if read.selection.filter.name:
        return Reason.SINGLE_OBJECT
    if read.of_member:  # A member's LIST is an informer's, and its handovers need the cache.
        return None
    if not read.options.watch and read.options.rv is None and not known.others_listing:
        return Reason.ONE_OFF_LIST
    wanted = read.selection.filter
    few = known.namespace_reads + 1 < _NAMESPACE_READS_FOR_A_FEED
    if wanted.namespace and few and not (known.known_small or wanted.needs_previous_state):
        return Reason.ONE_NAMESPACE
    return None
