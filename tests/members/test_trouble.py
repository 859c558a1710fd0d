"""Trouble that a controller survives on its own, its members survive through the proxy."""

import asyncio
import json
import sys
from dataclasses import replace

import pytest

from proxy.members.ring.stored import read_heartbeat
from proxy.sandbox.controller import Controller, Elector
from tests.members import informers as informing
from tests.support.commands import start, stop
from tests.support.link import Link
from tests.support.waiting import eventually


async def undisturbed(stage, shares):
    assert await stage.divided_among(len(shares)) == shares
    assert (await stage.evicted(), stage.restarts) == ([], 0)


async def test_any_replica_serves_any_member_while_the_others_die(stage, metric):
    await stage.start(replicas=3)
    await stage.deploy(2)
    shares = await stage.divided_among(2)
    for _ in range(2):
        living = [each for each in stage.replicas if each.process.running]
        plans = [await metric(each, "coordinator") for each in living]
        victim = living[plans.index(max(plans))]
        stage.service.ports.remove(victim.port)
        victim.process.kill()
        await undisturbed(stage, shares)


async def test_a_replica_that_shuts_down_holds_up_no_handover(stage, scripted, direct):
    """Not even if a heartbeat that was on its way lands just before its last."""

    def is_last(request):
        return read_heartbeat(json.loads(request.body)["metadata"]["annotations"]).retired

    async def overtake(request):
        await direct.patch(request.path, {"metadata": {"annotations": {"earlier": "heartbeat"}}})

    await stage.start(replicas=2, server=scripted.url)
    overtaken = scripted.script(
        overtake, "/shardwatch-replica-", method="PUT", when=is_last, times=1
    )
    await stage.deploy(1)
    await stage.divided_among(1)
    stage.service.ports.remove(stage.replicas[1].port)
    assert await asyncio.to_thread(stage.replicas[1].process.terminate) == 0
    heartbeats = await stage.proxy_leases.items(labelSelector="shardwatch.io/heartbeat")
    retired = [read_heartbeat(each["metadata"]["annotations"]).retired for each in heartbeats]
    assert (sorted(retired), overtaken.hits) == ([False, True], 1)
    await stage.scale(2)


@pytest.mark.e2e
@pytest.mark.parametrize("trouble", ["throttled", "slow", "lost write"])
async def test_members_lead_on_through_the_proxys_trouble(stage, scripted, trouble):
    await stage.start(replicas=2, server=scripted.url)
    await stage.deploy(2)
    shares = await stage.divided_among(2)
    if trouble == "throttled":
        rule = scripted.answer(429, own=True)
    elif trouble == "slow":
        rule = scripted.delay(3)
    else:
        rule = scripted.hold("/leases/shardwatch-", method="PUT", times=2)
    with rule:
        await asyncio.sleep(25)
        if trouble == "lost write":
            assert await asyncio.wait_for(stage.orders.next_round(), 30) == shares
    await undisturbed(stage, shares)


@pytest.mark.e2e
async def test_a_member_whose_watches_hang_on_a_dead_machine_is_ended(stage, stack):
    await stage.start(replicas=2)
    living, dying = stage.replicas
    stage.service.ports[:] = [living.port]
    link = await stack.enter_async_context(Link(dying.port))

    class WatchingElsewhere(Controller):
        async def inform(self):
            token = self.api.session.headers["Authorization"].split()[1]
            informer = Controller(stage.client(token, server=link), self.name, None, self._selector)
            informer._take, informer.synced = self._take, self.synced
            await informer.inform()

    stage.program = WatchingElsewhere
    await stage.deploy(1)
    [blind] = await stage.divided_among(1)
    stage.program = Controller
    link.stall()
    dying.process.kill()
    await stage.names_a_fault(f"{blind} has watches that hang")
    await eventually(lambda: stage.restarts, equals=1)
    await stage.divided_among(1)


@pytest.mark.e2e
async def test_64_members_with_22_types_each_start_together(stage, direct, stack, tmp_path):
    stage.view = {"extends": "by-namespace", "leases": stage.view["leases"]}
    stage.token, stage.election = (
        stage.cluster.tokens["admin"],
        replace(stage.election, retry_period=2),
    )
    paths = [
        f"{root}/{each['name']}"
        for root in (
            "/api/v1",
            "/apis/apps/v1",
            "/apis/batch/v1",
            "/apis/networking.k8s.io/v1",
            "/apis/policy/v1",
            "/apis/rbac.authorization.k8s.io/v1",
        )
        for each in (await direct.get(root))["resources"]
        if each["namespaced"]
        and "watch" in each["verbs"]
        and each["name"] not in ("secrets", "events")
    ][:22]
    assert len(paths) == 22
    await stage.start(replicas=2, work=False)

    async def lead(name, api):
        await (elector := Elector(api, stage.election, name)).acquire()
        stack.callback((leading := asyncio.create_task(elector.keep())).cancel)
        return leading

    members = {f"m{n}": stage.named(f"m{n}", server=stage.replicas[n % 2]) for n in range(64)}
    leading = await asyncio.gather(*(lead(*each) for each in members.items()))
    urls = [api.url + path for api in members.values() for path in paths]
    (job := tmp_path / "informers.json").write_text(
        json.dumps([stage.token, str(stage.cluster.ca_file), urls])
    )
    informers = await start(sys.executable, informing.__file__, job)
    stack.push_async_callback(stop, informers)
    assert await informers.stdout.readline() == b"1408 watch\n"
    await asyncio.sleep(stage.election.renew_deadline + stage.election.retry_period)
    assert sum(each.done() for each in leading) == 0
    assert (len((await stage.ring()).plan), await stage.check()) == (64, [])
