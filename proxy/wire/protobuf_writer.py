"""Records to protobuf watch events and lists.

Envelopes are written by hand: the library could only build a list whole, and in memory.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from proxy.kube.media import Format, Shape
from proxy.kube.record import Event, EventType, Record
from proxy.kube.resource import Resource
from proxy.kube.status import ApiError
from proxy.wire import messages
from proxy.wire.codec import INITIAL_EVENTS_END, ListMeta, list_pieces, object_size, whole_object
from proxy.wire.managed_fields import trimmed_protobuf, trimmed_protobuf_size

_MEASURED_AT_ONCE = 2048


class ProtobufWriter:
    def __init__(self, resource: Resource, output: Format) -> None:
        metadata_only = output.shape is Shape.METADATA
        self._item, self._size = _item_encoder(output)
        if metadata_only:
            self._object_start = _envelope_start("meta.k8s.io/v1", "PartialObjectMetadata")
            self._list_start = _envelope_start("meta.k8s.io/v1", "PartialObjectMetadataList")
        else:
            self._object_start = _envelope_start(resource.api_version, resource.kind)
            self._list_start = _envelope_start(resource.api_version, resource.list_kind)

    def event(self, event: Event) -> bytes:
        record = event.record
        body = self._item(record)
        if event.type is EventType.DELETED and record.version != str(event.rv):
            versioned = messages.Versioned.FromString(body)
            versioned.metadata.resourceVersion = str(event.rv)
            body = versioned.SerializeToString()
        return _frame(event.type, self._object_start, body)

    def bookmark(self, rv: int, *, ends_initial_events: bool = False) -> bytes:
        marker = messages.Versioned(metadata={"resourceVersion": str(rv)})
        if ends_initial_events:
            marker.metadata.annotations.add(key=INITIAL_EVENTS_END, value="true")
        return _frame(EventType.BOOKMARK, self._object_start, marker.SerializeToString())

    def error(self, error: ApiError) -> bytes:
        status = messages.Status(
            status="Failure",
            message=error.message,
            reason=error.reason,
            code=error.code,
            details={"causes": error.details.get("causes"), "retryAfterSeconds": error.retry_after},
        )
        return _frame(EventType.ERROR, _envelope_start("v1", "Status"), status.SerializeToString())

    def list_start(self, meta: ListMeta, items_length: int) -> bytes:
        head: bytes = messages.List(
            metadata={
                "resourceVersion": meta.version,
                "nextPage": meta.next_page,
                "remainingItemCount": meta.remaining or None,
                "shardInfo": {"selector": meta.shard_selector} if meta.shard_selector else None,
            }
        ).SerializeToString()
        return self._list_start + _field_start(2, len(head) + items_length) + head

    def item_parts(self, records: Sequence[Record]) -> Sequence[bytes]:
        bodies = [*map(self._item, records)]
        parts = bodies * 2
        parts[::2], parts[1::2] = map(_item_start, map(len, bodies)), bodies
        return parts

    def list(self, meta: ListMeta, records: Sequence[Record]) -> Iterator[bytes]:
        # The envelope states its length first, so the items are measured before any is sent.
        length = 0
        for piece in self._pieces_to_measure(records):
            lengths = [*map(self._size, piece)]
            length += sum(lengths) + sum(map(len, map(_item_start, lengths)))
            yield b""
        yield self.list_start(meta, length)
        for piece in list_pieces(records):
            parts = self.item_parts(piece)
            yield from parts if len(piece) == 1 else [b"".join(parts)]

    def _pieces_to_measure(self, records: Sequence[Record]) -> Iterator[Sequence[Record]]:
        """Whole objects know their size, so many are measured at once. Others are decoded."""
        if self._size is not object_size:
            return list_pieces(records)
        starts = range(0, len(records), _MEASURED_AT_ONCE)
        return (records[start : start + _MEASURED_AT_ONCE] for start in starts)


def _item_encoder(output: Format) -> tuple[Callable[[Record], bytes], Callable[[Record], int]]:
    """Return the functions that give an object's bytes in this format, and their length."""
    drops = output.drops_managed_fields
    if output.shape is Shape.METADATA:
        item = _trimmed_partial_object if drops else _partial_object
        return item, lambda record: len(item(record))
    if drops:
        return lambda record: trimmed_protobuf(record.body), trimmed_protobuf_size
    return whole_object, object_size


def _trimmed_partial_object(record: Record) -> bytes:
    return trimmed_protobuf(_partial_object(record))


@lru_cache(maxsize=16384)
def _field_start(number: int, length: int) -> bytes:
    """The tag and the varint length that precede a field of bytes."""
    start = bytearray([number << 3 | 2])
    while length > 0x7F:
        start.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*start, length])


@lru_cache(maxsize=16384)
def _item_start(length: int) -> bytes:
    return _field_start(2, length)


def _envelope_start(api_version: str, kind: str) -> bytes:
    envelope = messages.Envelope(typeMeta={"apiVersion": api_version, "kind": kind})
    return messages.MAGIC + bytes(envelope.SerializeToString())


def _frame(event_type: EventType, envelope_start: bytes, body: bytes) -> bytes:
    return _frame_start(event_type, envelope_start, len(body)) + body


@lru_cache(maxsize=4096)
def _frame_start(event_type: EventType, envelope_start: bytes, size: int) -> bytes:
    """All of an event but its object. Objects of one workload often have the same size."""
    start = envelope_start + _field_start(2, size)  # Unknown.raw
    start = _field_start(1, len(start) + size) + start  # RawExtension.raw
    start = _field_start(2, len(start) + size) + start  # WatchEvent.object
    start = _field_start(1, len(event_type)) + event_type.encode() + start  # WatchEvent.type
    return (len(start) + size).to_bytes(4) + start


@lru_cache(maxsize=64)
def _partial_object(record: Record) -> bytes:
    metadata: bytes = messages.OpaqueMetadata.FromString(record.body).metadata
    return _field_start(1, len(metadata)) + metadata
