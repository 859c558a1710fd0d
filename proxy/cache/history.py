"""The recent changes of one type: the one log that resuming and slow watchers read.

Invariant: it holds every change after `floor`, in RV order.
"""

from bisect import bisect_right
from collections import deque
from operator import attrgetter

from proxy.kube.record import Change

_RECORD_OVERHEAD = 1024
"""Roughly what a record's decoded values take beside its bytes."""

_rv = attrgetter("rv")


class History:
    def __init__(self, *, max_bytes: int, max_age: float) -> None:
        self._max_bytes = max_bytes
        self._max_age = max_age
        self._changes: list[Change] = []
        self._times_and_sizes: deque[tuple[float, int]] = deque()
        self.floor = 0
        self.bytes = 0

    def restart(self, floor: int) -> None:
        self._changes.clear()
        self._times_and_sizes.clear()
        self.floor = floor
        self.bytes = 0

    def append(self, change: Change, now: float) -> None:
        # One state a change: the other is in the store, or counted with the next change.
        record = change.old or change.new
        size = _RECORD_OVERHEAD + (len(record.body) if record else 0)
        self._changes.append(change)
        self._times_and_sizes.append((now, size))
        self.bytes += size

    def trim(self, now: float) -> None:
        entries = self._times_and_sizes
        dropped = 0
        while entries and (self.bytes > self._max_bytes or entries[0][0] < now - self._max_age):
            self.bytes -= entries.popleft()[1]
            dropped += 1
        if dropped:
            self.floor = self._changes[dropped - 1].rv
            del self._changes[:dropped]

    def after(self, rv: int, limit: int) -> list[Change]:
        if rv < self.floor:
            raise LookupError(f"the history starts after {self.floor}, not {rv}")
        start = bisect_right(self._changes, rv, key=_rv)
        return self._changes[start : start + limit]

    def count_after(self, rv: int) -> int:
        return len(self._changes) - bisect_right(self._changes, rv, key=_rv)
