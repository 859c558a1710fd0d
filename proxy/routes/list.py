"""A LIST from the cache, whole or a page at a time."""

import asyncio

from aiohttp import web

from proxy.feeds.freshness import Snapshot
from proxy.feeds.pool import PooledFeed
from proxy.filters.criteria import Selection
from proxy.filters.fields import NamespaceTerm
from proxy.filters.filter import Filter
from proxy.kube.media import Format
from proxy.kube.paging import ContinueToken
from proxy.kube.record import Record, object_key
from proxy.reasons import Reason
from proxy.routes.call import Call
from proxy.routes.read import Read
from proxy.routes.stream import Stream
from proxy.wire.codec import ListMeta
from proxy.wire.formats import writer_for

_RECORDS_A_TURN = 512
_IN_FLIGHT_SECONDS = 0.02
"""Another replica's token may name an event that is still on its way to this one."""


async def serve_list(
    call: Call, read: Read, output: Format, pooled: PooledFeed
) -> web.StreamResponse | Reason:
    """Return the response, or why the API server must give this page."""
    snapshot = await _snapshot(call, read, pooled)
    if not snapshot:
        return Reason.CONTINUE
    selection, limit = read.selection, read.options.limit
    records = await _select(selection.filter, snapshot.candidates, limit)
    meta = ListMeta(str(snapshot.rv), shard_selector=selection.filter.shard_selector)
    if limit and len(records) > limit:
        del records[limit:]
        last = records[-1]
        meta.next_page = str(
            ContinueToken(snapshot.rv, last.name if selection.namespace else last.key)
        )
        if _selects_all(selection):
            meta.remaining = len(snapshot.candidates) - limit
    if read.supervisor:
        read.supervisor.listed(snapshot.rv)
    del snapshot  # A client that reads slowly should pin only what it is sent.
    stream = Stream(call, output.content_type(watch=False), read.supervisor)
    await stream.begin(pooled.feed.source.warnings)
    await stream.write_all(writer_for(read.resource, output).list(meta, records))
    pooled.feed.cache.traffic.bytes_out += stream.bytes
    return stream.response


async def _snapshot(call: Call, read: Read, pooled: PooledFeed) -> Snapshot | None:
    """Return what is left of the snapshot that the request names, if the history still has it."""
    feed, options, selection = pooled.feed, read.options, read.selection
    if not (token := options.token):
        return await pooled.freshness.snapshot(
            selection, options.rv, arrived=call.arrived, paged=bool(options.limit)
        )
    if not (await feed.reach(token.rv, seconds=_IN_FLIGHT_SECONDS) and feed.ready):
        return None
    after_key = object_key(selection.namespace, token.last_key)
    candidates = feed.cache.snapshot_at(token.rv, selection.filter, after_key)
    return None if candidates is None else Snapshot(candidates, token.rv)


def _selects_all(selection: Selection) -> bool:
    """Only then does the API server count what the later pages hold."""
    terms = selection.filter.terms
    return not selection.selectors and all(isinstance(term, NamespaceTerm) for term in terms)


async def _select(wanted: Filter, candidates: list[Record], limit: int) -> list[Record]:
    """Filter a snapshot without stalling the event loop. Stop once there are more than `limit`."""
    selected: list[Record] = []
    for start in range(0, len(candidates), _RECORDS_A_TURN):
        if start:
            await asyncio.sleep(0)
        selected += wanted.select(candidates[start : start + _RECORDS_A_TURN])
        if limit and len(selected) > limit:
            break
    return selected
