"""The interfaces that the JSON and the protobuf readers and writers have in common."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from typing import Protocol

from proxy.kube.record import Event, EventType, Record
from proxy.kube.status import ApiError

INITIAL_EVENTS_END = "k8s.io/initial-events-end"
PIECE_ITEMS, _PIECE_BYTES = 100, 512 * 1024

whole_object = attrgetter("body")
object_size = attrgetter("size")

Frame = tuple[EventType, Record] | ApiError
"""A decoded watch event. A bookmark's record has only its version."""


class WireError(Exception):
    """The API server sent bytes that cannot be read."""


@contextmanager
def decoding(*failures: type[Exception]) -> Iterator[None]:
    try:
        yield
    except failures as problem:
        raise WireError(problem) from problem


@dataclass(slots=True)
class ListMeta:
    version: str
    next_page: str = ""
    shard_selector: str = ""
    remaining: int = 0
    """How many objects the later pages hold, if that is known."""


@dataclass(slots=True)
class Page:
    meta: ListMeta
    records: Iterator[Record]
    """Decoded lazily, so that the caller can let the event loop run in between."""


class Reader(Protocol):
    def page(self, body: bytes) -> Page: ...

    def single(self, body: bytes) -> Record:
        """Decode one object, as it is in the body of a create or in the reply to a GET."""

    def frames(self, data: bytes) -> tuple[list[Frame], bytes]:
        """Decode the whole watch events in `data`, and return the bytes left after them."""


class Writer(Protocol):
    def event(self, event: Event) -> bytes: ...

    def bookmark(self, rv: int, *, ends_initial_events: bool = False) -> bytes: ...

    def error(self, error: ApiError) -> bytes: ...

    def list(self, meta: ListMeta, records: Sequence[Record]) -> Iterator[bytes]:
        """Yield a list in pieces, each quick to make. Some may be empty."""


def list_pieces(records: Sequence[Record]) -> Iterator[Sequence[Record]]:
    """Cut a list into pieces of bounded size. A client that stops reading holds only one piece."""
    for start in range(0, len(records), PIECE_ITEMS):
        yield from _halved_to_fit(records[start : start + PIECE_ITEMS])


def _halved_to_fit(piece: Sequence[Record]) -> Iterator[Sequence[Record]]:
    if len(piece) == 1 or sum(map(object_size, piece)) <= _PIECE_BYTES:
        yield piece
    else:
        yield from _halved_to_fit(piece[: len(piece) // 2])
        yield from _halved_to_fit(piece[len(piece) // 2 :])
