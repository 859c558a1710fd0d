"""The machine at the other end of a connection dies, and sends no reset."""

import asyncio
import socket
import time

import aiohttp
import pytest
from aiohttp import web

from proxy.server.connections import Connections
from proxy.upstream import liveness
from proxy.upstream.client import new_session
from tests.support.client import TABLE
from tests.support.link import Link
from tests.support.waiting import eventually

CLIENT_GO_SECONDS = 45


@pytest.fixture
async def handlers():
    return set()


@pytest.fixture
async def small_server(stack, handlers, monkeypatch):
    """The proxy's two kinds of connection, with a link between them and little patience."""
    monkeypatch.setattr(liveness, "DEAD_SECONDS", 0.5)

    async def stream(request):
        handlers.add(request.path)
        try:
            await (response := web.StreamResponse()).prepare(request)
            for _ in range(int(request.query["pieces"])):
                await response.write(b"x" * int(request.query["size"]))
                await asyncio.sleep(0.01)
            return response
        finally:
            handlers.remove(request.path)

    app = web.Application()
    app.router.add_route("*", "/{name}", stream)
    listener = socket.create_server(("127.0.0.1", 0))
    await Connections().listen(stack, web.AppRunner(app, handler_cancellation=True), listener, None)
    return listener.getsockname()[1]


async def test_both_ends_give_up_on_unacknowledged_bytes(small_server, handlers, stack):
    link = await stack.enter_async_context(Link(small_server))
    session, url = await stack.enter_async_context(new_session()), link.url.replace("ps:", "p:")
    endless = await session.get(f"{url}/endless?pieces=1000000&size=1")
    await (await session.get(f"{url}/pooled?pieces=1&size=1")).read()
    link.die()
    with pytest.raises(aiohttp.ServerDisconnectedError):
        await session.post(f"{url}/write?pieces=1&size=1")
    await eventually(lambda: handlers, equals=set())
    endless.close()


async def test_a_peer_that_only_stops_reading_or_writing_is_kept(small_server, stack):
    session = await stack.enter_async_context(new_session())
    reply = await session.get(f"http://127.0.0.1:{small_server}/logs?pieces=8&size=4000000")
    await asyncio.sleep(6 * liveness.DEAD_SECONDS)
    assert len(await reply.read()) == 32_000_000


@pytest.mark.e2e
async def test_no_request_outlives_a_dead_peer(
    link, scripted, start_replica, connect, config_maps, pods, metric, stack
):
    """Both cases mostly wait, so they run side by side."""
    await asyncio.gather(
        ends_sooner_than_with_client_go(
            link, start_replica, connect, config_maps, pods, metric, stack
        ),
        ends_even_behind_a_load_balancer(scripted, start_replica, connect, config_maps),
    )


async def ends_sooner_than_with_client_go(
    link, start_replica, connect, config_maps, pods, metric, stack
):
    behind, before = await asyncio.gather(start_replica(server=link.url), start_replica())
    client, way_in = connect(behind), await stack.enter_async_context(Link(before.port))
    await config_maps.create("a")
    cached = await (await client.inform(pods.path)).synced()
    forwarded = await client.watch(config_maps.path, accept=TABLE)
    assert forwarded.route == "forward"
    await client.patch(f"{config_maps.path}/a", {})
    await (await connect(way_in).inform(pods.path)).synced()
    assert await metric(before, "watchers") == 1

    link.die()
    way_in.die()
    died = time.monotonic()
    written = await pods.create("unseen")
    await asyncio.sleep(10)  # A request that starts late gets no more time.
    write = await client.ask(f"{config_maps.path}/a", method="PATCH", body={})
    assert (write.status, "Retry-After" in write.headers) == (503, False)
    assert (await forwarded.end()).cut_off
    assert (await cached.reach(written)).summary == [("ADDED", "unseen")]
    await eventually(lambda: metric(before, "watchers"), equals=0)
    assert time.monotonic() - died < CLIENT_GO_SECONDS


async def ends_even_behind_a_load_balancer(scripted, start_replica, connect, config_maps):
    client = connect(await start_replica(server=scripted.url))
    watch = await client.watch(config_maps.path, accept=TABLE, timeoutSeconds=3)
    scripted.pause()
    await config_maps.create("held")
    with pytest.raises(aiohttp.ServerDisconnectedError):
        await client.ask(config_maps.path, method="POST", body={"metadata": {"name": "b"}})
    assert (await watch.end()).cut_off
