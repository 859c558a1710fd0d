"""The API server refuses, throttles or delays what a feed asks in the proxy's own name."""

import asyncio

import pytest

from proxy.sandbox.api import in_parallel
from tests.support import objects
from tests.support.client import version
from tests.support.waiting import eventually

MORE_THAN_A_PAGE = 510


@pytest.fixture
async def replica(start_replica, scripted):
    return await start_replica(server=scripted.url)


@pytest.fixture
async def large(direct, namespace):
    """A quiet type that is too large to be read upstream for each consistent LIST."""
    things = await objects.define(direct, "Plenty", "example.com", "default")
    if not await things.items(limit=1):
        await in_parallel(
            lambda n: things.create(f"n{n}", {"tenth": str(n % 10)}), range(MORE_THAN_A_PAGE)
        )
    return things


def feed_requests(things):
    """Only a feed asks across all namespaces."""
    return {"path": f"^{things.everywhere}$", "own": True}


async def is_cached(client, things):
    reply = await client.ask(things.path, resourceVersion=0)
    return (reply.status, reply.route) == (200, "cache")


async def test_a_spell_of_403s_ends_no_watch_and_is_soon_forgotten(
    scripted, replica, proxied, pods, config_maps, fresh_type, metric
):
    running = (pods, fresh_type)
    watches = [await (await proxied.inform(each.path)).synced() for each in running]
    assert (await proxied.ask(config_maps.path)).reason == "one_off_list"
    with scripted.answer(403, method="GET", own=True):
        assert [scripted.cut(**feed_requests(each), watch=True) for each in running] == [1, 1]
        written = [await each.create("a") for each in running]
        for things in (pods, config_maps):
            reply = await proxied.ask(things.path, resourceVersion=0, shard="0-of-1")
            assert (reply.status, reply.route, reply.reason) == (200, "relay", "forbidden")
        needs_cache = await proxied.ask(pods.path, watch=1, onChange="spec", timeoutSeconds=1)
        assert needs_cache.status == 429
    async with asyncio.timeout(15):  # A refusal must not be remembered for half a minute.
        for things in (*running, config_maps):
            await eventually(lambda things=things: is_cached(proxied, things))
    for watch, last in zip(watches, written, strict=True):
        assert (await watch.reach(last)).summary == [("ADDED", "a")]
    assert await metric(replica, "feed_loads_total") == 3


async def test_a_seeded_feed_answers_others_only_once_it_has_caught_up(scripted, proxied, pods):
    await pods.create("deleted")
    seed = await pods.create("kept")
    await pods.delete("deleted")
    assert (await proxied.ask(pods.path)).reason == "one_off_list", "the caller is now known"

    async def open_the_watch_but_hold_its_events(_):
        asyncio.get_running_loop().call_soon(scripted.pause)

    scripted.script(open_the_watch_but_hold_its_events, **feed_requests(pods), watch=True, times=1)
    resumed = await proxied.follow(pods.path, seed)
    listing = asyncio.create_task(proxied.ask(pods.path, resourceVersion=0))
    await asyncio.wait([listing], timeout=0.3)
    scripted.resume()
    assert ((await listing).route, (await listing).names) == ("cache", ["kept"])
    assert (await resumed.count(1)).summary[0][1] == "deleted"


@pytest.mark.parametrize("status", [429, 500])
async def test_a_load_goes_on_from_the_page_that_failed(status, scripted, proxied, large):
    refusal = scripted.answer(status, **feed_requests(large), watch=False, every=2)
    reply = await proxied.ask(large.everywhere, resourceVersion=0)
    assert (reply.route, len(reply.items), refusal.hits) == ("cache", MORE_THAN_A_PAGE, 1)
    assert scripted.count(**feed_requests(large), watch=False) == 3


async def test_whatever_keeps_a_feed_from_loading_the_callers_own_read_succeeds(
    scripted, direct, proxied, namespace
):
    answers = {
        "configmaps": {"status": 400},
        "endpoints": {"status": 401},
        "limitranges": {"status": 404},
        "persistentvolumeclaims": {"status": 410},
        "pods": {"status": 429, "headers": {"Retry-After": "0"}},
        "podtemplates": {"status": 500},
        "replicationcontrollers": {"status": 504},
        "resourcequotas": {"status": 200, "body": {}},
        "serviceaccounts": {"status": 200, "body": b"<html>"},
        "services": {"status": 302},
    }
    await objects.pods(direct, namespace).create("a")
    for plural, answer in answers.items():
        things = objects.Collection(direct, "/api/v1", plural, namespace)
        rule = scripted.answer(**answer, **feed_requests(things))
        reply = await proxied.ask(things.path, resourceVersion=0, shard="0-of-1")
        assert (reply.status, reply.route, rule.hits > 0) == (200, "relay", True), plural
        assert reply.names == await things.names()
        watch = await proxied.ask(things.path, watch=1, onChange="spec", timeoutSeconds=1)
        assert watch.status == 429, plural


