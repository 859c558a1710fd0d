"""What every encoding provides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from proxy.kube.record import Event, EventType, Record
from proxy.kube.status import ApiError

INITIAL_EVENTS_END = "k8s.io/initial-events-end"
LIST_PIECE_ITEMS = 48
"""A list is encoded this many items at a time, so that no second copy of it is ever whole."""

Frame = tuple[EventType, Record] | ApiError
"""A decoded watch event. A bookmark's record has only its version."""


class WireError(Exception):
    """The API server sent bytes that cannot be read."""


@dataclass(slots=True)
class ListMeta:
    version: str
    next_page: str = ""
    shard_selector: str = ""


@dataclass(slots=True)
class Page:
    meta: ListMeta
    records: list[Record] = field(default_factory=list)


class Reader(Protocol):
    def page(self, body: bytes) -> Page: ...

    def frames(self, data: bytes) -> tuple[list[Frame], bytes]:
        """Decode the whole watch events in `data`, and return the bytes left after them."""


class Writer(Protocol):
    def event(self, event: Event) -> bytes: ...

    def bookmark(self, rv: int, *, ends_initial_events: bool = False) -> bytes: ...

    def error(self, error: ApiError) -> bytes: ...

    def list(self, meta: ListMeta, records: Sequence[Record]) -> Iterator[bytes]:
        """Yield a list in pieces, each quick to make. Some may be empty."""


def list_pieces(records: Sequence[Record]) -> Iterator[Sequence[Record]]:
    for start in range(0, len(records), LIST_PIECE_ITEMS):
        yield records[start : start + LIST_PIECE_ITEMS]
