"""The API server or etcd fails. These tests have a cluster of their own to break."""

import asyncio

import pytest

from tests.support import backup, objects
from tests.support.client import name, version
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def cluster(private_cluster):
    return private_cluster


async def state_after_any_relist(client, path, watch, last):
    """Follow on as a reflector would, and return the names and RVs that it ends with."""
    await watch.until(lambda: watch.ended or watch.rv >= version(last))
    if watch.ended:
        assert watch.error["code"] == 410

        async def is_served():
            return (await client.ask(path)).status == 200

        await eventually(is_served)
        watch = await (await client.inform(path)).synced()
    return {name(event["object"]): version(event["object"]) for event in watch.changes}


async def cached_names(client, path):
    """While a feed recovers the API server answers, which would prove nothing about the cache."""
    reply = await client.ask(path, resourceVersion=0)
    return reply.route == "cache" and reply.names


async def test_a_restart_of_the_api_server_loses_nothing(cluster, proxied, pods):
    await pods.create("a")
    watch = await (await proxied.inform(pods.path)).synced()
    assert watch.route == "cache"
    cluster.api_server.kill()
    assert (await proxied.ask(pods.path)).status == 503
    await asyncio.to_thread(cluster.api_server.start)
    written = [await pods.touch("a"), await pods.create("b")]
    state = await state_after_any_relist(proxied, pods.path, watch, written[-1])
    assert state == {name(each): version(each) for each in written}


async def test_a_gap_upstream_ends_watchers_with_410_and_is_never_skipped(
    cluster, link, proxied, pods
):
    start = await pods.create("a")
    watch = await proxied.follow(pods.path, start)
    link.ports.clear()
    link.cut()
    missed = await pods.create("missed")
    cluster.api_server.kill()  # Its history starts anew.
    await asyncio.to_thread(cluster.api_server.start)
    link.ports.append(cluster.port)
    await watch.end()
    assert (watch.error["code"], watch.changes) == (410, [])
    assert watch.rv < version(missed)
    assert await eventually(lambda: cached_names(proxied, pods.path)) == ["a", "missed"]
    assert (await (await proxied.follow(pods.path, start)).end()).error["code"] == 410


async def test_after_a_restore_of_etcd_no_one_is_left_in_the_future(
    cluster, proxied, pods, tmp_path
):
    kept = await pods.create("kept")
    await backup.take(cluster, tmp_path)
    await pods.create("undone")
    for _ in range(200):
        await pods.touch("undone")
    watch = await (await proxied.inform(pods.path)).synced()
    await backup.restore(cluster, tmp_path)
    assert (await watch.end()).error["code"] == 410
    state = await state_after_any_relist(proxied, pods.path, watch, kept)
    assert state == {"kept": version(kept)}
    assert await eventually(lambda: cached_names(proxied, pods.path)) == ["kept"]


async def test_a_restore_is_noticed_though_new_writes_have_passed_the_old_revision(
    cluster, link, proxied, pods, config_maps, tmp_path
):
    await pods.create("kept")
    await backup.take(cluster, tmp_path)
    undone = await pods.create("undone")
    watch = await (await proxied.inform(pods.path)).synced()
    link.ports.clear()
    await backup.restore(cluster, tmp_path)
    await pods.create("new")
    await config_maps.create("noise")
    while version(await config_maps.touch("noise")) < version(undone) + 50:
        pass
    link.ports.append(cluster.port)
    assert await eventually(lambda: cached_names(proxied, pods.path)) == ["kept", "new"]
    assert (await watch.end()).error["code"] == 410


async def test_one_stale_resumption_does_not_fail_the_informers_that_start_beside_it(
    cluster, start_replica, connect, pods, config_maps
):
    stale = await pods.create("a")
    await pods.touch("a")
    cluster.api_server.kill()  # etcd still has the stale version, and the watch cache will not.
    await asyncio.to_thread(cluster.api_server.start)
    for _ in range(3):
        client = connect(await start_replica())
        await config_maps.create(objects.unique("noise"))
        resumed, *informers = await asyncio.gather(
            client.follow(pods.path, stale), *(client.inform(pods.path) for _ in range(3))
        )
        assert (await resumed.end()).error["code"] == 410
        written = await pods.touch("a")
        for informer in informers:
            await informer.reach(written)
            assert (informer.route, informer.error) == ("cache", None)
