"""Leader election through views, spoken by hand. `test_controllers` does it with client-go."""

import asyncio

import pytest

from proxy.sandbox.replica import Replica
from tests.conftest import check_log
from tests.sharding.candidates import Candidate, holders
from tests.support import objects
from tests.support.commands import log_lines
from tests.support.waiting import eventually

NAMES = [f"leader{number}" for number in range(20)]


@pytest.fixture(scope="module")
def home():
    return objects.unique("electing")


@pytest.fixture(scope="module")
def replicas(cluster, home):
    """Each test has a view and a Lease to itself, as a replica remembers a gate."""
    views = {each: {"extends": "by-namespace", "leases": [f"{home}/{each}"]} for each in NAMES}
    config = str({"apiVersion": "shardwatch/v1", "views": views})
    with Replica(cluster, config=config) as one, Replica(cluster, config=config) as other:
        yield one, other
    check_log(one)
    check_log(other)


@pytest.fixture(scope="module")
def unused_names():
    return iter(NAMES)


@pytest.fixture
def lease(unused_names):
    return next(unused_names)


@pytest.fixture
async def leases(direct, replicas, home):
    yield (found := objects.leases(direct, home))
    await direct.delete(found.path)


@pytest.fixture
def candidate(replicas, connect, leases, lease):
    def make(shard, *, on=0, seconds=600, user="admin"):
        client = connect(replicas[on], user, prefix=f"/views/{lease}/shards/{shard}")
        return Candidate(client, leases, seconds, lease)

    return make


async def test_many_shards_lead_at_once_across_replicas_and_no_other_count_does(
    candidate, leases, lease
):
    shards = [candidate(f"{index}-of-32", on=index % 2) for index in range(32)]
    for _ in range(3):
        assert all(await asyncio.gather(*(shard.leads() for shard in shards)))
    for on in (0, 1):
        refused = await candidate("0-of-3", on=on).claim()
        assert (refused.status, "stop the old set" in refused.message) == (409, True)
    expected = {f"{lease}-{index}-of-32": "me" for index in range(32)}
    assert await holders(leases) == expected | {lease: f"shardwatch/{lease}/of-32"}


async def test_a_leader_that_releases_its_lease_does_not_open_the_gate(candidate, leases):
    leaving, staying = candidate("0-of-2"), candidate("1-of-2")
    assert await leaving.leads()
    assert await staying.leads()
    assert (await leaving.claim(holder="")).status == 200
    assert not await candidate("0-of-3", on=1).leads()
    assert await candidate("0-of-2", on=1).leads()


async def test_an_unsharded_leader_keeps_all_shards_out(candidate, leases, lease):
    await leases.create(lease, spec={"holderIdentity": "whole", "leaseDurationSeconds": 600})
    assert not await candidate("0-of-2").leads()
    assert await holders(leases) == {lease: "whole"}


async def test_a_frozen_old_leader_can_neither_renew_nor_write_when_it_thaws(
    candidate, replicas, config_maps, metric, lease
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
    assert await metric(replicas[0], "lease_refusals_total", view=lease) == 2


async def test_the_gate_is_taken_with_the_callers_own_rights(
    candidate, direct, leases, namespace, lease
):
    user, token = await objects.service_account(direct, namespace)
    only_renamed = {"apiGroups": ["coordination.k8s.io"], "resourceNames": [f"{lease}-0-of-2"]}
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


@pytest.mark.parametrize("seconds", [601, 86_400, 2**31 - 1])
async def test_a_lease_past_the_limit_is_refused(candidate, leases, lease, seconds):
    created = await candidate("0-of-2", seconds=seconds).claim()
    assert await holders(leases) == {}
    shard = candidate("0-of-2", seconds=600)
    assert await shard.leads()
    updated = await candidate("0-of-2", seconds=seconds).claim()
    longer = {"spec": {"leaseDurationSeconds": seconds}}
    patched = await shard.client.ask(f"{leases.path}/{lease}", method="PATCH", body=longer)
    for refused in (created, updated, patched):
        assert (refused.status, "the limit is 600 s" in refused.message) == (400, True)
    assert [each["spec"]["leaseDurationSeconds"] for each in await leases.items()] == [605, 600]


@pytest.mark.parametrize("plural", ["configmaps", "endpoints"])
async def test_a_lock_of_the_old_kind_is_refused_with_the_flag_to_change(
    candidate, direct, home, lease, plural
):
    client, path = candidate("0-of-2").client, f"/api/v1/namespaces/{home}/{plural}"
    record = {"control-plane.alpha.kubernetes.io/leader": '{"holderIdentity":"me"}'}

    def write(method, where, name, annotations):
        body = {"metadata": {"name": name, "annotations": annotations}}
        return client.ask(where, method=method, body=body)

    refused = [await write("POST", path, lease, record)]
    assert (await write("POST", path, f"another-{lease}", record)).status == 201
    assert (await write("POST", path, lease, {"long": "a" * 100_000})).status == 201
    refused += [await write(each, f"{path}/{lease}", lease, record) for each in ("PUT", "PATCH")]
    for each in refused:
        assert (each.status, "--leader-elect-resource-lock=leases" in each.message) == (400, True)
    assert (await direct.get(f"{path}/{lease}"))["metadata"]["annotations"].keys() == {"long"}
