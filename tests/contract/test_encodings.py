"""A type's one feed is in protobuf, unless a client needs JSON."""

import asyncio
import itertools

import pytest

from proxy.kube.media import JSON, PROTOBUF
from tests.support import objects
from tests.support.client import PREFERS_PROTOBUF, version
from tests.support.reflector import Reflector
from tests.support.waiting import eventually

SHARD_KEYS = ("uid", "owner", "namespace", "name", "node", "label:team")
WHOLE = {"shard": "0-of-1"}


@pytest.fixture
def mode():
    return "protobuf"


def encoding(reply):
    return reply.headers["Content-Type"].partition(";")[0]


async def test_protobuf_is_served_by_default_under_every_shard_key(start_replica, connect, pods):
    client, start = connect(await start_replica()), version(await pods.create("a"))
    watches = [await client.follow(pods.path, start, **WHOLE, shardBy=key) for key in SHARD_KEYS]
    touched = version(await pods.touch("a"))
    for watch in watches:
        await watch.count(1)
        assert (watch.route, encoding(watch), watch.versions) == ("cache", PROTOBUF, [touched])
    for accept in (PREFERS_PROTOBUF, f"{PROTOBUF}, */*", PROTOBUF):
        listed = await client.ask(pods.path, accept=accept, **WHOLE)
        assert (listed.route, encoding(listed), listed.names) == ("cache", PROTOBUF, ["a"])


async def test_the_encoding_changes_there_and_back_with_no_lost_event_and_no_relist(
    scripted, start_replica, connect, stack, pods, metric
):
    replica = await start_replica(server=scripted.url, cache={"idleTimeout": "1s"})
    client, start = connect(replica), version(await pods.create("a"))
    halves = [{"shard": f"{half}-of-2", "shardBy": key} for key in SHARD_KEYS for half in (0, 1)]
    accept = {"Accept": PREFERS_PROTOBUF}
    reflectors = [Reflector(client, pods.path, start, headers=accept, **each) for each in halves]
    for each in reflectors:
        stack.push_async_callback(each.close)
    written, turns = [], itertools.count()

    async def all_get(wanted):
        """Each try moves the Pod, by its owner and by its label."""
        team = f"team-{next(turns)}"
        changes = objects.owned_by(team) | {"labels": {"team": team}}
        written.append(version(await pods.patch("a", metadata=changes)))
        return all(each.watches and encoding(each.watches[-1]) == wanted for each in reflectors)

    async def one_feed_serves(wanted):
        await eventually(lambda: all_get(wanted), pause=0.02)
        feeds_watch = {"own": True, "watch": True}
        await eventually(lambda: len(scripted.open_requests("/pods$", **feeds_watch)), equals=1)
        assert await metric(replica, "feeds") == 1

    await one_feed_serves(PROTOBUF)
    in_json = await client.follow(pods.path, start, accept=JSON)
    await one_feed_serves(JSON)
    await in_json.reach(written[-1])
    assert (in_json.route, in_json.versions) == ("cache", written)
    # A load that takes longer than an idle feed lasts.
    scripted.delay(1.5, "/pods$", own=True, query={"resourceVersionMatch": "Exact"})
    await in_json.close()
    await one_feed_serves(PROTOBUF)

    await eventually(lambda: all(each.rv >= written[-1] or each.refusal for each in reflectors))
    for one, other in zip(reflectors[::2], reflectors[1::2], strict=True):
        watches = [*one.watches, *other.watches]
        assert (one.refusal, other.refusal, {w.route for w in watches}) == (None, None, {"cache"})
        held = [e for watch in watches for e in watch.changes if e["type"] != "DELETED"]
        assert sorted(version(event["object"]) for event in held) == written
    assert [*map(encoding, reflectors[0].watches)] == [PROTOBUF, JSON, PROTOBUF]


async def test_json_clients_that_come_and_go_change_the_encoding_once(
    start_replica, connect, pods, metric
):
    replica = await start_replica()
    client, start = connect(replica), version(await pods.create("a"))
    first = await client.follow(pods.path, start)
    one_off = await client.ask(pods.path, accept=JSON)
    named = await client.watch(pods.path, accept=JSON, fieldSelector="metadata.name=a")
    any_version = await client.ask(pods.everywhere, accept=JSON, resourceVersion=0)
    assert (one_off.reason, any_version.reason) == ("other_encoding", "other_encoding")
    assert (named.reason, first.ended) == ("single_object", False)
    for _ in range(3):
        await (await client.follow(pods.path, start, accept=JSON)).close()
        either = await client.follow(pods.path, start)
        assert (either.route, encoding(either)) == ("cache", JSON)
        await either.close()
    assert (await first.end()).events[-1]["type"] == "BOOKMARK"
    assert await metric(replica, "feed_loads_total", resource="pods") == 2
    demanding = await client.follow(pods.path, start, accept=PROTOBUF, **WHOLE)
    assert (demanding.reason, encoding(demanding)) == ("other_encoding", PROTOBUF)


async def test_watchers_keep_protobuf_until_the_json_feed_has_loaded(
    scripted, start_replica, connect, pods
):
    client = connect(await start_replica(server=scripted.url))
    first = await client.follow(pods.path, start := version(await pods.create("a")))
    with scripted.hold("/pods$", own=True, when=lambda r: r.headers["Accept"] == JSON) as load:
        opening = asyncio.create_task(client.follow(pods.path, start, accept=JSON))
        await eventually(lambda: load.hits)
        await first.reach(touched := await pods.touch("a"))
    assert (await (await opening).reach(touched)).versions == first.versions
    assert not (await first.end()).error


async def test_a_type_that_is_not_served_in_protobuf_is_cached_in_json(
    scripted, start_replica, connect, pods
):
    scripted.answer(406, "/pods$", when=lambda request: request.headers["Accept"] == PROTOBUF)
    client = connect(await start_replica(server=scripted.url))
    watch = await client.watch(pods.path, resourceVersion=0, **WHOLE, shardBy="owner")
    await pods.create("a")
    assert ((await watch.count(1)).route, encoding(watch)) == ("cache", JSON)
