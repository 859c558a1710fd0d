"""Real kube-controller-managers and a kube-scheduler, changed in nothing but their kubeconfig."""

import itertools

import pytest

from proxy.kube.media import JSON, PROTOBUF
from tests.support import objects
from tests.support.commands import kubectl_for, log_lines, run, shardwatch
from tests.support.controllers import Pods, start_component
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e

MANAGER = "kube-controller-manager"
BY_OWNER = {
    "resources": {
        "replicasets.apps": {"shardBy": "uid"},
        "pods": {"shardBy": "owner", "shareOwnerless": True},
    }
}


@pytest.fixture(scope="module")
def cluster(private_cluster):
    return private_cluster


@pytest.fixture
def lease():
    return objects.unique("workloads")


@pytest.fixture
async def replica(cluster, start_replica, lease):
    views = {
        "workloads": {"extends": "by-namespace", "leases": [f"kube-system/{lease}"]},
        "replicasets": BY_OWNER,
    }
    started = await start_replica(views=views)
    role = await shardwatch(
        *("role", f"--config={started.config_file}", "--view=workloads"),
        *("--shards=2", "--shards=3", f"--user=system:{MANAGER}"),
    )
    applied = await run(*kubectl_for(cluster, cluster.kubeconfig()), "apply", "-f-", stdin=role.ok)
    assert applied.ok.count("shardwatch-leases-workloads") == 2
    return started


@pytest.fixture
def start_shard(stack, cluster, replica, lease):
    def start(shard, controllers="deployment,replicaset,job,namespace", content_type=PROTOBUF):
        return start_component(
            stack,
            cluster,
            MANAGER,
            f"{replica.url}/views/workloads/shards/{shard}",
            f"--controllers={controllers}",
            f"--kube-api-content-type={content_type}",
            f"--leader-elect-resource-name={lease}",
            "--leader-elect-lease-duration=8s",
            "--leader-elect-renew-deadline=7s",
            "--leader-elect-retry-period=500ms",
        )

    return start


@pytest.fixture
async def all_pods(direct, stack):
    return await Pods().start(direct, stack)


async def deployments_in_each_third(direct):
    namespaces = [await objects.namespace_in_shard(direct, index, 3) for index in range(3)]
    return [objects.workloads(direct, "deployments", each) for each in namespaces]


async def test_three_shards_make_and_remove_exactly_the_right_pods(
    direct, replica, start_shard, all_pods, metric
):
    leaders = [start_shard(f"{index}-of-3") for index in range(3)]
    await eventually(lambda: metric(replica, "watchers", resource="pods", route="cache"), equals=3)
    await eventually(lambda: metric(replica, "feed_ready", resource="pods", encoding="protobuf"))
    start_shard("0-of-3")
    thirds = await deployments_in_each_third(direct)

    async def change(count, made, *image, **spec):
        for deployments in thirds:
            await deployments.patch("web", spec=spec)
        for deployments in thirds:
            await all_pods.settle(deployments.namespace, count, *image)
            await eventually(
                lambda each=deployments: len(all_pods.made(each.namespace)), equals=made
            )

    for deployments in thirds:
        await deployments.create("web", spec={"replicas": 2})
    await change(2, made=2)
    await change(5, made=5, replicas=5)
    await change(3, made=5, replicas=3)
    second = {"spec": {"containers": [{"name": "main", "image": "second"}]}}
    await change(3, 8, "second", template=second)

    async def surplus_deliveries():
        sent = await metric(replica, "events_sent_total", resource="pods")
        return sent - await metric(replica, "events_received_total", resource="pods")

    # Each event goes to one shard of the three, so this stays what the first lists made it.
    surplus = await surplus_deliveries()
    await change(4, 9, "second", replicas=4)
    await eventually(surplus_deliveries, equals=surplus)

    def creates_of_pods():
        creates = [line["path"] for line in log_lines(replica) if line.get("verb") == "create"]
        return [path.split("/") for path in creates if path.endswith("/pods")]

    await eventually(lambda: len(creates_of_pods()) >= 27)
    for _, _, _, _, shard, _, _, _, namespace, _ in creates_of_pods():
        assert namespace == thirds[int(shard[0])].namespace

    leaders[0].kill()
    await direct.delete(f"/api/v1/namespaces/{thirds[1].namespace}")
    doomed = thirds.pop(1)
    await change(6, 11, "second", replicas=6)  # The first third now needs its standby.
    namespaces = objects.Collection(direct, "/api/v1", "namespaces")
    await eventually(
        lambda: namespaces.names(fieldSelector=f"metadata.name={doomed.namespace}"), equals=[]
    )
    assert await doomed.items() == await objects.pods(direct, doomed.namespace).items() == []


