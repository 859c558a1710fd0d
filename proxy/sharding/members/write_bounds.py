"""How far each type must have been read to hold every write that members have made to it.

A quiet feed passes a given RV only by a bookmark, which takes a second or two. A handover need not
wait for that on the types that no member has just written.
"""

import sys

UNKNOWN = sys.maxsize


class WriteBounds:
    def __init__(self, rv: int) -> None:
        """`rv` is that of taking over, and so is later than what earlier coordinators admitted."""
        self._first = rv
        self._bounds: dict[str, int] = {}
        self._landed_at: dict[str, float] = {}

    def of(self, resource: str) -> int:
        return UNKNOWN if resource in self._landed_at else self._bounds.get(resource, self._first)

    def note_landed(self, resource: str, now: float) -> None:
        self._landed_at[resource] = now

    def note_stored(self, rv: int, sent_at: float) -> None:
        """The coordinator's own write is later than all that had landed when it was sent."""
        for resource in [each for each, at in self._landed_at.items() if at < sent_at]:
            self._bounds[resource] = rv
            del self._landed_at[resource]
