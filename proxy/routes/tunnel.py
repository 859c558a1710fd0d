"""Bytes both ways after 101 Switching Protocols: exec, attach, port-forward, WebSocket watches."""

import asyncio
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from proxy.kube.status import unavailable
from proxy.routes.call import Call

_SLICE_BYTES = 64 * 1024


class _End:
    """One side of the tunnel. It stands in for aiohttp's parser, and keeps backpressure."""

    def __init__(self, protocol: Any) -> None:
        self._protocol = protocol
        self._incoming = asyncio.StreamReader(_SLICE_BYTES)
        self._incoming.set_transport(protocol.transport)

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        self._incoming.feed_data(data)
        return False, b""

    def feed_eof(self) -> None:
        self._incoming.feed_eof()

    async def copy_to(self, other: "_End") -> None:
        with suppress(ConnectionError):
            while data := await self._incoming.read(_SLICE_BYTES):
                transport = other._protocol.transport
                if transport is None or transport.is_closing():
                    break
                transport.write(data)
                await other._protocol._drain_helper()


async def tunnel(
    call: Call, reply: aiohttp.ClientResponse, headers: CIMultiDict[str]
) -> web.StreamResponse:
    try:
        server_side = reply.connection.protocol if reply.connection else None
        # aiohttp's protocol is a queue, and so false while it is empty.
        if server_side is None or not (server_side.transport and call.http.transport):
            raise unavailable("the connection closed as it was being upgraded")
        client_side: Any = call.http.protocol
        client, server = _End(client_side), _End(server_side)
        # Before the 101 goes out, or the client's first bytes would be read as HTTP.
        client_side.set_parser(client)
        server_side.set_parser(server, None)
        headers.update(Connection="Upgrade", Upgrade=reply.headers.get("Upgrade", ""))
        call.response = web.StreamResponse(status=101, headers=headers)
        call.response.force_close()
        await call.response.prepare(call.http)
        outbound = asyncio.create_task(client.copy_to(server))
        try:
            # The client's departure cancels this handler, so only the server's need be awaited.
            await server.copy_to(client)
        finally:
            outbound.cancel()
        return call.response
    finally:
        reply.close()
