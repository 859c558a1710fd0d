"""Clients' connections, and limits on what one may cost before and between its requests.

aiohttp limits each header but not their sum, and waits an hour for a first request.
"""

import asyncio
import socket
import ssl
from contextlib import AsyncExitStack
from itertools import chain

import orjson
import yarl._url
from aiohttp import StreamReader, web
from aiohttp.http import RawRequestMessage
from aiohttp.http_exceptions import LineTooLong
from aiohttp.streams import EMPTY_PAYLOAD

from proxy import metrics
from proxy.auth.identity import Caller, Identifier
from proxy.feeds.memory import give_back_pages
from proxy.kube.media import JSON
from proxy.kube.status import ApiError
from proxy.routes.call import Call
from proxy.upstream.client import MAX_HEADER_BYTES, MAX_HEADERS
from proxy.upstream.liveness import PeerCheck, enable_keepalive
from proxy.waiting import VITAL, give_way

HANDSHAKE_SECONDS = 20
FIRST_REQUEST_SECONDS = 30
IDLE_SECONDS = 120
"""Go's clients close an idle connection after 90 s. If we closed first, a write could be lost."""
STALLED_SECONDS = 1
"""Near the memory limit, a client that has read nothing for this long is dropped."""
ALL_UNFINISHED_HEADER_BYTES = 32 * 2**20
"""Past this sum over all connections, only headers of an ordinary size are waited for."""

_ACCEPTS_A_TURN = 32
"""Connections accepted in one turn of the event loop. It is high, since a leader that must renew
its Lease can be told from the rest of a crowd only once its request has been read."""
_ORDINARY_HEADER_BYTES = 64 * 1024
_TLS_READ_BUFFER_BYTES = 256 * 1024
_LINGER_SECONDS = 1
"""To close while a client is still sending would reset the connection, and lose our answer."""

_TOO_LARGE = ApiError(
    431,
    "RequestHeaderFieldsTooLarge",
    f"a request's line and headers may be {MAX_HEADER_BYTES} bytes in all, in {MAX_HEADERS} lines",
)


class Connections:
    """The connections of one listening socket."""

    def __init__(self) -> None:
        self.unfinished_header_bytes = 0
        self.stalled_since: dict[_Connection, float] = {}

    async def listen(
        self,
        stack: AsyncExitStack,
        runner: web.BaseRunner,
        listener: socket.socket,
        tls: ssl.SSLContext | None,
    ) -> None:
        """Serve until the stack is closed."""
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        server = runner.server
        assert server
        enable_keepalive(listener)  # Accepted connections inherit it.
        # libuv accepts one connection for each listening socket in a turn of the loop.
        for each in [listener, *(listener.dup() for _ in range(_ACCEPTS_A_TURN - 1))]:
            accepting = await asyncio.get_running_loop().create_server(
                lambda: _Connection(server, self),
                sock=each,
                backlog=4096,
                ssl=tls,
                ssl_handshake_timeout=HANDSHAKE_SECONDS if tls else None,
            )
            stack.callback(accepting.close)

    def drop_stalled(self) -> int:
        """Cut off the clients that have stopped reading, on any route, and return how many."""
        cutoff = asyncio.get_running_loop().time() - STALLED_SECONDS
        stalled = [each for each, since in self.stalled_since.items() if since <= cutoff]
        for connection in stalled:
            connection.abort()
        return len(stalled)


def caller_of(request: web.BaseRequest) -> Caller:
    connection = request.protocol
    assert isinstance(connection, _Connection)
    return connection.identifier.identify(request.headers)


async def wait_in_line(call: Call) -> None:
    """Let in a few costly requests at a time, so that no crowd delays a leader's renewal."""
    connection = call.http.protocol
    assert isinstance(connection, _Connection)
    is_new, connection.is_new = connection.is_new, False
    if call.info.is_vital:
        VITAL.set(True)
    elif is_new or call.info.reads_collection:
        await give_way()


