"""The interfaces through which a cache sees a client's watch and its connection."""

from collections.abc import Callable, Sequence
from typing import Protocol

from proxy.filters.filter import Filter
from proxy.kube.status import ApiError
from proxy.wire.codec import Writer

Framing = Callable[[Sequence[bytes]], Sequence[bytes]]
"""Turns encoded events into what a transport sends. Sinks with the same framing share the bytes."""


class Sink(Protocol):
    @property
    def framing(self) -> Framing: ...

    def send(self, framed: Sequence[bytes], events: int = 0) -> bool:
        """Take all the bytes, which hold that many events. Return whether more would fit."""


class Subscriber(Protocol):
    """The part of `Subscription` that the cache uses. Each member is described there."""

    filter: Filter
    writer: Writer
    sink: Sink
    rv: int

    @property
    def ended(self) -> bool: ...

    def fall_behind(self) -> None: ...

    def end(self, error: ApiError | None = None) -> None: ...

    def end_unless_reading(self) -> None: ...
