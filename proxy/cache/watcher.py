"""One client's watch: a filter, a position and somewhere to write. There is no queue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from proxy.filters.filter import Filter
from proxy.kube.status import ApiError
from proxy.wire.codec import Writer

_MAX_WRITE = 64 * 1024 - 16
"""A TLS connection keeps a buffer as large as its largest write."""


class Sink(Protocol):
    def send(self, chunks: Sequence[bytes]) -> bool:
        """Take all the chunks, and return whether there is room for more."""


@dataclass(eq=False, slots=True)
class Watcher:
    filter: Filter
    writer: Writer
    sink: Sink
    wake: Callable[[], None]
    """Called when the watcher has been put out of its group, and so must act for itself."""
    rv: int
    """Nothing up to here is still to be sent. In a group, the true position may be later."""
    ended: bool = False
    error: ApiError | None = None


def http_chunks(data: bytes) -> list[bytes]:
    """Frame bytes for chunked transfer, once, however many sockets they then go to."""
    view = memoryview(data)
    pieces = (view[start : start + _MAX_WRITE] for start in range(0, len(data), _MAX_WRITE))
    return [b"".join((b"%x\r\n" % len(piece), piece, b"\r\n")) for piece in pieces]
