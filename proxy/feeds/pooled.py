"""A feed in the pool, with what the requests that use it share."""

import asyncio
from dataclasses import dataclass, field

from proxy.cache.store import Store
from proxy.feeds.demand import Demand
from proxy.feeds.feed import Feed
from proxy.feeds.freshness import Freshness
from proxy.feeds.memory import give_back
from proxy.feeds.path_warning import PathWarnings
from proxy.filters.path_budget import PathBudget
from proxy.reasons import Reason


@dataclass(eq=False, slots=True)
class PooledFeed:
    feed: Feed
    freshness: Freshness
    paths: PathBudget = field(default_factory=PathBudget)
    path_warnings: PathWarnings = field(default_factory=PathWarnings)
    demand: Demand = field(default_factory=Demand)
    json_demand: Demand = field(default_factory=Demand)
    """The demand from clients that cannot be served from a protobuf feed."""
    moves_back: int = 0
    """How often the type has moved back to protobuf since it last had no feed at all."""
    task: asyncio.Task[None] | None = None

    def stop(self, reason: Reason) -> None:
        if self.task and not self.feed.closed:
            self.feed.close(reason)
            self.task.cancel()

    def free_if_unused(self) -> None:
        """Empty a stopped feed's cache now: the garbage collector may take hours to get to it."""
        if not (self.demand.users or self.task):
            self.demand.forget()
            self.json_demand.forget()
            cache = self.feed.cache
            cache.load(Store(), cache.rv)
            if self.feed.has_read_objects:
                asyncio.get_running_loop().call_soon(give_back)
