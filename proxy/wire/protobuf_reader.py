"""Protobuf from the API server to records, decoding only metadata and selectable fields."""

from collections.abc import Iterator
from operator import attrgetter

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
_LENGTH_BYTES = 4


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
            page = messages.List.FromString(unwrap(body))
        return Page(ListMeta(page.metadata.resourceVersion, page.metadata.nextPage), records())

    def single(self, body: bytes) -> Record:
        with decoding(DecodeError):
            return self._record(unwrap(body))

    def frames(self, data: bytes) -> tuple[list[Frame], bytes]:
        frames: list[Frame] = []
        start = 0
        while (body_start := start + _LENGTH_BYTES) <= len(data):
            end = body_start + int.from_bytes(data[start:body_start])
            if end > len(data):
                break
            try:
                frames.append(self._frame(data[body_start:end]))
            except (DecodeError, ValueError) as problem:
                raise WireError(problem) from problem
            start = end
        return frames, data[start:]

    def _frame(self, data: bytes) -> Frame:
        event = messages.WatchEvent.FromString(data)
        body = unwrap(event.object.raw)
        if event.type != EventType.ERROR:
            return EventType(event.type), self._record(body)
        status = messages.Status.FromString(body)
        return ApiError(status.code, status.reason, status.message)

    def _record(self, body: bytes) -> Record:
        # Asking for the metadata twice makes attrgetter return a tuple even with no fields.
        values = self._read_fields(self._decode(body))
        meta = values[0]
        namespace, name = meta.namespace, meta.name
        return Record(
            object_key(namespace, name),
            namespace,
            name,
            meta.uid,
            meta.resourceVersion,
            {label.key: label.value for label in meta.labels},
            next((owner.uid for owner in meta.ownerReferences if owner.controller), ""),
            self._unknown_node + values[2:],
            body,
        )


def unwrap(data: bytes) -> bytes:
    """Return the message inside Kubernetes' magic number and envelope."""
    if not data.startswith(messages.MAGIC):
        raise DecodeError("the magic number of Kubernetes protobuf is missing")
    raw: bytes = messages.Envelope.FromString(memoryview(data)[len(messages.MAGIC) :]).raw
    return raw
