"""One term as a view's coordinator: stepping the rules, storing them, and admitting requests."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from proxy import logs
from proxy.filters.shard import ShardTerm
from proxy.filters.views import Handover, View
from proxy.kube.status import ApiError, conflict, too_many_requests
from proxy.routes.call import Call
from proxy.routes.read import Read
from proxy.sharding.members.attendant import Attendant
from proxy.sharding.members.census import Census
from proxy.sharding.members.election import Election, Endpoint
from proxy.sharding.members.informers import Informers, resumes
from proxy.sharding.members.journal import Journal
from proxy.sharding.members.pulse import Pulse
from proxy.sharding.members.rules.member import NEVER, Member
from proxy.sharding.members.rules.ring import Ring
from proxy.sharding.members.rules.roster import Dismissed, LeaseCopy, NotNow
from proxy.sharding.members.rules.stored import Phase, Pod, StoredRing
from proxy.sharding.members.rules.tenure import RENEW_SECONDS
from proxy.sharding.members.surroundings import PodState, Surroundings
from proxy.sharding.members.write_bounds import WriteBounds
from proxy.sharding.members.writes import Writes

T = TypeVar("T")

_TICK_SECONDS = 0.1
_LEASE_POLL_SECONDS = 0.5
_POD_POLL_SECONDS = 1
_CENSUS_SECONDS = 3
_CENSUS_SHARE = 0.02
"""The most of the event loop's time that routine counting may take."""
_WARM_UP_SECONDS = 3
_READ_WAIT_SECONDS = 5
_LAST_WRITES_SECONDS = 3


