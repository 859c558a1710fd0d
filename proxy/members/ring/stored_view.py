"""Reading and writing one view's ring and heartbeats, which are Leases in the proxy's namespace."""

import time

from proxy import logs
from proxy.members.core.facts import Heartbeat
from proxy.members.core.replica import Replica
from proxy.members.core.state import Ring
from proxy.members.ring import stored
from proxy.upstream.mirror import Metadata
from proxy.upstream.records import Records


class StoredView:
    def __init__(self, records: Records, view_name: str, replica: Replica) -> None:
        self.other_format = 0
        """The format of the stored ring, if it is not the one that this release writes."""
        self._records, self._view, self._replica = records, view_name, replica
        self._name = stored.ring_name(view_name)

    @property
    def record(self) -> Metadata | None:
        return self._records.get(self._name)

    def note(self, record: Metadata, deleted: bool) -> None:
        if record.name == self._name:
            self._note_ring(record, deleted)
            return
        replica = record.name.removeprefix(stored.heartbeat_name(self._view, ""))
        try:
            heartbeat = stored.read_heartbeat(record.annotations)
        except ValueError:
            heartbeat = Heartbeat()  # Its replica may be alive, and admitting writes.
        self._replica.note_heartbeat(replica, None if deleted else heartbeat, time.monotonic())

    async def store_ring(self, ring: Ring, expected: Metadata | None) -> bool:
        return await self._records.store(
            self._name,
            expected,
            labels={stored.RING_LABEL: self._view},
            annotations={stored.RING_ANNOTATION: stored.encode(ring)},
        )

    async def store_heartbeat(self, replica: str, heartbeat: Heartbeat) -> bool:
        name = stored.heartbeat_name(self._view, replica)
        # The API server skips a write that changes nothing, so each heartbeat has the time in it.
        annotations = {
            stored.HEARTBEAT_ANNOTATION: stored.encode(heartbeat),
            stored.SENT_ANNOTATION: f"{time.time():.3f}",
        }
        labels = {stored.HEARTBEAT_LABEL: self._view}
        expected = self._records.get(name)
        return await self._records.store(name, expected, labels=labels, annotations=annotations)

    async def delete_heartbeat(self, replica: str) -> None:
        if record := self._records.get(stored.heartbeat_name(self._view, replica)):
            await self._records.delete(record)

    def _note_ring(self, record: Metadata, deleted: bool) -> None:
        ring, self.other_format = None, 0
        try:
            ring = stored.read_ring(record.annotations)
        except stored.OtherFormat as other:
            self.other_format = 0 if deleted else other.number
        except ValueError as problem:
            logs.warning("cannot read the members' shares", lease=self._name, error=problem)
        self._replica.note_ring(ring, time.monotonic(), deleted=deleted)
