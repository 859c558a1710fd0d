"""JSON from the API server to records, decoding only the values that filters read."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from operator import attrgetter
from typing import Any

import msgspec

from proxy.kube.record import EventType, Record, object_key
from proxy.kube.resource import Origin, Resource
from proxy.kube.selectable import FieldValue
from proxy.kube.status import ApiError
from proxy.wire import odd_json
from proxy.wire.codec import Frame, ListMeta, Page, WireError, decoding

_NOT_AN_OBJECT = str | int | float | bool | list[msgspec.Raw] | None
_COMMONEST_FIRST = (EventType.MODIFIED, EventType.ADDED, EventType.DELETED)
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class _Owner(msgspec.Struct, gc=False):
    uid: str = ""
    controller: bool | None = None


class _Metadata(msgspec.Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] | None = None
    owner_references: list[_Owner] | None = None


class ListMetadata(msgspec.Struct):
    version: str = msgspec.field(default="", name="resourceVersion")
    remaining: int | None = msgspec.field(default=None, name="remainingItemCount")
    next_page: str | None = msgspec.field(default=None, name="continue")
    """None if the key is missing, as it is on the last page of a built-in type."""

    def as_meta(self) -> ListMeta:
        return ListMeta(self.version, self.next_page or "", remaining=self.remaining or 0)


class _List(msgspec.Struct):
    metadata: ListMetadata = msgspec.field(default_factory=ListMetadata)
    items: list[msgspec.Raw] | None = None


class WatchEvent(msgspec.Struct):
    type: EventType
    object: msgspec.Raw


_split_list = odd_json.splitter(_List)
_split_event = odd_json.splitter(WatchEvent)


class JsonReader:
    def __init__(self, resource: Resource) -> None:
        paths = [(field.path.split("."), field.zero) for field in resource.fields]
        self._attributes = [[_attribute(key) for key in keys] for keys, _ in paths]
        metadata = ("metadata", _Metadata, msgspec.field(default_factory=_Metadata))
        self._decode: Callable[[bytes], Any] = odd_json.decoder(_partial_type(paths, metadata))
        self._read_fields = attrgetter("metadata", *(".".join(each) for each in self._attributes))
        self._type_prefix = type_prefix(resource)
        self._event_starts = [
            (event_start(each, self._type_prefix), each) for each in _COMMONEST_FIRST
        ]

    def page(self, body: bytes) -> Page:
        def records() -> Iterator[Record]:
            with decoding(*_UNREADABLE):
                yield from map(self.record, map(bytes, page.items or ()))

        with decoding(*_UNREADABLE):
            page = _split_list(body)
        return Page(page.metadata.as_meta(), records())

    def single(self, body: bytes) -> Record:
        with decoding(*_UNREADABLE):
            return self.record(body)

    def frames(self, data: bytes) -> tuple[list[Frame], bytes]:
        frames: list[Frame] = []
        start = 0
        try:
            while (end := data.find(b"\n", start)) >= 0:
                event_type, body = self._open_event(data, start, end)
                failed = event_type is EventType.ERROR
                frames.append(
                    ApiError.from_status(body) if failed else (event_type, self.record(body))
                )
                start = end + 1
        except _UNREADABLE as problem:
            raise WireError(problem) from problem
        return frames, data[start:]

    def record(self, body: bytes) -> Record:
        if self._type_prefix and body.startswith(self._type_prefix):
            body = b"{" + body[len(self._type_prefix) :]
        decoded = self._decode(body)
        try:
            fields = self._read_fields(decoded)[1:]
        except AttributeError:  # A custom resource's spec may be any JSON value.
            fields = tuple(reduce(_attribute_or_none, path, decoded) for path in self._attributes)
        meta: _Metadata = decoded.metadata
        owner = ""
        for reference in meta.owner_references or ():
            if reference.controller:
                owner = reference.uid
        return Record(
            object_key(meta.namespace, meta.name),
            meta.namespace,
            meta.name,
            meta.uid,
            meta.resource_version,
            meta.labels or {},
            owner,
            fields,
            body,
            len(body),
        )

    def _open_event(self, data: bytes, start: int, end: int) -> tuple[EventType, bytes]:
        # Cutting off the envelope as Go writes it saves a second pass over the object.
        for opening, event_type in self._event_starts:
            if data.startswith(opening, start) and data.endswith(b"}}", start, end):
                return event_type, b"{" + data[start + len(opening) : end - 1]
        event = _split_event(data[start:end])
        return event.type, bytes(event.object)


def split_events(data: bytes) -> tuple[list[WatchEvent], bytes]:
    """Cut the whole lines of a watch into events, whose objects stay undecoded."""
    *lines, rest = data.split(b"\n")
    return [*map(_split_event, lines)], rest


def type_prefix(resource: Resource) -> bytes:
    """Return the kind and apiVersion that start a built-in object in a watch, but not in a list."""
    if resource.origin is not Origin.BUILT_IN:
        return b""
    return f'{{"kind":"{resource.kind}","apiVersion":"{resource.api_version}",'.encode()


def event_start(event_type: EventType, prefix: bytes) -> bytes:
    """Return the start of a watch event, up to where a list item's first key would follow."""
    return f'{{"type":"{event_type}","object":'.encode() + (prefix or b"{")


def _attribute(key: str) -> str:
    """Turn any JSON key into a valid Python attribute name."""
    return "key_" + key.encode().hex()


def _attribute_or_none(value: object, name: str) -> Any:
    return getattr(value, name, None)


def _partial_type(paths: Iterable[tuple[list[str], FieldValue]], *more: Any) -> Any:
    """Build a struct that holds only these paths, each with its value for when it is absent."""
    branches: dict[str, list[tuple[list[str], FieldValue]]] = {}
    for (key, *rest), zero in paths:
        branches.setdefault(key, []).append((rest, zero))
    fields = list(more)
    for key, below in branches.items():
        if deeper := [(rest, zero) for rest, zero in below if rest]:
            branch = _partial_type(deeper)
            spec = branch | _NOT_AN_OBJECT, msgspec.field(default_factory=branch, name=key)
        else:
            spec = Any, msgspec.field(default=below[0][1], name=key)
        fields.append((_attribute(key), *spec))
    return msgspec.defstruct("Partial", fields, gc=False)
