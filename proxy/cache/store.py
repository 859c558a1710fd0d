"""The current objects of one type, in the order in which the API server lists them."""

from bisect import bisect_left, bisect_right
from operator import attrgetter
from sys import maxsize

from proxy.filters.filter import Filter
from proxy.kube.record import Record, object_key

_key = attrgetter("key")


class Store:
    """One sorted list, so that a snapshot is a slice: a millisecond for 100,000 objects.

    A tree would make insertion cheaper and every snapshot a walk that stalls the event loop.
    """

    def __init__(self) -> None:
        self._records: list[Record] = []
        self._by_node: dict[str, dict[str, Record]] = {}
        self.bytes = 0

    def __len__(self) -> int:
        return len(self._records)

    def get(self, key: str) -> Record | None:
        return self._find(key)[1]

    def put(self, record: Record) -> Record | None:
        """Store an object, and return the state that it replaces."""
        position, old = self._find(record.key)
        if old:
            self._records[position] = record
            self._unindex(old)
            if old.uid == record.uid:
                record.uid_hash = old.uid_hash
        else:
            self._records.insert(position, record)
        self.bytes += len(record.body)
        if node := record.node:
            self._by_node.setdefault(node, {})[record.key] = record
        return old

    def remove(self, key: str) -> Record | None:
        position, old = self._find(key)
        if old:
            del self._records[position]
            self._unindex(old)
        return old

    def candidates(self, wanted: Filter, after_key: str = "", most: int = maxsize) -> list[Record]:
        """Return the first `most` of a snapshot, in key order, with all that the filter matches."""
        namespace, name = wanted.namespace, wanted.name
        if namespace and name:
            record = self.get(object_key(namespace, name))
            return [record] if record and record.key > after_key else []
        if node := wanted.node:
            on_node = self._by_node.get(node, {}).values()
            return sorted((record for record in on_node if record.key > after_key), key=_key)[:most]
        start, end = self._span(namespace or "", after_key)
        return self._records[start : min(end, start + most)]

    def count(self, namespace: str, after_key: str) -> int:
        return len(range(*self._span(namespace, after_key)))

    def _span(self, namespace: str, after_key: str) -> tuple[int, int]:
        start = bisect_right(self._records, after_key, key=_key)
        if not namespace:
            return start, len(self._records)
        # "0" follows "/", so these two bound every key in the namespace.
        return max(start, self._find(namespace + "/")[0]), self._find(namespace + "0")[0]

    def _find(self, key: str) -> tuple[int, Record | None]:
        records = self._records
        position = bisect_left(records, key, key=_key)
        found = position < len(records) and records[position].key == key
        return position, records[position] if found else None

    def _unindex(self, record: Record) -> None:
        self.bytes -= len(record.body)
        if node := record.node:
            on_node = self._by_node[node]
            del on_node[record.key]
            if not on_node:
                del self._by_node[node]
