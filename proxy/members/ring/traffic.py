"""The members' watches and writes that pass through this replica, and clearing their heirs."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from aiohttp import ClientResponse

from proxy.members.core import durations
from proxy.members.core.admission import may_watch
from proxy.members.core.state import Member, Ring, Share, overlap
from proxy.members.core.witness import Witness
from proxy.routes.call import Call
from proxy.routes.supervision import SupervisedWatch
from proxy.upstream.client import LIST_SECONDS
from proxy.waiting import Pulse, shared_task


@dataclass(eq=False, slots=True)
class OpenRead:
    """A `Supervisor` that keeps hold of its watch."""

    call: Call
    epoch: int
    watch: SupervisedWatch | None = None

    def listed(self, rv: int) -> None:
        pass

    def opened(self, watch: SupervisedWatch) -> None:
        self.watch = watch


class Traffic:
    def __init__(self, witness: Witness, cleared: Callable[[], None]) -> None:
        self._witness, self._cleared = witness, cleared
        self._reads = defaultdict[str, list[OpenRead]](list)
        self._writes: dict[object, Share] = {}
        self._landed = Pulse()
        self._clearing: dict[tuple[str, int], asyncio.Task[None]] = {}
        self._asked_at: dict[str, float] = {}

    def close(self) -> None:
        for task in self._clearing.values():
            task.cancel()

    @contextmanager
    def reading(self, key: str, member: Member, call: Call, watched: str) -> Iterator[OpenRead]:
        """`watched` is the type, for a watch of one that the cluster is known to have."""
        counts, read = self._witness.watches_of(key), OpenRead(call, member.epoch)
        self._reads[key].append(read)
        counts.update([watched] if watched else [])
        try:
            yield read
        finally:
            counts.subtract([watched] if watched else [])
            self._reads[key].remove(read)
            if not self._reads[key]:
                del self._reads[key]

    async def write(self, member: Member, send: Awaitable[ClientResponse]) -> ClientResponse:
        """Keep the member's heir waiting until this has landed, even if its sender goes away."""

        def landed() -> None:
            del self._writes[sending]
            if self._clearing:
                self._landed.beat()

        def answered(_: object) -> None:
            if sending.cancelled() or sending.exception() or sending.result().status == 504:
                asyncio.get_running_loop().call_later(durations.UNANSWERED_WRITE, landed)
            else:
                landed()

        sending = asyncio.ensure_future(send)
        self._writes[sending] = member.share
        sending.add_done_callback(answered)
        try:
            return await asyncio.shield(sending)
        except asyncio.CancelledError:
            sending.add_done_callback(_close_reply)
            asyncio.get_running_loop().call_later(LIST_SECONDS, sending.cancel)
            raise

    def follow(self, ring: Ring) -> None:
        for key, reads in self._reads.items():
            member = ring.members.get(key)
            for read in reads:
                if not (member and member.epoch == read.epoch and may_watch(ring, member)):
                    read.call.abort()
        free = {(key, each.free_since) for key, each in ring.members.items() if each.free_since}
        for heir in free - self._clearing.keys():
            self._clearing[heir] = shared_task(self._clear(heir[0], ring.members[heir[0]]))
        for heir in self._clearing.keys() - free:
            self._clearing.pop(heir).cancel()

    def ask_for_signs_of_life(self, ring: Ring, now: float) -> None:
        """End the oldest watch of a quiet member that has no Lease to renew."""
        self._asked_at = {key: at for key, at in self._asked_at.items() if key in self._reads}
        for key, reads in self._reads.items():
            if not (member := ring.members.get(key)) or ring.elects(member):
                continue
            pause = ring.timeout(member) / durations.QUESTIONS_A_TIMEOUT
            quiet = min(self._witness.quiet(key, now), now - self._asked_at.get(key, -math.inf))
            if quiet >= pause and (oldest := next((r.watch for r in reads if r.watch), None)):
                self._asked_at[key] = now
                oldest.end()

    async def _clear(self, key: str, heir: Member) -> None:
        def all_landed() -> bool:
            return not any(overlap(share, heir.share) for share in self._writes.values())

        with suppress(TimeoutError):
            async with asyncio.timeout(durations.CLEAR):
                await self._landed.until(all_landed)
                watches = [read.watch for read in self._reads.get(key, ()) if read.watch]
                await asyncio.gather(*(watch.catch_up() for watch in watches))
        self._witness.cleared[key] = heir.free_since
        self._cleared()


def _close_reply(sending: asyncio.Future[ClientResponse]) -> None:
    if not (sending.cancelled() or sending.exception()):
        sending.result().close()
