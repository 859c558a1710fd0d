"""A client that stops reading pins little memory, on every route."""

import asyncio

import aiohttp
import psutil
import pytest

from proxy.kube.media import JSON, PROTOBUF
from proxy.sandbox.api import in_parallel
from tests.support import objects
from tests.support.client import TABLE, version

COUNT, FILLER = 40, "x" * 500_000
NAMES = [f"large-{number:02}" for number in range(COUNT)]
ALL = {"shard": "0-of-1"}
CLIENTS = 12
MEGABYTES_EACH = 7
"""The collection is 20 MB. Most of this is what the allocator keeps after the first pages."""


@pytest.fixture
async def large(direct, namespace, stack):
    """Secrets, as they are relayed unless the config says otherwise."""
    secrets = objects.secrets_in(direct, namespace)
    stack.push_async_callback(direct.delete, secrets.path)
    data = {"stringData": {"filler": FILLER[:375_000]}}
    await in_parallel(lambda name: secrets.create(name, **data), NAMES, at_once=4)
    return secrets


def megabytes(replica):
    return psutil.Process(replica.process.pid).memory_info().rss / 1e6


async def growth_from_stalled_lists(replica, client, path, route, **options):
    before = megabytes(replica)
    replies = [await client.open(path, **options) for _ in range(CLIENTS)]
    assert {reply.headers["Shardwatch-Route"].split(";")[0] for reply in replies} == {route}
    grown = megabytes(replica) - before
    assert (await replies[0].read()).count(b'"name":"large-') == COUNT
    for reply in replies:
        reply.close()
    return grown


async def test_large_lists_are_whole_and_pin_little(start_replica, connect, direct, large):
    relaying = await start_replica("--protobuf")
    client = connect(relaying)
    for options in ({}, {"resourceVersion": 0}):
        grown = await growth_from_stalled_lists(
            relaying, client, large.path, "relay", **ALL, **options
        )
        assert grown < CLIENTS * MEGABYTES_EACH

    for accept in (JSON, PROTOBUF):
        first = await client.ask(large.path, accept=accept, limit=30, **ALL)
        token = {"continue": first.body["metadata"]["continue"]}
        rest = await client.ask(large.path, accept=accept, resourceVersion=0, **token, **ALL)
        assert (first.names, rest.names) == (NAMES[:30], NAMES[30:])
        assert (first.headers["Content-Type"], first.rv) == (accept, rest.rv)
    table = (await client.ask(large.path, accept=TABLE, **ALL)).body
    assert [row["cells"][0] for row in table["rows"]] == NAMES
    assert table["columnDefinitions"] and version(table)

    caching = await start_replica(cache={"secrets": True})
    client = connect(caching)
    assert (await client.ask(large.path, resourceVersion=0)).names == NAMES
    grown = await growth_from_stalled_lists(caching, client, large.path, "cache", resourceVersion=0)
    assert grown < CLIENTS * 1.5


async def test_a_relay_that_has_begun_waits_out_throttling_and_never_ends_short(
    start_replica, scripted, connect, config_maps
):
    names = [f"small-{number:03}" for number in range(120)]
    # A reply begins once it is long enough for gzip, which half of the first page must be.
    await in_parallel(lambda name: config_maps.create(name, data={"a": "x" * 6000}), names)
    later_pages = {"path": "/configmaps$", "query": {"continue": True}}
    throttle = scripted.answer(429, times=1, **later_pages)
    client = connect(await start_replica(server=scripted.url))
    assert (await client.ask(config_maps.path, **ALL)).names == names
    assert throttle.hits == 1

    scripted.answer(410, **later_pages)
    with pytest.raises(aiohttp.ClientPayloadError):
        await client.ask(config_maps.path, limit=100, shard="0-of-2")


async def test_a_relayed_watch_holds_back_few_bytes(proxied, direct, namespace, stack):
    secrets = objects.secrets_in(direct, namespace)
    stack.push_async_callback(direct.delete, secrets.path)
    watch = await proxied.follow(secrets.path, await direct.revision(), coalesce="60s")
    for name in NAMES[:4]:
        await secrets.create(name, stringData={"filler": FILLER})
    async with asyncio.timeout(30):
        assert (await watch.count(4)).summary == [("ADDED", name) for name in NAMES[:4]]
    assert watch.route == "relay"


async def test_near_the_memory_limit_reads_are_refused_and_writes_are_not(
    start_replica, connect, config_maps
):
    client = connect(await start_replica(limits={"memoryBytes": "32Mi"}))
    for options in ({}, {"watch": 1}, ALL):
        reply = await client.ask(config_maps.path, **options)
        assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
        assert "limits.memoryBytes" in reply.message
    await client.create(config_maps.path, {"metadata": {"name": "a"}})
    assert (await client.ask(f"{config_maps.path}/a")).status == 200
