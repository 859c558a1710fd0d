"""Following objects in and out of a relayed watch, where an update can change their shard.

The API server's events lack the previous state, so the watch remembers what its client holds.
"""

from proxy.feeds.source import just_before
from proxy.kube.record import EventType, Record
from proxy.routes.relay import Relay
from proxy.upstream.reading import exactly


class Moves:
    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._held: set[str] = set()
        """The keys of the objects that the client has."""

    async def start_at(self, rv: int | None) -> int:
        """Learn what a client that resumes holds. With no RV, start now. Return the RV."""
        read = self._relay.read
        path = read.resource.path(read.selection.namespace)
        parameters = {**read.selection.selectors, **(exactly(rv) if rv else {})}
        async for page in self._relay.pages(parameters, path):
            self._held.update(record.key for record in page.records if self._relay.shows(record))
        return int(page.meta.version)

    def as_seen(self, event_type: EventType, record: Record) -> EventType | None:
        """Return what an event is to the client, if it is anything."""
        was_held = record.key in self._held
        if event_type is not EventType.DELETED and self._relay.shows(record):
            return EventType.MODIFIED if was_held else EventType.ADDED
        return EventType.DELETED if was_held else None

    def note_sent(self, event_type: EventType, key: str) -> None:
        if event_type is EventType.DELETED:
            self._held.discard(key)
        else:
            self._held.add(key)

    async def state_before(self, record: Record) -> Record:
        """An object that leaves is DELETED in its last visible state, as the API server does it."""
        path = self._relay.read.resource.path(record.namespace)
        return next(iter((await self._relay.page(just_before(record), path)).records), record)
