"""Our own parameters, on answers from the cache."""

import asyncio

import pytest

from hashring import NAMESPACE_FIELD, UID_FIELD, ShardSelector, hash_name, hash_uid, shard_range
from proxy.kube.media import JSON
from proxy.sandbox.api import in_parallel
from tests.support import objects
from tests.support.client import metadata_only, name, version
from tests.support.waiting import eventually

pytestmark = pytest.mark.parametrize("mode", ["json", "protobuf"])

HASHES = {
    "uid": lambda pod: hash_uid(pod["metadata"]["uid"]),
    "owner": lambda pod: hash_uid(
        pod["metadata"].get("ownerReferences", [pod["metadata"]])[0]["uid"]
    ),
    "namespace": lambda pod: hash_name(pod["metadata"]["namespace"]),
    "name": lambda pod: hash_name(name(pod)),
    "node": lambda pod: hash_name(pod["spec"].get("nodeName", "")),
    "label:team": lambda pod: hash_name(pod["metadata"].get("labels", {}).get("team", "")),
}


@pytest.fixture
async def population(pods, proxied):
    async def create(number):
        if number % 4 == 0:
            return await pods.create(f"bare-{number}")
        placed = {
            "metadata": objects.owned_by(f"uid-{number % 7}"),
            "spec": {"nodeName": f"n{number}"},
        }
        return await pods.create(f"pod-{number}", {"team": f"t{number % 9}"}, **placed)

    await proxied.ask(pods.path, resourceVersion=0)
    return sorted(await in_parallel(create, range(24)), key=name)


async def test_every_key_divides_by_its_documented_hash(pods, proxied, population):
    for key, hashed in HASHES.items():
        for index in range(3):
            reply = await proxied.ask(pods.path, shard=f"{index}-of-3", shardBy=key)
            mine = [name(pod) for pod in population if hashed(pod) in shard_range(index, 3)]
            assert (reply.route, reply.names) == ("cache", mine), key
            assert ("shardInfo" in reply.body["metadata"]) is (key == "uid")


@pytest.mark.parametrize(("field", "key"), [(UID_FIELD, "uid"), (NAMESPACE_FIELD, "namespace")])
async def test_a_shard_selector_is_applied_and_reported(pods, proxied, population, field, key):
    for indexes in ((3, 0), (1, 2, 2)):
        selector = ShardSelector(field, tuple(shard_range(index, 4) for index in indexes))
        spelling = str(selector).replace("'", '"').replace(" ", "")
        mine = [name(pod) for pod in population if selector.matches(pod["metadata"][key])]
        for accept in (proxied.accept, metadata_only(proxied.accept, "PartialObjectMetadataList")):
            reply = await proxied.ask(pods.path, shardSelector=spelling, accept=accept)
            assert (reply.route, reply.names) == ("cache", mine)
            assert reply.body["metadata"]["shardInfo"] == {"selector": str(selector)}
        watch = await (await proxied.inform(pods.path, shardSelector=spelling)).synced()
        assert watch.summary == [("ADDED", each) for each in mine]


async def test_filters_are_anded(pods, proxied, population):
    reply = await proxied.ask(
        pods.path,
        shard="0-of-2",
        shardBy="name",
        labelSelector="team notin (t1)",
        fieldSelector="spec.nodeName!=",
        paused="exclude",
    )
    placed = [name(pod) for pod in population if pod["spec"].get("nodeName")]
    expected = [each for each in placed if hash_name(each) < 2**63 and int(each[4:]) % 9 != 1]
    assert reply.names == expected != []


async def test_binding_a_pod_moves_it_between_node_shards(direct, pods, proxied):
    start = await pods.create("a")
    by_node = [
        await proxied.follow(pods.path, start, shard=f"{i}-of-2", shardBy="node") for i in (0, 1)
    ]
    binding = {"metadata": {"name": "a"}, "target": {"name": objects.name_in_shard("node", 1, 2)}}
    await direct.create(f"{pods.path}/a/binding", binding)
    left, entered = await asyncio.gather(*(watch.count(1) for watch in by_node))
    assert (left.summary, entered.summary) == ([("DELETED", "a")], [("ADDED", "a")])
    assert left.versions == entered.versions == [version((await pods.items())[0])]


