"""Filtering one reply of the API server, row by row or object by object."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import msgspec
import orjson

from proxy.kube.media import JSON, PROTOBUF, Format, Shape
from proxy.kube.record import Event, EventType, Record
from proxy.kube.resource import Resource
from proxy.wire import odd_json
from proxy.wire.codec import (
    INITIAL_EVENTS_END,
    ListMeta,
    Page,
    WireError,
    list_pieces,
)
from proxy.wire.formats import reader_for
from proxy.wire.json_reader import ListMetadata, WatchEvent, split_events
from proxy.wire.json_writer import (
    item_encoder,
    json_frame,
    json_items,
    list_metadata,
    partial_object,
)
from proxy.wire.managed_fields import trimmed_json
from proxy.wire.protobuf_reader import read_status, split_frames
from proxy.wire.protobuf_writer import ProtobufWriter

_NULL = msgspec.Raw(b"null")


class RelayCodec(Protocol):
    """Reads a reply that has whole objects, and writes those that are kept in the client's shape.

    To write a list, call `list_start`, then `items` for each page, then `list_end`. Pass the
    metadata to either `list_start` or `list_end`. A table's page must be written before the next
    page is read.
    """

    accept: str
    parameters: dict[str, str]
    states_length: bool
    """Whether `list_start` needs the metadata and the items' total length, as from `measure`."""

    def page(self, body: bytes) -> Page: ...

    def measure(self, records: Sequence[Record]) -> int: ...

    def list_start(self, meta: ListMeta | None, length: int) -> bytes: ...

    def items(self, records: Sequence[Record]) -> Iterator[bytes]: ...

    def list_end(self, meta: ListMeta | None) -> bytes: ...

    def split(self, data: bytes) -> tuple[list[WatchEvent], bytes]:
        """Return the whole events in some bytes of a watch, and the bytes left after them."""

    def record(self, event: WatchEvent) -> Record:
        """Return the object that an event other than ERROR is about."""

    def event(self, event: WatchEvent) -> bytes: ...


def relay_codec(resource: Resource, output: Format, include_object: str) -> RelayCodec:
    if output.encoding == PROTOBUF:
        return _ProtobufObjects(resource, output)
    if output.shape is Shape.TABLE:
        return _Tables(resource, output, include_object)
    return _JsonObjects(resource, output)


class _JsonList:
    """What lists of objects and tables share."""

    states_length = False

    def __init__(self, items_key: str) -> None:
        self._head: dict[str, Any] = {}
        self._items_key = items_key.encode()
        self._has_items = False
        self._always_continue = False

    def measure(self, records: Sequence[Record]) -> int:
        return 0

    def list_start(self, meta: ListMeta | None, length: int) -> bytes:
        head = self._head | ({"metadata": self._metadata(meta)} if meta else {})
        return b'%b,"%b":[' % (orjson.dumps(head)[:-1], self._items_key)

    def list_end(self, meta: ListMeta | None) -> bytes:
        return b'],"metadata":%b}\n' % orjson.dumps(self._metadata(meta)) if meta else b"]}\n"

    def split(self, data: bytes) -> tuple[list[WatchEvent], bytes]:
        return split_events(data)

    def _metadata(self, meta: ListMeta) -> dict[str, Any]:
        return list_metadata(meta, always_continue=self._always_continue)

    def _items(
        self, records: Sequence[Record], encode: Callable[[Record], bytes]
    ) -> Iterator[bytes]:
        first, self._has_items = not self._has_items, self._has_items or bool(records)
        return json_items(records, encode, first=first)


class _List(msgspec.Struct, rename="camel"):
    kind: str
    api_version: str
    items: list[msgspec.Raw] | None
    """Required, because otherwise any JSON object would be read as an empty list."""
    metadata: ListMetadata | None = None


_split_list = odd_json.splitter(_List)


class _JsonObjects(_JsonList):
    def __init__(self, resource: Resource, output: Format) -> None:
        super().__init__("items")
        self.accept = JSON
        self.parameters: dict[str, str] = {}
        self._metadata_only = output.shape is Shape.METADATA
        self._drops, self._item = output.drops_managed_fields, item_encoder(output)
        self._reader = reader_for(resource, JSON)

    def page(self, body: bytes) -> Page:
        page = _split_list(body)
        # The reply names its own kind, which discovery may not know.
        self._head = {"kind": page.kind, "apiVersion": page.api_version}
        if self._metadata_only:
            self._head = {"kind": "PartialObjectMetadataList", "apiVersion": "meta.k8s.io/v1"}
        meta = page.metadata or ListMetadata()
        self._always_continue = meta.next_page == "" and not self._metadata_only
        records = map(self._reader.single, map(bytes, page.items or ()))
        return Page(meta.as_meta(), records)

    def items(self, records: Sequence[Record]) -> Iterator[bytes]:
        return self._items(records, self._item)

    def record(self, event: WatchEvent) -> Record:
        return self._reader.single(bytes(event.object))

    def event(self, event: WatchEvent) -> bytes:
        if event.type is EventType.ERROR or not (self._metadata_only or self._drops):
            return json_frame(event.type, event.object)
        if self._metadata_only:
            return json_frame(event.type, msgspec.Raw(self._item(self.record(event))))
        return json_frame(event.type, msgspec.Raw(trimmed_json(bytes(event.object))))


