"""Reading and renaming the Lease in the body of a write or a patch.

What is not edited stays as it was sent, since the API server reads some JSON that others refuse.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import orjson
import yaml
from google.protobuf.message import DecodeError
from msgspec import Raw

from proxy.kube import kube_yaml
from proxy.kube.media import JSON, PROTOBUF
from proxy.kube.status import ApiError, bad_request
from proxy.wire import messages, odd_json
from proxy.wire.protobuf_reader import unwrap

JSON_PATCH = "application/json-patch+json"
_APPLY = "application/apply-patch+yaml"
_YAML = "application/yaml"
_WHOLE = (JSON, PROTOBUF, _YAML)
_PATCHES = (
    "application/merge-patch+json",
    "application/strategic-merge-patch+json",
    JSON_PATCH,
    _APPLY,
)
_MAX_YAML_VALUES = 2000
"""YAML is slow to read, and that holds up the event loop."""

_METADATA = {
    "name": (1, str),
    "labels": (11, messages.STRING_MAP),
    "annotations": (12, messages.STRING_MAP),
}
_LeaseMessage = messages.message_type(
    {
        "metadata": (1, _METADATA),
        "spec": (2, {"holderIdentity": (1, str), "leaseDurationSeconds": (2, int)}),
    }
)
_NamedMessage = messages.message_type({"metadata": (1, {"name": (1, str)})})
_CandidateMessage = messages.message_type({"spec": (2, {"leaseName": (1, str)})})


class _Spec(msgspec.Struct, rename="camel"):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    lease_name: str | None = None
    """Only a LeaseCandidate has this."""


class _Metadata(msgspec.Struct):
    name: str | None = None


class _Named(msgspec.Struct):
    metadata: _Metadata | None = None


class _Object(msgspec.Struct):
    spec: _Spec | None = None


_decode_named: Callable[[bytes], _Named] = odd_json.decoder(_Named)
_decode_object: Callable[[bytes], _Object] = odd_json.decoder(_Object)
_split_operations = odd_json.splitter(list[dict[str, Raw]])
_whole = odd_json.splitter(Raw)


@dataclass(frozen=True, slots=True)
class LeaseFacts:
    holder: str
    seconds: int


@dataclass(frozen=True, slots=True)
class Copy:
    """The name, labels and annotations of one shard's or member's own copy of a Lease."""

    original: str
    name: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]

    @property
    def marks(self) -> dict[str, Mapping[str, str]]:
        given = {"labels": self.labels, "annotations": self.annotations}
        return {field: entries for field, entries in given.items() if entries}


def check_content_type(content_type: str, *, patch: bool) -> None:
    if content_type not in (known := _PATCHES if patch else _WHOLE):
        raise ApiError(
            415,
            "UnsupportedMediaType",
            f"this view renames Leases, so send one of {', '.join(known)}, not {content_type}",
        )


def name_in(body: bytes, content_type: str) -> str:
    """The name of the object that a body creates, whatever its kind."""
    with _as_bad_request():
        if content_type == PROTOBUF:
            return str(_NamedMessage.FromString(unwrap(body)).metadata.name)
        metadata = _decode_named(_json(body, content_type)).metadata
        return (metadata and metadata.name) or ""


def read_lease(body: bytes, content_type: str) -> LeaseFacts:
    with _as_bad_request():
        if content_type != PROTOBUF:
            return _facts(_decode_object(_json(body, content_type)))
        spec = _LeaseMessage.FromString(unwrap(body)).spec
        return LeaseFacts(spec.holderIdentity, spec.leaseDurationSeconds)


def lease_facts(document: Any) -> LeaseFacts:
    return _facts(msgspec.convert(document, _Object))


def _facts(lease: _Object) -> LeaseFacts:
    spec = lease.spec or _Spec()
    return LeaseFacts(spec.holder_identity or "", spec.lease_duration_seconds or 0)


def candidates_lease(body: bytes, content_type: str) -> str:
    """Return the name of the Lease that a LeaseCandidate competes for."""
    with _as_bad_request():
        if content_type == PROTOBUF:
            return str(_CandidateMessage.FromString(unwrap(body)).spec.leaseName)
        spec = _decode_object(_json(body, content_type)).spec
        return (spec and spec.lease_name) or ""


def as_copy(body: bytes, content_type: str, copy: Copy) -> bytes:
    """Rename and label a Lease, or a patch of one. YAML comes out as JSON, which is YAML too."""
    with _as_bad_request():
        if content_type == PROTOBUF:
            return _message_as_copy(body, copy)
        if content_type != JSON_PATCH:
            return bytes(_document_as_copy(Raw(_json(body, content_type)), copy))
        operations = _split_operations(body)
        return msgspec.json.encode([_operation_on_copy(each, copy) for each in operations])


def with_marks_restored(json_patch: bytes, patched: Mapping[str, Any], copy: Copy) -> bytes:
    """Extend a JSON patch so that it does not remove the copy's labels and annotations."""
    operations: list[Any] = _split_operations(json_patch)
    for field, entries in copy.marks.items():
        present = patched["metadata"].get(field, {})
        if not entries.items() <= present.items():
            value = {**present, **entries}
            operations.append({"op": "add", "path": f"/metadata/{field}", "value": value})
    return msgspec.json.encode(operations)


