"""Checking a cache against the API server, as the API server checks its own against etcd.

Both sides are taken at one resourceVersion, so writes during a check cannot make them differ.
"""

import asyncio
import random
from collections.abc import Iterable
from dataclasses import dataclass

from proxy import logs, metrics
from proxy.config.model import Config
from proxy.feeds.feed import Feed
from proxy.feeds.listing import Listing
from proxy.feeds.memory import NoRoom
from proxy.filters.filter import Filter
from proxy.kube.record import Record
from proxy.kube.status import ApiError
from proxy.upstream.reading import exactly
from proxy.wire.codec import WireError

_RECORDS_A_TURN = 5000
_WHILE_OFF_SECONDS = 60
"""A reload of the config may turn the checks on."""

MISMATCHES = metrics.counter(
    "feed_mismatches", "Checks that found a cache to differ from the API server.", "resource"
)
CHECKS = metrics.counter(
    "feed_checks", "Checks of a cache against the API server.", "resource", "result"
)


@dataclass(slots=True)
class _Digest:
    """Of a set of keys and RVs, in any order. It is never compared outside this process."""

    objects: int = 0
    hashes: int = 0

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            self.objects += 1
            self.hashes += hash(f"{record.key} {record.version}")


async def keep_verifying(feed: Feed, config: Config, one_at_a_time: asyncio.Lock) -> None:
    name = feed.source.resource.name
    MISMATCHES.labels(name)  # An alert on an increase needs a zero to start from.
    # Feeds start together when a controller does, so each takes a place of its own in the cycle.
    share = random.uniform(0.1, 1)
    while True:
        await asyncio.sleep(share * config.cache.verify_interval or _WHILE_OFF_SECONDS)
        if config.cache.verify_interval:
            async with one_at_a_time:
                CHECKS.labels(name, await verify(feed)).inc()
            share = 1


async def verify(feed: Feed) -> str:
    """Return `equal`, `different` or `skipped`. A cache that differs is loaded again."""
    if not feed.ready:
        return "skipped"
    name, store, rv = feed.source.resource.name, feed.cache.store, feed.cache.rv
    ours, theirs = await _digest_of(store.candidates(Filter())), _Digest()
    listing = Listing(feed.source, feed.memory, "", exactly(rv), metadata_only=True)
    try:
        async for records in listing.pages():
            theirs.add(records)
    except (ApiError, WireError, NoRoom) as error:
        logs.info("cannot check the cache", resource=name, error=error)
        return "skipped"
    if listing.rv != rv or feed.cache.store is not store:
        return "skipped"
    if ours == theirs:
        return "equal"
    MISMATCHES.labels(name).inc()
    logs.warning(
        "the cache differs from the API server",
        resource=name,
        resourceVersion=rv,
        cached=ours.objects,
        listed=theirs.objects,
    )
    feed.replays.discard(wrong_until=feed.cache.rv)
    feed.load_again("mismatch", "shardwatch found its cache to be wrong; list again")
    return "different"


async def _digest_of(records: list[Record]) -> _Digest:
    digest = _Digest()
    for start in range(0, len(records), _RECORDS_A_TURN):
        digest.add(records[start : start + _RECORDS_A_TURN])
        await asyncio.sleep(0)
    return digest
