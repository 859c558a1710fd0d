"""What a cache held at a recent RV, for the later pages of a LIST.

No snapshot is kept between pages. Each page is rebuilt from the store, by undoing later changes.
"""

from bisect import bisect_left
from dataclasses import dataclass
from operator import attrgetter

from proxy.cache.cache import Cache
from proxy.filters.filter import Filter
from proxy.kube.record import Record

_LONGEST_REWIND = 10_000
"""Undoing more changes than this for one page would stall the event loop."""

_key = attrgetter("key")


@dataclass(frozen=True, slots=True)
class Stretch:
    candidates: list[Record]
    """In key order, and still to be filtered."""
    last_key: str | None
    """Where the next stretch begins. None after the last."""


def stretch_at(cache: Cache, rv: int, wanted: Filter, after_key: str, size: int) -> Stretch | None:
    """Return about `size` candidates after a key, as of an RV. None if that RV is too old."""
    history = cache.history
    if not history.floor <= rv <= cache.rv or history.count_after(rv) > _LONGEST_REWIND:
        return None
    now = cache.store.candidates(wanted, after_key, size)
    last_key = now[-1].key if len(now) == size else None
    return Stretch(_patched(now, history.states_at(rv, after_key, last_key)), last_key)


def count_at(cache: Cache, rv: int, namespace: str, after_key: str) -> int:
    """Count the objects after a key, as of an RV that `stretch_at` has just accepted."""
    count = cache.store.count(namespace, after_key)
    for change in cache.history.after(rv, _LONGEST_REWIND):
        # An update changes no count.
        record = None if change.old and change.new else change.old or change.new
        if record and record.key > after_key and namespace in ("", record.namespace):
            count += -1 if change.new else 1
    return count


def _patched(records: list[Record], states: dict[str, Record | None]) -> list[Record]:
    """Return a snapshot with some objects replaced, added or, for None, left out."""
    result: list[Record] = []
    start = 0
    for key in sorted(states):
        position = bisect_left(records, key, start, key=_key)
        result += records[start:position]
        start = position + (position < len(records) and records[position].key == key)
        if state := states[key]:
            result.append(state)
    result += records[start:]
    return result
