"""Where a subscription's events go. The cache knows nothing else of a client's connection."""

from collections.abc import Callable, Sequence
from typing import Protocol

Framing = Callable[[Sequence[bytes]], Sequence[bytes]]
"""Turns encoded events into what a transport sends. Sinks with the same one share its result."""


class Sink(Protocol):
    @property
    def framing(self) -> Framing: ...

    def send(self, framed: Sequence[bytes]) -> bool:
        """Take all of it, and return whether there is room for more."""
