"""What the proxy's process holds, as the kernel counts it."""

import base64
import os
import sys
from pathlib import Path

import psutil
import pytest

from proxy.sandbox.api import in_parallel
from tests.support import objects
from tests.support.client import version
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")

MB = 2**20
HEAVY_MB = 60


def resident(replica):
    return psutil.Process(replica.process.pid).memory_info().rss


def peak(replica):
    status = Path(f"/proc/{replica.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def incompressible(size):
    """A large type is compressed in memory, which shrinks this by only a quarter."""
    return {"filler": base64.b64encode(os.urandom(size * 3 // 4)).decode()}


@pytest.fixture
async def heavy(direct):
    things = await objects.define(direct, "Heavy", "example.com", "default")
    if not await things.items(limit=1):
        await in_parallel(
            lambda n: things.create(f"n{n}", spec=incompressible(120_000)), range(10 * HEAVY_MB)
        )
    return things


async def test_a_stopped_feed_gives_its_memory_back(start_replica, connect, heavy, metric):
    replica = await start_replica(cache={"idleTimeout": "100ms"})
    client, before = connect(replica), resident(replica)
    for _ in range(2):
        watch = await (await client.inform(heavy.everywhere, labelSelector="none")).synced()
        assert resident(replica) > before + 0.8 * HEAVY_MB * MB
        await watch.close()
        await eventually(lambda: resident(replica) < before + 0.3 * HEAVY_MB * MB)
    assert await metric(replica, "feed_loads_total") == 2


async def test_a_feed_that_does_not_fit_is_left_to_the_api_server(
    start_replica, connect, heavy, pods, replica
):
    limit = resident(replica) + HEAVY_MB * MB
    replica = await start_replica(limits={"memoryBytes": limit})
    client = connect(replica)
    watch = await (await client.inform(pods.path)).synced()
    for _ in range(2):
        reply = await client.ask(
            heavy.everywhere, resourceVersion=0, shard="0-of-1", labelSelector="none"
        )
        assert (reply.status, reply.route, reply.reason) == (200, "relay", "low_memory")
    assert peak(replica) < limit
    assert (await watch.reach(await pods.create("a"))).route == "cache"


async def test_history_and_then_a_growing_feed_are_shed_at_the_limit(
    start_replica, connect, direct, fresh_type, metric, replica
):
    limit = resident(replica) + 30 * MB
    replica = await start_replica(limits={"memoryBytes": limit})
    watch = await (await connect(replica).inform(fresh_type.path, labelSelector="none")).synced()
    await fresh_type.create("a", spec=incompressible(MB))
    while not await metric(replica, "memory_shed_total", what="history_events"):
        await fresh_type.touch("a")
    assert not watch.ended
    while not watch.ended:
        await fresh_type.create(objects.unique("more"), spec=incompressible(MB))
        assert resident(replica) < limit / 0.85, "the container's limit"
    assert not watch.error
    resumed = await connect(replica).follow(fresh_type.path, watch.rv, labelSelector="none")
    assert resumed.reason == "low_memory"
    await direct.delete(f"{objects.CRDS}/{fresh_type.plural}.example.com")


async def test_coalescing_watchers_that_stop_reading_pin_little(
    replica, proxied, direct, config_maps, metric
):
    start = version(await config_maps.create("start"))
    stalled = [
        await proxied.open(config_maps.path, watch=1, resourceVersion=start, coalesce=f"{ms}ms")
        for ms in range(2000, 2040)
    ]
    before = resident(replica)
    for number in range(14):
        await config_maps.create(f"large-{number}", data={"filler": "x" * 900_000})
    await config_maps.create("last")

    async def most_have_stalled():
        return await metric(replica, "lagging_watchers") > 0.75 * len(stalled)

    await eventually(most_have_stalled)
    assert peak(replica) - before < 100 * MB, "each would hold 8 MB"
    await direct.delete(config_maps.path)


async def test_one_user_can_have_only_so_many_paths_evaluated(proxied, pods):
    async def open_watch(number):
        paths = [f"spec.watch{number}path{each}" for each in range(32)]
        return await proxied.open(pods.path, watch=1, onChange=paths)

    replies = [await open_watch(number) for number in (*range(8), 0, 8)]
    assert [reply.status for reply in replies] == [200] * 9 + [429]
    assert "256 onChange paths" in await replies[-1].text()


async def test_a_watch_does_not_keep_the_memory_that_a_list_has_freed(
    start_replica, connect, heavy, config_maps
):
    replica = await start_replica()

    async def list_and_open_watches():
        client = connect(replica)
        await client.get(heavy.everywhere, shard="0-of-16", limit=8)
        for _ in range(20):
            await client.watch(config_maps.everywhere, labelSelector="none")

    for _ in range(2):
        await list_and_open_watches()
    before = resident(replica)
    for _ in range(12):
        await list_and_open_watches()
    assert (resident(replica) - before) / (12 * 20) < 150_000
