"""The recent changes of one type: the one log that resuming and slow watchers read.

Invariant: it holds every change after `floor`, in RV order.
"""

from bisect import bisect_right
from collections import deque
from math import inf
from operator import attrgetter

from proxy.kube.record import Change, Record

_RECORD_OVERHEAD = 1024
"""Roughly what a record's decoded values take beside its bytes."""
_KEPT_UNDER_PRESSURE = 2**20
"""With no history at all, every client that reconnects would need a replay."""

_rv = attrgetter("rv")


class Deletion(Change):
    """Its `old` is the event's object, which has the deletion's RV and was never in any list."""

    stored: Record | None = None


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
        size = _RECORD_OVERHEAD + (record.size if record else 0)
        size *= 2 if isinstance(change, Deletion) else 1
        self._changes.append(change)
        self._times_and_sizes.append((now, size))
        self.bytes += size

    def trim(self, now: float) -> None:
        self._drop_oldest(self._max_bytes, now - self._max_age)

    def halve(self) -> int:
        """Give up the older half, if that frees much, and return how many changes went."""
        return self._drop_oldest(max(self.bytes // 2, _KEPT_UNDER_PRESSURE), -inf)

    def _drop_oldest(self, max_bytes: int, oldest: float) -> int:
        entries = self._times_and_sizes
        dropped = 0
        while entries and (self.bytes > max_bytes or entries[0][0] < oldest):
            self.bytes -= entries.popleft()[1]
            dropped += 1
        if dropped:
            self.floor = self._changes[dropped - 1].rv
            del self._changes[:dropped]
        return dropped

    def after(self, rv: int, limit: int) -> list[Change]:
        if rv < self.floor:
            raise LookupError(f"the history starts after {self.floor}, not {rv}")
        start = bisect_right(self._changes, rv, key=_rv)
        return self._changes[start : start + limit]

    def rv_at(self, moment: float) -> int:
        """The RV of the last change that had arrived by then, or else the floor."""
        later = bisect_right(self._times_and_sizes, (moment, inf))
        return self._changes[later - 1].rv if later else self.floor

    def count_after(self, rv: int) -> int:
        return len(self._changes) - bisect_right(self._changes, rv, key=_rv)

    def states_at(self, rv: int, after_key: str, last_key: str | None) -> dict[str, Record | None]:
        """For each object between two keys that has changed since an RV: what it was then."""
        states: dict[str, Record | None] = {}
        for change in reversed(self.after(rv, len(self._changes))):
            record = change.old or change.new
            if record and after_key < record.key <= (last_key or record.key):
                states[record.key] = change.stored if isinstance(change, Deletion) else change.old
        return states
