"""A user gains or loses a view, and so sees other objects at the same path."""

import asyncio
from functools import partial
from types import SimpleNamespace

import pytest

from tests.sharding.edits import outcome, rewrite, selecting
from tests.support import objects
from tests.support.commands import log_lines
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("coloured")

OWN_LEASES = {"path": "/leases$", "method": "GET", "own": True}


def blue_for(*users):
    return selecting("colour=blue") | {"users": list(users)}


WITH_THE_VIEW = {"v": blue_for("admin")}


@pytest.fixture
async def three(direct, connect):
    """Three users, each with a view and objects of its own, so that they can wait together.

    Without its view, one finds it given to another, one finds it with no users, and one none.
    """

    async def make():
        await direct.create_namespace(namespace := objects.unique("test"))
        user, token = await objects.service_account(direct, namespace)
        await objects.grant(direct, user, (["list", "watch"], ["configmaps"]), namespace=namespace)
        collection = objects.config_maps(direct, namespace)
        for colour in ("blue", "red"):
            await collection.create(colour, {"colour": colour})
        return SimpleNamespace(name=user, objects=collection, on=partial(connect, user=token))

    users = [await make() for _ in range(3)]
    return SimpleNamespace(
        with_views={view: blue_for(user.name) for view, user in zip("abc", users, strict=True)},
        without={"a": blue_for("someone"), "b": selecting("colour=blue")},
        another=make,
        each=lambda step: asyncio.gather(*map(step, users)),
    )


def warnings(replica):
    return [line["message"] for line in log_lines(replica) if line["level"] == "warning"]


async def must_list_again(client, collection, before, names):
    assert await outcome(client, collection, before.rv) == 410
    after = await client.ask(collection.path, resourceVersion=0)
    assert after.names == names
    assert await outcome(client, collection, after.rv) is None
    assert await outcome(client, collection, before.rv) == 410
    return after


async def test_across_restarts(start_replica, connect, config_maps, three):
    """A fourth user has one view, then another, and then none. A fifth never has one."""

    async def restart(views, **of_the_fourth):
        if replicas:
            replicas[-1].process.kill()
        fourths = {
            name: selecting(f"colour={c}") | {"users": ["adm*"]}
            for name, c in of_the_fourth.items()
        }
        replicas.append(await start_replica(views=views | fourths))

    async def first_list(user):
        user.listed = await user.on(replicas[-1]).ask(user.objects.path)
        return user.listed.names

    async def list_again(names, user):
        user.listed = await must_list_again(user.on(replicas[-1]), user.objects, user.listed, names)

    def resume(user):
        return outcome(user.on(replicas[-1]), user.objects, user.listed.rv)

    replicas, both = [], ["blue", "red"]
    fourth, fifth = SimpleNamespace(objects=config_maps, on=connect), await three.another()
    await restart(three.without, d="red")
    assert await three.each(first_list) == [both] * 3
    assert [await first_list(fourth), await first_list(fifth)] == [["red"], both]

    await restart(three.with_views, e="blue")
    await asyncio.gather(three.each(partial(list_again, ["blue"])), list_again(["blue"], fourth))

    await restart(three.without)
    await asyncio.gather(three.each(partial(list_again, both)), list_again(both, fourth))

    await restart(three.without)
    assert [*await three.each(resume), await resume(fourth), await resume(fifth)] == [None] * 5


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


async def test_given_a_view_on_one_replica_only(start_replica, three):
    """A user lists on either replica, and watches on the other."""

    async def watch_everything(user):
        user.watch = await (await user.on(unaware).inform(user.objects.path)).synced()

    async def cross_over(user):
        narrow, wide, collection = user.on(aware), user.on(unaware), user.objects

        async def listed():
            reply = await narrow.ask(collection.path)
            return reply.status == 200 and reply

        first = await eventually(listed)
        assert await outcome(wide, collection, first.rv) == 410
        assert await outcome(narrow, collection, (await user.watch.end()).rv) == 410
        open_on_aware = await (await narrow.inform(collection.path)).synced()

        await collection.touch("red")
        everything = await wide.ask(collection.path)
        assert (first.names, everything.names) == (["blue"], ["blue", "red"])
        assert await outcome(narrow, collection, everything.rv) == 410
        assert (await open_on_aware.end()).error["code"] == 410
        assert await outcome(wide, collection, open_on_aware.rv) == 410

    unaware = await start_replica(views=three.without)
    await three.each(watch_everything)
    aware = await start_replica(views=three.with_views)
    await three.each(cross_over)


async def test_a_proxy_that_may_not_list_its_leases_serves_without_a_warning(
    start_replica, scripted, connect, config_maps
):
    with scripted.answer(403, **OWN_LEASES) as refusal:
        replica = await start_replica(server=scripted.url)
    listed = await connect(replica).ask(config_maps.path)
    assert await outcome(connect(replica), config_maps, listed.rv) is None
    assert (bool(refusal.hits), warnings(replica)) == (True, [])


async def test_a_proxy_that_fails_to_list_them_serves_and_tries_again(
    start_replica, scripted, connect, config_maps
):
    old = await start_replica(views=WITH_THE_VIEW)
    listed = await connect(old).ask(config_maps.path)
    old.process.kill()
    with scripted.answer(500, **OWN_LEASES):
        replica = await start_replica(server=scripted.url)
        assert (await connect(replica).ask(config_maps.path)).names == ["blue", "red"]
    assert warnings(replica) == ["cannot list the views' Leases yet"]
    await eventually(lambda: outcome(connect(replica), config_maps, listed.rv), equals=410)
