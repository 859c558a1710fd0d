"""A user gains or loses a view, and so sees other objects at the same path."""

import pytest

from tests.sharding.edits import outcome, rewrite, selecting
from tests.support import objects
from tests.support.commands import log_lines
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("coloured")

ALL_VIEW_LEASES = {"labelSelector": "shardwatch.io/defines"}


def blue_for(*users):
    return selecting("colour=blue") | {"users": list(users)}


WITH_THE_VIEW = {"v": blue_for("admin")}
WITHOUT_IT = [
    pytest.param({"v": blue_for("someone")}, id="another user"),
    pytest.param({"v": selecting("colour=blue")}, id="no users"),
    pytest.param({}, id="no view"),
]


def warnings(replica):
    return [line["message"] for line in log_lines(replica) if line["level"] == "warning"]


async def must_list_again(client, collection, before, names):
    assert await outcome(client, collection, before.rv) == 410
    after = await client.ask(collection.path, resourceVersion=0)
    assert after.names == names
    assert await outcome(client, collection, after.rv) is None
    assert await outcome(client, collection, before.rv) == 410
    return after


@pytest.mark.parametrize("without", WITHOUT_IT)
async def test_across_restarts(start_replica, connect, direct, config_maps, without):
    async def restarted(replica, views):
        replica.process.kill()
        return await start_replica(views=views)

    other, token = await objects.service_account(direct, config_maps.namespace)
    rule = (["list", "watch"], ["configmaps"])
    await objects.grant(direct, other, rule, namespace=config_maps.namespace)
    replica = await start_replica(views=without)
    listed = await connect(replica).ask(config_maps.path)
    assert listed.names == ["blue", "red"]

    replica = await restarted(replica, WITH_THE_VIEW)
    listed = await must_list_again(connect(replica), config_maps, listed, ["blue"])
    unaffected = await connect(replica, token).ask(config_maps.path)

    replica = await restarted(replica, without)
    listed = await must_list_again(connect(replica), config_maps, listed, ["blue", "red"])
    assert await outcome(connect(replica, token), config_maps, unaffected.rv) is None

    replica = await restarted(replica, without)
    assert await outcome(connect(replica), config_maps, listed.rv) is None


async def test_across_reloads_while_no_watch_is_open(start_replica, connect, config_maps, metric):
    replica = await start_replica(views={})
    client = connect(replica)
    listed = await client.ask(config_maps.path)
    for number, (views, names) in enumerate([(WITH_THE_VIEW, ["blue"]), ({}, ["blue", "red"])], 1):
        rewrite(replica, views=views)
        await eventually(
            lambda: metric(replica, "config_reloads_total", result="applied"), equals=number
        )
        listed = await must_list_again(client, config_maps, listed, names)


async def test_while_replicas_disagree(start_replica, connect, config_maps):
    old = connect(await start_replica(views=WITH_THE_VIEW))
    open_on_old = await (await old.inform(config_maps.path)).synced()
    new = connect(await start_replica(views={}))
    open_on_new = await (await new.inform(config_maps.path)).synced()
    assert (await open_on_old.end()).error["code"] == 410
    assert await outcome(new, config_maps, open_on_old.rv) == 410
    assert await outcome(old, config_maps, open_on_new.rv) == 410


async def test_a_user_who_had_two_views_in_turn(start_replica, connect, config_maps):
    replica = await start_replica(views={})
    listed = await connect(replica).ask(config_maps.path)
    for name in ("a", None, "b", None):
        replica.process.kill()
        replica = await start_replica(views={name: blue_for("adm*")} if name else {})
        names = ["blue"] if name else ["blue", "red"]
        listed = await must_list_again(connect(replica), config_maps, listed, names)


async def test_a_proxy_that_may_not_list_its_leases_serves_without_a_warning(
    start_replica, scripted, connect, config_maps
):
    with scripted.answer(403, query=ALL_VIEW_LEASES) as refusal:
        replica = await start_replica(server=scripted.url)
    listed = await connect(replica).ask(config_maps.path)
    assert await outcome(connect(replica), config_maps, listed.rv) is None
    assert (refusal.hits, warnings(replica)) == (1, [])


async def test_a_proxy_that_fails_to_list_them_serves_and_tries_again(
    start_replica, scripted, connect, config_maps
):
    old = await start_replica(views=WITH_THE_VIEW)
    listed = await connect(old).ask(config_maps.path)
    old.process.kill()
    with scripted.answer(500, query=ALL_VIEW_LEASES):
        replica = await start_replica(server=scripted.url)
        assert (await connect(replica).ask(config_maps.path)).names == ["blue", "red"]
    assert warnings(replica) == ["cannot list the views' Leases yet"]
    await eventually(lambda: outcome(connect(replica), config_maps, listed.rv), equals=410)