async def test_a_failed_probe_is_never_the_answer_to_a_consistent_read(scripted, proxied, pods):
    await (await proxied.inform(pods.path)).synced()
    await pods.create("a")
    for status in (400, 401, 403, 404, 410, 422, 500, 503, 504):
        with scripted.answer(status, "/pods$", own=True, watch=False) as rule:
            reply = await proxied.ask(pods.path)
        assert (reply.names, reply.reason, rule.hits > 0) == (["a"], "probe_refused", True), status
    with scripted.answer(429, "/pods$", own=True, watch=False):
        reply = await proxied.ask(pods.path)
    assert (reply.status, reply.headers["Retry-After"]) == (429, "1")


async def test_after_a_pause_consistent_reads_soon_come_from_the_cache_again(
    needs_new_etcd, scripted, replica, proxied, large, config_maps, metric
):
    async def upstream_reads_for_one_list():
        before = await metric(replica, "upstream_reads_total")
        revision = version(await config_maps.create(objects.unique("noise")))
        reply = await proxied.ask(large.path)
        assert (len(reply.items), reply.rv >= revision) == (MORE_THAN_A_PAGE, True)
        return await metric(replica, "upstream_reads_total") - before

    await (await proxied.inform(large.everywhere)).synced()
    with scripted.hold(**feed_requests(large), watch=True):
        assert await upstream_reads_for_one_list() == 1
    await eventually(upstream_reads_for_one_list, equals=0)


async def test_a_namespace_in_a_field_selector_is_read_upstream_whole_and_safely(
    scripted, proxied, large, config_maps
):
    await (await proxied.inform(large.everywhere)).synced()
    await config_maps.create("noise")
    with scripted.hold(**feed_requests(large), watch=True):  # So no bookmark comes.
        reply = await proxied.ask(large.everywhere, fieldSelector="metadata.namespace=default")
    assert (reply.route, reply.names) == ("cache", await large.names())
    odd = await proxied.inform(large.everywhere, fieldSelector="metadata.namespace=a/../b")
    assert (odd.reason, (await odd.synced()).changes, scripted.count(r"/a/|/b/")) == (
        "read_upstream",
        [],
        0,
    )


async def test_a_narrow_consistent_read_waits_for_no_bookmark_and_a_crowd_shares_one(
    scripted, proxied, large, config_maps
):
    await (await proxied.inform(large.everywhere)).synced()
    await config_maps.create("noise")
    scripted.requests.clear()
    narrow = {"fieldSelector": ("metadata.name=n7", 1), "labelSelector": ("tenth=7", 51)}
    for parameter, (selector, count) in narrow.items():
        reply = await proxied.ask(large.path, **{parameter: selector})
        assert (reply.route, reply.reason, len(reply.items)) == ("forward", "quiet_type", count)
    assert scripted.count(large.plural + "$") == len(narrow), "no probe, and no watch"

    written = await large.touch("n7")
    await config_maps.touch("noise")
    scripted.requests.clear()
    with scripted.delay(0.3, large.plural + "$"):
        crowd = await asyncio.gather(
            *(proxied.ask(large.path, fieldSelector="metadata.name=n7") for _ in range(100))
        )
    assert {version(reply.items[0]) for reply in crowd} == {version(written)}
    assert scripted.count(large.plural + "$") < 40


async def test_a_narrow_consistent_list_of_a_busy_type_comes_from_the_cache(
    proxied, large, config_maps, stack
):
    async def churn():
        while True:
            await large.touch("n0")

    async def cache_answers():
        written = await large.touch("n7")
        await config_maps.create(objects.unique("noise"))
        reply = await proxied.ask(large.path, labelSelector="tenth=7")
        assert (len(reply.items), written in reply.items) == (51, True)
        return reply.reason == "cacheable"

    await (await proxied.inform(large.everywhere)).synced()
    stack.callback(asyncio.create_task(churn()).cancel)
    await eventually(cache_answers)


async def test_a_large_type_is_not_loaded_until_several_watch_single_namespaces(
    scripted, replica, proxied, large, direct, namespace, metric
):
    things = large.within(namespace)
    assert (await proxied.ask(things.path, resourceVersion=0)).reason == "one_namespace"
    few = [await proxied.watch(things.path, **extra) for extra in ({}, {}, {"shard": "0-of-1"})]
    assert [watch.route for watch in few] == ["forward", "forward", "relay"]
    assert [
        each.query["limit"] for each in scripted.requests if each.matches(**feed_requests(large))
    ] == ["1"]
    many = [await proxied.watch(things.path) for _ in range(3)]
    assert {watch.route for watch in many} == {"cache"}
    await things.create("a")
    await things.delete("a")
    for watch in few + many:
        assert (await watch.count(2)).summary == [("ADDED", "a"), ("DELETED", "a")]
    assert await metric(replica, "feed_loads_total") == 1
