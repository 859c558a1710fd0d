"""Finding the few objects of a large type that have a label's value, without a scan of them all.

An index of one label key is built when a read first selects by that key. It costs nothing for
each event: the next read brings it up to date from the cache's history. It may name too many
objects, never too few, and the read's own filter decides.
"""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from cachetools import LRUCache

from proxy.cache.cache import Cache
from proxy.filters.filter import Filter
from proxy.kube.labels import LabelTerm
from proxy.kube.record import Record
from proxy.upstream.reading import PAGE_SIZE
from proxy.waiting import give_way, shared_task

_LABEL_KEYS = 4
"""Only the keys that were used last have an index, since callers choose the keys."""
_RECORDS_A_TURN = 2000
_LONGEST_CATCH_UP = 10_000
"""Reading more changes than this at once would stall the event loop."""


@dataclass(slots=True)
class _Index:
    rv: int
    room: int
    """How many more entries it may gain. None is ever removed, so it is then built again."""
    keys_by_value: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))


class LabelIndexes:
    """The label indexes of one cache."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._indexes = LRUCache[str, _Index](_LABEL_KEYS)
        self._building: asyncio.Task[None] | None = None

    def clear(self) -> None:
        """Call this whenever the cache is loaded."""
        self._indexes.clear()
        if self._building:
            self._building.cancel()

    def candidates(self, wanted: Filter) -> list[Record]:
        """Like `Store.candidates`, but for a selective label it returns far fewer objects."""
        store = self._cache.store
        term = next((each for each in wanted.of_type(LabelTerm) if each.operator == "in"), None)
        is_narrow = wanted.node or store.count(wanted.namespace or "", "") <= PAGE_SIZE
        if term and not is_narrow and (index := self._current_index(term.key)):
            entries = [index.keys_by_value.get(value, []) for value in term.values]
            if sum(map(len, entries)) <= PAGE_SIZE:
                return [*filter(None, map(store.get, sorted(set().union(*entries))))]
        return store.candidates(wanted)

    def _current_index(self, label: str) -> _Index | None:
        """Bring a label's index up to date. If that cannot be done, build one for later reads."""
        cache, index = self._cache, self._indexes.get(label)
        if index and index.rv >= cache.history.floor:
            behind = cache.history.count_after(index.rv)
            if behind <= min(index.room, _LONGEST_CATCH_UP):
                for change in cache.history.after(index.rv, behind):
                    value = change.new.labels.get(label) if change.new else None
                    is_new = not change.old or change.old.labels.get(label) != value
                    if change.new and value is not None and is_new:
                        index.keys_by_value[value].append(change.new.key)
                        index.room -= 1
                index.rv = cache.rv
                return index
        if not self._building or self._building.done():
            self._building = shared_task(self._build(label))
        return None

    async def _build(self, label: str) -> None:
        records = self._cache.store.candidates(Filter())
        index = _Index(self._cache.rv, room=len(records))
        for start in range(0, len(records), _RECORDS_A_TURN):
            for record in records[start : start + _RECORDS_A_TURN]:
                if (value := record.labels.get(label)) is not None:
                    index.keys_by_value[value].append(record.key)
            await give_way()
        self._indexes[label] = index