class Coordinator:
    def __init__(
        self,
        view: View,
        election: Election,
        surroundings: Surroundings,
        census: Census,
        *,
        endpoint: Callable[[], Endpoint],
        rv: int,
    ) -> None:
        """`rv` is that of the write which began this term."""
        self.view = view
        self.ring = Ring(
            view.members,
            election.stored,
            definition=view.ownership_digest,
            has_leases=bool(view.leases),
            rv=rv,
            now=time.monotonic(),
        )
        self._election, self._endpoint = election, endpoint
        self._surroundings, self._census = surroundings, census
        self.writes = Writes(self.ring, WriteBounds(rv), self.coordinates, self._changed)
        self._journal = Journal(view.name)
        self._attendants: dict[Member, Attendant] = {}
        self._owned_by: set[tuple[str, str]] = set()
        self._calls: dict[int, Call] = {}
        self._pulse = Pulse()
        self._news = asyncio.Event()
        self._began_at = time.monotonic()
        self._stored_at = NEVER
        self.stopped = False
        self._chores: set[asyncio.Task[None]] = set()

    def coordinates(self) -> bool:
        """While this holds, no other replica can have begun a term."""
        return not self.stopped and time.monotonic() < self._election.tenure.valid_until

    @property
    def age(self) -> float:
        """A new definition of the view begins a new term."""
        return time.monotonic() - self._began_at

    async def start(self) -> None:
        """Nothing is served until a change of the view's definition has been stored."""
        if self.view.leases:
            self.ring.adopt_strangers(await self._surroundings.lease_copies(), time.monotonic())
            self._do(self._poll_leases())
        self._do(self._poll_pods())
        self._do(self._count_objects())
        self._step()
        await self._store(self.ring.to_store())

    async def turn(self) -> None:
        """Take one step of the rules, and store it or wait for news. Raises Deposed."""
        if not self.coordinates():
            await self._store(self.ring.stored)
            self.ring.roster.forgive_silence(time.monotonic())
        self._news.clear()
        self._step()
        state = self.ring.to_store()
        if state != self.ring.stored or time.monotonic() > self._stored_at + RENEW_SECONDS:
            await self._store(state)
        else:
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await self._news.wait()

    async def hand_back(self) -> None:
        """End the watches cleanly and let writes land, so that a successor can start at once."""
        steady = (
            each.informers for each in self._attendants.values() if each.informers.member.steady
        )
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                ends = (w.end_on_bookmark(0) for each in steady for _, _, w in each.watches)
                await asyncio.gather(*ends, return_exceptions=True)
                await self._pulse.until(lambda: not self._calls)
        self.stop()
        roster = self.ring.roster
        await self._pulse.until(lambda: not any(m.writes for m in roster), _LAST_WRITES_SECONDS)

    def stop(self) -> None:
        self.stopped = True
        for task in self._chores:
            task.cancel()
        for attendant in self._attendants.values():
            attendant.stop()
        for call in self._calls.values():
            call.abort()

    @asynccontextmanager
    async def reading(
        self, name: str, pod: Pod | None, call: Call, read: Read, term: ShardTerm
    ) -> AsyncIterator[tuple[Call, Read]]:
        """Yield a member's LIST or WATCH with its ranges filled in."""

        def reader(now: float) -> Member:
            return self.ring.roster.reader(name, pod, resumes=resumes(read), now=now)

        self._calls[id(call)] = call
        try:
            member = await self._as_soon_as(reader, _READ_WAIT_SECONDS, too_many_requests)
            async with self._attendant(member).informers.reading(call, read, term) as filled:
                yield filled
        finally:
            del self._calls[id(call)]
            self._pulse.beat()

    async def admit_claim(self, pod: Pod | None, asked: LeaseCopy, seconds: float) -> None:
        """Return once a member may have its Lease. It is made to wait, since it asks seldom."""

        def claim(now: float) -> None:
            member = self.ring.roster.candidate(pod, asked, now)
            stored = (
                member.stored.phase is Phase.WORKING and member.stored.holders == member.holders
            )
            if not (stored and self.coordinates()):
                raise NotNow(f"the member {asked.member} stands by until it has been given ranges")

        await self._as_soon_as(claim, seconds, conflict)

    async def _as_soon_as(
        self, attempt: Callable[[float], T], seconds: float, refusal: Callable[[str], ApiError]
    ) -> T:
        deadline = time.monotonic() + seconds
        self._news.set()
        while True:
            try:
                return attempt(now := time.monotonic())
            except NotNow as problem:
                if now > deadline or self.stopped or isinstance(problem, Dismissed):
                    raise refusal(str(problem)) from None
            await self._pulse.next(_TICK_SECONDS)

    def _step(self) -> None:
        now = time.monotonic()
        for member in self.ring.roster:  # Before the rules can change what a newcomer is shown.
            self._attendant(member)
        self.ring.step(now)
        for member, attendant in list(self._attendants.items()):
            if self.ring.roster.members.get(member.name) is member:
                attendant.attend(self._owned_by, now)
            else:
                attendant.stop()
                attendant.informers.refuse_all()
                del self._attendants[member]
        for member in self._journal.note(self.ring):
            if member.pod:
                self._do(self._surroundings.announce_restart(member.pod))
        self._pulse.beat()

    async def _store(self, state: StoredRing) -> None:
        """The rules must not step until it is known what is stored, so this tries until it is."""
        members = list(self.ring.roster) if state is not self.ring.stored else []
        while True:
            try:
                started = time.monotonic()
                rv = await self._election.write(state, self._endpoint())
                break
            except ApiError as error:
                self._journal.warn("cannot store the members' ranges", error)
                await asyncio.sleep(_LEASE_POLL_SECONDS)
        if rv < self.ring.revision:  # etcd was restored. A new term counts from where it now is.
            self.stop()
        self._stored_at = started
        self.writes.bounds.note_stored(rv, started)
        self.ring.note_stored(state, members, rv)
        self._pulse.beat()

    def _attendant(self, member: Member) -> Attendant:
        if member not in self._attendants:
            informers = Informers(member, self.ring, self.coordinates, self._pulse, self._changed)
            self._attendants[member] = Attendant(
                informers, self.ring, self.writes.bounds, self.view
            )
        return self._attendants[member]

    def _changed(self) -> None:
        self._news.set()
        self._pulse.beat()

    def _do(self, chore: Awaitable[None]) -> None:
        async def logged() -> None:
            try:
                await chore
            except Exception:
                logs.exception("a coordinator's task failed", view=self.view.name)
                self.stop()

        self._chores.add(task := asyncio.create_task(logged()))
        task.add_done_callback(self._chores.discard)

    async def _poll_leases(self) -> None:
        while True:
            asked_at = time.monotonic()
            try:
                copies = await self._surroundings.lease_copies()
                stale = self.ring.roster.see_leases(copies, asked_at, time.monotonic())
                self._news.set()
                if self.coordinates():
                    await asyncio.gather(*map(self._surroundings.delete, stale))
            except ApiError as error:
                self._journal.warn("cannot list the members' Leases", error)
            await asyncio.sleep(_LEASE_POLL_SECONDS)

    async def _poll_pods(self) -> None:
        async def look_at(member: Member, pod: Pod) -> None:
            if (state := await self._surroundings.pod_state(pod)) is PodState.GONE:
                self.ring.roster.note_pod_gone(member, time.monotonic())
            elif state:
                member.terminating = state is PodState.TERMINATING

        while True:
            await asyncio.gather(*(look_at(m, m.pod) for m in self.ring.roster if m.pod))
            await asyncio.sleep(_POD_POLL_SECONDS)

    async def _warm_up(self) -> None:
        """While every range has an owner, to put off a live move costs nothing."""
        if self.view.members.handover is Handover.LIVE and not self.ring.unowned():
            warming = [each.warm_up() for each in self._attendants.values()]
            await asyncio.wait(warming, timeout=_WARM_UP_SECONDS)

    async def _count_objects(self) -> None:
        planner = self.ring.planner
        while True:
            if for_a_plan := planner.wants_weights:
                await self._warm_up()
            started = time.monotonic()
            watched = {name for member in self.ring.roster for name in member.types}
            count = await self._census.take(self.view, watched, for_a_plan=for_a_plan)
            planner.weigh(count.weights, time.monotonic(), for_a_plan=for_a_plan)
            self._owned_by |= count.owned_by
            self._news.set()
            pause = max(_CENSUS_SECONDS, (time.monotonic() - started) / _CENSUS_SHARE)
            await self._pulse.until(lambda: planner.wants_weights, pause)