def _document_as_copy(document: Raw, copy: Copy) -> Raw:
    lease = _members(document)
    return _raw(lease | {"metadata": _metadata_of_copy(lease.get("metadata"), copy)})


def _metadata_of_copy(given: Raw | None, copy: Copy) -> Raw:
    metadata = _members(given)
    if "name" in metadata:
        metadata["name"] = _name_of_copy(metadata["name"], copy)
    for field, entries in copy.marks.items():
        metadata[field] = _raw({**_members(metadata.get(field)), **entries})
    return _raw(metadata)


def _name_of_copy(name: Raw, copy: Copy) -> Raw:
    return _raw(copy.name) if msgspec.json.decode(name) == copy.original else name


def _operation_on_copy(operation: dict[str, Raw], copy: Copy) -> dict[str, Raw]:
    edits = {"": _document_as_copy, "/metadata": _metadata_of_copy, "/metadata/name": _name_of_copy}
    if "path" in operation and "value" in operation:
        edit = edits.get(msgspec.json.decode(operation["path"], type=str))
        return operation | {"value": edit(operation["value"], copy)} if edit else operation
    return operation


def _message_as_copy(body: bytes, copy: Copy) -> bytes:
    envelope = messages.Envelope.FromString(body.removeprefix(messages.MAGIC))
    lease = _LeaseMessage.FromString(envelope.raw)
    if lease.metadata.name == copy.original:
        lease.metadata.name = copy.name
    for field, entries in copy.marks.items():
        for key, value in entries.items():  # Of two entries with one key, the last counts.
            getattr(lease.metadata, field).add(key=key, value=value)
    envelope.raw = lease.SerializeToString()
    return messages.MAGIC + bytes(envelope.SerializeToString())


def _members(value: Raw | None) -> dict[str, Raw]:
    return odd_json.members(value) if value and bytes(value).strip() != b"null" else {}


def _raw(value: object) -> Raw:
    return Raw(msgspec.json.encode(value))


def _json(body: bytes, content_type: str) -> bytes:
    if content_type not in (_YAML, _APPLY):
        return body
    with suppress(msgspec.DecodeError, RecursionError):  # Most clients apply in JSON.
        return bytes(_whole(body))
    return orjson.dumps(next(kube_yaml.load_all(body, _MAX_YAML_VALUES), None))


@contextmanager
def _as_bad_request() -> Iterator[None]:
    try:
        yield
    except (
        *(ValueError, OverflowError, RecursionError, orjson.JSONEncodeError),
        *(msgspec.DecodeError, DecodeError, yaml.YAMLError),
    ) as problem:
        cause = " ".join(str(problem).split())
        raise bad_request(f"shardwatch cannot read the body: {cause}") from None
