"""Bringing a member's informers to hold other ranges, and waiting until they prove that they do.

Each watch is sent the difference as DELETED or ADDED events, then a bookmark that it has never been
sent, and is ended. Its client's next watch, from that bookmark, is the acknowledgement. Wherever
that cannot be done, the watch gets 410, and its client's next LIST is the delivery.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, suppress

from hashring import HashRange, merge, subtract
from proxy import metrics
from proxy.routes.steering import CannotSteer, Steerable
from proxy.sharding.members.absences import InformerKey
from proxy.sharding.members.informers import Informers, OpenRead, TypeLedger
from proxy.sharding.members.rules.member import Point, holds
from proxy.sharding.members.rules.order import dependents_first
from proxy.sharding.members.rules.stored import Ranges
from proxy.sharding.members.write_bounds import UNKNOWN, WriteBounds

RELISTS = metrics.counter(
    "handover_relists", "Watches that a handover ended with 410, and not with events.", "view"
)

_STARTING_SECONDS = 2
"""How long a change waits for a read that has not yet begun to answer."""


class Courier:
    def __init__(self, informers: Informers, written: WriteBounds, view_name: str) -> None:
        self._informers = informers
        self._written = written
        self._pulse = informers.pulse
        self._relists = RELISTS.labels(view_name)

    async def warm_up(self) -> None:
        """Do before a move is planned what would otherwise lengthen its pause."""
        await self.prepare(UNKNOWN)

    async def prepare(self, barrier: int) -> None:
        """Bring each watch past the losers' writes, and past all that its client has been sent."""

        async def catch_up(watch: Steerable) -> None:
            # One that cannot will relist after the change. Each 410 doubles client-go's pause.
            with suppress(CannotSteer, TimeoutError):
                async with asyncio.timeout(self._informers.patience):
                    await watch.catch_up()

        await asyncio.gather(*map(catch_up, self._behind(barrier)))

    async def deliver(
        self, ranges: Ranges, barrier: int, owned_by: Collection[tuple[str, str]]
    ) -> None:
        """Return once every informer has acknowledged `ranges`, or has stopped for good."""
        informers = self._informers
        gains = bool(subtract(ranges, informers.ranges))
        informers.ranges = ranges
        informers.member.floor = max(informers.member.floor, barrier)
        await self.prepare(barrier)
        is_custom = {name: each.custom for name, each in informers.ledgers.items()}
        levels = dependents_first(is_custom, owned_by)
        for level in levels if gains else reversed(levels):
            ledgers = [informers.ledgers[name] for name in level]
            await asyncio.gather(*(self._change(each, ranges) for each in ledgers))
            await asyncio.gather(*map(self._acknowledged, ledgers))
        # Once more, for those that have started or gone away since their turn.
        await asyncio.gather(*map(self._acknowledged, list(informers.ledgers.values())))

    async def remind(self, refused: set[Point]) -> None:
        """Send again the objects for which writes were refused: not every controller retries."""
        granted = self._informers.member.granted
        points = (point for point in refused if point is not None and holds(granted, point))
        ranges = granted if None in refused else tuple(merge(HashRange(p, p + 1) for p in points))

        async def send(opened: OpenRead, watch: Steerable) -> None:
            async with self._or_relist(opened):
                await watch.send_again(opened.filter_for(ranges))

        if ranges:
            await asyncio.gather(*(send(o, watch) for _, o, watch in self._informers.watches))

    async def ask_for_sign_of_life(self) -> None:
        """End one watch. A client that runs opens it again, and a frozen one does not."""
        usable = [each for each in self._informers.watches if not each[0].changing]
        if usable:
            ledger, _, watch = max(usable, key=lambda each: each[1].bookmarks)
            with suppress(CannotSteer):
                await watch.end_on_bookmark(ledger.floor)

    def _behind(self, barrier: int) -> Iterator[Steerable]:
        for ledger, opened, watch in self._informers.watches:
            watch.quiet = True
            least = max(self._least_rv(ledger, barrier), watch.sent_rv + 1)
            if opened.bookmarks and watch.rv < least:
                yield watch

    def _least_rv(self, ledger: TypeLedger, barrier: int) -> int:
        """From this RV on, a snapshot of the type holds every write that is before the barrier."""
        return min(barrier, self._written.of(ledger.name))

    async def _change(self, ledger: TypeLedger, ranges: Ranges) -> None:
        least = self._least_rv(ledger, self._informers.member.floor)
        if ledger.ranges == ranges and ledger.floor >= least:
            return
        gains = bool(subtract(ranges, ledger.ranges))
        changed: list[tuple[OpenRead, Steerable]] = []
        ledger.changing = True
        try:
            await self._pulse.until(lambda: ledger.all_answering, _STARTING_SECONDS)

            async def change(opened: OpenRead) -> None:
                # With no bookmark there is no acknowledgement, so such a client has to list. It
                # is still told of what it loses, as not every client notices that in a list.
                if (watch := opened.watch) and (opened.bookmarks or not gains):
                    async with self._or_relist(opened):
                        if gains and watch.rv < least:
                            await watch.catch_up()
                        _, sent_rv = await watch.change_filter(opened.filter_for(ranges))
                        ledger.highest_sent = max(ledger.highest_sent, sent_rv)
                        changed.extend([(opened, watch)] * opened.bookmarks)

            await asyncio.gather(*map(change, ledger.watches))
        finally:
            for each in ledger.reads:
                if not each.listed_rv and all(each is not opened for opened, _ in changed):
                    self._relist(each)
            ledger.floor = max(ledger.highest_sent + 1, ledger.floor, least)
            ledger.ranges, ledger.changing = ranges, False
            self._pulse.beat()
        await asyncio.gather(*(self._end(ledger, *each) for each in changed))

    async def _acknowledged(self, ledger: TypeLedger) -> None:
        asked: set[InformerKey] = set()

        def unproven() -> list[OpenRead]:
            """A streaming list shows that a snapshot was sent, but not that it was read."""
            fresh = (each for each in ledger.watches if each.bookmarks and not each.resumes)
            return [each for each in fresh if each.key not in asked]

        def all_back() -> bool:
            leaving = (e.watch and (e.must_return or e.refused) for e in ledger.reads)
            listing = (e.listed_rv and e.listed_rv < ledger.floor for e in ledger.reads)
            absent = ledger.absences.count(time.monotonic(), listed_before=ledger.floor)
            return not (any(leaving) or any(listing) or absent)

        while await self._pulse.until(lambda: unproven() or all_back()) and (fresh := unproven()):
            asked.update(each.key for each in fresh)
            await asyncio.gather(*(self._end(ledger, e, e.watch) for e in fresh if e.watch))

    async def _end(self, ledger: TypeLedger, opened: OpenRead, watch: Steerable) -> None:
        opened.must_return = True
        async with self._or_relist(opened):
            await watch.end_on_bookmark(ledger.floor)

    @asynccontextmanager
    async def _or_relist(self, opened: OpenRead) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._informers.patience):
                yield
        except (CannotSteer, TimeoutError):
            self._relist(opened)

    def _relist(self, opened: OpenRead) -> None:
        if not opened.refused:
            self._relists.inc()
            opened.refuse()
