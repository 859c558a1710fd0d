"""Filtering one reply of the API server, row by row or object by object."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import msgspec

from proxy.kube.media import JSON, Format, Shape
from proxy.kube.record import EventType, Record
from proxy.kube.resource import Resource
from proxy.wire.codec import ListMeta, Page, WireError
from proxy.wire.json_reader import JsonReader, ListMetadata, WatchEvent
from proxy.wire.json_writer import JsonWriter, json_frame, list_metadata, partial_object

_NULL = msgspec.Raw(b"null")


class RelayCodec(Protocol):
    """Reads a reply in full JSON, and writes the parts that are kept in the client's shape."""

    accept: str
    parameters: dict[str, str]

    def page(self, body: bytes) -> Page: ...

    def list(self, meta: ListMeta, records: Sequence[Record]) -> Iterator[bytes]: ...

    def record(self, event: WatchEvent) -> Record:
        """Return the object that an ADDED, MODIFIED or DELETED event is about."""

    def event(self, event: WatchEvent) -> bytes: ...


def relay_codec(resource: Resource, output: Format, include_object: str) -> RelayCodec:
    if output.shape is Shape.TABLE:
        return _Tables(resource, output, include_object)
    return _Objects(resource, output)


class _Objects:
    def __init__(self, resource: Resource, output: Format) -> None:
        self.accept = JSON
        self.parameters: dict[str, str] = {}
        self._metadata_only = output.shape is Shape.METADATA
        self._reader = JsonReader(resource)
        self._writer = JsonWriter(resource, metadata_only=self._metadata_only)

    def page(self, body: bytes) -> Page:
        return self._reader.page(body)

    def list(self, meta: ListMeta, records: Sequence[Record]) -> Iterator[bytes]:
        return self._writer.list(meta, records)

    def record(self, event: WatchEvent) -> Record:
        return self._reader.record(bytes(event.object))

    def event(self, event: WatchEvent) -> bytes:
        if self._metadata_only and event.type is not EventType.ERROR:
            return json_frame(event.type, msgspec.Raw(partial_object(self.record(event))))
        return json_frame(event.type, event.object)


class _Table(msgspec.Struct, rename="camel"):
    kind: str
    api_version: str
    metadata: msgspec.Raw
    column_definitions: Any = None
    rows: list[dict[str, msgspec.Raw]] | None = None


class _Tables:
    def __init__(self, resource: Resource, output: Format, include_object: str) -> None:
        self.accept = f"{JSON};as=Table;g=meta.k8s.io;v={output.version}"
        self.parameters = {"includeObject": "Object"}
        self._version = output.version
        self._include_object = include_object
        self._reader = JsonReader(resource)
        self._rows: dict[Record, dict[str, msgspec.Raw]] = {}
        self._unsent_columns: Any = None

    def page(self, body: bytes) -> Page:
        table = self._read(body)
        page = msgspec.json.decode(table.metadata, type=ListMetadata)
        rows = {self._reader.record(bytes(row["object"])): row for row in table.rows or ()}
        self._rows |= rows
        return Page(ListMeta(page.version, page.next_page), iter(rows))

    def list(self, meta: ListMeta, records: Sequence[Record]) -> Iterator[bytes]:
        rows = [self._reshaped(self._rows[record]) for record in records]
        metadata = msgspec.Raw(msgspec.json.encode(list_metadata(meta)))
        table = _Table(
            "Table", f"meta.k8s.io/{self._version}", metadata, self._unsent_columns, rows
        )
        yield msgspec.json.encode(table) + b"\n"

    def record(self, event: WatchEvent) -> Record:
        match self._read(event.object).rows:
            case [row]:
                return self._reader.record(bytes(row["object"]))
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
        table = msgspec.json.decode(body, type=_Table)
        if table.kind != "Table":
            raise WireError(f"asked for a Table and got a {table.kind}")
        self._unsent_columns = table.column_definitions or self._unsent_columns
        return table

    def _reshaped(self, row: dict[str, msgspec.Raw]) -> dict[str, msgspec.Raw]:
        if self._include_object == "Object":
            return row
        if self._include_object == "None":
            return row | {"object": _NULL}
        record = self._reader.record(bytes(row["object"]))
        return row | {"object": msgspec.Raw(partial_object(record, self._version))}
