"""Members behind several replicas of the proxy, any of which may go at any moment."""

import signal

import psutil
import pytest

from proxy.certificates import issue
from tests.support import objects
from tests.support.waiting import eventually

BY_NAME = {"configmaps": {"shardBy": "name"}}


async def succeeded(stage, old):
    async def another():
        holder = (await stage.state_lease())["spec"]["holderIdentity"]
        return holder and await stage.coordinator() is not old

    await eventually(another)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "upgraded"])
async def test_a_new_coordinator_moves_nothing_and_no_member_notices(stage, config_maps, how):
    await stage.fill(config_maps, 8)
    await stage.start(BY_NAME, replicas=2)
    members = [stage.join(name, config_maps) for name in "ab"]
    await stage.divided_among(*members)
    before = (await stage.ring()).target
    psutil.Process((old := await stage.coordinator()).process.pid).send_signal(how)
    await eventually(lambda: not old.process.running)
    for member in members:  # A Service stops sending requests to a replica that has gone.
        member.forget(old)
    await succeeded(stage, old)
    await stage.check_fence(*members)
    for member in members:
        [informer] = member.informers
        await eventually(lambda i=informer: set(i.told("MODIFIED")), equals=member.keys)
        assert (informer.lists, informer.told("DELETED"), member.exited) == (1, [], False)
    assert (await stage.ring()).target == before


@pytest.mark.usefixtures("needs_new_etcd")
async def test_a_coordinator_that_freezes_in_a_handover_does_nothing_when_it_thaws(
    stage, config_maps
):
    await stage.fill(config_maps, 12)
    await stage.start(BY_NAME, replicas=2, leases=False, handover="live", timeout="20s")
    await stage.divided_among(first := stage.join("first", config_maps))
    old = await stage.coordinator()
    second = stage.join("second", config_maps)
    for member in (first, second):
        member.forget(old)
    await first.informers[0].watch.close()  # A connection to a frozen replica would just hang.

    async def moving():
        return (await stage.ring()).members["first"].in_handover

    await eventually(moving)
    (process := psutil.Process(old.process.pid)).suspend()
    await succeeded(stage, old)
    await stage.divided_among(first, second)
    process.resume()
    for member, clients in ((first, stage.clients("first")), (second, stage.clients("second"))):
        member.clients[:] = [each for each in clients if each.url.startswith(old.url)]
    await stage.check_fence(first, second)


async def test_a_client_certificate_keeps_its_own_rights_on_the_way_to_the_coordinator(
    stage, config_maps, cluster, connect, direct, tmp_path
):
    await stage.fill(config_maps, 4)
    await stage.start(BY_NAME, "--client-certs", replicas=2)
    await stage.divided_among(member := stage.join("a", config_maps))
    await objects.grant(direct, user := objects.unique("user"), (["list"], ["configmaps"]))
    coordinator = await stage.coordinator()
    [other] = [each for each in stage.replicas if each is not coordinator]
    certificate = issue(user, issuer=cluster.authority).write(tmp_path)
    client = connect(other, "", prefix="/views/v/members/a", certificate=certificate)
    listed = await client.ask(config_maps.everywhere)
    assert (len(listed.names), listed.reason) == (len(member.keys), "coordinator")
    path = f"{stage.items[0][0].path}/configmaps-0"
    assert f'User "{user}"' in (await client.ask(path, method="PATCH", body={})).message
    forged = {"Shardwatch-Passed": "WyJhZG1pbiIsWyJzeXN0ZW06bWFzdGVycyJdXQ== 00"}
    assert (await connect(coordinator, "").ask("/api/v1/secrets", headers=forged)).status == 503


async def test_a_proxy_that_may_not_keep_state_refuses_members_and_says_why(
    stage, cluster, direct, config_maps, namespace, start_replica, connect
):
    user, token = await objects.service_account(direct, namespace)
    reviews = {"apiGroups": ["authentication.k8s.io", "authorization.k8s.io"]}
    await objects.grant(direct, user, (["create"], ["*"], reviews))
    view = {"extends": "by-uid", "leases": [f"{namespace}/leader"]}
    replica = await start_replica(
        kubeconfig=cluster.kubeconfig({"token": token}), views={"v": view}
    )
    refused = await connect(replica, prefix="/views/v/members/a").ask(config_maps.path)
    assert (refused.status, "shardwatch-members-v" in refused.message) == (503, True)
