"""`shardwatch advise`, on a real kube-controller-manager and kube-scheduler."""

import pytest
import yaml

from tests.operations.test_advice import advise, objections
from tests.support import objects
from tests.support.commands import log_lines, shardwatch
from tests.support.controllers import start_component
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e

MANAGER = "kube-controller-manager"
NO_ELECTION = "--leader-elect=false"


@pytest.fixture(scope="module")
def cluster(private_cluster):
    return private_cluster


@pytest.fixture
async def replica(start_replica):
    return await start_replica(views={"trial": {}})


@pytest.fixture
def start(stack, cluster, replica):
    def component(program, prefix, *flags):
        return start_component(stack, cluster, program, f"{replica.url}/views/{prefix}", *flags)

    return component


async def deploy(direct, namespace):
    async def made():
        return len(await objects.pods(direct, namespace).items())

    await objects.workloads(direct, "deployments", namespace).create("web", spec={"replicas": 2})
    await eventually(made, equals=2)


async def test_deployment_and_replicaset_pass_and_one_replica_gets_a_view(
    start, replica, direct, namespace
):
    workloads = "--controllers=deployment,replicaset"
    alone = start(MANAGER, "trial", workloads)
    await deploy(direct, namespace)
    printed = (await shardwatch("advise", "--view=trial", replica.metrics_url)).ok
    proposed = yaml.safe_load(printed[printed.index("apiVersion") :])["views"]
    to_fill_in = {
        "leases": ["NAMESPACE/NAME"],
        "users": ["system:serviceaccount:NAMESPACE:ACCOUNT"],
    }
    shared = {"*": {"sharedNamespaces": ["NAMESPACE"]}}
    shared["leases.coordination.k8s.io"] = {"shardBy": "namespace"}
    assert proposed == {"trial": {"extends": "by-namespace", "resources": shared, **to_fill_in}}
    assert f"kube-system/{MANAGER}" in {line.get("name") for line in log_lines(replica)}
    alone.kill()

    for index in range(2):
        start(MANAGER, f"by-namespace/shards/{index}-of-2", workloads, NO_ELECTION)
    for index in range(2):
        await deploy(direct, await objects.namespace_in_shard(direct, index, 2))
    advice = await advise("by-namespace", replica)
    assert (advice["clients"], objections(advice)) == (["0-of-2", "1-of-2"], [])
    watched = {each["resource"]: each["writes"] for each in advice["types"] if each["watched"]}
    assert watched.keys() == {"deployments.apps", "replicasets.apps", "pods"}
    assert "create" in watched["pods"]


async def test_the_garbage_collector_and_the_scheduler_do_not(start, replica, direct):
    start(MANAGER, "by-namespace/shards/0-of-2", "--controllers=garbagecollector", NO_ELECTION)
    start("kube-scheduler", "trial", NO_ELECTION)

    async def watches(view, *resources):
        reply = await direct.session.get(f"{replica.metrics_url}/advicez", params={"view": view})
        types = (await reply.json())["types"]
        return len(types) if types.keys() >= set(resources) else 0

    async def started():
        scheduling = await watches("trial", "pods", "nodes", "csinodes.storage.k8s.io")
        return scheduling and await watches("by-namespace") > 45

    await eventually(started)
    collector = await advise("by-namespace", replica)
    assert objections(collector) == [("whole-cluster", "*")]
    scheduler = await advise("trial", replica)
    assert (objections(scheduler), scheduler["proposal"]) == ([("node-decisions", "pods")], None)
