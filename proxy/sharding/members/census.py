"""Counting a view's objects by their hash, and learning which types own which, from the feeds."""

import asyncio
from collections import Counter
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from hashring import SPACE, HashRange
from proxy.config.model import Config
from proxy.feeds.feed import Feed, NoFeed
from proxy.feeds.pool import Pool
from proxy.filters.criteria import combine
from proxy.filters.views import UNSHARDED, View, Viewpoint
from proxy.kube.media import JSON
from proxy.kube.status import ApiError
from proxy.upstream.discovery import Discovery

_MOST_POINTS = 4096
"""Beyond this, neighbouring hashes are counted together, so that a plan takes milliseconds."""
_RECORDS_A_TURN = 1000
_LOAD_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Count:
    weights: dict[int, int]
    owned_by: set[tuple[str, str]]
    """Pairs of a dependent's resource and its owner's."""


@dataclass(frozen=True, slots=True)
class Census:
    pool: Pool
    discovery: Discovery
    config: Config

    async def take(self, view: View, watched: Collection[str], *, for_a_plan: bool) -> Count:
        """Count the types that members watch. A type that is not cached cannot be counted."""
        feeds = self._feeds(watched)
        with ExitStack() as held:
            if for_a_plan and not feeds:
                # By restart, the first plan is made before anyone watches.
                feeds = await self._named_by(view, held)
            return await self._count(view, feeds)

    def _feeds(self, names: Collection[str]) -> dict[str, Feed]:
        ready = (pooled.feed for pooled in self.pool if pooled.feed.ready)
        return {f.source.resource.name: f for f in ready if f.source.resource.name in names}

    async def _named_by(self, view: View, held: ExitStack) -> dict[str, Feed]:
        rules = (view.rule_for(rule.pattern) for rule in view.rules if "*" not in rule.pattern)
        names = {rule.pattern for rule in rules if rule.shard_by not in (None, UNSHARDED)}
        for name in filter(self.config.cache.permits, names - self._feeds(names).keys()):
            with suppress(ApiError, NoFeed, TimeoutError):
                async with asyncio.timeout(_LOAD_SECONDS):
                    resource = await self.discovery.find_by_name(name)
                    if resource and resource.watchable and not self.pool.obstacle(resource, JSON):
                        pooled = held.enter_context(self.pool.hold(resource, JSON, seed=0))
                        await pooled.feed.wait_until_ready()
        return self._feeds(names)

    async def _count(self, view: View, feeds: dict[str, Feed]) -> Count:
        weights: Counter[int] = Counter()
        uids: dict[str, set[str]] = {}
        owners: dict[str, set[str]] = {}
        everything = Viewpoint(view, member="all", ranges=(HashRange(0, SPACE),))
        for name, feed in feeds.items():
            resource = feed.source.resource
            if not (term := view.shard_term(resource, ())):
                continue
            criteria = replace(everything.criteria(resource), paused="")
            visible = combine([criteria], resource=resource, namespace="", pause_rules=()).filter
            records = feed.cache.store.candidates(visible)
            for start in range(0, len(records), _RECORDS_A_TURN):
                some = visible.select(records[start : start + _RECORDS_A_TURN])
                weights.update(term.hash(each) for each in some if not term.shares(each))
                uids.setdefault(name, set()).update(each.uid for each in some)
                owners.setdefault(name, set()).update(each.owner for each in some)
                await asyncio.sleep(0)
        owned_by = {(a, b) for a in owners for b in uids if not owners[a].isdisjoint(uids[b])}
        return Count(_coarse(weights), owned_by)


def _coarse(weights: Counter[int]) -> dict[int, int]:
    """Move the light hashes of each narrow slice onto one of them. Heavy ones keep their place."""
    if len(weights) <= _MOST_POINTS:
        return dict(weights)
    heavy, width = weights.total() / _MOST_POINTS, SPACE // _MOST_POINTS
    first_in_slice: dict[int, int] = {}
    coarse: Counter[int] = Counter()
    for point, count in weights.items():
        coarse[point if count > heavy else first_in_slice.setdefault(point // width, point)] += (
            count
        )
    return dict(coarse)
