"""Answers of the API server, shared by concurrent askers and remembered for a while."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from proxy.waiting import shared_task

T = TypeVar("T")


class Memo(Generic[T]):
    """Errors are shared with those already waiting, and never remembered."""

    def __init__(self, *, lifetime: Callable[[T], float], size: int = 16384) -> None:
        self._lifetime = lifetime
        self._size = size
        self._answers = OrderedDict[Hashable, tuple[T, asyncio.TimerHandle | None]]()
        """Oldest first. A timer removes each, so that a lookup need not read the clock."""
        self._asking: dict[Hashable, asyncio.Task[T]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._answers or key in self._asking

    def peek(self, key: Hashable) -> T | None:
        known = self._answers.get(key)
        return known[0] if known else None

    def forget(self, key: Hashable) -> None:
        if (known := self._answers.pop(key, None)) and known[1]:
            known[1].cancel()

    async def get(self, key: Hashable, ask: Callable[[], Awaitable[T]]) -> T:
        if known := self._answers.get(key):
            return known[0]
        if key not in self._asking:
            self._asking[key] = shared_task(self._ask(key, ask))
        # One asker's disconnect must not cancel the answer for the others.
        return await asyncio.shield(self._asking[key])

    async def _ask(self, key: Hashable, ask: Callable[[], Awaitable[T]]) -> T:
        try:
            answer = await ask()
        finally:
            del self._asking[key]
        if seconds := self._lifetime(answer):
            loop = asyncio.get_running_loop()
            expiry = loop.call_later(seconds, self.forget, key) if seconds < math.inf else None
            self._answers[key] = answer, expiry
            if len(self._answers) > self._size:
                self.forget(next(iter(self._answers)))
        return answer
