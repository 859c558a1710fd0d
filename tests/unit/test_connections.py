"""What one connection may cost before it has sent a request, against a small aiohttp app."""

import asyncio
import socket
from contextlib import suppress

import pytest
from aiohttp import web

from proxy.server import connections
from proxy.server.connections import Connections
from tests.support.waiting import eventually

START = b"GET / HTTP/1.1\r\nHost: a\r\n"


def headers(count, size):
    return b"".join(b"X-%d: %b\r\n" % (number, b"x" * size) for number in range(count))


@pytest.fixture
def served():
    return Connections()


@pytest.fixture
async def dial(served, stack):
    async def count_body(request):
        return web.Response(text=str(len(await request.content.read())))

    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(b"x" * 2**16)

    app = web.Application()
    app.add_routes([web.route("*", "/", count_body), web.get("/endless", endless)])
    listener = socket.create_server(("127.0.0.1", 0))
    await served.listen(stack, web.AppRunner(app, handler_cancellation=True), listener, None)

    async def connect(data=b""):
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        stack.callback(lambda: writer.is_closing() or writer.transport.abort())
        writer.write(data)
        return reader, writer

    return connect


async def status(reader):
    return int((await reader.readuntil(b"\r\n\r\n")).split()[1])


async def closed(reader):
    with suppress(ConnectionError):
        await reader.read()
    return True


async def test_headers_are_limited_in_all(dial, served):
    too_large = [headers(500, 8000), headers(1, 2**21), headers(3000, 1)]
    readers = [(await dial(START + each))[0] for each in too_large]
    assert [await status(reader) for reader in readers] == [431] * 3
    for reader in readers:
        assert b"RequestHeaderFieldsTooLarge" in await reader.read()
    await eventually(lambda: served.unfinished_header_bytes, equals=0)


async def test_each_request_has_its_own_allowance_and_a_body_has_no_limit(dial):
    reader, writer = await dial()
    for count in [6] * 24 + [100]:
        writer.write(START + headers(count, 9000) + b"Content-Length: 3000000\r\n\r\n")
        writer.write(b"x" * 3_000_000)
        assert (await status(reader), await reader.readexactly(7)) == (200, b"3000000")
    assert await closed(reader), "an idle connection would keep those long headers in memory"


async def test_endless_trailers_end_the_connection(dial):
    chunked = START + b"Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n"
    reader, _ = await dial(chunked + headers(500, 8000))
    assert await closed(reader)


async def test_unfinished_headers_are_limited_over_all_connections(dial, served, monkeypatch):
    monkeypatch.setattr(connections, "ALL_UNFINISHED_HEADER_BYTES", 1_000_000)
    await dial(START + headers(100, 9000))
    await eventually(lambda: served.unfinished_header_bytes > 900_000)
    large, _ = await dial(START + headers(100, 9000))
    ordinary, _ = await dial(START + headers(10, 1000) + b"\r\n")
    assert (await status(large), await status(ordinary)) == (431, 200)


async def test_a_connection_without_a_request_is_closed(dial, monkeypatch):
    assert connections.HANDSHAKE_SECONDS + connections.FIRST_REQUEST_SECONDS < 60
    monkeypatch.setattr(connections, "FIRST_REQUEST_SECONDS", 0.5)
    used, writer = await dial(START + b"\r\n")
    assert await status(used) == 200
    for reader, _ in (await dial(), await dial(START)):
        assert await closed(reader)
    writer.write(START + b"\r\n")
    assert await status(used) == 200


async def test_only_stalled_clients_are_dropped(dial, served, monkeypatch):
    monkeypatch.setattr(connections, "STALLED_SECONDS", 0.2)
    idle, writer = await dial()
    stalled, _ = await dial(b"GET /endless HTTP/1.1\r\nHost: a\r\n\r\n")
    await eventually(served.drop_stalled, equals=1)
    assert await closed(stalled)
    writer.write(START + b"\r\n")
    assert await status(idle) == 200
