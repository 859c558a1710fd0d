"""Clients resume from before the feed's history, as after a restart of the proxy."""

import asyncio

import pytest

from proxy.sandbox.api import in_parallel
from tests.support import objects
from tests.support.client import version

SHARDS, OBJECTS = 8, 40


@pytest.fixture
async def replica(start_replica, scripted):
    return await start_replica(server=scripted.url)


async def write_history(things):
    """Return the RV before each of two rounds of updates that move objects, and the last write."""
    starts, names = [], [f"n{number}" for number in range(OBJECTS)]
    written = await in_parallel(lambda name: things.create(name, {"turn": "0"}), names)
    for turn in ("1", "2"):
        starts.append(max(map(version, written)))
        written = await in_parallel(
            lambda name, turn=turn: things.patch(
                name, metadata=objects.owned_by(name + turn) | {"labels": {"turn": turn}}
            ),
            names,
        )
    await things.delete("n0")
    return starts, await things.touch("n1")


async def test_a_crowd_shares_its_replays_and_gets_what_a_warm_replica_sends(
    scripted, start_replica, connect, proxied, fresh_type
):
    warm = connect(await start_replica())
    await (await warm.inform(fresh_type.path)).synced()
    starts, last = await write_history(fresh_type)
    await (await proxied.inform(fresh_type.path)).synced()
    scripted.requests.clear()
    wishes = [{"shard": f"{i}-of-{SHARDS}", "shardBy": "owner"} for i in range(SHARDS)]
    wishes += [{"labelSelector": f"turn=1,!unused{i}"} for i in range(SHARDS)]

    async def events(client, start, wish):
        watch = await (await client.follow(fresh_type.path, start, **wish)).reach(last)
        return watch.changes

    cases = [(start, wish) for start in reversed(starts) for wish in wishes]
    replayed = await asyncio.gather(*(events(proxied, *case) for case in cases))
    assert replayed == await asyncio.gather(*(events(warm, *case) for case in cases))
    assert sum(map(len, replayed)) > SHARDS * OBJECTS
    assert scripted.count(fresh_type.plural + "$", own=True) < OBJECTS


async def test_a_replay_outlasts_refusals_and_ends_in_410_where_it_cannot_go_on(
    scripted, proxied, pods
):
    start = await pods.create("a")
    written = await pods.touch("a")
    await (await proxied.inform(pods.path)).synced()
    with scripted.answer(403, "/pods$", own=True, times=3) as refusal:
        watch = await proxied.follow(pods.path, start)
        assert (await watch.reach(written)).summary == [("MODIFIED", "a")]
    assert refusal.hits == 3
    with scripted.answer(404, "/pods$", own=True, watch=False):
        watch = await proxied.follow(pods.path, start, onChange="spec")
        assert ((await watch.end()).error["code"], watch.changes) == (410, [])
