"""Leader election through views, spoken by hand. `test_controllers` does it with client-go."""

import asyncio

import pytest

from tests.support import objects
from tests.support.commands import log_lines
from tests.support.waiting import eventually


class Candidate:
    def __init__(self, client, leases, seconds):
        self.client, self.leases, self.seconds = client, leases, seconds

    async def claim(self, holder="me"):
        """Do what client-go does once it believes that the Lease is free, or its own."""
        spec = {"holderIdentity": holder, "leaseDurationSeconds": self.seconds}
        found = await self.client.ask(f"{self.leases.path}/leader")
        if found.status == 404:
            body = {"metadata": {"name": "leader"}, "spec": spec}
            return await self.client.ask(self.leases.path, method="POST", body=body)
        path = f"{self.leases.path}/{found.body['metadata']['name']}"
        return await self.client.ask(path, method="PUT", body=found.body | {"spec": spec})

    async def leads(self):
        return (await self.claim()).status in (200, 201)


@pytest.fixture
def leases(direct, namespace):
    return objects.leases(direct, namespace)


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


async def holders(leases):
    return {
        each["metadata"]["name"]: each["spec"]["holderIdentity"] for each in await leases.items()
    }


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
