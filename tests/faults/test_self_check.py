"""The proxy compares each cache with the API server."""

import asyncio

import pytest

from tests.support.client import name, version
from tests.support.waiting import eventually


@pytest.mark.parametrize("lost", ["ADDED", "MODIFIED", "DELETED"])
async def test_a_lost_event_is_found_and_every_client_lists_again(
    lost, scripted, start_replica, connect, fresh_type, metric
):
    def lose(event):
        return None if (event["type"], name(event["object"])) == (lost, "a") else event

    if lost != "ADDED":
        await fresh_type.create("a")
    replica = await start_replica(server=scripted.url, cache={"verifyInterval": "200ms"})
    client = connect(replica)
    with scripted.edit(lambda e: e if e["type"] == "BOOKMARK" else lose(e), watch=True, own=True):
        watch = await (await client.inform(fresh_type.path)).synced()
    write = {"ADDED": fresh_type.create, "MODIFIED": fresh_type.touch, "DELETED": fresh_type.delete}
    await write[lost]("a")
    with scripted.hold(own=True, query={"resourceVersionMatch": "Exact"}):
        await watch.reach(seen := await fresh_type.create("b"))
        await fresh_type.create("c")
    assert (await watch.end()).error["code"] == 410
    assert await metric(replica, "feed_mismatches_total") == 1
    relisted = await client.ask(fresh_type.path, resourceVersion=0)
    assert (relisted.route, relisted.items) == ("cache", await fresh_type.items())
    was_away = await client.follow(fresh_type.path, version(seen))
    assert (await was_away.end()).error["code"] == 410


@pytest.mark.parametrize("mode", ["protobuf"])
async def test_a_sound_cache_under_constant_writes_is_never_thrown_away(
    scripted, start_replica, connect, direct, config_maps, fresh_type, metric, stack
):
    async def churn(things):
        while True:
            await things.create("a")
            await things.touch("a")
            await things.delete("a")

    replica = await start_replica(
        "--protobuf", server=scripted.url, cache={"verifyInterval": "100ms"}
    )
    scripted.answer(500, own=True, query={"resourceVersionMatch": "Exact"}, every=4)
    for things in (config_maps, fresh_type):
        await (await connect(replica).inform(things.path)).synced()
        stack.callback(asyncio.create_task(churn(things)).cancel)

    async def checked_often():
        return await metric(replica, "feed_checks_total", result="equal") >= 20

    await eventually(checked_often)
    assert await metric(replica, "feed_mismatches_total") == 0
    assert await metric(replica, "feed_loads_total") == 2
    checks = [each for each in scripted.requests if "resourceVersionMatch" in each.query]
    assert len(checks) >= 20
    assert all("PartialObjectMetadataList" in each.headers["Accept"] for each in checks)
