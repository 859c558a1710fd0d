"""Leaving `metadata.managedFields` out of an object, as KEP-5958 lets a client ask.

The field is about half of a typical Pod, and few controllers read it. A record remembers what
the first removal found out, so that later ones are cheap.
"""

import msgspec
from msgspec import Raw

from proxy.kube.record import Record
from proxy.wire import messages, odd_json

_KEY = b'"managedFields":'
_NOT_FOUND = -1


class _Metadata(msgspec.Struct, rename="camel", gc=False):
    managed_fields: Raw = Raw()


class _Object(msgspec.Struct, gc=False):
    metadata: _Metadata | None = None


_split = odd_json.splitter(_Object)
_Message = messages.message_type({"metadata": (1, {"managedFields": (17, [bytes])})})


def trimmed_json(body: bytes) -> bytes:
    return _cut(body, *_locate(body))


def trimmed_json_record(record: Record) -> bytes:
    body = record.body
    if record.managed_size is None:
        record.managed_start, record.managed_size = _locate(body)
    return _cut(body, record.managed_start, record.managed_size)


def trimmed_protobuf(body: bytes) -> bytes:
    message = _Message.FromString(body)
    del message.metadata.managedFields[:]
    trimmed: bytes = message.SerializeToString()
    return trimmed


def trimmed_protobuf_size(record: Record) -> int:
    """A protobuf list states its length first, so its items are measured before they are sent."""
    if record.managed_size is None:
        record.managed_size = record.size - len(trimmed_protobuf(record.body))
    return record.size - record.managed_size


def _locate(body: bytes) -> tuple[int, int]:
    """Return the start and the size of the field, with the comma before it."""
    metadata = _split(body).metadata
    if not (metadata and metadata.managed_fields):
        return 0, 0
    field = b"".join((b",", _KEY, metadata.managed_fields))
    start = body.find(_KEY) - 1
    # A custom resource may embed another object, which has a key of the same name.
    is_the_one = body.startswith(field, start) and body.find(_KEY, start + 2) < 0
    return (start if is_the_one else _NOT_FOUND), len(field)


def _cut(body: bytes, start: int, size: int) -> bytes:
    if start != _NOT_FOUND:
        return body[:start] + body[start + size :]
    parts = odd_json.members(body)
    metadata = odd_json.members(parts["metadata"])
    del metadata["managedFields"]
    return msgspec.json.encode(parts | {"metadata": metadata})
