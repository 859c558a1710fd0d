"""How long events may be held back, and how many. One `Pace` serves all caches of a process.

A write to a socket costs about the same for one event as for several. So once writes take a large
part of the core, each group waits between two writes, just long enough to hold the total to
8,000 a second. An event that follows a pause is always sent at once.
"""

_WRITES_A_SECOND = 8_000
"""At 30 to 40 µs for a write over TLS, this is about a third of a core."""
_SHORTEST_GAP, _LONGEST_GAP = 0.005, 0.1
_SAMPLE_SECONDS = 0.25
_MAX_HELD_BYTES = 64 * 2**20


class Pace:
    def __init__(self) -> None:
        self.gap = 0.0
        """The least time between two writes to one group."""
        self.held_bytes = 0
        """The size of the events that all groups hold back, for the gap or for `coalesce`."""
        self.writes = 0
        """The number of writes since the gap was last adjusted."""
        self._adjusted_at = 0.0

    @property
    def holds_too_much(self) -> bool:
        return self.held_bytes > _MAX_HELD_BYTES

    def adjust(self, now: float) -> None:
        if (seconds := now - self._adjusted_at) >= _SAMPLE_SECONDS:
            # Under load, doubling the gap halves the number of writes.
            gap = max(self.gap, _SHORTEST_GAP) * self.writes / seconds / _WRITES_A_SECOND
            self.gap = min(gap, _LONGEST_GAP) if gap > _SHORTEST_GAP else 0
            self.writes, self._adjusted_at = 0, now
