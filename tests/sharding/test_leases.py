"""Leader election through views, spoken by hand. `test_controllers` does it with client-go."""

import asyncio
import time

import pytest

from proxy.sandbox.api import in_parallel
from tests.sharding.candidates import Candidate, holders
from tests.support import objects
from tests.support.commands import log_lines
from tests.support.waiting import eventually


@pytest.fixture
async def replicas(start_replica, namespace):
    views = {"v": {"extends": "by-namespace", "leases": [f"{namespace}/leader"]}}
    return await asyncio.gather(start_replica(views=views), start_replica(views=views))


@pytest.fixture
def candidate(replicas, connect, leases):
    def make(shard, *, on=0, seconds=600, user="admin"):
        client = connect(replicas[on], user, prefix=f"/views/v/shards/{shard}")
        return Candidate(client, leases, seconds)

    return make


async def test_many_shards_lead_at_once_across_replicas_and_no_other_count_does(candidate, leases):
    shards = [candidate(f"{index}-of-32", on=index % 2) for index in range(32)]
    for _ in range(3):
        assert all(await asyncio.gather(*(shard.leads() for shard in shards)))
    for on in (0, 1):
        refused = await candidate("0-of-3", on=on).claim()
        assert (refused.status, "stop the old set" in refused.message) == (409, True)
    expected = {f"leader-{index}-of-32": "me" for index in range(32)}
    assert await holders(leases) == expected | {"leader": "shardwatch/v/of-32"}


async def test_a_leader_that_releases_its_lease_does_not_open_the_gate(candidate, leases):
    leaving, staying = candidate("0-of-2"), candidate("1-of-2")
    assert await leaving.leads()
    assert await staying.leads()
    assert (await leaving.claim(holder="")).status == 200
    assert not await candidate("0-of-3", on=1).leads()
    assert await candidate("0-of-2", on=1).leads()


async def test_an_unsharded_leader_keeps_all_shards_out(candidate, leases):
    await leases.create("leader", spec={"holderIdentity": "whole", "leaseDurationSeconds": 600})
    assert not await candidate("0-of-2").leads()
    assert await holders(leases) == {"leader": "whole"}


async def test_a_frozen_old_leader_can_neither_renew_nor_write_when_it_thaws(
    candidate, replicas, config_maps, metric
):
    old, new = candidate("0-of-1", seconds=1), candidate("0-of-2", on=1)
    assert await old.leads()
    await old.client.create(config_maps.path, {"metadata": {"name": "while-leading"}})
    await eventually(new.leads)
    body = {"metadata": {"name": "deposed"}}
    assert (await old.client.ask(config_maps.path, method="POST", body=body)).status == 409
    assert not await old.leads()
    await new.client.create(config_maps.path, {"metadata": {"name": "new-leader"}})
    assert await config_maps.names() == ["new-leader", "while-leading"]
    assert await metric(replicas[0], "lease_refusals_total", view="v") == 2


async def test_the_gate_is_taken_with_the_callers_own_rights(candidate, direct, leases, namespace):
    user, token = await objects.service_account(direct, namespace)
    only_renamed = {"apiGroups": ["coordination.k8s.io"], "resourceNames": ["leader-0-of-2"]}
    await objects.grant(direct, user, (["get", "update"], ["leases"], only_renamed))
    assert (await candidate("0-of-2", user=token).claim()).status == 403
    assert await holders(leases) == {}


async def test_a_lease_that_is_not_listed_is_shared_with_a_warning(candidate, replicas, leases):
    await leases.create("other")
    for shard in ("0-of-2", "1-of-2", "0-of-2"):
        found = await candidate(shard).client.get(f"{leases.path}/other")
        assert found["metadata"]["name"] == "other"
    [warning] = [line for line in log_lines(replicas[0]) if line["level"] == "warning"]
    assert warning["lease"] == f"{leases.namespace}/other"


@pytest.fixture
async def waiting_shard(start_replica, scripted, connect, leases, namespace):
    """A shard that an unsharded leader keeps out, behind a proxy whose requests can be seen."""
    await leases.create("leader", spec={"holderIdentity": "whole", "leaseDurationSeconds": 600})
    rules = {"secrets": {"sharedNamespaces": [namespace]}, "nodes": {"shardBy": "none"}}
    view = {"extends": "by-namespace", "leases": [f"{namespace}/leader"], "resources": rules}
    replica = await start_replica(server=scripted.url, views={"v": view})
    return connect(replica, prefix="/views/v/shards/0-of-2")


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
