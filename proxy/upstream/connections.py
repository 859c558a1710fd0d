"""Connections to the API server: kept alive, through SOCKS if need be, and read without loss.

A Go server writes its last bytes and closes at once. If the reader is slow, two layers then hold
bytes that they discard when they see the close: uvloop's TLS (uvloop pull request 661), and
aiohttp's paused parser. So backpressure is applied below both, where the close waits its turn.
"""

import asyncio
import socket
from functools import partial
from typing import Any

import aiohttp
import python_socks
from aiohttp.client_proto import ResponseHandler
from python_socks.async_.asyncio import Proxy
from yarl import URL

from proxy.upstream.liveness import PeerCheck, enable_keepalive


def keep_unread_bytes(transport: asyncio.BaseTransport) -> None:
    """Make a paused TLS transport stop reading its socket as soon as it holds a byte.

    It then cannot see the peer's close until it has delivered everything that came before.
    """
    if set_limits := getattr(transport, "set_read_buffer_limits", None):
        set_limits(high=1, low=0)


def report_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """If a connect is cancelled as its handshake ends, uvloop writes to the socket that it closed.

    Nobody wanted that connection any more, so this is no error.
    """
    error = context.get("exception")
    closed_socket = isinstance(error, RuntimeError) and str(error).endswith("the handler is closed")
    if not (closed_socket and context["message"] == "Fatal error on SSL protocol"):
        loop.default_exception_handler(context)


class _Protocol(ResponseHandler):
    """Pauses the transport that is nearest to the socket, and never the parser.

    aiohttp pauses its parser to bound decompression, which the proxy does not use.
    """

    lowest_transport: asyncio.Transport
    _paused_socket = False
    _peer_check: PeerCheck | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        keep_unread_bytes(transport)
        assert self.transport is not None
        self.lowest_transport = self.transport
        self._peer_check = PeerCheck(self.transport)

    def connection_lost(self, exc: BaseException | None) -> None:
        if self._peer_check:
            self._peer_check.stop()
        super().connection_lost(exc)

    def pause_reading(self) -> None:
        if self.is_connected():
            self._paused_socket = True
            self.lowest_transport.pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        if self._paused_socket and self.is_connected():  # Each read of a body calls this.
            self._paused_socket = False
            self.lowest_transport.resume_reading()

    def close(self) -> None:
        self.resume_reading()  # Closing TLS means reading the peer's last message.
        super().close()


class Connector(aiohttp.TCPConnector):
    """An unlimited pool. To aiohttp's HTTP proxies it adds `proxy="socks5://..."`."""

    def __init__(self) -> None:
        super().__init__(limit=0, socket_factory=_socket_with_keepalive)
        protocol: type[ResponseHandler] = _Protocol
        self._factory = partial(protocol, loop=self._loop)

    async def _create_connection(
        self, req: aiohttp.ClientRequest, traces: list[Any], timeout: aiohttp.ClientTimeout
    ) -> ResponseHandler:
        if not (req.proxy and req.proxy.scheme.startswith("socks5")):
            return await super()._create_connection(req, traces, timeout)
        try:
            async with asyncio.timeout(timeout.sock_connect):
                _, protocol = await self._loop.create_connection(
                    self._factory,
                    sock=await _socket_through_socks(req.proxy, req.url),
                    ssl=self._get_ssl_context(req),
                    server_hostname=req.server_hostname or req.url.raw_host,
                )
        except OSError as problem:
            cause = OSError(problem.errno, problem.strerror or str(problem) or "timed out")
            raise aiohttp.ClientConnectorError(req.connection_key, cause) from problem
        return protocol

    async def _start_tls_connection(
        self, underlying_transport: asyncio.Transport, *arguments: Any, **options: Any
    ) -> tuple[asyncio.BaseTransport, ResponseHandler]:
        """Behind an HTTPS proxy there is TLS inside TLS, and only the outer one may pause."""
        transport, protocol = await super()._start_tls_connection(
            underlying_transport, *arguments, **options
        )
        assert isinstance(protocol, _Protocol)
        protocol.lowest_transport = underlying_transport
        return transport, protocol


async def _socket_through_socks(proxy: URL, server: URL) -> socket.socket:
    # As in Go, the proxy resolves the server's name, which may exist only on its side.
    address = proxy.host or "", proxy.port or 1080
    socks = Proxy(python_socks.ProxyType.SOCKS5, *address, proxy.user, proxy.password, rdns=True)
    try:
        connection = await socks.connect(server.raw_host or "", server.port or 443)
    except python_socks.ProxyError as problem:
        raise ConnectionError(f"the SOCKS proxy failed: {problem}") from problem
    enable_keepalive(connection)
    return connection


def _socket_with_keepalive(address: aiohttp.AddrInfoType) -> socket.socket:
    connection = socket.socket(*address[:3])
    enable_keepalive(connection)
    return connection
