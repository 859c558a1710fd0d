"""`coalesce` on the relay route. Each watch holds its own copies, so their bytes are limited."""

import asyncio
from typing import ClassVar

from proxy.filters.coalesce import Batch
from proxy.kube.record import EventType
from proxy.routes.stream import Stream

WATCH_BYTES = 2 * 2**20
TOTAL_BYTES = 32 * 2**20
"""Past either limit, the held events are sent before their window ends. No event is lost."""


class HeldEvents:
    _total: ClassVar[int] = 0

    def __init__(self, window: float, stream: Stream) -> None:
        self._window = window
        self._stream = stream
        self._batch: Batch[bytes] = Batch(coalescing=bool(window))
        self._timer: asyncio.TimerHandle | None = None
        self._markers = 0
        """How many of the held events are bookmarks or errors, which name no object."""

    def add(self, event: bytes, event_type: EventType, key: str) -> None:
        before = self._batch.bytes
        self._markers += not key
        self._batch.add(event, event_type, key, len(event))
        HeldEvents._total += self._batch.bytes - before

    def send_when_due(self, *, now: bool) -> None:
        too_much = self._batch.bytes > WATCH_BYTES or HeldEvents._total > TOTAL_BYTES
        if now or too_much or not self._window:
            self.send()
        elif self._batch and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(self._window, self.send)

    def send(self) -> None:
        """Send all held events now. This must also be called when the watch ends."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        HeldEvents._total -= self._batch.bytes
        held = self._batch.take()
        self._stream.write(*held, events=len(held) - self._markers)
        self._markers = 0
