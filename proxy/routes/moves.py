"""A relayed watch whose filter needs each object's previous state, which events do not carry.

So the watch remembers which objects its client holds, and a fingerprint of each one's watched
values. That costs memory for every watch, where the cache would hold each object once.
"""

from collections import Counter
from typing import ClassVar

from proxy.feeds.source import just_before
from proxy.kube.record import EventType, Record
from proxy.kube.status import too_many_requests
from proxy.routes.relay import Relay
from proxy.upstream.reading import exactly

OBJECTS_PER_TENANT = 500_000
OBJECTS_IN_ALL = 2_000_000

_Fingerprints = tuple[int | None, ...]
"""One for each update filter. An update passes a filter if this changes, or is None."""


class Moves:
    _held_by_tenant: ClassVar[Counter[str]] = Counter()
    _held_in_all: ClassVar[int] = 0

    def __init__(self, relay: Relay, tenant: str) -> None:
        self._relay, self._tenant = relay, tenant
        self._held: dict[str, _Fingerprints] = {}
        """By key, the objects that the client has."""

    async def start_at(self, rv: int | None) -> int:
        """Learn what a client that resumes holds. With no RV, start now. Return the RV."""
        read = self._relay.read
        path = read.resource.path(read.selection.namespace)
        parameters: dict[str, str | int] = {
            **read.selection.selectors,
            **self._relay.codec.parameters,
        }
        if rv:
            parameters |= exactly(rv)
        async for page in self._relay.pages(parameters, path):
            for record in page.records:
                self.follow(EventType.ADDED, record)
        return int(page.meta.version)

    def follow(self, event_type: EventType, record: Record) -> EventType | None:
        """Take note of an event, and return what it is to the client, if it is anything."""
        before = self._held.get(record.key)
        if event_type is EventType.DELETED or not self._relay.shows(record):
            if before is None:
                return None
            del self._held[record.key]
            self._count(-1)
            return EventType.DELETED
        if before is None:
            self._check_room()
            self._count(1)
        filters = self._relay.filter.update_filters
        after = self._held[record.key] = tuple(each.fingerprint(record) for each in filters)
        if before is None:
            return EventType.ADDED
        passes = all(new is None or new != old for old, new in zip(before, after, strict=True))
        return EventType.MODIFIED if passes else None

    async def state_before(self, record: Record) -> Record:
        """An object that leaves is DELETED in its last visible state, as the API server does it."""
        path = self._relay.read.resource.path(record.namespace)
        return next(iter((await self._relay.page(just_before(record), path)).records), record)

    def close(self) -> None:
        self._count(-len(self._held))
        self._held.clear()

    def _check_room(self) -> None:
        own = self._held_by_tenant[self._tenant]
        if own >= OBJECTS_PER_TENANT or Moves._held_in_all >= OBJECTS_IN_ALL:
            raise too_many_requests(
                f"watches that the cache cannot serve may follow {OBJECTS_PER_TENANT} objects "
                f"for one user or namespace, and {OBJECTS_IN_ALL} in all"
            )

    def _count(self, change: int) -> None:
        Moves._held_in_all += change
        self._held_by_tenant[self._tenant] += change
        if not self._held_by_tenant[self._tenant]:
            del self._held_by_tenant[self._tenant]
