"""A response body that is written straight to the socket, in chunks that many clients share."""

import asyncio
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress

from aiohttp import web

from proxy.cache.subscriber import Framing
from proxy.routes import framing
from proxy.routes.call import Call
from proxy.waiting import shared_task

_BUFFER_BYTES = 64 * 1024
GZIP_HEADERS = {"Content-Encoding": "gzip", "Vary": "Accept-Encoding"}
STALL_SECONDS = 30
"""How long a client may read nothing of a LIST, or of a watch that the cache does not serve."""


class Stalled(Exception):
    """The client has stopped reading, or has gone."""


def accepts_gzip(call: Call) -> bool:
    # The API server reads only the first such header, and takes `gzip;q=1` for another coding.
    return "gzip" in map(str.strip, call.http.headers.get("Accept-Encoding", "").split(","))


class Stream:
    """All that `send` is given goes out in order, even if the task that called it is cancelled."""

    def __init__(self, call: Call, content_type: str, *, gzip_each_write: bool = False) -> None:
        self.response: web.StreamResponse = web.StreamResponse(
            headers={"Content-Type": content_type, "Cache-Control": "no-cache, private"}
        )
        chunked = call.http.version >= (1, 1)
        self.framing: Framing = framing.http_chunk if chunked else framing.unchunked
        if gzip_each_write:
            self.framing = framing.gzipped_chunk if chunked else framing.gzipped_unchunked
            self.response.headers.update(GZIP_HEADERS)
        self._call, self._outcome = call, call.outcome
        self._protocol = call.http.protocol
        self._backlog: deque[bytes] | None = None
        """What the socket had no room for. Most of the thousands of streams never need one."""
        self._emptying: asyncio.Task[None] | None = None

    async def begin(self, warnings: Iterable[str]) -> None:
        self.response.headers.extend(("Warning", text) for text in warnings)
        await self._call.begin(self.response)
        if transport := self._protocol.transport:
            transport.set_write_buffer_limits(_BUFFER_BYTES)

    def send(self, chunks: Sequence[bytes], events: int = 0) -> bool:
        protocol = self._protocol
        transport = protocol.transport
        if transport is None or transport.is_closing():
            return False
        outcome = self._outcome
        outcome.streamed_events += events
        for chunk in chunks:
            outcome.streamed_bytes += len(chunk)
            if self._backlog:
                self._backlog.append(chunk)
            elif protocol.writing_paused:
                self._backlog = deque([chunk])
                self._start_emptying()
            else:
                transport.write(chunk)
        return not (self._backlog or protocol.writing_paused)

    def write(self, *pieces: bytes, events: int = 0) -> bool:
        """In a watch, each piece must be one event."""
        return self.send(self.framing(pieces), events)

    async def drain(self, patience: float = STALL_SECONDS) -> None:
        if not await self.drained(patience):
            raise Stalled

    async def emptied(self) -> bool:
        """Like `drain`, but return False instead of raising. For tasks that serve other clients."""
        with suppress(Stalled):
            return await self.drained(STALL_SECONDS)
        return False

    async def drained(self, patience: float) -> bool:
        """Wait for room to write. Return False if the client reads nothing for `patience`."""
        while True:
            transport = self._protocol.transport
            if transport is None or transport.is_closing():
                raise Stalled
            if not (self._backlog or self._protocol.writing_paused):
                return True
            left = len(self._backlog or ())
            done, _ = await asyncio.wait([self._start_emptying()], timeout=patience)
            if not done and len(self._backlog or ()) >= left:
                return False

    def _start_emptying(self) -> asyncio.Task[None]:
        # This is a separate task because aiohttp cannot drain again after a cancelled drain.
        if not self._emptying or self._emptying.done():
            self._emptying = shared_task(self._empty())
        return self._emptying

    async def _empty(self) -> None:
        protocol = self._protocol
        while (transport := protocol.transport) and not transport.is_closing():
            if protocol.writing_paused:
                await self._call.http.writer.drain()
            elif self._backlog:
                transport.write(self._backlog.popleft())
            else:
                return
