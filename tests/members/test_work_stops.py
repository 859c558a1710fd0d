"""Faults that must not leave objects without a worker, against the real API server."""

import asyncio

import pytest

from proxy.sandbox.kubelet import CRASHING_IMAGE
from proxy.sandbox.rights import Right
from tests.members.stage import SyncsFirst
from tests.support import objects
from tests.support.commands import log_lines
from tests.support.waiting import eventually


async def test_a_sidecar_in_a_crash_loop_blocks_no_member(stage):
    stage.sidecars = [{"name": "sidecar", "image": CRASHING_IMAGE}]
    await stage.start()
    await stage.deploy(2)
    deleted, healthy = await stage.divided_among(2)
    await stage.pods.delete(deleted)
    await eventually(lambda: deleted not in [each.name for each in stage.workers])
    assert healthy in await stage.divided_among(2)
    assert await stage.evicted() == []


class Crashing(SyncsFirst):
    async def run(self):
        await self._list("/api/v1/configmaps")


class Freezing(SyncsFirst):
    async def run(self):
        await self.api.events(path := "/api/v1/configmaps", await self._list(path))
        await asyncio.Event().wait()


async def fail_new_pods(stage, program, count):
    """Delete one of two members, and have so many of its successors run this program."""
    stage.hurry()
    stage.view["members"]["timeout"] = "3s"
    await stage.start()
    await stage.deploy(2)
    deleted, healthy = await stage.divided_among(2)
    failing = []

    def choose(api, name, *rest):
        if name != healthy and name not in failing and len(failing) < count:
            failing.append(name)
        return (program if name in failing else SyncsFirst)(api, name, *rest)

    stage.program = choose
    await stage.pods.delete(deleted)
    await eventually(stage.evicted)
    return healthy, failing


async def test_a_pod_that_lists_and_then_freezes_is_replaced(stage):
    healthy, failing = await fail_new_pods(stage, Freezing, 1)
    assert healthy in await stage.divided_among(2)
    assert (await stage.evicted(), stage.restarts) == (failing, 0)


@pytest.mark.e2e
async def test_the_healthy_take_over_if_the_replacement_of_a_crashing_pod_crashes_too(stage):
    healthy, failing = await fail_new_pods(stage, Crashing, 2)
    await stage.says("has lost its share, as its container kept crashing")
    assert list(await stage.divided_among(1, idle=1)) == [healthy]
    assert await stage.evicted() == failing[:1]


@pytest.mark.e2e
async def test_an_eviction_that_gets_429_is_named_and_the_lease_is_refused(stage, scripted):
    stage.hurry()
    await stage.start(server=scripted.url)
    await stage.deploy(1)
    await stage.divided_among(1)
    scripted.answer(429, "/eviction$")
    await stage.direct.patch(stage.workload, {"spec": {"replicas": 2}})
    await stage.says("the last attempt failed: a scripted failure")
    await stage.divided_among(2)
    assert (await stage.evicted(), stage.restarts) == ([], 1)
    assert "cannot evict a member" in [each["message"] for each in log_lines(stage.replicas[0])]


async def test_a_caller_that_may_not_hold_the_lease_joins_nothing(stage, cluster, namespace):
    del stage.view["users"]
    stage.view["members"] = {"timeout": "10m"}
    await stage.start(work=False)
    member = await stage.elected("a")
    user, token = await asyncio.to_thread(cluster.service_account, namespace, "reader")
    rights = {namespace: [Right("", "configmaps", "list watch")]}
    await asyncio.to_thread(cluster.grant, user, rights)
    path, before = objects.config_maps(stage.direct, namespace).path, await stage.ring()

    reply = await stage.client(token, prefix="/views/v/members/b").ask(path)
    assert (reply.status, "may not update the Lease" in reply.message) == (403, True)
    # Resuming a watch that the member never began would otherwise have that member ended.
    as_member = stage.client(token, prefix="/views/v/members/a")
    since = await stage.direct.revision()
    assert (await as_member.ask(path, watch="true", resourceVersion=since)).status == 429
    assert (await stage.ring()).members == before.members
    assert [(await each.ask(path)).status for each in (member, as_member)] == [200, 200]