class _ProtobufObjects:
    accept = PROTOBUF
    states_length = True

    def __init__(self, resource: Resource, output: Format) -> None:
        self.parameters: dict[str, str] = {}
        self._reader = reader_for(resource, PROTOBUF)
        self._writer = ProtobufWriter(resource, output)

    def page(self, body: bytes) -> Page:
        return self._reader.page(body)

    def measure(self, records: Sequence[Record]) -> int:
        return sum(map(len, self._writer.item_parts(records)))

    def list_start(self, meta: ListMeta | None, length: int) -> bytes:
        assert meta
        return self._writer.list_start(meta, length)

    def items(self, records: Sequence[Record]) -> Iterator[bytes]:
        return (b"".join(self._writer.item_parts(piece)) for piece in list_pieces(records))

    def list_end(self, meta: ListMeta | None) -> bytes:
        return b""

    def split(self, data: bytes) -> tuple[list[WatchEvent], bytes]:
        frames, rest = split_frames(data)
        return [WatchEvent(kind, msgspec.Raw(body)) for kind, body in frames], rest

    def record(self, event: WatchEvent) -> Record:
        return self._reader.single(bytes(event.object))

    def event(self, event: WatchEvent) -> bytes:
        if event.type is EventType.ERROR:
            return self._writer.error(read_status(bytes(event.object)))
        record = self.record(event)
        if event.type is not EventType.BOOKMARK:
            return self._writer.event(Event(event.type, record, int(record.version)))
        last = INITIAL_EVENTS_END.encode() in record.body
        return self._writer.bookmark(int(record.version), ends_initial_events=last)


class _Table(msgspec.Struct, rename="camel"):
    kind: str
    api_version: str
    metadata: msgspec.Raw
    column_definitions: Any = None
    rows: list[dict[str, msgspec.Raw]] | None = None


_split_table = odd_json.splitter(_Table)


class _Tables(_JsonList):
    def __init__(self, resource: Resource, output: Format, include_object: str) -> None:
        super().__init__("rows")
        self.accept = f"{JSON};as=Table;g=meta.k8s.io;v={output.version}"
        self.parameters = {"includeObject": "Object"}
        self._version = output.version
        self._include_object = include_object
        self._drops = output.drops_managed_fields
        self._reader = reader_for(resource, JSON)
        self._rows: dict[Record, dict[str, msgspec.Raw]] = {}
        self._unsent_columns: Any = None

    def page(self, body: bytes) -> Page:
        table = self._read(body)
        self._head = {"kind": table.kind, "apiVersion": table.api_version}
        self._head["columnDefinitions"] = table.column_definitions
        meta = msgspec.json.decode(table.metadata, type=ListMetadata)
        self._rows = {self._object_of(row): row for row in table.rows or ()}
        return Page(meta.as_meta(), iter(self._rows))

    def items(self, records: Sequence[Record]) -> Iterator[bytes]:
        return self._items(records, lambda r: msgspec.json.encode(self._reshaped(self._rows[r])))

    def record(self, event: WatchEvent) -> Record:
        match self._read(event.object).rows:
            case [row]:
                return self._object_of(row)
        raise WireError("an event of a table watch does not have exactly one row")

    def event(self, event: WatchEvent) -> bytes:
        if event.type is EventType.ERROR:
            return json_frame(event.type, event.object)
        # Only the first event names the columns, and the filter may have dropped it.
        table = self._read(event.object)
        table.column_definitions, self._unsent_columns = self._unsent_columns, None
        table.rows = table.rows and [self._reshaped(row) for row in table.rows]
        return json_frame(event.type, table)

    def _read(self, body: bytes | msgspec.Raw) -> _Table:
        table = _split_table(body)
        if table.kind != "Table":
            raise WireError(f"asked for a Table and got a {table.kind}")
        self._unsent_columns = table.column_definitions or self._unsent_columns
        return table

    def _object_of(self, row: dict[str, msgspec.Raw]) -> Record:
        return self._reader.single(bytes(row.get("object", _NULL)))

    def _reshaped(self, row: dict[str, msgspec.Raw]) -> dict[str, msgspec.Raw]:
        if self._include_object == "None" or "object" not in row:
            return row | {"object": _NULL}
        if self._include_object == "Object":
            body = bytes(row["object"])
        else:
            body = partial_object(self._object_of(row), self._version)
        return row | {"object": msgspec.Raw(trimmed_json(body) if self._drops else body)}
