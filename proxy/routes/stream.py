"""A response body that is written straight to the socket, in chunks that many clients share."""

import asyncio
from collections import deque
from collections.abc import Iterable, Sequence

from aiohttp import web

from proxy.cache.sink import Framing
from proxy.routes.call import Call
from proxy.routes.steering import Supervisor
from proxy.upstream.memo import shared_task

_BUFFER_BYTES = 64 * 1024
_MAX_WRITE = 64 * 1024 - 16
"""A TLS connection keeps a buffer as large as its largest write."""
_STALL_SECONDS = 60


class Stalled(Exception):
    """The client has stopped reading, or has gone."""


def http_chunks(pieces: Sequence[bytes]) -> list[bytes]:
    """Frame bytes for chunked transfer, once, however many sockets they then go to."""
    return [b"".join((b"%x\r\n" % len(part), part, b"\r\n")) for part in _slices(pieces)]


def unchunked(pieces: Sequence[bytes]) -> list[bytes]:
    """HTTP/1.0 has no chunks: its body ends when the connection does."""
    return [*map(bytes, _slices(pieces))]


def _slices(pieces: Sequence[bytes]) -> list[memoryview]:
    data = memoryview(b"".join(pieces))
    return [data[start : start + _MAX_WRITE] for start in range(0, len(data), _MAX_WRITE)]


class Stream:
    """Chunks are sent whole and in order, wherever the code that sends them is cancelled."""

    def __init__(self, call: Call, content_type: str, supervisor: Supervisor | None) -> None:
        self.response = web.StreamResponse(
            headers={"Content-Type": content_type, "Cache-Control": "no-cache, private"}
        )
        self.framing: Framing = http_chunks if call.http.version >= (1, 1) else unchunked
        self.bytes = 0
        self._call = call
        self._protocol = call.http.protocol
        self._supervisor = supervisor
        self._backlog: deque[bytes] | None = None
        self._emptying: asyncio.Task[None] | None = None

    async def begin(self, warnings: Iterable[str]) -> None:
        self.response.headers.extend(("Warning", text) for text in warnings)
        await self._call.begin(self.response)
        if transport := self._protocol.transport:
            transport.set_write_buffer_limits(_BUFFER_BYTES)

    def send(self, chunks: Sequence[bytes]) -> bool:
        protocol = self._protocol
        transport = protocol.transport
        if transport is None or transport.is_closing():
            return False
        if self._supervisor and not self._supervisor.may_send():
            transport.abort()
            return False
        for chunk in chunks:
            if self._backlog:
                self._backlog.append(chunk)
            elif protocol.writing_paused:
                self._backlog = deque([chunk])
            else:
                transport.write(chunk)
        return not (self._backlog or protocol.writing_paused)

    def write(self, data: bytes) -> bool:
        self.bytes += len(data)
        return self.send(self.framing([data]))

    async def write_all(self, pieces: Iterable[bytes]) -> None:
        """Write as fast as the client reads, and let the event loop run between pieces."""
        gathered: list[bytes] = []
        size = 0
        for piece in pieces:
            gathered.append(piece)
            size += len(piece)
            if size >= _BUFFER_BYTES:
                self.write(b"".join(gathered))
                gathered, size = [], 0
                await self.drain()
            await asyncio.sleep(0)
        self.write(b"".join(gathered))
        await self.drain()

    async def drain(self, patience: float = _STALL_SECONDS) -> None:
        if not await self.drained(patience):
            raise Stalled

    async def drained(self, patience: float) -> bool:
        """Wait for room to write. Return False if the client reads nothing for `patience`."""
        while True:
            transport = self._protocol.transport
            if transport is None or transport.is_closing():
                raise Stalled
            while self._backlog and not self._protocol.writing_paused:
                transport.write(self._backlog.popleft())
            if not self._protocol.writing_paused:
                return True
            # In a task, because a cancelled wait leaves aiohttp unable to wait again.
            if not self._emptying or self._emptying.done():
                self._emptying = shared_task(self._call.http.writer.drain())
            if not (await asyncio.wait([self._emptying], timeout=patience))[0]:
                return False
