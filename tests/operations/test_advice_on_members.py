"""`advise` and `status --check`, on members that carry their view in their Pods."""

import pytest

from proxy.sandbox.kubelet import workload_controllers
from tests.members.stage import Stage
from tests.operations.test_advice import advise, harm, objections
from tests.support import objects


@pytest.mark.e2e
async def test_a_handover_is_no_harm_and_a_write_into_another_share_is(
    cluster, direct, start_replica, stack, namespace
):
    controllers = workload_controllers(cluster)
    stack.callback(controllers.kill)
    controllers.start()
    stage = await stack.enter_async_context(Stage(cluster, direct, start_replica, stack, namespace))
    view = {key: stage.view[key] for key in ("resources", "leases")}
    await stage.start(replicas=2, views={})
    await stage.deploy_carrying(1, view)
    await stage.divided_among(1)
    await stage.scale(2)
    asked = stage.view_name, *stage.replicas
    assert objections(await advise(*asked)) == await harm(*asked) == []

    one, other = stage.workers
    elsewhere = objects.config_maps(direct, min(other.cache)[0])
    assert (await one.api.ask(elsewhere.path, method="POST", body={})).status == 423
    assert await harm(*asked) == ["outside-range"]
    for member in (one, other):
        await member.api.get(objects.config_maps(direct, namespace).path)
    assert await harm(*asked) == ["hidden-namespace", "outside-range"]
    assert objections(await advise(*asked)) == [
        ("hidden-namespace", "configmaps"),
        ("outside-range", "configmaps"),
    ]
