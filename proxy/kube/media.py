"""Content negotiation: which of the formats in an Accept header the proxy can write."""

from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache

JSON = "application/json"
PROTOBUF = "application/vnd.kubernetes.protobuf"
_YAML = "application/yaml"
MANAGED_FIELDS = "metadata.managedFields"
"""The one field that a client may ask to have dropped."""
_LONGEST_REMEMBERED = 1024


class Shape(Enum):
    OBJECT = "object"
    METADATA = "metadata"
    TABLE = "table"


@dataclass(frozen=True, slots=True)
class Format:
    encoding: str
    shape: Shape
    version: str = "v1"
    """For a table: the version of meta.k8s.io."""
    drops_managed_fields: bool = False

    def content_type(self, *, watch: bool) -> str:
        return f"{PROTOBUF};stream=watch" if watch and self.encoding == PROTOBUF else self.encoding


def negotiate(accept: str, *, watch: bool, protobuf: bool, must_write: bool) -> Format | None:
    """Pick the client's best format that the proxy can write.

    Return None if the client prefers something else, such as YAML, so that the API server answers.
    With `must_write`, skip such a preference and try the next. Without `protobuf`, always skip
    protobuf: clients choose their decoder by the reply's Content-Type, so JSON works for them too.
    """
    choose = _choose if len(accept) <= _LONGEST_REMEMBERED else _choose.__wrapped__
    return choose(accept, watch, protobuf, must_write)


@lru_cache(maxsize=256)
def _choose(accept: str, watch: bool, protobuf: bool, must_write: bool) -> Format | None:
    for media_type, parameters in _by_preference(accept or JSON):
        encoding = JSON if media_type == "*/*" else media_type
        if encoding not in (JSON, _YAML) and not (encoding == PROTOBUF and protobuf):
            continue
        shape = _shape(parameters, watch)
        if shape and (encoding == JSON or (encoding == PROTOBUF and shape is not Shape.TABLE)):
            version = parameters["v"] if shape is Shape.TABLE else "v1"
            # KEP-5958 joins several fields with "+". A server may ignore those it does not know.
            drops = MANAGED_FIELDS in parameters.get("drop", "").split("+")
            return Format(encoding, shape, version, drops)
        if not must_write:
            break
    return None


def parse_dropped_field(text: str) -> str:
    if text != MANAGED_FIELDS:
        raise ValueError(f"{text!r} cannot be dropped; only {MANAGED_FIELDS} can")
    return text


def _shape(parameters: dict[str, str], watch: bool) -> Shape | None:
    if "sv" in parameters or parameters.get("stream", "watch") != "watch":
        return None
    match parameters.get("as"), parameters.get("g"), parameters.get("v"):
        case None, None, None:
            return Shape.OBJECT
        case "Table", "meta.k8s.io", "v1" | "v1beta1":
            return Shape.TABLE
        case kind, "meta.k8s.io", "v1" if kind == "PartialObjectMetadata" + (
            "" if watch else "List"
        ):
            return Shape.METADATA
    return None


def _by_preference(accept: str) -> list[tuple[str, dict[str, str]]]:
    clauses = []
    for clause in accept.split(","):
        media_type, *rest = (part.strip() for part in clause.split(";"))
        pairs = (part.partition("=") for part in rest)
        clauses.append((media_type, {name.strip(): value.strip() for name, _, value in pairs}))
    return sorted(clauses, key=lambda clause: (-_quality(clause[1]), clause[0].count("*")))


def _quality(parameters: dict[str, str]) -> float:
    with suppress(ValueError):
        return float(parameters.get("q", 1))
    return 0