async def test_going_from_two_shards_to_three_makes_no_duplicate_pod(
    direct, replica, start_shard, all_pods, metric, lease
):
    old = [start_shard(f"{index}-of-2", content_type=JSON) for index in range(2)]
    await eventually(lambda: metric(replica, "watchers", resource="pods"), equals=2)
    for index in range(3):
        start_shard(f"{index}-of-3")

    def refused_shards():
        return {
            line["path"].split("/")[4] for line in log_lines(replica) if line.get("status") == 409
        }

    await eventually(lambda: refused_shards() >= {"0-of-3", "1-of-3", "2-of-3"})
    thirds = await deployments_in_each_third(direct)
    for deployments in thirds:
        await deployments.create("web", spec={"replicas": 4})
    for deployments in thirds:
        await all_pods.settle(deployments.namespace, 4)
    for shard, replicas in zip(old, (8, 12), strict=True):
        shard.kill()
        for deployments in thirds:
            await deployments.patch("web", spec={"replicas": replicas})
    for deployments in thirds:
        await all_pods.settle(deployments.namespace, 12)
    gate = await direct.get(f"{objects.leases(direct, 'kube-system').path}/{lease}")
    assert gate["spec"]["holderIdentity"] == "shardwatch/workloads/of-3"
    await eventually(
        lambda: [len(all_pods.made(each.namespace)) for each in thirds], equals=[12] * 3
    )


async def test_an_edit_of_who_owns_what_restarts_the_shards_and_makes_no_duplicate_pod(
    direct, replica, start_shard, all_pods, metric, lease
):
    def start_shards():
        return [start_shard(f"{index}-of-2", "replicaset") for index in range(2)]

    old = start_shards()
    await eventually(lambda: metric(replica, "watchers", resource="pods"), equals=2)
    namespaces = [await objects.namespace_in_shard(direct, index, 2) for index in range(2)]
    sets = [
        (objects.workloads(direct, "replicasets", namespace, app), app)
        for namespace in namespaces
        for app in "abcdef"
    ]
    for replica_sets, app in sets:
        await replica_sets.create(app, spec={"replicas": 2})
    for namespace in namespaces:
        await all_pods.settle(namespace, 12)

    view = BY_OWNER | {"leases": [f"kube-system/{lease}"]}
    replica.config_file.write_text(
        str({"apiVersion": "shardwatch/v1", "views": {"workloads": view}})
    )
    await eventually(lambda: metric(replica, "config_reloads_total", result="applied"))
    for replica_sets, app in sets:
        await replica_sets.patch(app, spec={"replicas": 4})
    await eventually(lambda: not any(shard.running for shard in old))
    start_shards()
    for namespace in namespaces:
        await all_pods.settle(namespace, 24)
    await eventually(lambda: [len(all_pods.made(each)) for each in namespaces], equals=[24, 24])
    copies = objects.leases(direct, "kube-system")
    labelled = await copies.names(labelSelector="shardwatch.io/shard=1-of-2")
    assert f"{lease}-1-of-2" in labelled, "a Lease that is written in protobuf is labelled too"


