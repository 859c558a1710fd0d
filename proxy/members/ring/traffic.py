"""The I/O behind the open reads and writes that `core/traffic.py` keeps track of."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from aiohttp import ClientResponse

from proxy.kube.status import expired, unavailable
from proxy.members.core.state import Member
from proxy.members.core.traffic import OpenRead, OpenWrite, Traffic
from proxy.routes.call import Call
from proxy.routes.supervision import SupervisedWatch
from proxy.upstream.client import LIST_SECONDS
from proxy.waiting import shared_task


@dataclass(eq=False, kw_only=True)
class MemberRead(OpenRead):
    """Also the `Supervisor` of its LIST or WATCH."""

    call: Call
    traffic: Traffic
    changed: Callable[[], None]
    _watch: SupervisedWatch = field(init=False)
    _tasks: set[asyncio.Task[None]] = field(default_factory=set)

    @contextmanager
    def tracked(self) -> Iterator[None]:
        self.traffic.open_read(self)
        try:
            yield
        finally:
            for task in self._tasks:
                task.cancel()
            self.traffic.close_read(self, time.monotonic())
            self.changed()

    def listed(self, rv: int) -> None:
        self.traffic.note_listed(self, rv)

    def opened(self, watch: SupervisedWatch) -> None:
        self._watch, self.is_streaming = watch, True
        self.changed()

    def cut(self) -> None:
        self.call.abort()

    def probe(self) -> None:
        async def end() -> None:
            if self.is_consistent:  # If it ended among its initial events, they would start over.
                await self._watch.catch_up()
            self._watch.end()

        self._start(end())

    def expire(self) -> None:
        self._watch.end(expired("this watch may lack the last writes in a handover; list again"))

    def catch_up(self, done: Callable[[bool, float], None]) -> None:
        async def catch_up() -> None:
            certain = False
            try:
                certain = await self._watch.catch_up()
            finally:
                done(certain, time.monotonic())

        self._start(catch_up())

    def _start(self, work: Awaitable[None]) -> None:
        self._tasks.add(task := shared_task(work))
        task.add_done_callback(self._tasks.discard)


@dataclass(eq=False, kw_only=True)
class _Write(OpenWrite):
    sending: asyncio.Future[ClientResponse]

    def abandon(self) -> None:
        self.sending.cancel()


async def tracked_write(
    traffic: Traffic, member: Member, send: Awaitable[ClientResponse], ended: Callable[[], None]
) -> ClientResponse:
    """Send a member's write, and make its heir wait for the answer even if the sender goes away."""

    def done(_: object) -> None:
        failed = sending.cancelled() or sending.exception() or sending.result().status == 504
        traffic.close_write(write, time.monotonic(), answered=not failed)
        ended()

    write = _Write(sending=(sending := asyncio.ensure_future(send)))
    traffic.open_write(write, member, time.monotonic())
    sending.add_done_callback(done)
    try:
        return await asyncio.shield(sending)
    except asyncio.CancelledError:
        if sending.cancelled():
            raise unavailable("shardwatch could no longer confirm this member's share") from None
        sending.add_done_callback(_close_reply)
        asyncio.get_running_loop().call_later(LIST_SECONDS, sending.cancel)
        raise


def _close_reply(sending: asyncio.Future[ClientResponse]) -> None:
    if not (sending.cancelled() or sending.exception()):
        sending.result().close()
