"""Real kube-controller-managers as members, while they and the proxies come and go."""

import pytest

from tests.members.real.managers import MANAGER, manager_command
from tests.members.real.service import VIEW
from tests.members.real.workloads import Churn

pytestmark = pytest.mark.usefixtures("needs_new_etcd")


@pytest.mark.parametrize(
    ("handover", "mode", "streaming"),
    [("live", "json", True), ("restart", "protobuf", False)],
    ids=["live, JSON, streaming lists", "restart, protobuf, LISTs"],
)
async def test_the_pods_are_exact_while_members_and_proxies_come_and_go(
    handover, mode, streaming, cluster, direct, stack, namespace, service, kubelet
):
    lease = f"{namespace}/leader"
    members = {"handover": handover, "delay": "3s"}
    view = {"extends": "by-namespace", "leases": [lease], "members": members}
    await service.start(view, *["--protobuf"] * (mode == "protobuf"))
    await service.apply_role(f"--user=system:{MANAGER}")
    managers = []
    churn = Churn(direct, stack, lambda tenant: service.unanswered_creates(tenant, managers))
    await churn.add_namespaces(6)
    await churn.start()

    def join(name):
        server = f"{service.url}/views/{VIEW}/members/{name}"
        kubeconfig = cluster.kubeconfig(f"system:{MANAGER}", server=server)
        controllers = "deployment,replicaset,job,endpointslice"
        command = manager_command(
            cluster, kubeconfig, lease, controllers, mode=mode, streaming=streaming
        )
        managers.append(kubelet.run(name, [*command, "--use-service-account-credentials"]))
        return managers[-1]

    a, b = join("a"), join("b")
    await service.divided_among(a, b)
    await churn.goes_on()

    await service.planned_for(c := join("c"))
    await service.crash_coordinator()
    await service.divided_among(a, b, c)
    assert (max(a.restarts, b.restarts), c.restarts) == (handover == "restart", 0)
    await churn.goes_on()

    # A member thaws, with its caches and queues, after its ranges have gone to others.
    await churn.next_pod()
    a.freeze()
    restarts = a.restarts
    await service.divided_among(b, c)
    await churn.goes_on()
    a.thaw()

    await churn.next_pod()
    b.lose_node()
    await churn.next_pod()
    service.kill(await service.bystander())
    await service.divided_among(a, c)
    assert a.restarts > restarts or handover == "live"  # There it may renew its Lease in time.
    await churn.finish()
