"""Shards that wait at the gate, or lead, while the API server is slow or refuses the proxy."""

import asyncio
import time

import pytest

from proxy.sandbox.api import in_parallel
from tests.sharding.candidates import Candidate, holders
from tests.support import objects


@pytest.fixture
async def replica(start_replica, scripted, namespace):
    rules = {"secrets": {"sharedNamespaces": [namespace]}, "nodes": {"shardBy": "none"}}
    view = {"extends": "by-namespace", "leases": [f"{namespace}/leader"], "resources": rules}
    return await start_replica(server=scripted.url, views={"v": view})


@pytest.fixture
async def shard(replica, connect):
    return connect(replica, prefix="/views/v/shards/0-of-2")


@pytest.fixture
async def waiting_shard(shard, leases):
    await leases.create("leader", spec={"holderIdentity": "whole", "leaseDurationSeconds": 600})
    return shard


async def create(client, path, name="a"):
    return await client.ask(path, method="POST", body={"metadata": {"name": name}})


async def test_the_writes_of_a_set_that_does_not_lead_share_their_reads_of_the_gate(
    waiting_shard, scripted, config_maps
):
    async def refused(_):
        assert (await create(waiting_shard, config_maps.path)).status == 409

    started = time.monotonic()
    await in_parallel(refused, range(300))
    seconds = time.monotonic() - started
    assert 1 <= scripted.count("/leases/leader$") <= 2 * (seconds + 1)


async def test_a_failure_to_read_the_gate_is_never_the_writers_answer(
    waiting_shard, scripted, config_maps
):
    for status, expected in {400: 503, 401: 503, 410: 503, 429: 429, 500: 503, 200: 503}.items():
        with scripted.answer(status, "/leases/leader$", own=True, body=b"[]"):
            reply = await create(waiting_shard, config_maps.path)
        assert (reply.status, reply.headers["Retry-After"]) == (expected, "1"), status
    assert (await create(waiting_shard, config_maps.path)).status == 409
    with scripted.answer(403, "/leases/leader$", own=True) as refusal:
        while not refusal.hits:
            assert (await create(waiting_shard, config_maps.path)).status == 409


async def test_a_failure_to_write_the_gate_is_an_error_that_a_candidate_retries(
    waiting_shard, scripted, leases
):
    await leases.patch("leader", spec={"holderIdentity": ""})
    candidate = Candidate(waiting_shard, leases)
    for status, expected in {400: 503, 403: 403, 422: 503, 429: 429, 500: 503}.items():
        with scripted.answer(status, "/leases/leader$", method="PUT"):
            assert (await candidate.claim()).status == expected, status
    assert await holders(leases) == {"leader": ""}
    with scripted.answer(404, "/leases/leader$", method="PUT", times=1):
        assert await candidate.leads()


async def test_a_set_that_waits_may_write_what_is_shared_and_is_told_how_to_share_more(
    waiting_shard, direct, config_maps, namespace
):
    refused = await create(waiting_shard, config_maps.path)
    assert refused.status == 409
    assert f"set `sharedNamespaces: [{namespace}]` for configmaps" in refused.message
    assert "`shardBy: none`" in (await create(waiting_shard, "/api/v1/namespaces")).message
    secrets = objects.secrets_in(direct, namespace)
    assert (await create(waiting_shard, secrets.path)).status == 201
    assert (await create(waiting_shard, secrets.within("default").path)).status == 409
    assert (await create(waiting_shard, "/api/v1/nodes", namespace)).status == 201
    await objects.nodes(direct).delete(namespace)


async def test_a_renewal_does_not_wait_for_the_gates_write(shard, scripted, leases):
    leader = Candidate(shard, leases, seconds=15)
    assert await leader.leads()
    patch = {"spec": {"holderIdentity": "me", "leaseDurationSeconds": 15}}
    with scripted.hold("/leases/leader$", method="PUT") as held:
        while not held.hits:
            assert await leader.leads()
            assert (
                await shard.ask(f"{leases.path}/leader", method="PATCH", body=patch)
            ).status == 200
            await asyncio.sleep(0.2)
        assert scripted.open_requests("/leases/leader$", method="PUT")
    assert not scripted.count(query={"dryRun": True}), "a rehearsal would be a second slow write"


@pytest.mark.parametrize("trouble", ["429", "no answer"])
async def test_a_shard_leads_and_writes_while_the_proxy_is_throttled(
    trouble, shard, replica, connect, direct, scripted, leases, config_maps
):
    """The gate is another replica's to renew, so this one would have to read it."""
    ours = {"holderIdentity": "shardwatch/v/of-2", "leaseDurationSeconds": 600}
    await leases.create("leader", spec=ours)
    assert (await create(shard, config_maps.path, "before")).status == 201
    user, token = await objects.service_account(direct, leases.namespace)
    await objects.grant(
        direct, user, (["*"], ["*"], {"apiGroups": ["*"]}), namespace=leases.namespace
    )
    unknown = connect(replica, token, prefix="/views/v/shards/1-of-2")
    stranger = connect(replica, "nobody", prefix="/views/v/shards/0-of-2")
    claim = {"metadata": {"name": "leader"}, "spec": ours | {"holderIdentity": "stranger"}}

    with scripted.answer(429, own=True) if trouble == "429" else scripted.hold(own=True):
        # The proxy gives up on its own request after 10 s, and a controller exits by then.
        async with asyncio.timeout(9):
            created, refused = await asyncio.gather(
                create(unknown, config_maps.path, "during"),
                stranger.ask(leases.path, method="POST", body=claim),
            )
            assert (created.status, refused.status) == (201, 403)
        async with asyncio.timeout(9):
            for _ in range(3):
                assert await Candidate(unknown, leases).leads()
    assert scripted.count("/leases", query={"dryRun": True}) == 2, "one for each new caller"
    assert await holders(leases) == {"leader": "shardwatch/v/of-2", "leader-1-of-2": "me"}
