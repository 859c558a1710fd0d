"""Members in Pods, made by the real Deployment and StatefulSet controllers."""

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
