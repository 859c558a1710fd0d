"""Carrying out for one member what the rules decide: each change of `shown` becomes a delivery."""

import asyncio
import time
from collections.abc import Collection, Coroutine
from typing import Any

from proxy import logs
from proxy.filters.views import Handover, View
from proxy.sharding.members.delivery import Courier
from proxy.sharding.members.informers import Informers
from proxy.sharding.members.rules.member import NEVER
from proxy.sharding.members.rules.ring import Ring
from proxy.sharding.members.rules.stored import Phase, Ranges
from proxy.sharding.members.write_bounds import WriteBounds

_QUESTIONS_A_TIMEOUT = 3


class Attendant:
    def __init__(self, informers: Informers, ring: Ring, written: WriteBounds, view: View) -> None:
        self.informers = informers
        self._member = informers.member
        self._ring = ring
        self._view = view
        self._live = view.members.handover is Handover.LIVE
        self._courier = Courier(informers, written, view.name)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._delivering: Ranges | None = None
        self._prepared_for = 0
        self._warmed_up = False
        self._asked_at = NEVER

    def attend(self, owned_by: Collection[tuple[str, str]], now: float) -> None:
        member, ring = self._member, self._ring
        self.informers.remember(now)
        if member.phase is Phase.GONE:
            self.stop()
            # By restart it keeps its watches: it must never be told that its objects have gone.
            if self._live:
                self.informers.refuse_all()
            return
        if not member.acknowledged and self._delivering != member.shown:
            self._delivering = member.shown
            self._start("delivery", self._deliver(member.shown, owned_by))
        elif member.name in ring.steps and self._live and self._prepared_for < ring.barrier:
            # A gainer's watches catch up while the losers' do, and not after them.
            self._prepared_for = ring.barrier
            if self._is_idle("delivery") and self._is_idle("preparation"):
                self._start("preparation", self._courier.prepare(ring.barrier))
        elif self._live and ring.expects_a_move(now):
            self.warm_up()
        elif member.acknowledged and member.steady and member.name not in ring.steps:
            self._warmed_up = False
            for _, _, watch in self.informers.watches:
                watch.quiet = False
            if member.refused and self._is_idle("reminder"):
                refused, member.refused = member.refused, set()
                self._start("reminder", self._courier.remind(refused))
        interval = ring.roster.timeout(member) / _QUESTIONS_A_TIMEOUT
        if not self._view.leases and now > max(member.heard_at, self._asked_at) + interval:
            self._asked_at = now
            self._start("question", self._courier.ask_for_sign_of_life())

    def warm_up(self) -> asyncio.Task[None]:
        """Begin to, unless that has been done since the member was last at rest."""
        if not self._warmed_up:
            self._warmed_up = True
            self._start("warm-up", self._courier.warm_up())
        return self._tasks["warm-up"]

    def stop(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    async def _deliver(self, ranges: Ranges, owned_by: Collection[tuple[str, str]]) -> None:
        member, pulse = self._member, self.informers.pulse
        try:
            await self._courier.deliver(ranges, self._ring.barrier, owned_by)
            if self._live and ranges:  # A member with no watches has acknowledged nothing.
                await pulse.until(lambda: member.watches)
            member.acknowledge(ranges, time.monotonic())
        finally:
            if self._tasks["delivery"] is asyncio.current_task():
                self._delivering = None
            self.informers.changed()

    def _is_idle(self, job: str) -> bool:
        return job not in self._tasks or self._tasks[job].done()

    def _start(self, job: str, work: Coroutine[Any, Any, None]) -> None:
        async def after(earlier: asyncio.Task[None] | None) -> None:
            try:
                if earlier:
                    earlier.cancel()
                    await asyncio.wait([earlier])
                await work
            except Exception:
                logs.exception(f"a {job} failed", view=self._view.name, member=self._member.name)
            finally:
                work.close()

        self._tasks[job] = asyncio.create_task(after(self._tasks.get(job)))
