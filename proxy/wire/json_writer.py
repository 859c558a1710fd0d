"""Records to JSON watch events and lists. Objects are copied, never encoded again."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec
import orjson

from proxy.kube.media import Format, Shape
from proxy.kube.record import Event, EventType, Record
from proxy.kube.resource import Origin, Resource
from proxy.kube.status import ApiError
from proxy.wire.codec import INITIAL_EVENTS_END, ListMeta, list_pieces, whole_object
from proxy.wire.json_reader import event_start, type_prefix
from proxy.wire.managed_fields import trimmed_json, trimmed_json_record
from proxy.wire.odd_json import members

_encode = msgspec.json.encode
"""Unlike orjson, this can encode a document that holds undecoded `msgspec.Raw` parts."""


class JsonWriter:
    def __init__(self, resource: Resource, output: Format) -> None:
        metadata_only = output.shape is Shape.METADATA
        self._item = item_encoder(output)
        if metadata_only:
            self._kind, self._list_kind = "PartialObjectMetadata", "PartialObjectMetadataList"
            self._api_version = "meta.k8s.io/v1"
        else:
            self._kind, self._list_kind = resource.kind, resource.list_kind
            self._api_version = resource.api_version
        self._always_continue = resource.origin is Origin.CUSTOM and not metadata_only
        prefix = b"" if metadata_only else type_prefix(resource)
        self._starts = {each: event_start(each, prefix) for each in EventType}

    def event(self, event: Event) -> bytes:
        record = event.record
        body = self._item(record)
        if event.type is EventType.DELETED and record.version != str(event.rv):
            body = with_metadata(body, resourceVersion=str(event.rv))
        return b"".join((self._starts[event.type], memoryview(body)[1:], b"}\n"))

    def bookmark(self, rv: int, *, ends_initial_events: bool = False) -> bytes:
        metadata: dict[str, Any] = {"resourceVersion": str(rv)}
        if ends_initial_events:
            metadata["annotations"] = {INITIAL_EVENTS_END: "true"}
        marker = {"kind": self._kind, "apiVersion": self._api_version, "metadata": metadata}
        return json_frame(EventType.BOOKMARK, marker)

    def error(self, error: ApiError) -> bytes:
        return json_frame(EventType.ERROR, error.to_status())

    def list(self, meta: ListMeta, records: Sequence[Record]) -> Iterator[bytes]:
        head = {"kind": self._list_kind, "apiVersion": self._api_version}
        metadata = list_metadata(meta, always_continue=self._always_continue)
        yield orjson.dumps(head | {"metadata": metadata})[:-1] + b',"items":['
        yield from json_items(records, self._item)
        yield b"]}\n"


def item_encoder(output: Format) -> Callable[[Record], bytes]:
    """Return the function that gives an object's bytes, as an item of a list in this format."""
    drops = output.drops_managed_fields
    if output.shape is Shape.METADATA:
        return (lambda record: trimmed_json(partial_object(record))) if drops else partial_object
    return trimmed_json_record if drops else whole_object


def json_items(
    records: Sequence[Record], encode: Callable[[Record], bytes], *, first: bool = True
) -> Iterator[bytes]:
    """Yield elements of an array in pieces. One large object is a piece, and is not copied."""
    for piece in list_pieces(records):
        if first:
            yield b",".join(map(encode, piece))
        elif len(piece) == 1:
            yield from (b",", encode(piece[0]))
        else:
            yield b",".join((b"", *map(encode, piece)))
        first = False


def json_frame(event_type: EventType, body: object) -> bytes:
    return _encode({"type": event_type, "object": body}) + b"\n"


def list_metadata(meta: ListMeta, *, always_continue: bool) -> dict[str, Any]:
    """The last page of custom resources has `"continue": ""`. Other lists leave the key out."""
    optional = {
        "resourceVersion": meta.version,
        "continue": meta.next_page,
        "remainingItemCount": meta.remaining,
        "shardInfo": meta.shard_selector and {"selector": meta.shard_selector},
    }
    required = {"continue": ""} if always_continue else {}
    return required | {name: value for name, value in optional.items() if value}


@lru_cache(maxsize=64)
def partial_object(record: Record, version: str = "v1") -> bytes:
    head = b'{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/%b","metadata":'
    return b"".join((head % version.encode(), members(record.body).get("metadata", b"{}"), b"}"))


def with_metadata(body: bytes, **changes: str) -> bytes:
    # Not a textual replacement: a label or a spec may hold the same key and value.
    parts = members(body)
    return _encode(parts | {"metadata": members(parts["metadata"]) | changes})
