"""The server tells the `Observer` of each watch and each response, and asks it for reports."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager

from aiohttp import web

from proxy.config.model import Config
from proxy.feeds.pool import Pool
from proxy.filters.shard import Shard
from proxy.filters.views import View
from proxy.members.ring.rings import Rings
from proxy.observe.advice.census import take_census
from proxy.observe.advice.evidence import HARM_SECONDS, Evidence
from proxy.observe.advice.recorder import NO_VIEW, Recorder
from proxy.observe.coverage import ShardSets
from proxy.observe.report import DeclaredSetReport, Report, report
from proxy.routes.access import Access
from proxy.routes.call import Call
from proxy.routes.read import Read
from proxy.routes.watches import Watches
from proxy.upstream.client import Client
from proxy.upstream.discovery import Discovery

ShardsOfViews = Collection[tuple[str, Shard]]


class Observer:
    def __init__(
        self,
        pool: Pool,
        discovery: Discovery,
        client: Client,
        *,
        config: Config,
        leaders: Callable[[], ShardsOfViews],
    ) -> None:
        self.leaders = leaders
        """The fixed shards whose claims to a Lease this replica has confirmed."""
        self.rings: Rings | None = None
        """Set after construction, because `Rings` depends on `Watches`, which depends on this."""
        self._shard_sets = ShardSets()
        self.config = config
        self._pool = pool
        self._client = client
        self._recorder = Recorder(discovery, pool)
        self._shard_watches: Counter[tuple[str, Shard]] = Counter()

    @contextmanager
    def watching(self, call: Call, access: Access, read: Read | None) -> Iterator[None]:
        """Count a watch for as long as it is open, if the proxy itself authorized it."""
        with ExitStack() as stack:
            if read and access.authorized:
                stack.enter_context(self._shard_sets.covering(call, access, read))
                stack.enter_context(self._recorder.watching(call, read))
                if call.viewpoint and call.viewpoint.shard and not read.options.name:
                    seat = call.viewpoint.view.name, call.viewpoint.shard
                    self._shard_watches[seat] += 1
                    stack.callback(self._end_watch, seat)
            yield

    def answered(self, call: Call, response: web.StreamResponse) -> None:
        self._recorder.answered(call, response)

    async def run(self) -> None:
        await self._recorder.run()

    def views(self) -> dict[str, View]:
        """The views in the config and in Pods' annotations. The empty name stands for no view."""
        used = {name: memory.view for name, memory in self._recorder.memories().items()}
        return {"": NO_VIEW, **used, **self.config.views}

    async def evidence(self, view: View, seconds: float) -> Evidence:
        await self.catch_up()
        memory = self._recorder.memory_of(view)
        return await take_census(memory, time.monotonic() - seconds, self._pool, self._client)

    async def catch_up(self) -> None:
        await self._recorder.catch_up()

    def report(self, watches: Watches) -> Report:
        state = report(self._pool, watches, self._shard_sets)
        sharded = (each for each in self._recorder.memories().values() if each.view.sharded)
        state.conduct = [each.evidence(time.monotonic() - HARM_SECONDS) for each in sharded]
        state.declared_sets = self._declared_sets()
        if self.rings:
            state.rings = self.rings.reports()
            state.member_views = self.rings.in_use()
        return state

    def _declared_sets(self) -> list[DeclaredSetReport]:
        leaders = self.leaders()
        return [
            DeclaredSetReport(
                view=name,
                count=view.shards,
                watching=_indexes(self._shard_watches, name, view.shards),
                leading=_indexes(leaders, name, view.shards) if view.leases else None,
            )
            for name, view in self.config.views.items()
            if view.shards
        ]

    def _end_watch(self, seat: tuple[str, Shard]) -> None:
        self._shard_watches[seat] -= 1
        if not self._shard_watches[seat]:
            del self._shard_watches[seat]


def _indexes(shards: ShardsOfViews, view: str, count: int) -> list[int]:
    return sorted(shard.index for name, shard in shards if (name, shard.count) == (view, count))
