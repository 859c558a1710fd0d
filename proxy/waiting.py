"""The ways in which tasks wait for each other."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from functools import lru_cache
from typing import Generic, TypeVar

T = TypeVar("T")

VITAL = ContextVar("vital", default=False)
"""This task serves a leader-election request, and so skips every queue."""

_SLICES_A_TURN = 8


def shared_task(work: Awaitable[T]) -> asyncio.Task[T]:
    """Start a task whose failure is not logged if no one is waiting for it any more."""
    task = asyncio.ensure_future(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


async def wait_until_set(event: asyncio.Event, seconds: float | None) -> bool:
    """Return False if that did not happen in time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await event.wait()
    return False


class Pulse:
    """Waiting for a condition that other tasks make true."""

    __slots__ = ("_event",)

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def beat(self) -> None:
        """Make every waiter look at its condition again."""
        self._event.set()
        self._event.clear()

    async def next(self, seconds: float | None = None) -> bool:
        """Return False if no beat came in time."""
        return await wait_until_set(self._event, seconds)

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        if condition():
            return True
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._event.wait()
        return bool(condition())


class FreshAnswer(Generic[T]):
    """Shares one request among callers, but only a request that is sent after they asked."""

    def __init__(self) -> None:
        self.one_at_a_time = asyncio.Lock()
        """Held while a request runs. Whoever else holds it delays the next one."""
        self._unsent: asyncio.Task[T] | None = None

    async def get(self, ask: Callable[[], Awaitable[T]], *, gather_for: float = 0) -> T:
        """A request that this call starts first waits `gather_for` seconds for more askers."""
        self._unsent = self._unsent or shared_task(self._send(ask, gather_for))
        return await asyncio.shield(self._unsent)

    async def _send(self, ask: Callable[[], Awaitable[T]], delay: float) -> T:
        if delay:
            await asyncio.sleep(delay)
        async with self.one_at_a_time:
            self._unsent = None
            return await ask()


async def give_way() -> None:
    """Call between the slices of long work for one client, such as a large LIST.

    A Lease's renewal takes some dozen turns of the event loop. With `sleep(0)`, each of those
    would hold a slice for every such client. Here they stand in line, and a turn takes only a few.
    """
    async with nullcontext() if VITAL.get() else _places(asyncio.get_running_loop()):
        await asyncio.sleep(0)


@lru_cache(maxsize=1)
def _places(_: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    return asyncio.Semaphore(_SLICES_A_TURN)
