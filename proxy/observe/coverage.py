"""Which hash ranges the fixed shards are watching, so that gaps and overlaps can be reported.

If a shard is down, its objects go unreconciled and no request fails. Only a gap here shows it.
The watches that should cover the hash space exactly once form a *set*: those of one user, for one
resource, view and shard key.
"""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from hashring import HashRange, merge
from proxy import logs
from proxy.filters.shard import ShardTerm
from proxy.observe.advice.memory import digest
from proxy.observe.advice.recorder import named_viewpoint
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
    user_digest: str
    """The metrics port must name no user. Empty where all of a view's users form one set."""


@dataclass(slots=True)
class _ShardSet:
    watchers: Counter[HashRange] = field(default_factory=Counter)
    last_left: float = -inf


class ShardSets:
    def __init__(self) -> None:
        self._sets: dict[SetKey, _ShardSet] = {}

    @contextmanager
    def covering(self, call: Call, access: Access, read: Read | None) -> Iterator[None]:
        """Count a watch while it is open. An unauthorized watch cannot create a set."""
        held: list[tuple[_ShardSet, HashRange]] = []
        if read and access.authorized and not read.of_member:
            view = viewpoint.view if (viewpoint := named_viewpoint(call)) else None
            # Such a view describes one controller, whose shards may each have their own user.
            is_one_controller = view and (view.leases or view.shards)
            user = "" if is_one_controller else access.user_name
            for term in read.selection.filter.of_type(ShardTerm):
                names = read.resource.name, view.name if view else "", term.key
                if shard_set := self._find(SetKey(*names, user and digest(user)), user):
                    shard_set.watchers.update(ranges := merge(term.ranges))
                    held += ((shard_set, hashes) for hashes in ranges)
        try:
            yield
        finally:
            for shard_set, hashes in held:
                # A person who stops looking at a shard has not left any work undone.
                if not call.program.startswith("kubectl/"):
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

    def _find(self, key: SetKey, user: str) -> _ShardSet | None:
        if key not in self._sets and len(self.current()) < MAX_SETS:
            self._sets[key] = _ShardSet()
            logs.info("new set of shards", user=user, **key._asdict())
        return self._sets.get(key)
