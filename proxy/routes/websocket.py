"""A watch over a WebSocket, as fabric8 and browsers ask for it: one event in each message.

aiohttp does the handshake, answers pings and closes. The frames are made here, as its writer would
frame each event again for every client.
"""

import asyncio
import struct
from collections.abc import Iterable, Iterator, Sequence

from aiohttp import WSMsgType, web
from aiohttp.abc import AbstractStreamWriter

from proxy.auth.identity import subprotocols
from proxy.kube.media import PROTOBUF, Format
from proxy.routes.call import Call
from proxy.routes.framing import MAX_WRITE
from proxy.routes.stream import Stream, accepts_gzip
from proxy.waiting import shared_task
from proxy.wire.protobuf_reader import LENGTH_BYTES

_FINAL = 0x80
_LONG_HEADER_BYTES = 4
_MAX_PAYLOAD = MAX_WRITE - _LONG_HEADER_BYTES
_MAX_RECEIVED_BYTES = 2**16


def is_websocket_watch(call: Call) -> bool:
    if call.info.verb != "watch" or "Upgrade" not in call.http.headers:
        return False
    return web.WebSocketResponse().can_prepare(call.http).ok


def watch_stream(call: Call, output: Format) -> Stream:
    """Make the sink for a watch: a WebSocket if the client asks for one, else an HTTP body.

    Like Kubernetes 1.37, the proxy gzips a streaming list and no other watch.
    """
    if is_websocket_watch(call):
        return _WebSocketStream(call, output)
    streaming_list = call.query.flag("sendInitialEvents") and call.query.flag("allowWatchBookmarks")
    gzipped = streaming_list and accepts_gzip(call)
    return Stream(call, output.content_type(watch=True), gzip_each_write=gzipped)


def text_messages(events: Sequence[bytes]) -> list[bytes]:
    return _writes(frame for event in events for frame in _frames(WSMsgType.TEXT, event))


def binary_messages(events: Sequence[bytes]) -> list[bytes]:
    """A WebSocket message states its own length, so each event's length prefix is left out."""
    bare = (event[LENGTH_BYTES:] for event in events)
    return _writes(frame for event in bare for frame in _frames(WSMsgType.BINARY, event))


class _WebSocketStream(Stream):
    def __init__(self, call: Call, output: Format) -> None:
        super().__init__(call, output.encoding)
        self.framing = binary_messages if output.encoding == PROTOBUF else text_messages
        self.response = _SendOnlySocket(compress=False, max_msg_size=_MAX_RECEIVED_BYTES)
        if offered := subprotocols(call.http.headers):
            self.response.headers["Sec-WebSocket-Protocol"] = offered[0]


class _SendOnlySocket(web.WebSocketResponse):
    """Discards what the client sends. aiohttp answers a ping or a close only while it reads."""

    _listening: asyncio.Task[None] | None = None

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter:
        writer = await super().prepare(request)
        self._listening = self._listening or shared_task(self._listen())
        return writer

    async def write_eof(self, data: bytes = b"") -> None:
        if self._listening:  # With a reader waiting, aiohttp would not wait for the client's close.
            self._listening.cancel()
            await asyncio.wait([self._listening])
        await super().write_eof()

    async def _listen(self) -> None:
        async for _ in self:
            pass


def _frames(opcode: int, message: bytes) -> Iterator[bytes]:
    for start in range(0, len(message), _MAX_PAYLOAD):
        payload = message[start : start + _MAX_PAYLOAD]
        first_byte = WSMsgType.CONTINUATION if start else opcode
        if start + len(payload) == len(message):
            first_byte |= _FINAL
        if len(payload) < 126:
            yield bytes((first_byte, len(payload))) + payload
        else:
            yield struct.pack("!BBH", first_byte, 126, len(payload)) + payload


def _writes(frames: Iterable[bytes]) -> list[bytes]:
    """Each write holds whole frames, so that a pong may go out between any two."""
    writes: list[list[bytes]] = []
    room = 0
    for frame in frames:
        if len(frame) > room:
            writes.append([])
            room = MAX_WRITE
        writes[-1].append(frame)
        room -= len(frame)
    return [*map(b"".join, writes)]
