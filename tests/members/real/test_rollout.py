"""The controller's own Deployment is rolled out, and one of its Pods falls into a crash loop.

The members are kube-controller-managers with Pod-bound tokens and no path prefix. ReplicaSets are
divided by `uid` and Pods by `owner`.
"""

import pytest

from tests.members.real.kubelet import restarted
from tests.members.real.managers import BY_OWNER, manager_command
from tests.members.real.workloads import Churn
from tests.support import objects
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("needs_new_etcd")


@pytest.mark.parametrize(
    ("handover", "mode", "streaming"),
    [("live", "protobuf", False), ("restart", "json", True)],
    ids=["live, protobuf, LISTs", "restart, JSON, streaming lists"],
)
async def test_work_goes_on_through_a_rollout_and_a_crash_loop_and_nothing_is_left(
    handover, mode, streaming, cluster, direct, stack, namespace, service, kubelet
):
    await kubelet.make_account(
        (["get", "list", "watch", "create", "patch", "delete"], ["pods", "events"]),
        (["get", "list", "watch", "update"], ["*"], {"apiGroups": ["apps"]}),
    )
    lease = f"{namespace}/leader"
    view = {"resources": BY_OWNER, "users": [kubelet.user], "leases": [lease]}
    view["members"] = {"handover": handover, "delay": "10s"}
    await service.start(view, *["--protobuf"] * (mode == "protobuf"))
    await service.apply_role()
    churn = Churn(direct, stack)
    await churn.add_replica_sets(9)
    await churn.start()

    async def start_pod(name):
        kubeconfig = await kubelet.make_pod(name, service.url)
        options = {"mode": mode, "streaming": streaming}
        return kubelet.run(
            name, manager_command(cluster, kubeconfig, lease, "replicaset", **options)
        )

    async def stored_members():
        return set((await service.ring()).members)

    async def is_known(container):
        return container.name in await stored_members()

    old = [await start_pod(f"old-{index}") for index in range(3)]
    await service.divided_among(*old)
    await churn.goes_on()

    new = []
    for index, replaced in enumerate(old):
        new.append(await start_pod(f"new-{index}"))
        await eventually(lambda: is_known(new[-1]))
        await churn.next_pod()
        await kubelet.delete_pod(replaced)
    await service.divided_among(*new)
    await churn.goes_on()
    assert service.logged("member must restart", *old, *new) == []
    assert [each.restarts for each in old + new] == [0] * 6

    crashing, *healthy = new
    crashing.lifetime = 3
    # One crash is forgiven. After the second, it must outlive a probation, which it never does.
    await eventually(lambda: len(service.logged("member has gone", crashing)) >= 2)
    await service.divided_among(*healthy)
    changes, restarts = service.logged("ranges changed", crashing), crashing.restarts
    await churn.goes_on()
    await restarted(crashing, restarts + 1)
    assert service.logged("ranges changed", crashing) == changes
    assert max(each.restarts for each in healthy) <= (handover == "restart")
    await kubelet.delete_pod(crashing)
    await churn.finish()

    await eventually(stored_members, equals={"new-1", "new-2"})
    leases = objects.leases(direct, namespace)
    await eventually(leases.names, equals=["leader", "leader-new-1", "leader-new-2"])
