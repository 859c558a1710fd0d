"""Selecting objects by the hash of one of their values."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

import hashring
from hashring import HashRange, ShardSelector
from proxy.kube.labels import check_label_key
from proxy.kube.record import Record

MAX_SHARDS = 1_000_000

_SHARD = re.compile(r"([0-9]{1,20})-of-([0-9]{1,20})")
_RANGE = re.compile(r"0x([0-9a-f]{1,17})-0x([0-9a-f]{1,17})", re.IGNORECASE)
_SELECTOR_NAMESPACE = "metadata.namespace"
"""The key of a shardSelector on the namespace, which hashes differently from `namespace`."""

# Owners and namespaces are shared by many objects, and FNV-1a is slow in Python.
_shared_fnv = lru_cache(maxsize=65536)(hashring.hash_uid)


def _uid_hash(record: Record) -> int:
    if record.uid_hash is None:
        record.uid_hash = hashring.hash_uid(record.uid)
    return record.uid_hash


_HASHERS: dict[str, Callable[[Record], int]] = {
    "uid": _uid_hash,
    "owner": lambda record: _shared_fnv(record.owner) if record.owner else _uid_hash(record),
    "namespace": lambda record: hashring.hash_name(record.namespace),
    "name": lambda record: hashring.hash_name(record.name),
    "node": lambda record: hashring.hash_name(record.node),
    _SELECTOR_NAMESPACE: lambda record: _shared_fnv(record.namespace),
}
SHARD_KEYS = ("uid", "owner", "namespace", "name", "node")


@dataclass(frozen=True, slots=True)
class Shard:
    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _SHARD.fullmatch(text)):
            raise ValueError(f"{text!r} is not of the form I-of-N")
        index, count = int(match[1]), int(match[2])
        if not 1 <= count <= MAX_SHARDS:
            raise ValueError(f"the count in {text!r} must be from 1 to {MAX_SHARDS}")
        if index >= count:
            raise ValueError(f"there is no shard {text}: they are numbered 0 to {count - 1}")
        return cls(index, count)

    @property
    def range(self) -> HashRange:
        return hashring.shard_range(self.index, self.count)

    def __str__(self) -> str:
        return f"{self.index}-of-{self.count}"


@dataclass(frozen=True, slots=True)
class ShardTerm:
    """Matches the objects whose key hashes into one of the ranges, and those that are shared."""

    key: str
    ranges: tuple[HashRange, ...]
    share_ownerless: bool = False
    shared_namespaces: frozenset[str] = frozenset()
    hash: Callable[[Record], int] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "hash", _hasher(self.key))

    @classmethod
    def from_selector(cls, selector: ShardSelector) -> Self:
        by_uid = selector.field == hashring.UID_FIELD
        return cls("uid" if by_uid else _SELECTOR_NAMESPACE, selector.ranges)

    def to_selector(self) -> ShardSelector | None:
        """The KEP-5866 expression that selects the same objects, if there is one."""
        fields = {"uid": hashring.UID_FIELD, _SELECTOR_NAMESPACE: hashring.NAMESPACE_FIELD}
        shares = self.share_ownerless or self.shared_namespaces
        if self.key not in fields or shares or not self.ranges:
            return None
        return ShardSelector(fields[self.key], self.ranges)

    @property
    def can_move(self) -> bool:
        """Whether an update can move an object to another shard."""
        return self.key not in ("uid", "namespace", "name", _SELECTOR_NAMESPACE)

    def matches(self, record: Record) -> bool:
        hashed = self.hash(record)
        for each in self.ranges:
            if each.start <= hashed < each.end:
                return True
        return self.shares(record)

    def select(self, records: Iterable[Record]) -> Iterable[Record]:
        """Every shard's LIST examines every object, so the usual shard is tested with no calls."""
        shares = self.share_ownerless or self.shared_namespaces
        if self.key != "uid" or len(self.ranges) != 1 or shares:
            return filter(self.matches, records)
        start, end = self.ranges[0].start, self.ranges[0].end
        return [each for each in records if start <= (each.uid_hash or _uid_hash(each)) < end]

    def shares(self, record: Record) -> bool:
        """Whether every shard sees this object, wherever its key hashes to."""
        ownerless = self.share_ownerless and not record.owner
        return ownerless or record.namespace in self.shared_namespaces

    def covers_namespace(self, namespace: str) -> bool:
        """Whether every object in the namespace matches."""
        if namespace in self.shared_namespaces:
            return True
        hashed = hashring.hash_name(namespace)
        return self.key == "namespace" and any(hashed in each for each in self.ranges)


def parse_range(text: str) -> HashRange:
    if not (match := _RANGE.fullmatch(text)):
        raise ValueError(f"{text[:64]!r} is not of the form 0xSTART-0xEND")
    return HashRange(int(match[1], 16), int(match[2], 16))


def parse_shard_key(text: str) -> str:
    if text.startswith("label:"):
        check_label_key(text.removeprefix("label:"))
    elif text not in SHARD_KEYS:
        raise ValueError(f"{text!r} is not one of {', '.join(SHARD_KEYS)} and label:KEY")
    return text


def _hasher(key: str) -> Callable[[Record], int]:
    if key in _HASHERS:
        return _HASHERS[key]
    label = key.removeprefix("label:")
    return lambda record: hashring.hash_name(record.labels.get(label, ""))
