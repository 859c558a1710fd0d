"""Any replica may evict a member, and what it reports must not depend on how many did."""

import asyncio

import pytest

from proxy.kube.status import ApiError
from proxy.members.core.facts import Evict
from proxy.members.core.state import Ending, Member, Pod
from proxy.members.ring.actions import Actions
from proxy.metrics import REGISTRY
from tests.support import objects
from tests.support.waiting import PATIENCE


@pytest.fixture
async def member(direct, namespace):
    """Its Pod is on a node, so it lingers when evicted, and a second eviction succeeds too."""
    made = await objects.pods(direct, namespace).create("a", spec={"nodeName": "node"})
    return Member("a", Pod(namespace, "a", made["metadata"]["uid"]), "", 1, ending=Ending.EVICT)


async def evict_as_a_new_replica(request, view, member):
    done = asyncio.Event()
    actions = Actions(request, view, done.set)
    actions.evict(Evict(member))
    await asyncio.wait_for(done.wait(), PATIENCE)
    actions.close()


def restarts(view):
    return REGISTRY.get_sample_value("shardwatch_member_restarts_total", {"view": view})


async def test_a_pod_that_two_replicas_evict_is_reported_once(direct, namespace, member):
    for _ in range(2):
        await evict_as_a_new_replica(direct.call, namespace, member)
    [event] = await objects.Collection(direct, "/api/v1", "events", namespace).items()
    assert (event["reason"], event["involvedObject"]["uid"]) == ("ShardRestart", member.pod.uid)
    assert restarts(namespace) == 1


async def test_an_eviction_is_counted_even_if_its_event_is_refused(direct, namespace, member):
    async def with_no_right_to_events(method, path, body):
        if path.endswith("/events"):
            raise ApiError(403, "Forbidden", "events is forbidden")
        return await direct.call(method, path, body)

    await evict_as_a_new_replica(with_no_right_to_events, namespace, member)
    assert restarts(namespace) == 1
