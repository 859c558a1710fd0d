"""The start of a request's path, which may name a view or spell one out."""

import re
from collections.abc import Mapping

from proxy.filters import url_view
from proxy.filters.parameters import SelectorLimits
from proxy.filters.shard import Shard
from proxy.filters.views import MAX_NAME, View, Viewpoint, parse_member_name
from proxy.kube.status import bad_request, unavailable

_NAMED_VIEW = re.compile(
    r"/views/(?P<name>[^/]*)(?:/shards(?:/(?P<shard>[^/]*)|$)|/members(?:/(?P<member>[^/]*)|$))?"
)
_URL_VIEW = re.compile(f"{url_view.START}(?:.*?{url_view.END}(?=/|$)|.*)")
_VALID_FORMS = (
    "/views/NAME/shards/0-of-4 or /views/NAME/members/MEMBER for a view with shardBy, "
    "and /views/NAME for others"
)


def split_prefix(raw_path: str) -> tuple[str, str]:
    """Return the prefix, which may be empty, and the API server's path after it."""
    if not (match := _NAMED_VIEW.match(raw_path) or _URL_VIEW.match(raw_path)):
        return "", raw_path
    return match[0], raw_path[match.end() :] or "/"


def find_viewpoint(
    prefix: str,
    views: Mapping[str, View],
    for_members: Mapping[str, View],
    limits: SelectorLimits,
) -> Viewpoint:
    if not (match := _NAMED_VIEW.match(prefix)):
        return url_view.read_prefix(prefix, limits)
    views = views if match["member"] is None else for_members
    if match["name"] not in views:
        # Another replica may have the view, and a client would take a 404 to mean "deleted".
        raise unavailable(
            f"this replica of shardwatch has no view {match['name'][:MAX_NAME]!r} in its config"
        )
    try:
        shard = None if match["shard"] is None else Shard.parse(match["shard"])
        member = "" if match["member"] is None else parse_member_name(match["member"])
        return Viewpoint(views[match["name"]], shard, member)
    except ValueError as problem:
        raise bad_request(f"invalid view path: {problem}. Valid forms are {_VALID_FORMS}") from None
