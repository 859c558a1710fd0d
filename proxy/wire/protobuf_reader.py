"""Protobuf from the API server to records, decoding only metadata and selectable fields."""

import re
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError

from proxy.kube.record import EventType, Record, object_key
from proxy.kube.resource import Resource
from proxy.kube.status import ApiError
from proxy.wire import messages
from proxy.wire.codec import Frame, ListMeta, Page, WireError, decoding

_METADATA: messages.Schema = {
    "name": (1, str),
    "namespace": (3, str),
    "uid": (5, str),
    "resourceVersion": (6, str),
    "labels": (11, messages.STRING_MAP),
    "ownerReferences": (13, [{"uid": (4, str), "controller": (6, bool)}]),
}
_INVALID_BYTE = re.compile("[\udc80-\udcff]")
LENGTH_BYTES = 4
"""In a stream, each event follows its length."""


class ProtobufReader:
    def __init__(self, resource: Resource) -> None:
        schema: messages.Schema = {"metadata": (1, _METADATA)}
        numbered = [field for field in resource.fields if field.numbers]
        for field in numbered:
            *parents, (leaf, leaf_number) = zip(field.path.split("."), field.numbers, strict=True)
            branch = schema
            for name, number in parents:
                branch = branch.setdefault(name, (number, {}))[1]
            branch[leaf] = (leaf_number, type(field.zero))
        self._decode = messages.message_type(schema).FromString
        self._read_fields = attrgetter("metadata", "metadata", *(field.path for field in numbered))
        self._unknown_node = () if resource.node_field.numbers else ("",)

    def page(self, body: bytes) -> Page:
        def records() -> Iterator[Record]:
            with decoding(DecodeError):
                yield from map(self._record, page.items)

        with decoding(DecodeError):
            page = messages.ListInEnvelope.FromString(_after_magic(body)).raw
        meta = page.metadata
        return Page(
            ListMeta(meta.resourceVersion, meta.nextPage, remaining=meta.remainingItemCount),
            records(),
        )

    def single(self, body: bytes) -> Record:
        try:
            return self._record(unwrap(body))
        except DecodeError as problem:
            raise WireError(problem) from problem

    def frames(self, data: bytes) -> tuple[list[Frame], bytes]:
        events, rest = split_frames(data)
        frames: list[Frame] = [
            read_status(body) if kind is EventType.ERROR else (kind, self.single(body))
            for kind, body in events
        ]
        return frames, rest

    def _record(self, body: bytes) -> Record:
        # Asking for the metadata twice makes attrgetter return a tuple even with no fields.
        values = self._read_fields(self._decode(body))
        meta = values[0]
        namespace, name, fields = meta.namespace, meta.name, values[2:]
        owner = ""
        for reference in meta.ownerReferences:
            if reference.controller:
                owner = reference.uid
        # The API server checks labels and namespaces, but not all names, owners and fields.
        if bytes in map(type, (name, owner, *fields)):
            name, owner, fields = _as_text(name), _as_text(owner), (*map(_as_text, fields),)
        return Record(
            object_key(namespace, name),
            namespace,
            name,
            meta.uid,
            meta.resourceVersion,
            {label.key: label.value for label in meta.labels},
            owner,
            self._unknown_node + fields,
            body,
            len(body),
        )


def _as_text(value: Any) -> Any:
    """The library returns a string that is not UTF-8 as bytes. Read it as JSON would show it."""
    if not isinstance(value, bytes):
        return value
    return _INVALID_BYTE.sub("\ufffd", value.decode(errors="surrogateescape"))


def split_frames(data: bytes) -> tuple[list[tuple[EventType, bytes]], bytes]:
    """Return the type and the enveloped object of each whole watch event, and the bytes left."""
    events = []
    start = 0
    while (body_start := start + LENGTH_BYTES) <= len(data):
        end = body_start + int.from_bytes(data[start:body_start])
        if end > len(data):
            break
        try:
            event = messages.WatchEvent.FromString(data[body_start:end])
            events.append((EventType(event.type), event.object.raw))
        except (DecodeError, ValueError) as problem:
            raise WireError(problem) from problem
        start = end
    return events, data[start:]


def read_status(enveloped: bytes) -> ApiError:
    with decoding(DecodeError):
        status = messages.Status.FromString(unwrap(enveloped))
    details = MessageToDict(status.details)
    if status.details.retryAfterSeconds:  # MessageToDict writes a 64-bit number as text.
        details["retryAfterSeconds"] = status.details.retryAfterSeconds
    error = ApiError(status.code, status.reason, status.message, details)
    error.metadata = {"continue": status.metadata.nextPage} if status.metadata.nextPage else {}
    return error


def unwrap(data: bytes) -> bytes:
    """Return the message inside Kubernetes' magic number and envelope."""
    raw: bytes = messages.Envelope.FromString(_after_magic(data)).raw
    return raw


def _after_magic(data: bytes) -> memoryview:
    if not data.startswith(messages.MAGIC):
        raise DecodeError("the magic number of Kubernetes protobuf is missing")
    return memoryview(data)[len(messages.MAGIC) :]
