"""Outbound proxies on loopback, which record where they were asked to connect."""

import asyncio
import base64
import socket
import ssl
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field


@dataclass
class OutboundProxy:
    address: str = ""
    asked: list = field(default_factory=list)
    """The host and the `user:password` of each connection."""


def serving_context(files):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(files.certificate, files.key)
    return context


@asynccontextmanager
async def outbound_proxy(scheme, serving):
    """Whatever host a client names, it is connected to that port on loopback."""
    proxy, connections = OutboundProxy(), set()

    async def serve(reader, writer):
        connections.add(asyncio.current_task())
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            handshake = _socks if scheme == "socks5" else _connect
            host, port, login, success = await handshake(reader, writer)
            proxy.asked.append((host, login))
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(success)
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))
        writer.close()

    tls = serving_context(serving) if scheme == "https" else None
    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        proxy.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield proxy
        for connection in connections:
            connection.cancel()


async def _connect(reader, _):
    request, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    host, _, port = request.split()[1].rpartition(":")
    headers = dict(line.split(": ", 1) for line in lines)
    login = base64.b64decode(headers.get("Proxy-Authorization", "").removeprefix("Basic "))
    return host, int(port), login.decode(), b"HTTP/1.1 200 OK\r\n\r\n"


async def _socks(reader, writer):
    async def counted():
        return await reader.readexactly((await reader.readexactly(1))[0])

    await reader.readexactly(1)
    login = b""
    if 2 in await counted():
        writer.write(b"\5\2")
        await reader.readexactly(1)
        login = await counted() + b":" + await counted()
        writer.write(b"\1\0")
    else:
        writer.write(b"\5\0")
    is_name = (await reader.readexactly(4))[3] == 3
    host = (await counted()).decode() if is_name else socket.inet_ntoa(await reader.readexactly(4))
    port = int.from_bytes(await reader.readexactly(2))
    return host, port, login.decode(), b"\5\0\0\1" + bytes(6)


async def _copy(reader, writer):
    try:
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
    finally:
        writer.close()
