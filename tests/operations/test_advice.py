"""`shardwatch advise`, on clients that each do one thing wrong."""

import asyncio
import json

import pytest

from hashring import hash_uid, shard_range
from tests.operations.in_process import shardwatch_here
from tests.support import objects
from tests.support.commands import log_lines, shardwatch

VIEWS = {
    "tenants": {"extends": "by-namespace"},
    "trial": {},
}


async def advise(view, *replicas):
    result = await shardwatch_here(
        "advise", f"--view={view}", "--json", *(r.metrics_url for r in replicas)
    )
    assert result.out, result.err
    advice = json.loads(result.out)
    assert result.code == bool(advice["objections"])
    return advice


def objections(advice):
    return sorted((each["kind"], each["resource"]) for each in advice["objections"])


@pytest.fixture
async def halves(direct):
    return [await objects.namespace_in_shard(direct, index, 2) for index in range(2)]


@pytest.fixture
def shard(connect):
    return lambda replica, view, index: connect(
        replica, prefix=f"/views/{view}/shards/{index}-of-2"
    )


@pytest.mark.parametrize("mode", ["json", "protobuf"])
async def test_wrong_writes_are_found_across_replicas_and_no_one_is_named(
    start_replica, shard, direct, halves, mode
):
    replicas = await asyncio.gather(start_replica(views=VIEWS), start_replica(views=VIEWS))
    clients = [shard(replicas[index], "tenants", index) for index in range(2)]
    lease, node = objects.unique("leader"), objects.unique("node")
    await objects.nodes(direct).create(node)
    await objects.leases(direct, halves[0]).create(lease)

    async def write(client, path, method="PATCH", **body):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        reply = await client.ask(path, method=method, body=body, headers={"Content-Type": kind})
        assert reply.status in (200, 201), reply.body

    own = [objects.config_maps(direct, each).path for each in halves]
    for client, path, other in zip(clients, own, halves[::-1], strict=True):
        await client.watch(path)
        await write(client, path, "POST", metadata={"name": "settings"})
        event = {"metadata": {"generateName": "a"}, "involvedObject": {"namespace": other}}
        await write(client, f"/api/v1/namespaces/{other}/events", "POST", **event)
    assert objections(await advise("tenants", *replicas)) == []

    await write(clients[1], own[0], "POST", metadata={"name": "stray"})
    for index, client in enumerate(clients):
        await write(client, f"/api/v1/nodes/{node}", metadata={"labels": {"by": str(index)}})
        await client.ask(f"{objects.leases(direct, halves[0]).path}/{lease}")
    await objects.nodes(direct).delete(node)
    assert objections(await advise("tenants", *replicas)) == [
        ("outside-range", "configmaps"),
        ("several-writers", "nodes"),
        ("shared-lease", "leases.coordination.k8s.io"),
    ]

    for replica in replicas:
        served = await (
            await direct.session.get(f"{replica.metrics_url}/advicez?view=tenants")
        ).text()
        assert "configmaps" in served
        assert [name for name in (*halves, lease, node, "stray", "admin") if name in served] == []
    logged = {line.get("name") for line in log_lines(replicas[1])}
    assert {f"{halves[0]}/stray", f"{halves[0]}/{lease}"} <= logged


@pytest.mark.parametrize("mode", ["json", "protobuf"])
async def test_owners_apart_and_a_heavy_key_are_found_in_the_cache(
    start_replica, shard, direct, pods, config_maps, mode
):
    kept = {"pods": {"shardBy": "uid"}, "configmaps": {"shardBy": "owner"}}
    views = VIEWS | {"kept": {"resources": kept}}
    replica = await start_replica("--protobuf", views=views)
    for number in range(16):
        owner = await pods.create(f"owner-{number}")
        await config_maps.create(
            f"part-{number}", metadata=objects.owned_by(owner["metadata"]["uid"])
        )
    for view in ("by-uid", "kept", "tenants"):
        for collection in (pods, config_maps):
            assert (await shard(replica, view, 0).watch(collection.path)).route == "cache"
    assert objections(await advise("by-uid", replica)) == [("owners-apart", "configmaps")]
    assert objections(await advise("kept", replica)) == []
    printed = await shardwatch("advise", "--view=tenants", replica.metrics_url)
    assert (printed.code, printed.out.count("Remedy: ")) == (1, 2)
    assert "16 of 16 pods have the same namespace, and a share is 8" in printed.out


async def test_a_relayed_type_is_judged_by_what_is_written(start_replica, shard, pods, direct):
    replica = await start_replica()
    client, secrets = shard(replica, "by-uid", 0), objects.secrets_in(direct, pods.namespace)
    await client.watch(pods.path)
    listed = await direct.ask(secrets.path)
    assert (await client.follow(secrets.path, listed.rv)).route == "relay"
    owned = objects.owned_by((await pods.create("owner"))["metadata"]["uid"])
    while True:
        made = await client.create(secrets.path, {"metadata": {"generateName": "part"} | owned})
        if hash_uid(made["metadata"]["uid"]) not in shard_range(0, 2):
            break
    assert objections(await advise("by-uid", replica)) == [
        ("outside-range", "secrets"),
        ("owners-apart", "secrets"),
    ]


async def test_nothing_seen_is_not_approval(start_replica, connect, pods):
    replica = await start_replica(views=VIEWS)
    refused = connect(replica, "nobody", prefix="/views/trial")
    assert (await refused.ask(pods.path, watch=1)).status == 403
    for flag, words in [
        ("--view=trial", "nothing to judge"),
        ("--view=trail", "there is no view 'trail'; there are by-namespace"),
        ("--since=2h", "at most 30m"),
    ]:
        result = await shardwatch("advise", flag, replica.metrics_url)
        assert (result.code, result.out, words in result.err) == (1, "", True), result.err
