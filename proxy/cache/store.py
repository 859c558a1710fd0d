"""The current objects of one type, in the order in which the API server lists them."""

from bisect import bisect_left
from operator import attrgetter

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

    def remove(self, key: str) -> None:
        position, old = self._find(key)
        if old:
            del self._records[position]
            self._unindex(old)

    def candidates(self, wanted: Filter) -> list[Record]:
        """Return a snapshot, in key order, that holds at least all that the filter matches."""
        namespace, name = wanted.namespace, wanted.name
        if namespace and name:
            _, record = self._find(object_key(namespace, name))
            return [record] if record else []
        if node := wanted.node:
            return sorted(self._by_node.get(node, {}).values(), key=_key)
        if namespace:
            # "0" follows "/", so these two bound every key in the namespace.
            return self._records[self._find(namespace + "/")[0] : self._find(namespace + "0")[0]]
        return self._records.copy()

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
