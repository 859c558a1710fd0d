"""Members in Pods, made by the real Deployment and StatefulSet controllers."""

import asyncio
import json
from dataclasses import replace

from proxy.sandbox.controller import Controller
from tests.operations.in_process import shardwatch_here
from tests.support import objects
from tests.support.waiting import eventually


async def test_a_deployment_scales_and_rolls_out_through_two_replicas(stage):
    await stage.start(replicas=2)
    await stage.deploy(1)
    await stage.divided_among(1)
    assert sorted((await stage.scale(3)).values()) == [4, 4, 4]
    assert sorted((await stage.scale(2)).values()) == [6, 6]
    old, evicted = {each.name for each in stage.workers}, await stage.evicted()
    assert len(evicted) == 3

    await stage.roll_out()
    await eventually(lambda: not old & {each.name for each in stage.workers})
    await stage.divided_among(2)
    assert (await stage.evicted(), stage.restarts) == (evicted, 0)
    copies = [f"leader-{each.name}" for each in stage.workers]
    assert sorted((await stage.direct.ask(stage.leases.path)).names) == sorted(["leader", *copies])


async def test_a_statefulset_that_elects_no_one_carries_its_view_and_leaves_nothing(
    stage, scripted
):
    view, stage.view, stage.election = {"resources": stage.view["resources"]}, None, None
    await stage.start(server=scripted.url)
    await stage.deploy_carrying(1, view, kind="StatefulSet")
    await stage.divided_among(1)
    assert await stage.scale(2) == {"operator-0": 6, "operator-1": 6}
    assert (await stage.evicted(), stage.restarts) == (["operator-0"], 0)

    await stage.direct.patch(stage.workload, {"spec": {"replicas": 0}})
    await eventually(stage.proxy_leases.names, equals=[])
    await eventually(lambda: scripted.open_requests(f"/namespaces/{stage.namespace}/"), equals=[])
    assert (await stage.status())["memberViews"] == []


async def test_a_budget_is_respected_and_named_and_the_lease_is_refused_instead(stage):
    stage.hurry()
    await stage.start()
    await stage.deploy(1)
    budgets = objects.Collection(
        stage.direct, "/apis/policy/v1", "poddisruptionbudgets", stage.namespace
    )
    await budgets.create("keep-all", spec={"maxUnavailable": 0, "selector": {}})
    [first] = await stage.divided_among(1)

    await stage.direct.patch(stage.workload, {"spec": {"replicas": 2}})
    await stage.says("cannot be evicted (The disruption budget keep-all")
    assert first in await stage.divided_among(2)
    assert (await stage.evicted(), stage.restarts) == ([], 1)


async def test_a_member_on_a_lost_node_is_replaced_and_status_says_whom_the_range_waits_for(stage):
    stage.hurry()
    await stage.start()
    await stage.deploy(2)
    lost, healthy = await stage.divided_among(2)
    stage.kubelet.can_start = lambda pod: False
    stage.kubelet.lose(stage.pod(lost))
    await stage.names_a_fault(
        f"for a successor to {lost}, which is being deleted, as it has been silent"
    )
    assert (await stage.direct.get(f"{stage.pods.path}/{lost}"))["metadata"][
        "deletionGracePeriodSeconds"
    ] == 1

    stage.kubelet.can_start = lambda pod: True
    assert healthy in await stage.orders.next_round()
    assert (await stage.evicted(), stage.restarts) == ([lost], 0)


async def test_a_container_that_crashes_gets_its_share_back_while_its_lease_still_runs(stage):
    crashes = asyncio.Event()

    class Crashing(Controller):
        async def run(self):
            running = asyncio.create_task(super().run())
            try:
                await crashes.wait()
            finally:
                running.cancel()

    stage.program, stage.election = Crashing, replace(stage.election, duration=600)
    await stage.start()
    await stage.deploy(2)
    before = await stage.divided_among(2)
    crashes.set()
    crashes.clear()
    await eventually(lambda: stage.restarts, equals=2)
    assert await stage.divided_among(2) == before
    assert await stage.evicted() == []


async def test_owner_status_and_advise_name_the_members(stage, cluster, metric):
    await stage.start(replicas=2)
    await stage.deploy(2)
    await stage.divided_among(2)
    flags = (
        f"--kubeconfig={cluster.kubeconfig()}",
        f"--proxy-namespace={stage.replicas[0].namespace}",
    )
    for member in stage.workers:
        where, name = min(member.cache)
        printed = (await shardwatch_here("owner", "cm", "-n", where, name, *flags)).ok
        assert f"view v, ConfigMap {where}/{name} belongs to the member {member.name}.\n" in printed
        assert f"shards configmaps by namespace, and '{where}' hashes to 0x" in printed
    await objects.config_maps(stage.direct, where).create("unlabelled")
    hidden = await shardwatch_here("owner", "cm", "-n", where, "unlabelled", *flags)
    assert "is seen by no member" in hidden.ok
    assert "is seen by every member" in (await shardwatch_here("owner", "ns", where, *flags)).ok

    addresses = [each.metrics_url for each in stage.replicas]

    async def counted():
        [ring] = json.loads((await shardwatch_here("status", "--check", "--json", *addresses)).ok)[
            "rings"
        ]
        return {each["name"]: (each["objects"], each["watches"]) for each in ring["members"]}

    await eventually(counted, equals={each.name: (len(each.cache), 1) for each in stage.workers})
    assert [await metric(each, "members", phase="working") for each in stage.replicas] == [2, 2]
    assert sum([await metric(each, "coordinator") for each in stage.replicas]) == 1
    advice = json.loads((await shardwatch_here("advise", "--view=v", "--json", *addresses)).out)
    assert len(advice["clients"]) == 2
