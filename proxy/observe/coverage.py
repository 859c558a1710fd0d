"""Which hash ranges are being watched. A range that no one watches fails without a sound."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from hashring import HashRange, merge
from proxy.filters.shard import ShardTerm
from proxy.routes.access import Access
from proxy.routes.call import Call
from proxy.routes.read import Read

MAX_SETS = 512
REMEMBER_SECONDS = 1800
"""A set whose watchers have all gone is reported this long, so that an alert can fire."""


class SetKey(NamedTuple):
    resource: str
    view: str
    key: str


@dataclass(slots=True)
class _ShardSet:
    watchers: Counter[HashRange] = field(default_factory=Counter)
    last_left: float = 0


class ShardSets:
    def __init__(self) -> None:
        self._sets: dict[SetKey, _ShardSet] = {}

    @contextmanager
    def covering(self, call: Call, access: Access, read: Read | None) -> Iterator[None]:
        """Count a watch towards its sets. Only one that has been authorized can name a set."""
        held: list[tuple[_ShardSet, HashRange]] = []
        if read and access.authorized and not read.of_member:
            view = call.viewpoint.view.name if call.viewpoint else ""
            for term in read.selection.filter.of_type(ShardTerm):
                if shard_set := self._find(SetKey(read.resource.name, view, term.key)):
                    held += ((shard_set, hashes) for hashes in merge(term.ranges))
        for shard_set, hashes in held:
            shard_set.watchers[hashes] += 1
        try:
            yield
        finally:
            for shard_set, hashes in held:
                shard_set.last_left = time.monotonic()
                shard_set.watchers[hashes] -= 1
                if not shard_set.watchers[hashes]:
                    del shard_set.watchers[hashes]

    def current(self) -> dict[SetKey, Counter[HashRange]]:
        horizon = time.monotonic() - REMEMBER_SECONDS
        self._sets = {
            key: each
            for key, each in self._sets.items()
            if each.watchers or each.last_left > horizon
        }
        return {key: each.watchers for key, each in self._sets.items()}

    def _find(self, key: SetKey) -> _ShardSet | None:
        if key not in self._sets and len(self.current()) < MAX_SETS:
            self._sets[key] = _ShardSet(last_left=time.monotonic())
        return self._sets.get(key)
