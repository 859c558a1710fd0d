"""Many clients come at once. A leader among them must not wait for the others."""

import asyncio
import os
import signal
import socket
from contextlib import AsyncExitStack, ExitStack

import uvloop
from aiohttp import web

from proxy.server.connections import Connections
from tests.support import objects
from tests.support.waiting import eventually

CROWD = 200
LEASE = "/apis/coordination.k8s.io/v1/namespaces/default/leases/a"
VIEWS = {"blue": {"users": ["reader"], "resources": {"configmaps": {"labelSelector": "c=blue"}}}}


def test_a_busy_loop_accepts_a_crowd_in_a_few_turns():
    async def turns_until_the_last_is_heard():
        heard, app = asyncio.Event(), web.Application()

        async def hear(_):
            heard.set()
            return web.Response()

        app.router.add_get("/", hear)
        listener = socket.create_server(("127.0.0.1", 0))
        address, turns = listener.getsockname(), 0
        async with AsyncExitStack() as stack:
            await Connections().listen(
                stack, web.AppRunner(app, handler_cancellation=True), listener, None
            )
            with ExitStack() as clients:
                for _ in range(CROWD):
                    last = clients.enter_context(socket.create_connection(address))
                last.sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
                while not heard.is_set():
                    await asyncio.sleep(0)
                    turns += 1
        return turns

    assert uvloop.run(turns_until_the_last_is_heard()) < CROWD / 10


async def test_a_crowd_shares_a_few_connections_for_its_reviews_and_a_leader_passes_it(
    scripted, start_replica, connect, metric
):
    replica = await start_replica(server=scripted.url, views=VIEWS)
    with scripted.hold("/tokenreviews$", when=lambda asked: b"one-of-a-crowd" in asked.body):
        clients = [connect(replica, objects.unique("one-of-a-crowd")) for _ in range(CROWD // 2)]
        crowd = asyncio.gather(*(client.ask("/api/v1/pods") for client in clients))
        await eventually(
            lambda: metric(replica, "auth_cache_lookups_total", result="miss"), equals=len(clients)
        )
        assert (await connect(replica).ask(LEASE)).status == 404
        assert len(scripted.open_requests("/tokenreviews$")) <= 32
    assert {reply.status for reply in await crowd} == {401}


async def test_a_request_for_a_lease_overtakes_the_lists_that_came_before_it(
    scripted, start_replica, connect, config_maps
):
    replica = await start_replica(server=scripted.url)
    client = connect(replica)
    with scripted.hold("/version$") as rule:  # So that each has a connection, on both sides.
        connecting = asyncio.gather(*(client.ask("/version") for _ in range(CROWD + 1)))
        await eventually(lambda: rule.hits, equals=CROWD + 1)
    await connecting
    paged = {"limit": 1, "resourceVersion": await client.revision()}
    await client.ask(config_maps.path, **paged)
    scripted.requests.clear()

    os.kill(replica.process.pid, signal.SIGSTOP)
    asking = [client.ask(config_maps.path, **paged) for _ in range(CROWD)]
    replies = asyncio.gather(*asking, client.ask(LEASE))
    for _ in range(10):  # A request takes a few turns to reach its socket.
        await asyncio.sleep(0)
    os.kill(replica.process.pid, signal.SIGCONT)
    await replies
    paths = [each.path for each in scripted.requests if not each.own]
    assert (len(paths), paths.index(LEASE) < CROWD / 2) == (CROWD + 1, True)
