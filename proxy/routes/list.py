"""A LIST from the cache."""

import asyncio

from aiohttp import web

from proxy.feeds.pool import PooledFeed
from proxy.filters.filter import Filter
from proxy.kube.media import Format
from proxy.kube.record import Record
from proxy.reasons import Reason
from proxy.routes.call import Call
from proxy.routes.read import Read
from proxy.routes.stream import Stream
from proxy.wire.codec import ListMeta
from proxy.wire.formats import writer_for

_RECORDS_A_TURN = 500


async def serve_list(
    call: Call, read: Read, output: Format, pooled: PooledFeed
) -> web.StreamResponse | Reason:
    """Answer what fits one page. Longer lists are paged by the API server, for any replica."""
    feed, wanted, limit = pooled.feed, read.selection.filter, read.options.limit
    # Find out before paying for freshness.
    if limit and len(await select(wanted, feed.cache.store.candidates(wanted), limit)) > limit:
        return Reason.SEVERAL_PAGES
    snapshot = await pooled.freshness.snapshot(
        read.selection, read.options.rv, arrived=call.arrived
    )
    records = await select(wanted, snapshot.candidates, limit)
    if limit and len(records) > limit:
        return Reason.SEVERAL_PAGES
    meta = ListMeta(str(snapshot.rv), shard_selector=wanted.shard_selector)
    stream = Stream(call, output.content_type(watch=False), read.supervisor)
    if read.supervisor:
        read.supervisor.listed(snapshot.rv)
    await stream.begin(feed.source.warnings)
    await stream.write_all(writer_for(read.resource, output).list(meta, records))
    feed.cache.traffic.bytes_out += stream.bytes
    return stream.response


async def select(wanted: Filter, candidates: list[Record], limit: int = 0) -> list[Record]:
    """Filter a snapshot without stalling the event loop. Stop once there are more than `limit`."""
    selected: list[Record] = []
    for start in range(0, len(candidates), _RECORDS_A_TURN):
        if start:
            await asyncio.sleep(0)
        selected += wanted.select(candidates[start : start + _RECORDS_A_TURN])
        if limit and len(selected) > limit:
            break
    return selected
