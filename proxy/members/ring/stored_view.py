"""One view's ring and heartbeats, as they stand in the proxy's namespace."""

import time

from proxy import logs
from proxy.members.core.facts import Heartbeat, Replica
from proxy.members.core.state import Ring
from proxy.members.ring import stored
from proxy.upstream.mirror import Metadata
from proxy.upstream.records import Records


class StoredView:
    def __init__(self, records: Records, view_name: str, *, carried: bool) -> None:
        self.ring = Ring(carried=carried)
        """The last that could be read. If its Lease is spoilt or deleted, it is stored again."""
        self.intact = False
        self.other_format = 0
        self._records, self._view = records, view_name
        self._name = stored.ring_name(view_name)
        self._heartbeats: dict[str, tuple[Heartbeat, float]] = {}

    @property
    def record(self) -> Metadata | None:
        return self._records.get(self._name)

    @property
    def empty(self) -> bool:
        return not (self.record or self._heartbeats or self.ring.members)

    def replicas(self, now: float) -> dict[str, Replica]:
        return {name: Replica(beat, now - at) for name, (beat, at) in self._heartbeats.items()}

    def note(self, record: Metadata, deleted: bool) -> None:
        if record.name == self._name:
            self._note_ring(record, deleted)
            return
        replica = record.name.removeprefix(stored.heartbeat_name(self._view, ""))
        try:
            heartbeat = stored.read_heartbeat(record.annotations)
        except ValueError:
            heartbeat = Heartbeat()  # Its replica may live, and be admitting writes.
        self._heartbeats[replica] = heartbeat, time.monotonic()
        if deleted:
            del self._heartbeats[replica]

    async def store_ring(self, ring: Ring, expected: Metadata | None) -> bool:
        return await self._records.store(
            self._name,
            expected,
            labels={stored.RING_LABEL: self._view},
            annotations={stored.RING_ANNOTATION: stored.encode(ring)},
        )

    async def store_heartbeat(self, replica: str, heartbeat: Heartbeat) -> bool:
        name = stored.heartbeat_name(self._view, replica)
        # The time makes each differ, as the API server skips a write that changes nothing.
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
        self.intact, self.other_format = False, 0
        try:
            ring = stored.read_ring(record.annotations)
        except stored.OtherFormat as other:
            self.other_format = 0 if deleted else other.number
        except ValueError as problem:
            logs.warning("cannot read the members' shares", lease=self._name, error=problem)
        else:
            self.intact = not deleted
            abandoned = deleted and not ring.members
            self.ring = Ring(carried=ring.carried, serial=ring.serial) if abandoned else ring
