"""Members' writes at their coordinator: each is refused, or followed until it has landed."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from aiohttp import ClientResponse

from proxy.sharding.members.fence import Locked
from proxy.sharding.members.rules.member import Member, Point
from proxy.sharding.members.rules.ring import Ring
from proxy.sharding.members.rules.stored import Pod
from proxy.sharding.members.write_bounds import WriteBounds
from proxy.waiting import shared_task

_UNKNOWN_OUTCOME_SECONDS = 2
"""How long a write that got no answer may yet land."""


class Writes:
    def __init__(
        self,
        ring: Ring,
        bounds: WriteBounds,
        coordinates: Callable[[], bool],
        changed: Callable[[], None],
    ) -> None:
        """`changed` tells the coordinator that a write has landed for which it may be waiting."""
        self.bounds = bounds
        self._ring = ring
        self._coordinates = coordinates
        self._changed = changed

    async def admit(
        self,
        name: str,
        pod: Pod | None,
        resource: str,
        point: Point,
        send: Callable[[], Awaitable[ClientResponse]],
    ) -> ClientResponse:
        """Refuse a write outside the member's ranges, or keep them its own until it has landed."""
        member = self._writer(name, pod)
        if not (member and member.may_write(point) and self._coordinates()):
            if member:
                member.note_refusal(point)
            owner = None if point is None else self._ring.owner_of(point)
            raise Locked(name, member, point, owner)

        def landed(*, refused: bool = False) -> None:
            member.writes.remove(point)
            if not refused:
                self.bounds.note_landed(resource, time.monotonic())
            if not (member.steady and self._coordinates()):
                self._changed()

        def answered(task: asyncio.Task[ClientResponse]) -> None:
            if task.cancelled() or task.exception() or task.result().status == 504:
                asyncio.get_running_loop().call_later(_UNKNOWN_OUTCOME_SECONDS, landed)
            else:
                landed(refused=400 <= task.result().status < 500)

        member.writes.append(point)
        sending = shared_task(send())  # It goes on at the API server if its client goes away.
        sending.add_done_callback(answered)
        try:
            return await asyncio.shield(sending)
        except asyncio.CancelledError:
            sending.add_done_callback(_close_reply)
            raise

    def may_write(self, name: str, pod: Pod | None, point: Point) -> bool:
        member = self._writer(name, pod)
        return bool(member and member.may_write(point))

    def strays(self, name: str, pod: Pod | None, point: Point) -> bool:
        member = self._writer(name, pod)
        return bool(member and member.strays(point))

    def _writer(self, name: str, pod: Pod | None) -> Member | None:
        member = self._ring.roster.members.get(name)
        return None if member and pod and member.pod and member.pod != pod else member


def _close_reply(sending: asyncio.Task[ClientResponse]) -> None:
    if not (sending.cancelled() or sending.exception()):
        sending.result().close()
