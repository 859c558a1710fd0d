"""The reading end of a measured client. `shardwatch load` and the benchmark both use it.

It is given bytes and knows nothing of connections. It decodes no more of an event than its type
and resourceVersion, since it often shares a machine with the servers that it measures.
"""

import asyncio
import gzip
import time
import zlib
from collections.abc import Callable

import msgspec

from proxy.kube.media import JSON, PROTOBUF
from proxy.wire.messages import MAGIC, Envelope, Status, Versioned, WatchEvent

PREFERS_PROTOBUF = f"{PROTOBUF}, {JSON}"
"""The Accept header of a Go controller."""

_GZIP = 31
"""zlib's name for the gzip format."""


class _Metadata(msgspec.Struct, rename="camel", gc=False):
    resource_version: str = ""


class _Object(msgspec.Struct, gc=False):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    message: object = ""


class _Event(msgspec.Struct, gc=False):
    type: str
    object: _Object


_decode_event = msgspec.json.Decoder(_Event).decode


class Reply:
    """Collects a response. A subclass may read the body as it comes."""

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.head: asyncio.Future[dict[str, str]] = loop.create_future()
        """Names are in lower case, and `:status` is among them."""
        self.ended: asyncio.Future[None] = loop.create_future()
        self.parts: list[bytes] = []

    def receive(self, data: bytes) -> None:
        self.parts.append(data)

    def end(self) -> None:
        if not self.head.done():
            self.head.set_exception(ConnectionError("the server closed without an answer"))
        if not self.ended.done():
            self.ended.set_result(None)

    @property
    def body(self) -> bytes:
        sent = b"".join(self.parts)
        return gzip.decompress(sent) if self.gzipped else sent

    @property
    def gzipped(self) -> bool:
        return self.head.result().get("content-encoding") == "gzip"

    @property
    def in_protobuf(self) -> bool:
        return self.head.result().get("content-type", "").startswith(PROTOBUF)

    @property
    def route(self) -> str:
        """Who answered, as the proxy says: `cache`, for example. Other servers say nothing."""
        return self.head.result().get("shardwatch-route", "")


class Watcher(Reply):
    """Notes the resourceVersion of each event in one watch, and when the event came."""

    def __init__(self, on_event: Callable[[bytes], None] | None = None) -> None:
        """`on_event` is given each event as it was encoded."""
        super().__init__()
        self.versions: list[int] = []
        self.times: list[float] = []
        self.bookmarks = 0
        self.bytes = 0
        """Of the response's body, as it was sent."""
        self.error = ""
        """The message of an ERROR event."""
        self._on_event = on_event
        self._unread = b""
        self._inflater = zlib.decompressobj(_GZIP)

    def receive(self, data: bytes) -> None:
        self.bytes += len(data)
        read = self._read_frames if self.in_protobuf else self._read_lines
        data = self._unread + (self._inflate(data) if self.gzipped else data)
        self._unread = read(data, time.perf_counter())

    def _inflate(self, data: bytes) -> bytes:
        """A gzipped watch is a series of whole gzip streams."""
        parts = []
        while data:
            parts.append(self._inflater.decompress(data))
            data = self._inflater.unused_data
            if self._inflater.eof:
                self._inflater = zlib.decompressobj(_GZIP)
        return b"".join(parts)

    def _read_lines(self, data: bytes, now: float) -> bytes:
        """Return the start of an event that is not whole yet."""
        start = 0
        while end := data.find(b"\n", start) + 1:
            event = _decode_event(line := data[start:end])
            if event.type == "ERROR":
                self.error = str(event.object.message)
            else:
                self._note(event.type, event.object.metadata.resource_version, line, now)
            start = end
        return data[start:]

    def _read_frames(self, data: bytes, now: float) -> bytes:
        start = 0
        while (end := start + 4 + int.from_bytes(data[start : start + 4])) <= len(data):
            event = WatchEvent.FromString(frame := data[start + 4 : end])
            content = unwrap(event.object.raw)
            if event.type == "ERROR":
                self.error = Status.FromString(content).message
            else:
                version = Versioned.FromString(content).metadata.resourceVersion
                self._note(event.type, version, frame, now)
            start = end
        return data[start:]

    def _note(self, event_type: str, version: str, encoded: bytes, now: float) -> None:
        if event_type == "BOOKMARK":
            self.bookmarks += 1
            return
        self.versions.append(int(version))
        self.times.append(now)
        if self._on_event:
            self._on_event(encoded)


def unwrap(document: bytes) -> bytes:
    """Take a protobuf object or list out of Kubernetes' envelope."""
    return bytes(Envelope.FromString(document.removeprefix(MAGIC)).raw)
