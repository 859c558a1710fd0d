"""A CustomResourceDefinition comes, changes and goes under its watchers."""

import pytest

from tests.support import objects
from tests.support.waiting import eventually


async def test_a_type_is_served_from_its_creation_to_its_deletion(
    direct, proxied, namespace, replica, metric
):
    kind = objects.unique("Late").replace("-", "")
    path = f"/apis/example.com/v1/{kind.lower()}s"
    assert (await proxied.ask(path, shard="0-of-1")).status == 404
    things = await objects.define(direct, kind, "example.com", namespace)
    await things.create("a")
    watch = await (await proxied.inform(path, shard="0-of-1")).synced()
    assert watch.route == "cache"

    await direct.delete(f"{objects.CRDS}/{things.plural}.example.com")
    assert (await watch.end()).summary == [("ADDED", "a"), ("DELETED", "a")]
    await eventually(lambda: metric(replica, "feeds"), equals=0)
    assert (await proxied.ask(path, resourceVersion=0)).status == 404


async def test_another_spelling_of_a_type_does_not_disturb_its_watchers(proxied, fresh_type):
    watch = await (await proxied.inform(fresh_type.path)).synced()
    odd = await proxied.ask(f"/apis/com/v1/{fresh_type.plural}.example", resourceVersion=0)
    assert (watch.route, odd.route) == ("cache", "forward")
    assert (await watch.reach(await fresh_type.create("a"))).summary == [("ADDED", "a")]


async def test_a_new_default_reaches_clients_though_no_version_changed(direct, proxied, fresh_type):
    await fresh_type.create("a", spec={})
    watch = await (await proxied.inform(fresh_type.path)).synced()
    changed = objects.definition(
        fresh_type.template["kind"],
        "example.com",
        properties={"colour": {"type": "string", "default": "blue"}},
        selectable=[".spec.colour"],
    )
    await direct.patch(f"{objects.CRDS}/{fresh_type.plural}.example.com", changed)
    assert (await watch.end()).error["code"] == 410

    async def blue():
        reply = await proxied.ask(
            fresh_type.path, resourceVersion=0, fieldSelector="spec.colour=blue"
        )
        return reply.status == 200 and (reply.route, reply.names)

    await eventually(blue, equals=("cache", ["a"]))


@pytest.mark.parametrize("watched", [False, True])
async def test_a_type_that_is_made_again_with_another_scope_is_sharded_by_it_at_once(
    watched, direct, replica, connect, namespace
):
    kind = objects.unique("Moved").replace("-", "")
    things = await objects.define(direct, kind, "example.com", "", scope="Cluster")
    shards = [connect(replica, prefix=f"/views/by-namespace/shards/{i}-of-2") for i in (0, 1)]
    assert (await shards[0].ask(things.everywhere)).items == []
    if watched:
        await (await shards[0].inform(things.everywhere)).synced()

    definition = f"{objects.CRDS}/{things.plural}.example.com"
    await direct.delete(definition)

    async def status():
        return (await direct.ask(definition)).status

    await eventually(status, equals=404)
    await (await objects.define(direct, kind, "example.com", namespace)).create("a")
    held = [(await shard.ask(things.everywhere)).names for shard in shards]
    assert sorted(held) == [[], ["a"]]
