"""Counting the users of something. It stays in demand for a while after the last user leaves."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Demand:
    def __init__(self) -> None:
        self.users = 0
        self._lingering: asyncio.TimerHandle | None = None

    def __bool__(self) -> bool:
        return bool(self.users or self._lingering)

    @contextmanager
    def use(self, linger: Callable[[], float], lapsed: Callable[[], None]) -> Iterator[None]:
        """Call `lapsed` once there has been no user for the seconds that `linger` gives."""
        self.forget()
        self.users += 1
        try:
            yield
        finally:
            self.users -= 1
            if not self.users:
                loop = asyncio.get_running_loop()
                self._lingering = loop.call_later(linger(), self._lapse, lapsed)

    def forget(self) -> None:
        """Stop the wait after the last user, without calling `lapsed`."""
        if self._lingering:
            self._lingering.cancel()
        self._lingering = None

    def _lapse(self, lapsed: Callable[[], None]) -> None:
        self._lingering = None
        lapsed()