async def test_what_counts_as_paused(widgets, config_maps, proxied):
    await proxied.ask(widgets.path, resourceVersion=0)
    for key, parts in {
        "capi": {"metadata": {"annotations": {"cluster.x-k8s.io/paused": "false"}}},
        "crossplane": {"metadata": {"annotations": {"crossplane.io/paused": "true"}}},
        "crossplane-off": {"metadata": {"annotations": {"crossplane.io/paused": "false"}}},
        "paused": {"spec": {"paused": True}},
        "paused-off": {"spec": {"paused": False}},
        "suspended": {"spec": {"suspend": True}},
        "other-types-rule": {"metadata": {"labels": {"example.com/hold": "yes"}}},
    }.items():
        await widgets.create(key, **parts)
    only, rest = [await proxied.ask(widgets.path, paused=each) for each in ("only", "exclude")]
    assert only.names == ["capi", "crossplane", "paused", "suspended"]
    assert rest.names == ["crossplane-off", "other-types-rule", "paused-off"]
    assert len((await proxied.ask(widgets.path, paused="mute", coalesce="1s")).items) == 7
    await config_maps.create("held", {"example.com/hold": "yes"})
    await config_maps.create("free", {"example.com/hold": "no"})
    assert (await proxied.ask(config_maps.path, paused="only")).names == ["held"]


async def test_a_filter_that_reads_the_object_is_served_in_json(pods, proxied):
    watch = await proxied.watch(pods.path, onChange="status.phase")
    assert (watch.route, watch.headers["Content-Type"]) == ("cache", JSON)


async def test_coalesced_events_are_flushed_before_the_timeout(pods, proxied):
    start = version(await pods.create("a"))
    options = {"resourceVersion": start, "coalesce": "60s", "timeoutSeconds": 2}
    watch = await proxied.watch(pods.path, **options)
    last = [await pods.touch("a") for _ in range(5)][-1]
    await watch.end()
    resumed = await (await proxied.follow(pods.path, watch.rv or start)).reach(last)
    assert len(watch.changes) == 1
    assert (watch.versions + resumed.versions)[-1] == version(last)


async def test_any_number_of_clients_and_filters_share_one_upstream_watch(
    direct, proxied, fresh_type
):
    filters = [{}, {"shard": "0-of-2"}, {"labelSelector": "a"}, {"paused": "only"}]
    for path in (fresh_type.path, fresh_type.everywhere, fresh_type.within("default").path):
        for each in filters:
            await (await proxied.inform(path, **each)).synced()
    await eventually(lambda: direct.open_watches(fresh_type.plural), equals=1)


async def test_a_bad_parameter_is_named_with_a_valid_form(pods, proxied):
    for parameter, value, complaint in [
        ("shard", "4-of-4", "numbered 0 to 3"),
        ("shard", "", "I-of-N"),
        ("shard", "0-of-0", "from 1 to"),
        ("shardBy", "colour", "not one of uid"),
        ("shardBy", "owner", "needs a shard"),
        ("shardSelector", " ", "at character 1"),
        ("paused", "true", "exclude, only, mute"),
        ("onChange", "status[", "at character 7"),
        ("onChange", "@nothing", "@resize"),
        ("onChange", ["a"] * 33, "32 times"),
        ("coalesce", "500", "with a unit"),
        ("coalesce", "2m", "at most 60s"),
    ]:
        for watch in ("false", "true"):
            reply = await proxied.ask(pods.path, watch=watch, **{parameter: value})
            assert (reply.status, reply.body["reason"]) == (400, "BadRequest")
            assert reply.message.startswith(f"invalid {parameter}: ")
            assert complaint in reply.message
            assert f"A valid form is {parameter}=" in reply.message
