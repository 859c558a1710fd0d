"""The document behind `shardwatch top`: what each client has read through one replica.

It names users and quotes their selectors, so it is served on the TLS port only, to callers who
have the RBAC right to `get` the non-resource URL `TOP_PATH`.
"""

from collections import Counter
from collections.abc import Iterable

import msgspec

TOP_PATH = "/shardwatch/top"


class WatchUsage(msgspec.Struct):
    """A client's open watches that ask for the same objects and are served in the same way."""

    resource: str
    namespace: str
    view: str
    """The view's path prefix, which includes the shard or the member."""
    filters: str
    """The filters in the query, spelled as in a query."""
    route: str
    reason: str
    count: int = 0
    bytes: int = 0

    @property
    def key(self) -> tuple[str, ...]:
        return self.resource, self.namespace, self.view, self.filters, self.route, self.reason


class ClientUsage(msgspec.Struct, rename="camel"):
    user: str
    program: str
    """The start of the User-Agent header."""
    bytes: int = 0
    """Sent in LISTs and watches, open and ended, after any compression."""
    events: int = 0
    """On the forward route, which decodes nothing, bookmarks count too."""
    lists: int = 0
    routes: dict[str, int] = {}
    """How many of the client's LISTs and watches took each route."""
    watches: int = 0
    """How many are open now."""
    open_watches: list[WatchUsage] = []


class UsageReport(msgspec.Struct):
    replica: str
    """A random ID, so that a replica that is reached under two addresses counts once."""
    clients: list[ClientUsage]


def add_up(usages: Iterable[ClientUsage]) -> list[ClientUsage]:
    """Merge the entries of each user and program. Those with the most bytes come first."""
    clients: dict[tuple[str, str], ClientUsage] = {}
    for each in usages:
        key = each.user, each.program
        total = clients.setdefault(key, ClientUsage(*key))
        total.bytes += each.bytes
        total.events += each.events
        total.lists += each.lists
        total.watches += each.watches
        total.routes = dict(Counter(total.routes) + Counter(each.routes))
        total.open_watches += each.open_watches
    for total in clients.values():
        total.open_watches = _add_up_watches(total.open_watches)
    return sorted(clients.values(), key=lambda each: (-each.bytes, each.user, each.program))


def _add_up_watches(usages: Iterable[WatchUsage]) -> list[WatchUsage]:
    watches: dict[tuple[str, ...], WatchUsage] = {}
    for each in usages:
        total = watches.setdefault(each.key, msgspec.structs.replace(each, count=0, bytes=0))
        total.count += each.count
        total.bytes += each.bytes
    return sorted(watches.values(), key=lambda each: (-each.bytes, each.key))
