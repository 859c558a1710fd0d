"""A restore of etcd, with a cluster of its own to break."""

import asyncio

import pytest

from proxy.sandbox.controller import Elector
from tests.members.stage import Stage
from tests.support import backup, objects
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def cluster(private_cluster):
    return private_cluster


@pytest.mark.e2e
async def test_a_pod_joins_after_a_restore_that_did_not_bump_the_revision(
    cluster, direct, start_replica, stack, namespace, tmp_path
):
    """The proxy's watches of Pods are then in the future, and would bring nothing."""
    stage = await stack.enter_async_context(Stage(cluster, direct, start_replica, stack, namespace))
    stage.view["members"] = {"timeout": "10m"}
    await stage.add_replica()
    first = await join(stage, "first")
    await backup.take(cluster, tmp_path)
    for _ in range(300):
        await stage.pods.touch("first")
    await backup.restore(cluster, tmp_path)

    await join(stage, "second")
    members = (await stage.ring()).members.values()
    assert sorted((each.name, each.phase) for each in members) == [
        ("first", "working"),
        ("second", "waiting"),
    ]
    assert (await first.ask("/api/v1/configmaps")).status == 200


async def join(stage, name):
    """Make a Pod, and ask for the Lease in its name until it is in the ring."""
    spec = {"serviceAccountName": "controller", "containers": objects.CONTAINERS}
    made = await stage.direct.create(stage.pods.path, {"metadata": {"name": name}, "spec": spec})
    bound = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": made["metadata"]["uid"]}
    path = f"/api/v1/namespaces/{stage.namespace}/serviceaccounts/controller/token"
    issued = await stage.direct.create(path, {"spec": {"boundObjectRef": bound}})
    client = stage.client(issued["status"]["token"])
    electing = asyncio.create_task(Elector(client, stage.election, name).acquire())

    async def has_joined():
        members = (await stage.ring()).members.values()
        return name in [each.name for each in members] and any(each.active for each in members)

    await eventually(has_joined)
    electing.cancel()
    return client
