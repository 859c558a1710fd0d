"""A view that is written out in the server's URL."""

import pytest

from hashring import hash_name
from proxy.sandbox.api import in_parallel
from tests.support import objects
from tests.support.client import TABLE


@pytest.fixture
def through(replica, connect):
    return lambda text, user="admin": connect(replica, user, prefix=f"/filter/{text}/-")


async def test_the_filter_applies_to_its_resources_and_to_no_other(through, config_maps, direct):
    names = [f"thing-{number}" for number in range(12)]
    await in_parallel(lambda name: config_maps.create(name, {"example.com/tier": "web"}), names)
    mine = sorted(name for name in names if hash_name(name) < 2**63)
    await config_maps.label(paused := mine.pop(), **{"example.com/tier": "web", "a": "b"})
    await config_maps.annotate(paused, {"cluster.x-k8s.io/paused": ""})
    await config_maps.label(mine.pop(), **{"example.com/tier": "db"})
    secrets = objects.secrets_in(direct, config_maps.namespace)
    await secrets.create("whole")
    for selector in ("example.com/tier=web", "example.com%2Ftier%20in+(web)"):
        client = through(
            f"resources=pods,configmaps&shard=0-of-2&shardBy=name&labelSelector={selector}"
            "&paused=exclude"
        )
        listed = await client.ask(config_maps.path)
        assert listed.names == mine
        assert (await client.ask(secrets.path)).names == ["whole"]
        assert (await client.ask(f"{config_maps.path}/{paused}")).status == 200
        assert (await client.ask(config_maps.path, method="DELETE")).status == 400
    watch = await client.follow(config_maps.path, listed.rv)
    await config_maps.annotate(paused, {"cluster.x-k8s.io/paused": None})
    assert (await watch.count(1)).summary == [("ADDED", paused)]


async def test_a_filter_grants_nothing(through, config_maps):
    client = through("resources=configmaps&shard=0-of-1", "nobody")
    assert (await client.ask(config_maps.path)).status == 403


async def test_a_mistake_in_a_typed_filter_never_shows_everything(replica, connect, config_maps):
    for prefix, cause in [
        ("/filter/resources=configmaps&shard=0-of-2", "must end with /-"),
        ("/filter/resources=configmaps&shards=0-of-2/-", "did you mean 'shard'?"),
        ("/filter/resources=configmap&shard=0-of-2/-", "no resource 'configmap'"),
        ("/filter/shard=0-of-2/-", "which resources"),
        ("/filter/resources=configmaps&shard=$(INDEX)-of-2/-", "I-of-N"),
    ]:
        refusal = await connect(replica, prefix=prefix).ask(config_maps.path)
        assert (refusal.status, cause in refusal.message) == (400, True), refusal.body


async def test_a_selector_on_the_namespace_leaves_cluster_scoped_types_whole(through, coloured):
    client = through(f"resources=*&fieldSelector=metadata.namespace!={coloured.namespace}")
    assert coloured.namespace in (await client.ask("/api/v1/namespaces")).names
    assert (await client.ask("/api/v1/nodes")).status == 200
    assert (await client.ask(coloured.path)).names == []


@pytest.mark.parametrize(
    "parameters",
    [
        {"paused": "exclude"},
        {"paused": "only"},
        {"paused": "mute"},
        {"onChange": "data.a"},
        {"shardBy": "label:side", "shard": "0-of-2"},
        {"paused": "mute", "onChange": "metadata.labels"},
    ],
)
async def test_a_relayed_watch_gets_the_events_that_the_cache_sends(
    proxied, direct, config_maps, parameters
):
    """kubectl's tables, and Secrets, never come from the cache."""
    secrets = objects.secrets_in(direct, config_maps.namespace)
    sides = [objects.name_in_shard("side", index, 2) for index in (0, 1)]
    pause = "cluster.x-k8s.io/paused"
    for collection in (config_maps, secrets):
        await collection.create("old", {"side": sides[0]}, data={"a": "MA=="})
    start = await direct.revision()
    cached = await proxied.follow(config_maps.path, start, **parameters)
    table = await proxied.watch(config_maps.path, accept=TABLE, resourceVersion=start, **parameters)
    relayed = await proxied.follow(secrets.path, start, **parameters)
    assert [each.route for each in (cached, table, relayed)] == ["cache", "relay", "relay"]
    last = {"annotations": {pause: ""} if parameters.get("paused") == "only" else {}}
    for collection in (config_maps, secrets):
        await collection.touch("old")
        await collection.patch("old", data={"a": "MQ=="})
        await collection.annotate("old", {pause: ""})
        await collection.patch("old", data={"a": "Mg=="})
        await collection.label("old", side=sides[1])
        await collection.annotate("old", {pause: None})
        await collection.label("old", side=sides[0])
        await collection.delete("old")
        await collection.create("last", {"side": sides[0]}, metadata=last)

    def rows():
        return [(each["type"], each["object"]["rows"][0]["cells"][0]) for each in table.changes]

    await table.until(lambda: ("ADDED", "last") in rows())
    for watch in (cached, relayed):
        await watch.until(lambda watch=watch: ("ADDED", "last") in watch.summary)
    assert rows() == relayed.summary == cached.summary
    assert 2 < len(cached.summary) < 9
