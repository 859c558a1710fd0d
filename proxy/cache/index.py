"""Finding the groups that a change may concern, without visiting the others.

Each group is filed under some values, and an object can match the group's filter only if it has
one of them. The index may return too many groups, never too few: the group's own filter decides.
"""

from collections import Counter
from collections.abc import Collection, Hashable

from proxy.cache.group import Group
from proxy.filters.filter import Filter
from proxy.filters.shard import ShardTerm
from proxy.kube.labels import LabelTerm
from proxy.kube.record import Change, Record

_BUCKET_SHIFT = 64 - 8
"""Hash ranges are filed under the first byte of each hash in them."""
_FEW_GROUPS = 2
"""Asking this many groups costs less than looking up an object's values."""

_EVERYTHING = ("everything",)
_OWNERLESS = ("ownerless",)


class GroupIndex:
    def __init__(self) -> None:
        self._all: set[Group] = set()
        self._groups: dict[Hashable, set[Group]] = {}
        self._groups_per_key: Counter[str] = Counter()
        self._one_term_per_key: dict[str, ShardTerm] = {}

    def add(self, group: Group) -> None:
        self._all.add(group)
        values, shard = _filed_under(group.filter)
        for value in values:
            self._groups.setdefault(value, set()).add(group)
        if shard:
            self._groups_per_key[shard.key] += 1
            self._one_term_per_key[shard.key] = shard

    def remove(self, group: Group) -> None:
        self._all.remove(group)
        values, shard = _filed_under(group.filter)
        for value in values:
            self._groups[value].remove(group)
            if not self._groups[value]:
                del self._groups[value]
        if shard:
            self._groups_per_key[shard.key] -= 1
            if not self._groups_per_key[shard.key]:
                del self._groups_per_key[shard.key], self._one_term_per_key[shard.key]

    def candidates(self, change: Change) -> Collection[Group]:
        """The result is valid until a group is added or removed."""
        if len(self._all) <= _FEW_GROUPS:
            return self._all
        found: set[Group] = set()
        old, new = change.old, change.new
        for record in (new,) if old and new and _filed_alike(old, new) else (old, new):
            if record:
                found.update(*filter(None, map(self._groups.get, self._values(record))))
        return found

    def _values(self, record: Record) -> list[Hashable]:
        values: list[Hashable] = [
            _EVERYTHING,
            ("name", record.name, None),
            ("node", record.node, None),
            ("namespace", record.namespace, None),
            *record.labels,
            *record.labels.items(),
        ]
        for key, term in self._one_term_per_key.items():
            values.append(("hash", key, term.hash(record) >> _BUCKET_SHIFT))
        if not record.owner:
            values.append(_OWNERLESS)
        return values


def _filed_alike(old: Record, new: Record) -> bool:
    """True of most updates, which then need only one lookup."""
    same_identity = old.uid == new.uid and old.owner == new.owner
    return same_identity and old.labels == new.labels and old.node == new.node


def _filed_under(wanted: Filter) -> tuple[set[Hashable], ShardTerm | None]:
    """Return the values of the filter's most selective term, and that term if it is a shard.

    A label's key is filed as a string, and a key with its value as a pair. All other values are
    tuples of another length, so that no label can be mistaken for one.
    """
    if name := wanted.name:
        return {("name", name, None)}, None
    if node := wanted.node:
        return {("node", node, None)}, None
    labels = wanted.of_type(LabelTerm)
    for label in labels:
        if label.operator == "in":
            return {(label.key, value) for value in label.values}, None
    if namespace := wanted.namespace:
        return {("namespace", namespace, None)}, None
    for shard in wanted.of_type(ShardTerm):
        buckets: set[Hashable] = {
            ("hash", shard.key, bucket)
            for each in shard.ranges
            for bucket in range(each.start >> _BUCKET_SHIFT, (each.end - 1 >> _BUCKET_SHIFT) + 1)
        }
        buckets.update(("namespace", each, None) for each in shard.shared_namespaces)
        return buckets | ({_OWNERLESS} if shard.share_ownerless else set()), shard
    for label in labels:
        if label.operator in ("exists", ">", "<"):
            return {label.key}, None
    return {_EVERYTHING}, None
