"""The current objects of one type, in the order in which the API server lists them."""

from bisect import bisect_left, bisect_right
from collections import OrderedDict
from collections.abc import Iterator
from operator import attrgetter
from sys import maxsize

from proxy.cache.compressor import Compressor
from proxy.filters.filter import Filter
from proxy.kube.record import Record, object_key

LARGE_BYTES = 8 * 2**20
"""A type is never compressed until its objects exceed this size."""
_PLAIN_BYTES = 2 * 2**20
"""The newest objects of a large type stay uncompressed, up to this size. These are the events that
are still being delivered, and the states that the next update soon replaces."""
_COMPRESSED_IN_A_STEP = 2**18
"""About half a millisecond of work. Compression also waits until there is this much to do."""
_RECORD_OVERHEAD = 1280
"""Roughly what a Pod's labels, other decoded values and index entries take beside its bytes."""

_key = attrgetter("key")


class Store:
    """One sorted list, so that a snapshot is a slice: a millisecond for 100,000 objects.

    A tree would make insertion cheaper and every snapshot a walk that stalls the event loop.
    """

    def __init__(self, *, compresses: bool = False) -> None:
        self._records: list[Record] = []
        self._keys: list[str] = []
        """The key of each record. Searching these is faster than visiting the records."""
        self._by_node: dict[str, dict[str, Record]] = {}
        self._snapshot: list[Record] | None = None
        """A copy of `_records`, which all readers share until the next change."""
        self.bytes = 0
        """The size of all objects before compression."""
        self._compresses = compresses
        self._compressor: Compressor | None = None
        self._newest: OrderedDict[str, Record] = OrderedDict()
        """Once there is a compressor: the records that it has not yet seen, oldest first."""
        self._newest_bytes = self._saved_bytes = 0

    def __len__(self) -> int:
        return len(self._records)

    @property
    def memory(self) -> int:
        """About how many bytes the store takes. No client may learn this: see `Compressor`."""
        return self.bytes - self._saved_bytes + len(self) * _RECORD_OVERHEAD

    def get(self, key: str) -> Record | None:
        return self._find(key)[1]

    def put(self, record: Record) -> Record | None:
        """Store an object, and return the state that it replaces."""
        key, node = record.key, record.node
        position, old = self._find(key)
        self._snapshot = None
        if old:
            self._records[position] = record
            self._uncount(old)
            if old.node != node:
                self._unindex(old)
            if old.uid == record.uid:
                record.uid_hash = old.uid_hash
        else:
            self._records.insert(position, record)
            self._keys.insert(position, key)
        if node:
            self._by_node.setdefault(node, {})[key] = record
        self.bytes += record.size
        if self._compressor:
            self._newest[key] = record
            self._newest_bytes += record.size
        return old

    def remove(self, key: str) -> Record | None:
        position, old = self._find(key)
        self._snapshot = None
        if old:
            del self._records[position], self._keys[position]
            self._uncount(old)
            self._unindex(old)
        return old

    @property
    def has_objects_to_compress(self) -> bool:
        if self._compressor:
            return self._newest_bytes > _PLAIN_BYTES + _COMPRESSED_IN_A_STEP
        return self.bytes > LARGE_BYTES and self._compresses

    def compress_in_steps(self) -> Iterator[None]:
        """Compress all but the newest objects. The caller may let other work run between steps."""
        while self.has_objects_to_compress:
            if self._compressor:
                self._compress_oldest(self._compressor)
            else:
                self._compressor = Compressor(self._records)
                self._newest = OrderedDict(zip(self._keys, self._records, strict=True))
                self._newest_bytes = self.bytes
            yield

    def candidates(self, wanted: Filter, after_key: str = "", most: int = maxsize) -> list[Record]:
        """Return the first `most` objects that the filter might match, in key order.

        Later changes of the store do not affect the list, and the caller must not change it.
        """
        namespace, name = wanted.namespace, wanted.name
        if namespace and name:
            record = self.get(object_key(namespace, name))
            return [record] if record and record.key > after_key else []
        if node := wanted.node:
            on_node = self._by_node.get(node, {}).values()
            return sorted((record for record in on_node if record.key > after_key), key=_key)[:most]
        start, end = self._span(namespace or "", after_key)
        if end - start == len(self._records) <= most:
            self._snapshot = self._snapshot or self._records.copy()
            return self._snapshot
        return self._records[start : min(end, start + most)]

    def count(self, namespace: str, after_key: str) -> int:
        return len(range(*self._span(namespace, after_key)))

    def _span(self, namespace: str, after_key: str) -> tuple[int, int]:
        start = bisect_right(self._keys, after_key)
        if not namespace:
            return start, len(self._records)
        # "0" follows "/", so these two bound every key in the namespace.
        return max(start, self._find(namespace + "/")[0]), self._find(namespace + "0")[0]

    def _find(self, key: str) -> tuple[int, Record | None]:
        keys = self._keys
        if not keys or key > keys[-1]:  # A LIST fills the store in key order.
            return len(keys), None
        position = bisect_left(keys, key)
        return position, self._records[position] if keys[position] == key else None

    def _compress_oldest(self, compressor: Compressor) -> None:
        goal = self._newest_bytes - _COMPRESSED_IN_A_STEP
        while self._newest_bytes > goal:
            _, record = self._newest.popitem(last=False)
            compressor.compress(record)
            self._newest_bytes -= record.size
            self._saved_bytes += record.size - len(record.stored)

    def _uncount(self, record: Record) -> None:
        self.bytes -= record.size
        if not self._compressor:
            return
        if self._newest.pop(record.key, None):
            self._newest_bytes -= record.size
        else:
            self._saved_bytes -= record.size - len(record.stored)

    def _unindex(self, record: Record) -> None:
        if node := record.node:
            on_node = self._by_node[node]
            del on_node[record.key]
            if not on_node:
                del self._by_node[node]
