"""A LIST from the cache, whole or a page at a time."""

from bisect import bisect_right
from operator import attrgetter
from sys import maxsize

from aiohttp import web

from proxy.cache.group import Traffic
from proxy.cache.past import count_at, stretch_at
from proxy.feeds.feed import Feed
from proxy.feeds.pooled import PooledFeed
from proxy.feeds.readiness import NoFeed
from proxy.filters.criteria import Selection
from proxy.filters.fields import NamespaceTerm
from proxy.filters.filter import Filter
from proxy.kube.media import Format
from proxy.kube.paging import ContinueToken
from proxy.kube.record import Record, object_key
from proxy.reasons import Reason
from proxy.routes.call import Call, Route
from proxy.routes.list_body import ListBody
from proxy.routes.read import Read
from proxy.waiting import give_way
from proxy.wire.codec import ListMeta
from proxy.wire.formats import writer_for

_SHORTEST_LATER_STRETCH = 512
_IN_FLIGHT_SECONDS = 0.02
"""Another replica's token may name an event that is still on its way to this one."""

_key = attrgetter("key")

_Found = tuple[int, list[Record], int]
"""The RV, the matches up to at least one past the limit, and the number of candidates."""


async def serve_list(
    call: Call, read: Read, output: Format, pooled: PooledFeed
) -> web.StreamResponse:
    """Answer from the cache. Raise NoFeed if only the API server can give this page."""
    selection, limit = read.selection, read.options.limit or maxsize
    if token := read.options.token:
        rv, records, count = await _later_page(pooled.feed, selection, token, limit)
    else:
        rv, records, count = await _first_page(call, read, pooled, limit)
    meta = ListMeta(str(rv), shard_selector=selection.filter.shard_selector)
    if len(records) > limit:
        del records[limit:]
        last = records[-1]
        meta.next_page = str(ContinueToken(rv, last.name if selection.namespace else last.key))
        if _selects_all(selection):
            meta.remaining = count - limit
    if read.supervisor:
        read.supervisor.listed(rv)
    body = ListBody(call, output)
    body.warnings = pooled.feed.source.warnings
    await body.write(writer_for(read.resource, output).list(meta, records))
    pooled.feed.cache.traffic.bytes_out += body.bytes
    return await body.finish()


async def _first_page(call: Call, read: Read, pooled: PooledFeed, limit: int) -> _Found:
    snapshot = await pooled.freshness.snapshot(
        read.selection,
        read.options.rv,
        arrived=call.arrived,
        paged=bool(read.options.limit),
        may_pass_on=not read.of_member,
    )
    call.note_route(Route.CACHE, snapshot.reason)
    records = await _select(
        read.selection.filter, snapshot.candidates, limit, pooled.feed.cache.traffic
    )
    return snapshot.rv, records, len(snapshot.candidates)


async def _later_page(feed: Feed, selection: Selection, token: ContinueToken, limit: int) -> _Found:
    """Read the token's snapshot in stretches that double in length, until the page is full."""
    await feed.reach(token.rv, seconds=_IN_FLIGHT_SECONDS)
    key: str | None = object_key(selection.namespace, token.last_key)
    records: list[Record] = []
    size, count = limit + 1, 0
    while key is not None and len(records) <= limit:
        stretch = feed.ready and stretch_at(feed.cache, token.rv, selection.filter, key, size)
        if not stretch:
            raise NoFeed(Reason.CONTINUE)
        if _selects_all(selection):
            count = count or count_at(feed.cache, token.rv, selection.namespace, key)
        room = limit - len(records)
        records += await _select(selection.filter, stretch.candidates, room, feed.cache.traffic)
        key, size = stretch.last_key, max(2 * size, _SHORTEST_LATER_STRETCH)
    return token.rv, records, count


def _selects_all(selection: Selection) -> bool:
    """The API server gives `remainingItemCount` only for a LIST without selectors."""
    terms = selection.filter.terms
    return not selection.selectors and all(isinstance(term, NamespaceTerm) for term in terms)


async def _select(
    wanted: Filter, candidates: list[Record], limit: int, traffic: Traffic
) -> list[Record]:
    """Filter a snapshot without stalling the event loop. Stop once there are more than `limit`."""
    selected: list[Record] = []
    step = wanted.records_a_turn
    for start in range(0, len(candidates), step):
        if start:
            await give_way()
        examined = candidates[start : start + step]
        matches, room = wanted.select(examined), limit - len(selected)
        selected += matches
        if len(matches) > room:  # The next page examines, and counts, what follows this page's end.
            end = bisect_right(examined, matches[room - 1].key, key=_key) if room else 0
            traffic.count_filtered(examined[:end], matches[:room])
            break
        traffic.count_filtered(examined, matches)
    return selected
