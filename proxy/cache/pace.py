"""How long events may be held back, and how many. One `Pace` serves all caches of a process.

A write to a socket costs about the same for one event as for several. So the busier the proxy is,
the longer a group waits after one write before it makes the next. An event that follows a pause
is always sent at once.
"""

_IDLE_RATE, _BUSY_RATE = 2_000, 25_000
"""In deliveries a second. The gap between a group's writes grows from one to the other."""
_LONGEST_GAP = 0.05
_SAMPLE_SECONDS = 0.25
_MAX_HELD_BYTES = 64 * 2**20


class Pace:
    def __init__(self) -> None:
        self.gap = 0.0
        """The least time between two writes to one group."""
        self.held_bytes = 0
        """What all groups hold, for this gap or for `coalesce`."""
        self._deliveries = 0
        self._sampled_at = 0.0

    @property
    def holds_too_much(self) -> bool:
        return self.held_bytes > _MAX_HELD_BYTES

    def count(self, deliveries: int, now: float) -> None:
        if (seconds := now - self._sampled_at) >= _SAMPLE_SECONDS:
            load = (self._deliveries / seconds - _IDLE_RATE) / (_BUSY_RATE - _IDLE_RATE)
            self.gap = _LONGEST_GAP * min(max(load, 0), 1)
            self._deliveries, self._sampled_at = 0, now
        self._deliveries += deliveries
