"""`coalesce`: holding events back for a moment, and dropping the updates they make obsolete."""

from typing import Generic, TypeVar

from proxy.kube.record import EventType
from proxy.kube.units import parse_duration

T = TypeVar("T")

MAX_WINDOW = 60
_MAX_HELD_BYTES = 8 * 2**20


def parse_window(text: str) -> float:
    if not 0 < (seconds := parse_duration(text)) <= MAX_WINDOW:
        raise ValueError(f"{text!r} must be more than 0s and at most {MAX_WINDOW}s")
    return seconds


class Batch(Generic[T]):
    """Events waiting to be sent together, in their order of arrival."""

    def __init__(self, *, coalescing: bool) -> None:
        self._coalescing = coalescing
        self._held: dict[int, T] = {}
        self._last_update: dict[str, tuple[int, int]] = {}
        self._arrivals = 0
        self.bytes = 0

    def __bool__(self) -> bool:
        return bool(self._held)

    @property
    def full(self) -> bool:
        return self.bytes > _MAX_HELD_BYTES

    def add(self, item: T, event_type: EventType, key: str, size: int) -> None:
        self._arrivals += 1
        self._held[self._arrivals] = item
        self.bytes += size
        if not self._coalescing:
            return
        if superseded := self._last_update.pop(key, None):
            del self._held[superseded[0]]
            self.bytes -= superseded[1]
        if event_type is EventType.MODIFIED:
            self._last_update[key] = self._arrivals, size

    def take(self) -> list[T]:
        items = list(self._held.values())
        self._held.clear()
        self._last_update.clear()
        self.bytes = 0
        return items