async def test_shards_and_members_lead_on_while_each_write_of_a_lease_takes_three_seconds(
    stack, cluster, direct, start_replica, scripted, lease
):
    """With client-go's usual timings, on two replicas that are then throttled as well."""
    await objects.grant(
        direct,
        f"system:{MANAGER}",
        (["*"], ["leases"], {"apiGroups": ["coordination.k8s.io"]}),
        namespace="kube-system",
    )
    views = {
        kind: {"extends": "by-namespace", "leases": [f"kube-system/{lease}-{kind}"]}
        for kind in ("shards", "members")
    }
    views["members"]["members"] = {"delay": "3s"}
    replicas = [await start_replica(server=scripted.url, views=views) for _ in range(2)]
    seats = [("shards", f"{n}-of-3") for n in range(3)] + [("members", "a"), ("members", "b")]
    managers = [
        start_component(
            *(stack, cluster, MANAGER, f"{on.url}/views/{kind}/{kind}/{seat}"),
            *("--controllers=job", f"--leader-elect-resource-name={lease}-{kind}"),
        )
        for (kind, seat), on in zip(seats, itertools.cycle(replicas))
    ]

    async def each_renews(times):
        scripted.requests.clear()
        paths = [f"/{lease}-{kind}-{seat}$" for kind, seat in seats]
        await eventually(
            lambda: (
                all(scripted.count(path, method="PUT") >= times for path in paths)
                or not all(each.running for each in managers)
            )
        )
        assert [each.running for each in managers] == [True] * len(seats)

    await each_renews(1)
    scripted.delay(3, "/leases", when=lambda request: request.method != "GET")
    await each_renews(4)
    scripted.hold(own=True, watch=False)
    await each_renews(4)
    renewals = [line for on in replicas for line in log_lines(on) if line.get("verb") == "update"]
    assert {line["status"] for line in renewals} == {200}


async def test_the_replicasets_view_is_exact_adoption_included(
    stack, cluster, direct, replica, pods, all_pods, metric
):
    apps = [f"app-{number}" for number in range(9)]
    for app in apps:
        await pods.create(f"{app}-orphan", {"app": app})
    for index in range(3):
        server = f"{replica.url}/views/replicasets/shards/{index}-of-3"
        start_component(
            stack, cluster, MANAGER, server, "--controllers=replicaset", "--leader-elect=false"
        )
    await eventually(lambda: metric(replica, "watchers", resource="pods"), equals=3)
    for app in apps:
        await objects.workloads(direct, "replicasets", pods.namespace, app).create(
            app, spec={"replicas": 3}
        )

    async def ready_replicas():
        found = await objects.workloads(direct, "replicasets", pods.namespace).items()
        return [each["status"].get("readyReplicas") for each in found]

    await eventually(ready_replicas, equals=[3] * len(apps))
    assert len(all_pods.made(pods.namespace)) == 3 * len(apps)
    assert all(pod["metadata"]["ownerReferences"] for pod in await pods.items())


@pytest.mark.parametrize("streaming", [True, False], ids=["WatchListClient", "LIST"])
async def test_the_controller_manager_and_the_scheduler_run_from_the_cache(
    streaming, stack, cluster, direct, replica, namespace, all_pods
):
    flags = ("--leader-elect=false", f"--feature-gates=WatchListClient={str(streaming).lower()}")
    start_component(
        stack, cluster, MANAGER, replica.url, "--controllers=deployment,replicaset", *flags
    )
    start_component(stack, cluster, "kube-scheduler", replica.url, *flags)
    room = {"allocatable": {"pods": "2"}, "capacity": {"pods": "2"}}
    only_these = {"spec": {"taints": [{"key": namespace, "effect": "NoSchedule"}]}, "status": room}
    await objects.nodes(direct).create(namespace, **only_these)
    template = {"spec": {"tolerations": [{"key": namespace, "operator": "Exists"}]}}
    await objects.workloads(direct, "deployments", namespace).create(
        "web", spec={"replicas": 3, "template": template}
    )

    async def placements():
        return sorted(
            pod["spec"].get("nodeName", "") for pod in await objects.pods(direct, namespace).items()
        )

    await eventually(placements, equals=["", namespace, namespace])

    def reads():
        lines = (line for line in log_lines(replica) if line.get("path") == "/api/v1/pods")
        return {(line["user"], line["verb"], line["route"]) for line in lines}

    verbs = ["watch"] if streaming else ["list", "watch"]
    users = (f"system:{MANAGER}", "system:kube-scheduler")
    await eventually(reads, equals={(user, verb, "cache") for user in users for verb in verbs})
