"""The periodic self-check of a cache, like the API server's check of its own against etcd."""

import asyncio
import random

from proxy import logs, metrics
from proxy.config.model import Config
from proxy.feeds.comparison import Comparison
from proxy.feeds.feed import Feed
from proxy.feeds.memory import NoRoom
from proxy.kube.status import ApiError
from proxy.wire.codec import WireError

_WHILE_OFF_SECONDS = 60
"""How often to look whether a reload of the config has turned the checks on."""

MISMATCHES = metrics.counter(
    "feed_mismatches", "Checks that found a cache to differ from the API server.", "resource"
)
CHECKS = metrics.counter(
    "feed_checks", "Checks of a cache against the API server.", "resource", "result"
)


async def keep_verifying(feed: Feed, config: Config, one_at_a_time: asyncio.Lock) -> None:
    name = feed.source.resource.name
    MISMATCHES.labels(name)  # An alert on an increase needs a zero to start from.
    # A controller starts many feeds at once, so a random first wait spreads their checks out.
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
    name, store = feed.source.resource.name, feed.cache.store
    comparison = Comparison(feed.source, feed.cache, feed.memory)
    try:
        equal = await comparison.all_objects_match()
    except (ApiError, WireError, NoRoom) as error:
        logs.info("cannot check the cache", resource=name, error=error)
        return "skipped"
    if feed.cache.store is not store:
        return "skipped"
    if equal:
        return "equal"
    MISMATCHES.labels(name).inc()
    feed.discard_as_wrong("mismatch", compared_at=comparison.rv)
    return "different"
