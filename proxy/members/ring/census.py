"""Counting a view's objects by their hash, from the feeds."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from hashring import SPACE
from proxy.config.model import Config
from proxy.feeds.feed import Feed
from proxy.feeds.pool import Pool
from proxy.feeds.readiness import NoFeed
from proxy.filters.criteria import combine
from proxy.filters.views import UNSHARDED, View, Viewpoint
from proxy.kube.status import ApiError
from proxy.members.core import durations
from proxy.members.core.state import EVERYTHING
from proxy.upstream.discovery import Discovery
from proxy.waiting import shared_task

_MOST_POINTS = 4096
"""Beyond this, neighbouring hashes are counted together, so that a cut takes milliseconds."""
_RECORDS_A_TURN = 1000
_SHARE_OF_TIME = 0.02
"""The most of the event loop's time that routine counting may take."""


Scope = tuple[str, str]
"""A type, and a namespace or "" for all."""


@dataclass(frozen=True, slots=True)
class Census:
    pool: Pool
    discovery: Discovery
    config: Config

    async def take(self, view: View, scopes: Collection[Scope], *, load: bool) -> dict[int, int]:
        """Count the cached objects in these scopes. With `load`, first cache them if none is."""
        types = {name for name, _ in scopes}
        with ExitStack() as held:
            if load and not self._feeds(types):
                with suppress(TimeoutError):
                    async with asyncio.timeout(durations.LOAD_TO_COUNT):
                        await asyncio.gather(*(self._load(name, held) for name in types))
            weights: Counter[int] = Counter()
            for feed in self._feeds(types):
                namespaces = {where for name, where in scopes if name == feed.source.resource.name}
                with suppress(ApiError):  # The view's selectors may not suit the type.
                    await _count(view, feed, namespaces, weights)
            return _coarse(weights)

    def _feeds(self, names: Collection[str]) -> list[Feed]:
        ready = {each.feed.source.resource.name: each.feed for each in self.pool if each.feed.ready}
        return [feed for name, feed in ready.items() if name in names]

    async def _load(self, name: str, held: ExitStack) -> None:
        with suppress(ApiError, NoFeed):
            resource = await self.discovery.find_by_name(name)
            if not (resource and resource.watchable and self.config.cache.permits(name)):
                return
            if not self.pool.obstacle(resource, encoding := self.pool.encoding_of(resource)):
                holding = self.pool.hold(resource, encoding, seed=0, insists=False)
                await held.enter_context(holding).feed.wait_until_ready()


class Weights:
    """One view's latest count."""

    def __init__(self, census: Census) -> None:
        self.points: dict[int, int] = {}
        self.listable: dict[int, int] = {}
        """The last count of objects that members may list. No other count is ever published."""
        self.counted_at = -math.inf
        self._census = census
        self._view: View | None = None
        self._scopes: Collection[Scope] = ()
        self._due = -math.inf
        self._counting: asyncio.Task[None] | None = None

    def follow(self, view: View | None, scopes: Collection[Scope]) -> None:
        self._view, self._scopes = view, scopes
        if time.monotonic() >= self._due:
            self._start(for_a_cut=False)

    def count_now(self, done: Callable[[], None]) -> None:
        self._start(for_a_cut=True)
        if self._counting:
            self._counting.add_done_callback(lambda _: done())

    def close(self) -> None:
        if self._counting:
            self._counting.cancel()

    def _start(self, *, for_a_cut: bool) -> None:
        async def count(view: View) -> None:
            began = time.monotonic()
            # The first cut may be made before any member has read anything.
            guessed = _named_by(view) if for_a_cut and not self._scopes else ()
            self.points = await self._census.take(view, guessed or self._scopes, load=for_a_cut)
            self.listable = {} if guessed else self.points
            now = time.monotonic()
            self.counted_at = now if for_a_cut else self.counted_at
            took = 0 if for_a_cut else now - began
            self._due = now + max(durations.COUNT_AGAIN, took / _SHARE_OF_TIME)

        if self._view and (not self._counting or self._counting.done()):
            self._counting = shared_task(count(self._view))


def _named_by(view: View) -> set[Scope]:
    """The types that the view divides. A Pod's own view may name types that the Pod cannot read."""
    rules = (view.rule_for(rule.pattern) for rule in view.rules if "*" not in rule.pattern)
    divided = (rule for rule in rules if rule.shard_by not in (None, UNSHARDED))
    return set() if view.carried else {(rule.pattern, "") for rule in divided}


async def _count(view: View, feed: Feed, namespaces: set[str], weights: Counter[int]) -> None:
    resource = feed.source.resource
    if not (term := view.shard_term(resource, ())):
        return
    criteria = replace(
        Viewpoint(view, member="all", ranges=EVERYTHING).criteria(resource), paused=""
    )
    visible = combine([criteria], resource=resource, namespace="", pause_rules=()).filter
    records = feed.cache.store.candidates(visible)
    for start in range(0, len(records), _RECORDS_A_TURN):
        some = visible.select(records[start : start + _RECORDS_A_TURN])
        some = some if "" in namespaces else [it for it in some if it.namespace in namespaces]
        weights.update(term.hash(each) for each in some if not term.shares(each))
        await asyncio.sleep(0)


def _coarse(weights: Counter[int]) -> dict[int, int]:
    """Count neighbouring hashes with few objects as one hash. Those with many stay apart."""
    if len(weights) <= _MOST_POINTS:
        return dict(weights)
    heavy, width = weights.total() / _MOST_POINTS, SPACE // _MOST_POINTS
    first_in_slice: dict[int, int] = {}
    coarse: Counter[int] = Counter()
    for point, count in weights.items():
        place = point if count > heavy else first_in_slice.setdefault(point // width, point)
        coarse[place] += count
    return dict(coarse)
