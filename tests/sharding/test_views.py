import pytest

from hashring import hash_uid
from proxy.sandbox.api import in_parallel
from tests.support import objects
from tests.support.client import TABLE, name

pytestmark = pytest.mark.parametrize("mode", ["json", "protobuf"])


@pytest.fixture
def view(replica, connect):
    return lambda path: connect(replica, prefix=f"/views/{path}")


@pytest.fixture
async def coloured(config_maps):
    await config_maps.create("blue", {"colour": "blue"})
    await config_maps.create("large-blue", {"colour": "blue", "size": "large"})
    await config_maps.create("large-red", {"colour": "red", "size": "large"})
    return config_maps


async def test_a_views_filter_and_the_requests_own_are_anded(view, coloured):
    blue = view("blue")
    watch = await (await blue.inform(coloured.path)).synced()
    assert watch.summary == [("ADDED", "blue"), ("ADDED", "large-blue")]
    assert (await blue.ask(coloured.path, labelSelector="size")).names == ["large-blue"]
    assert (await blue.ask(coloured.path, labelSelector="colour=red")).names == []
    table = await blue.ask(coloured.path, accept=TABLE, labelSelector="size")
    assert [row["cells"][0] for row in table.body["rows"]] == ["large-blue"]


async def test_a_pattern_applies_to_each_resource_of_a_group(view, widgets):
    await widgets.create("red", {"colour": "red"})
    await widgets.create("blue", {"colour": "blue"})
    await widgets.create("paused", {"colour": "blue"}, spec={"paused": True})
    assert (await view("blue").ask(widgets.path)).names == ["blue"]


async def test_a_request_for_one_object_sees_past_the_view(view, coloured):
    blue, by_name = view("blue"), {"fieldSelector": "metadata.name=large-red"}
    assert name((await blue.ask(f"{coloured.path}/large-red")).body) == "large-red"
    assert (await blue.ask(coloured.path, **by_name)).names == ["large-red"]
    watch = await (await blue.watch(coloured.path, resourceVersion=0, **by_name)).count(1)
    assert (await blue.ask(coloured.everywhere, **by_name)).names == [], "many may have the name"
    await blue.delete(f"{coloured.path}/large-red")
    assert (await watch.count(2)).summary == [("ADDED", "large-red"), ("DELETED", "large-red")]


async def test_by_namespace_keeps_a_namespace_with_its_contents(direct, view):
    namespace = await objects.namespace_in_shard(direct, 1, 2)
    config_maps, leases = objects.config_maps(direct, namespace), objects.leases(direct, namespace)
    nodes = objects.nodes(direct)
    for collection in (config_maps, leases, nodes):
        await collection.create(namespace)
    for index in (0, 1):
        shard = view(f"by-namespace/shards/{index}-of-2")
        seen = [
            namespace in (await shard.ask(path)).names
            for path in (config_maps.everywhere, "/api/v1/namespaces", leases.path, nodes.path)
        ]
        assert seen == [bool(index), bool(index), True, True]


async def test_ownerless_objects_can_be_shown_to_every_shard(view, pods):
    await pods.create("ownerless")
    owners = [f"uid-{number * 7919}" for number in range(12)]
    await in_parallel(lambda uid: pods.create(uid, metadata=objects.owned_by(uid)), owners)
    for index in (0, 1):
        mine = sorted(uid for uid in owners if hash_uid(uid) >> 63 == index)
        shard = view(f"replicasets/shards/{index}-of-2")
        assert (await shard.ask(pods.path)).names == ["ownerless", *mine]


async def test_a_collection_is_deleted_only_if_the_view_shows_all_of_it(direct, view):
    config_maps = objects.config_maps(direct, await objects.namespace_in_shard(direct, 1, 2))
    await config_maps.create("a")
    for hiding in ("by-namespace/shards/0-of-2", "by-uid/shards/1-of-2", "blue"):
        refused = await view(hiding).ask(config_maps.path, method="DELETE")
        assert (refused.status, await config_maps.names()) == (400, ["a"])
    await view("by-namespace/shards/1-of-2").delete(config_maps.path)
    assert await config_maps.names() == []


async def test_a_wrong_prefix_is_explained(view, pods):
    for prefix, status, words in [
        ("nothing", 503, "has no view 'nothing'"),
        ("by-uid", 400, "needs a shard"),
        ("by-uid/shards/2-of-2", 400, "numbered 0 to 1"),
        ("by-uid/shards", 400, "I-of-N"),
        ("blue/shards/0-of-2", 400, "has no shardBy"),
    ]:
        reply = await view(prefix).ask(pods.path)
        assert (reply.status, words in reply.message) == (status, True), reply.message


async def test_discovery_and_its_redirects_stay_under_the_prefix(direct, view):
    blue = view("blue")
    for path in ("/api", "/apis/apps/v1", "/version"):
        assert await blue.get(path) == await direct.get(path)
    stale = await blue.open("/openapi/v3/api/v1", hash="stale")
    assert stale.status == 301
    assert stale.headers["Location"].startswith("/views/blue/openapi/v3/api/v1?hash=")


async def test_every_shard_sees_a_resource_in_its_shared_namespaces(
    direct, start_replica, connect, mode
):
    shared, other = [await objects.namespace_in_shard(direct, 1, 2) for _ in range(2)]
    rule = {"sharedNamespaces": [shared], "labelSelector": shared}
    views = {"v": {"extends": "by-namespace", "resources": {"configmaps": rule}}}
    replica = await start_replica(*["--protobuf"] * (mode == "protobuf"), views=views)
    shards = [connect(replica, prefix=f"/views/v/shards/{index}-of-2") for index in (0, 1)]
    path = objects.config_maps(direct, "").everywhere
    watches = [await (await shard.inform(path)).synced() for shard in shards]
    for namespace in (other, shared):
        last = await objects.config_maps(direct, namespace).create(namespace, {shared: "yes"})
    await objects.pods(direct, shared).create("not-shared")
    for shard, watch, expected in zip(shards, watches, ([shared], [other, shared]), strict=True):
        assert (await watch.reach(last)).summary == [("ADDED", each) for each in expected]
        assert (await shard.ask(path)).names == sorted(expected)
    assert (await shards[0].ask(objects.pods(direct, shared).path)).names == []
