"""A process keeps the view that it was bound under, whatever the replicas' files say."""

import copy

import pytest

from tests.members.stage import ORDERS
from tests.support.commands import log_lines
from tests.support.waiting import eventually

CONFIG_MAPS = "/api/v1/configmaps"


def sizes(stage):
    return sorted(len(each.cache) for each in stage.workers)


@pytest.mark.parametrize("edit", ["removed", "user renamed"])
async def test_members_end_when_their_view_is_taken_from_them(stage, edit, metric):
    stage.hurry()
    await stage.start(replicas=2)
    await stage.deploy(2)
    members = sorted(await stage.divided_among(2))
    views = {} if edit == "removed" else {"v": stage.view | {"users": ["someone-else"]}}
    stage.edit_file(stage.replicas[0], views)
    await eventually(
        lambda: any(
            "reloaded the config" in each["message"] for each in log_lines(stage.replicas[0])
        )
    )
    stage.service.ports.remove(stage.replicas[1].port)
    stage.service.cut()
    assert sorted(await stage.orders.next_round()) == members
    assert (sizes(stage), await stage.evicted()) == ([6, 6], [])

    stage.edit_file(stage.replicas[1], views)
    await eventually(lambda: sizes(stage), equals=[ORDERS])
    assert sorted(await stage.evicted()) == members
    assert len(await stage.orders.next_round()) == 1
    if edit == "removed":
        await eventually(stage.check, equals=[])


async def test_an_edit_replaces_each_member_and_changes_nothing_for_one_that_runs(stage):
    await stage.start()
    await stage.deploy(2)
    await stage.divided_among(2)
    old, edited = stage.workers, copy.deepcopy(stage.view)
    edited["resources"]["configmaps"]["fieldSelector"] = (
        f"metadata.namespace!={stage.orders.namespaces[0]}"
    )
    stage.edit_file(stage.replicas[0], {"v": edited})
    await eventually(lambda: sizes(stage), equals=[5, 6])
    await eventually(lambda: len(stage.workers) == 2 and not set(old) & set(stage.workers))
    assert [len(each.cache) for each in old] == [6, 6]


@pytest.mark.parametrize("elects", [True, False])
async def test_a_view_is_added_to_one_replica_under_a_running_controller(stage, elects):
    stage.hurry()
    view, stage.view = stage.view, None
    if not elects:
        stage.election = None
        del view["leases"]
    await stage.start(replicas=2)
    await stage.deploy(1)
    [unsharded] = await stage.orders.next_round()
    stage.edit_file(stage.replicas[0], {"v": view})
    await eventually(
        lambda: any(
            "reloaded the config" in each["message"] for each in log_lines(stage.replicas[0])
        )
    )
    stage.service.ports.remove(stage.replicas[1].port)
    stage.service.cut()
    await eventually(stage.evicted, equals=[unsharded])

    stage.service.ports[:] = [stage.replicas[1].port]  # Its file still lacks the view.
    assert sorted((await stage.scale(2)).values()) == [6, 6]


async def test_a_misspelt_lease_empties_no_informer_and_the_real_one_is_named(stage):
    stage.hurry()
    view, stage.view = stage.view | {"leases": [f"{stage.namespace}/leeder"]}, None
    await stage.start()
    await stage.deploy(1)
    await stage.orders.next_round()
    stage.edit_file(stage.replicas[0], {"v": view})
    hint = f"uses the Lease {stage.namespace}/leader, and not {stage.namespace}/leeder"
    await stage.names_a_fault(hint)
    assert any(hint in each["message"] for each in log_lines(stage.replicas[0]))
    assert len(stage.processes[0].cache) == ORDERS


async def test_observers_see_everything_and_never_lead(stage):
    await stage.start()
    await stage.deploy(2)
    await stage.divided_among(2)
    tokens = [
        await stage.pod_token("webhook", {"shardwatch.io/role": "observer"}),
        await stage.pod_token("hook", owner={"apiVersion": "batch/v1", "kind": "Job", "name": "h"}),
    ]
    for observer in map(stage.client, tokens):
        assert (
            len((await observer.ask(CONFIG_MAPS, labelSelector=stage.orders.selector)).items)
            == ORDERS
        )
        for namespace in stage.orders.namespaces:
            await observer.patch(
                f"/api/v1/namespaces/{namespace}/configmaps/order", {"data": {"seen": "1"}}
            )
        gate = await observer.get(f"{stage.leases.path}/leader")
        gate["spec"]["holderIdentity"] = "observer"
        refused = await observer.ask(f"{stage.leases.path}/leader", method="PUT", body=gate)
        assert (refused.status, "never leads" in refused.message) == (409, True)
    assert len((await stage.ring()).members) == 2


async def test_a_second_workload_that_never_asks_for_the_lease_takes_no_share(stage):
    await stage.start()
    await stage.deploy(1)
    await stage.divided_among(1)
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent"}
    reply = await stage.client(await stage.pod_token("agent", owner=owner)).ask(CONFIG_MAPS)
    assert (reply.status, "shardwatch.io/role: observer" in reply.message) == (429, True)
    await stage.divided_among(1, idle=1)
    assert await stage.evicted() == []
