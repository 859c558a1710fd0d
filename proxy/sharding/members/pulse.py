"""Waiting for a condition that other tasks, or the passing of time, make true."""

import asyncio
from collections.abc import Callable
from contextlib import suppress


class Pulse:
    def __init__(self) -> None:
        self._event = asyncio.Event()

    def beat(self) -> None:
        """Make every waiter look at its condition again."""
        self._event.set()
        self._event.clear()

    async def next(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._event.wait()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._event.wait()
        return bool(condition())
