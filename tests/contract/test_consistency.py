import asyncio

import pytest

from proxy.sandbox.api import in_parallel
from tests.support.client import version
from tests.support.waiting import eventually

MORE_THAN_A_PAGE = 510


async def test_a_consistent_read_never_misses_a_write_that_bypassed_the_proxy(
    things, proxied, config_maps
):
    await things.create("a")
    await config_maps.create("noise")
    for turn in range(12):
        written = await things.label("a", turn=str(turn))
        if turn % 2:  # The cluster's revision is now one that this feed will never see.
            await config_maps.touch("noise")
        listed, watch = await asyncio.gather(proxied.ask(things.path), proxied.inform(things.path))
        await watch.synced()
        assert (listed.route, watch.route) == ("cache", "cache")
        assert version(listed.items[0]) == watch.versions[0] == version(written)
        await watch.close()


async def test_a_read_at_the_version_of_any_write_is_at_least_that_new(
    things, proxied, config_maps
):
    await things.create("a")
    for write in (things.touch("a"), config_maps.create("another-type")):
        rv = version(await write)
        reply = await proxied.ask(things.path, resourceVersion=rv)
        assert (reply.route, reply.names) == ("cache", ["a"])
        assert reply.rv >= rv


@pytest.mark.parametrize("mode", ["json"])
async def test_a_large_quiet_feed_is_brought_up_to_date_by_a_bookmark(
    fresh_type, config_maps, replica, proxied, metric, etcd_reports_progress
):
    await in_parallel(fresh_type.create, map(str, range(MORE_THAN_A_PAGE)))
    watch = await (await proxied.inform(fresh_type.everywhere)).synced()
    revision = version(await config_maps.create("noise"))
    reply = await proxied.ask(fresh_type.path)
    assert (reply.route, len(reply.items)) == ("cache", MORE_THAN_A_PAGE)
    assert reply.rv >= revision
    if etcd_reports_progress:
        await watch.reach(revision)
    resource = f"{fresh_type.plural}.example.com"
    assert await metric(replica, "feed_loads_total", resource=resource) == 1
    assert reply.reason == ("cacheable" if etcd_reports_progress else "read_upstream")
    upstream_reads = await metric(replica, "upstream_reads_total", resource=resource)
    assert upstream_reads == (0 if etcd_reports_progress else 1)
    await watch.reach(await fresh_type.touch("0"))
    assert watch.summary[MORE_THAN_A_PAGE:] == [("MODIFIED", "0")]


@pytest.mark.parametrize("mode", ["json"])
async def test_a_hundred_informers_cause_one_load_and_few_probes(
    fresh_type, direct, replica, proxied, metric
):
    await in_parallel(fresh_type.create, map(str, range(200)))
    watches = await asyncio.gather(
        *(proxied.inform(fresh_type.path, shard=f"{i}-of-100") for i in range(100))
    )
    for watch in watches:
        await watch.synced()
    assert sorted(int(name) for watch in watches for _, name in watch.summary) == list(range(200))
    resource = f"{fresh_type.plural}.example.com"
    assert await metric(replica, "feed_loads_total", resource=resource) == 1
    assert await metric(replica, "probes_total", resource=resource) <= 15
    await eventually(lambda: direct.open_watches(fresh_type.plural), equals=1)
