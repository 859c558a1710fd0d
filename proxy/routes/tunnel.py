"""Bytes both ways after 101 Switching Protocols: exec, attach, port-forward, WebSocket watches."""

import asyncio
from contextlib import suppress
from typing import Protocol

import aiohttp
from aiohttp import web
from aiohttp.base_protocol import BaseProtocol
from aiohttp.http import StreamWriter
from multidict import CIMultiDict

from proxy.kube.status import unavailable
from proxy.routes.call import Call
from proxy.upstream.connections import keep_unread_bytes

_WRITE_BUFFER_BYTES = 64 * 1024


class _Pausable(Protocol):
    def pause_reading(self) -> None: ...
    def resume_reading(self) -> None: ...


class _Direction:
    """One direction of the tunnel. It stands in for aiohttp's parser on the side that sends.

    It holds no bytes of its own, so it has none to lose when either side closes.
    """

    def __init__(self, source: _Pausable, destination: BaseProtocol) -> None:
        self._source = source
        self._destination = destination
        self._paused_or_ended = asyncio.Event()
        self._ended = False
        if destination.transport:
            destination.transport.set_write_buffer_limits(_WRITE_BUFFER_BYTES)

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        transport = self._destination.transport
        if transport and not transport.is_closing():
            transport.write(data)
            if self._destination.writing_paused:
                self._source.pause_reading()
                self._paused_or_ended.set()
        return False, b""

    def feed_eof(self) -> None:
        self._ended = True
        self._paused_or_ended.set()

    async def run(self) -> None:
        """Resume the source whenever the destination has caught up, until either one closes."""
        writer = StreamWriter(self._destination, asyncio.get_running_loop())
        with suppress(ConnectionError):
            while True:
                await self._paused_or_ended.wait()
                self._paused_or_ended.clear()
                await writer.drain()
                if self._ended:
                    return
                self._source.resume_reading()


async def tunnel(
    call: Call, reply: aiohttp.ClientResponse, headers: CIMultiDict[str]
) -> web.StreamResponse:
    try:
        server = reply.connection.protocol if reply.connection else None
        client, client_transport = call.http.protocol, call.http.transport
        # aiohttp's protocol is a queue, and so false while it is empty.
        if server is None or client_transport is None:
            raise unavailable("the connection closed as it was being upgraded")
        keep_unread_bytes(client_transport)
        to_server, to_client = _Direction(client_transport, server), _Direction(server, client)
        # Before the 101 goes out, or the client's first bytes would be read as HTTP.
        client.set_parser(to_server)  # type: ignore[arg-type]
        headers.update(Connection="Upgrade", Upgrade=reply.headers.get("Upgrade", ""))
        response = web.StreamResponse(status=101, headers=headers)
        response.force_close()
        await call.begin(response)
        # This passes on what has come since the server's 101. A quick command has already ended.
        server.set_parser(to_client, None)
        if not server.connected:
            to_client.feed_eof()
        sending = asyncio.create_task(to_server.run())
        try:
            # The client's departure cancels this handler, so only the server's need be awaited.
            await to_client.run()
        finally:
            sending.cancel()
        return response
    finally:
        reply.close()  # This still sends what has been written.
