"""A cache for what Pods' annotations give rise to. It is bounded in size, and empties when idle."""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import suppress
from time import monotonic
from typing import Generic, TypeVar

from cachetools import TTLCache

T = TypeVar("T")

IDLE_SECONDS = 600
_ENTRY_SIZE = 512
"""What an entry counts for beyond its text."""


class Kept(Generic[T]):
    def __init__(self, most_characters: int) -> None:
        """An entry's size is the length of the text that it holds, or was made from."""
        self._entries: TTLCache[Hashable, tuple[T, int]] = TTLCache(
            most_characters, IDLE_SECONDS, monotonic, getsizeof=lambda entry: entry[1]
        )
        self._sweeping: asyncio.TimerHandle | None = None

    @property
    def size(self) -> float:
        return self._entries.currsize

    def get(self, key: Hashable) -> T | None:
        if not (entry := self._entries.get(key)):
            return None
        self._entries[key] = entry  # Its time starts anew.
        return entry[0]

    def keep(self, key: Hashable, value: T, characters: int) -> T:
        with suppress(ValueError):  # It is larger than the whole cache.
            self._entries[key] = value, characters + _ENTRY_SIZE
        if not self._sweeping:
            self._sweep()
        return value

    def forget(self, key: Hashable) -> None:
        self._entries.pop(key, None)

    def made(self, key: Hashable, make: Callable[[], T], size: Callable[[T], int]) -> T:
        return self.get(key) or self.keep(key, value := make(), size(value))

    def _sweep(self) -> None:
        """A TTLCache drops its old entries only when it is used."""
        self._entries.expire()
        self._sweeping = None
        with suppress(RuntimeError):  # A command may have no event loop, and soon exits.
            if self._entries:
                self._sweeping = asyncio.get_running_loop().call_later(60, self._sweep)
