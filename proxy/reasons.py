"""Why a request took its route. The names are public: headers, logs and metrics carry them."""

from enum import StrEnum
from typing import Self


class Reason(StrEnum):
    explanation: str
    lasting: bool
    """Whether asking again would meet the same reason, so that a client should not retry."""

    def __new__(cls, name: str, explanation: str = "", lasting: bool = True) -> Self:
        reason = str.__new__(cls, name)
        reason._value_, reason.explanation, reason.lasting = name, explanation, lasting
        return reason

    CACHEABLE = "cacheable", "the cache can answer"
    READ_UPSTREAM = (
        "read_upstream",
        "the cache could not be shown to be current, so the proxy read the objects again",
    )

    # The request itself.
    NOT_LIST_OR_WATCH = "not_list_or_watch", "only LIST and WATCH are cached"
    TOP = "top", "it asks for the proxy's own list of clients"
    LEASE = "lease", "the view gives each shard or member its own copy of this Lease"
    WEBSOCKET = "websocket", "the connection is upgraded to another protocol"
    FORMAT = "format", "only the API server can write the format that the client asks for"
    TABLE = "table", "tables are made by the API server"
    CONTINUE = "continue", "it has a continue token"
    EXACT_VERSION = "exact_version", "it asks for the snapshot at one exact resourceVersion"
    OPAQUE_VERSION = "opaque_version", "the resourceVersion is not a number"
    SEVERAL_PAGES = "several_pages", "the answer is longer than the request's limit"
    FIELD_SELECTOR = "field_selector", "the proxy cannot evaluate this fieldSelector"

    # The caller.
    IMPERSONATION = "impersonation", "impersonated requests are left to the API server"
    NO_REVIEW = "no_review", "the proxy may not create TokenReviews and SubjectAccessReviews", False
    UNKNOWN_TOKEN = (
        "unknown_token",
        "a TokenReview does not know the token, so the API server judges it",
    )
    REVIEW_FAILED = "review_failed", "the proxy could not check the caller just now", False

    # The resource.
    NO_DISCOVERY = (
        "no_discovery",
        "the proxy could not find out what this resource is just now",
        False,
    )
    UNKNOWN_RESOURCE = "unknown_resource", "discovery does not name this resource"
    AGGREGATED = (
        "aggregated",
        "it is an aggregated API, or the proxy may not get its CustomResourceDefinition",
    )
    NOT_WATCHABLE = "not_watchable", "this resource cannot be watched"
    EXPIRING = (
        "expiring",
        "Events expire many at a time under one resourceVersion, so they are not cached",
    )
    NOT_PERMITTED = "not_permitted", "the proxy's config does not let it cache this resource"

    # The feed. None lasts: the proxy's own trouble must never look like the client's mistake.
    SINGLE_OBJECT = "single_object", "no feed runs, and one object is not worth starting one", False
    ONE_OFF_LIST = "one_off_list", "no feed runs, and one LIST is not worth starting one", False
    ONE_NAMESPACE = (
        "one_namespace",
        "no feed runs, and a few readers of single namespaces are not worth starting one",
        False,
    )
    QUIET_TYPE = (
        "quiet_type",
        "the API server gives this short answer sooner than the cache can be shown to be current",
        False,
    )
    FORBIDDEN = (
        "forbidden",
        "the proxy may not list and watch this resource in all namespaces",
        False,
    )
    UNREADABLE = "unreadable", "the proxy cannot read this resource", False
    GONE = "gone", "the API server does not serve this resource", False
    FEED_FAILING = (
        "feed_failing",
        "the proxy's own LIST or WATCH of this resource is failing",
        False,
    )
    LOW_MEMORY = "low_memory", "a feed for this resource does not fit in limits.memoryBytes", False
    FEED_LIMIT = "feed_limit", "all of limits.feeds are in use", False
    PROBE_REFUSED = "probe_refused", "the proxy could not confirm that its cache is current", False
    OTHER_ENCODING = (
        "other_encoding",
        "this resource is cached in another encoding, for other clients. Accept both JSON and "
        "protobuf, or allow a second feed with `shardwatch serve --protobuf`",
        False,
    )
    REDEFINED = "redefined", "the definition of this resource has just changed", False
    IDLE = "idle", "the feed has just stopped, as it had no clients", False
    SHUTDOWN = "shutdown", "this replica is shutting down", False