class _Connection(web.RequestHandler):
    __slots__ = (
        "_all",
        "_body",
        "_first_request",
        "_had_long_headers",
        "_header_bytes",
        "_peer_check",
        "_refused",
        "identifier",
        "is_new",
    )

    def __init__(self, server: web.Server, connections: Connections) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            keepalive_timeout=IDLE_SECONDS,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MAX_HEADERS,
        )
        self.is_new = True
        self._all = connections
        self._body: StreamReader = EMPTY_PAYLOAD
        self._header_bytes = 0
        """The bytes received since the parser last produced a request or a piece of a body."""
        self._refused = self._had_long_headers = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._first_request = self._loop.call_later(FIRST_REQUEST_SECONDS, self.abort)
        assert self.transport
        self._peer_check = PeerCheck(self.transport)
        tls = self.transport.get_extra_info("ssl_object")
        self.identifier = Identifier(tls and tls.getpeercert(binary_form=True))
        # uvloop gives each connection a large buffer, of which a watch uses one page. If that
        # memory has held a LIST before, all of it would stay resident for as long as the watch.
        if layer := self.transport.get_extra_info("uvloop.sslproto"):
            give_back_pages(layer.get_buffer(_TLS_READ_BUFFER_BYTES))

    def connection_lost(self, exc: BaseException | None) -> None:
        self._first_request.cancel()
        self._peer_check.stop()
        self._count_header_bytes(-self._header_bytes)
        self._all.stalled_since.pop(self, None)
        super().connection_lost(exc)
        if self._had_long_headers:
            _forget_urls()

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        queued, body_bytes = len(self._messages), self._body.total_bytes
        super().data_received(data)
        if len(self._messages) > queued:
            self._body = self._messages[-1][1]
            self._first_request.cancel()
            if self._header_bytes + len(data) > _ORDINARY_HEADER_BYTES:
                self._close_after_long_headers(queued)
        elif self._body.total_bytes == body_bytes and not (self._upgraded or self._payload_parser):
            self._count_header_bytes(len(data))  # Trailers count too.
            crowded = self._all.unfinished_header_bytes > ALL_UNFINISHED_HEADER_BYTES
            if self._header_bytes > (_ORDINARY_HEADER_BYTES if crowded else MAX_HEADER_BYTES):
                self._refuse_headers()
            return
        if self._header_bytes:
            self._count_header_bytes(-self._header_bytes)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        if self._refused or isinstance(exc, LineTooLong) or message == "Too many headers received":
            self._refused = True
            metrics.REFUSALS.labels(431).inc()
            return _HeadersTooLarge()
        return super().handle_error(request, status, exc, message)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._all.stalled_since[self] = self._loop.time()

    def resume_writing(self) -> None:
        self._all.stalled_since.pop(self, None)
        super().resume_writing()

    def abort(self) -> None:
        """A polite close would wait for a peer that neither reads nor writes."""
        self._all.stalled_since.pop(self, None)
        if self.transport:
            self.transport.abort()

    def _count_header_bytes(self, more: int) -> None:
        self._header_bytes += more
        self._all.unfinished_header_bytes += more

    def _close_after_long_headers(self, first: int) -> None:
        """aiohttp keeps an idle connection's last request, whether or not it was authenticated."""
        for position in range(first, len(self._messages)):
            message, body = self._messages[position]
            if isinstance(message, RawRequestMessage):
                length = len(message.path) + sum(map(len, chain(*message.raw_headers)))
                if length > _ORDINARY_HEADER_BYTES:
                    self._messages[position] = message._replace(should_close=True), body
                    self._had_long_headers = True

    def _refuse_headers(self) -> None:
        """Make the parser fail, so that aiohttp sends the 431 after any earlier answers."""
        if self._body.is_eof():
            super().data_received(b"\0")
        else:
            self.abort()  # These are trailers, and their request is being handled.
        self._refused = True


def _forget_urls() -> None:
    """yarl remembers the last few hundred URLs, however long, and has no public way to forget."""
    for each in vars(yarl._url).values():
        if hasattr(each, "cache_clear"):
            each.cache_clear()


class _HeadersTooLarge(web.Response):
    def __init__(self) -> None:
        super().__init__(status=431, body=orjson.dumps(_TOO_LARGE.to_status()), content_type=JSON)
        self.force_close()

    async def write_eof(self, data: bytes = b"") -> None:
        await super().write_eof(data)
        await asyncio.sleep(_LINGER_SECONDS)
