"""Each shape of operator is sharded with the outcome that it has unsharded, or is refused."""

import asyncio

import pytest

from proxy.kube.status import SetupError
from proxy.refusals import Reason
from tests.adopt import shapes
from tests.adopt.installed import TENANTS
from tests.support.waiting import eventually

DONE = {"done": True}
OUTCOMES = {
    shapes.CleansUp: ["NAME"],
    shapes.ReadsSettings: DONE | dict.fromkeys(shapes.ReadsSettings.plurals, True),
    shapes.Scales: 2,
    shapes.Ticks: DONE,
    shapes.NeverExits: DONE,
    shapes.HasHook: [],
}


@pytest.fixture
def start(install, replica):
    """The operators' own Deployments count when Scales' shares are cut, so no name is random."""
    return lambda program: install(program, replica, namespace=program.__name__.lower())


async def test_nine_shapes(start):
    """They mostly wait for Pods, so they run side by side."""
    async with asyncio.TaskGroup() as tasks:
        for program, expected in OUTCOMES.items():
            tasks.create_task(has_the_same_outcome(start, program, expected))
        tasks.create_task(a_cluster_wide_count_is_refused_and_would_be_wrong(start))
        tasks.create_task(a_webhook_is_refused_and_would_allow_too_much(start))
        tasks.create_task(a_root_is_refused_and_would_never_finish(start))


async def shard(operator, **wishes):
    """Return once three members share the Things."""
    await operator.enable(**wishes)
    await operator.scale(3)
    await eventually(lambda: [bool(each.things) for each in operator.working], equals=[True] * 3)


async def has_the_same_outcome(start, program, expected):
    operator, everywhere = await start(program), [expected] * len(TENANTS)
    assert len(await operator.finish_work("unsharded")) == 1
    await eventually(lambda: operator.outcome("unsharded"), equals=everywhere)

    await shard(operator)
    assert len(await operator.finish_work("sharded")) == 3, program
    await eventually(lambda: operator.outcome("sharded"), equals=everywhere)
    assert await operator.outcome("unsharded") == everywhere, program
    assert operator.overlaps == set(), program
    assert 423 not in operator.refusals, program


async def a_cluster_wide_count_is_refused_and_would_be_wrong(start):
    operator = await start(shapes.Counts)
    await operator.finish_work("unsharded")
    await eventually(lambda: operator.outcome("unsharded"), equals=[True] * len(TENANTS))
    with pytest.raises(SetupError, match=r"(?s)own types: tallys.*add --accept cluster-scoped$"):
        await operator.enable()

    await shard(operator, accepted=[Reason.CLUSTER_SCOPED])
    await eventually(lambda: all(each.counted for each in operator.working))
    assert not any(await operator.outcome("unsharded"))


async def a_webhook_is_refused_and_would_allow_too_much(start):
    operator = await start(shapes.Judges)
    await operator.finish_work("unsharded")
    await eventually(lambda: operator.outcome("unsharded"), equals=[{False}] * len(TENANTS))
    with pytest.raises(SetupError, match=r"(?s)webhooks for pods.*add --accept serves-webhooks$"):
        await operator.enable()

    await shard(operator, accepted=[Reason.SERVES_WEBHOOKS])
    await eventually(lambda: operator.outcome("unsharded"), equals=[{False, True}] * len(TENANTS))


async def a_root_is_refused_and_would_never_finish(start):
    operator = await start(shapes.AppliesElsewhere)
    await operator.finish_work("unsharded")
    with pytest.raises(SetupError, match=r"(?s)targetNamespace.*add --accept other-namespaces$"):
        await operator.enable()

    await shard(operator, accepted=[Reason.OTHER_NAMESPACES])
    await operator.give_work("sharded")
    await eventually(lambda: 423 in operator.refusals)
