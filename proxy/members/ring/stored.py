"""The ring and the heartbeats as Leases: JSON, compressed and in base64, in an annotation."""

import base64
import zlib
from collections.abc import Mapping
from typing import TypeVar

import msgspec

from proxy.members.core.facts import Heartbeat
from proxy.members.core.state import Ring
from proxy.members.ring.definition import view_of

T = TypeVar("T")

RING_ANNOTATION = "shardwatch.io/ring"
RING_LABEL = "shardwatch.io/coordinates"
HEARTBEAT_ANNOTATION = HEARTBEAT_LABEL = "shardwatch.io/heartbeat"
SENT_ANNOTATION = "shardwatch.io/sent"
RING_PREFIX = "shardwatch-members-"
FORMAT = Ring().format

_MOST_BYTES = 16 * 2**20


class OtherFormat(ValueError):
    def __init__(self, number: int) -> None:
        super().__init__(f"it has format {number}, and this release writes {FORMAT}")
        self.number = number


class _Versioned(msgspec.Struct):
    format: int


def ring_name(view_name: str) -> str:
    return RING_PREFIX + view_name


def heartbeat_name(view_name: str, replica: str) -> str:
    return f"shardwatch-replica-{view_name}-{replica}"


def encode(document: object) -> str:
    return base64.b64encode(zlib.compress(msgspec.json.encode(document))).decode()


def decode(text: str, kind: type[T]) -> T:
    """Raise ValueError for what is not of that kind."""
    try:
        document = zlib.decompressobj().decompress(base64.b64decode(text), _MOST_BYTES)
        return msgspec.json.decode(document, type=kind)
    except (zlib.error, msgspec.DecodeError) as problem:
        raise ValueError(problem) from None


def read_ring(annotations: Mapping[str, str]) -> Ring:
    text = annotations.get(RING_ANNOTATION, "")
    if (number := decode(text, _Versioned).format) != FORMAT:
        raise OtherFormat(number)
    ring = decode(text, Ring)
    used = {member.definition for member in ring.members.values()}
    if not used <= ring.definitions.keys():
        raise ValueError("a member's definition is missing")
    for definition in ring.definitions.values():
        view_of(definition)
    return ring


def read_heartbeat(annotations: Mapping[str, str]) -> Heartbeat:
    heartbeat = decode(annotations.get(HEARTBEAT_ANNOTATION, ""), Heartbeat)
    for definition in heartbeat.definitions.values():
        view_of(definition)
    return heartbeat
