"""One control plane for each test process, and proxies in front of it as real processes."""

import asyncio
import gc
from contextlib import AsyncExitStack, ExitStack

import pytest
from hypothesis import settings

from proxy.sandbox import binaries
from proxy.sandbox.cluster import Cluster
from proxy.sandbox.replica import Replica
from proxy.upstream.kubeconfig import find_context
from tests.support import objects
from tests.support.client import PREFERS_PROTOBUF, Client
from tests.support.commands import log_lines
from tests.support.forked import fork_instead
from tests.support.scripted import ScriptedServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

USERS = {
    "nobody": [],
    "reader": ["readers"],
    "Zoë 山田": ["readers"],
    "system:node:node-a": ["system:nodes"],
    "system:kube-controller-manager": [],
    "system:kube-scheduler": [],
}

CONFIG = """
apiVersion: shardwatch/v1
cache: {bookmarkInterval: 200ms, idleTimeout: 10m}
pauseRules:
  - {resources: [configmaps], label: example.com/hold, value: "yes"}
views:
  workloads:
    extends: by-namespace
    leases: [kube-system/workloads]
  replicasets:
    resources:
      replicasets.apps: {shardBy: uid}
      pods: {shardBy: owner, shareOwnerless: true}
  blue:
    resources:
      configmaps: {labelSelector: colour=blue}
      secrets: {labelSelector: colour=blue}
      "*.example.com": {labelSelector: colour=blue, paused: exclude}
      pods: {fieldSelector: spec.nodeName=blue}
"""


def pytest_collection_finish():
    gc.freeze()  # The modules and tests live to the end, and would lengthen every full collection.


def check_log(replica):
    """Whatever a test did, the proxy wrote only JSON lines, and met nothing unforeseen."""
    assert [line for line in log_lines(replica) if line["level"] == "error"] == []


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), users=USERS) as running:
        yield running


@pytest.fixture(scope="module")
def private_cluster(tmp_path_factory):
    """For a module that breaks its cluster, or runs controllers: it overrides `cluster`."""
    with Cluster(tmp_path_factory.mktemp("private"), users=USERS) as running:
        yield running


@pytest.fixture(scope="session")
def etcd_reports_progress():
    return binaries.etcd_reports_progress()


@pytest.fixture
def needs_new_etcd(etcd_reports_progress):
    if not etcd_reports_progress:
        pytest.skip("the API server does this only with etcd 3.4.31, 3.5.13 or later")


@pytest.fixture(scope="session")
def shared_replicas(cluster):
    with ExitStack() as stack:
        replicas = {
            mode: stack.enter_context(Replica(cluster, *flags, config=CONFIG))
            for mode, flags in (("json", []), ("protobuf", ["--protobuf"]))
        }
        yield replicas
    for replica in replicas.values():
        check_log(replica)


@pytest.fixture
def mode():
    return "json"


@pytest.fixture
def replica(shared_replicas, mode):
    return shared_replicas[mode]


@pytest.fixture
async def stack():
    async with AsyncExitStack() as exits:
        yield exits


@pytest.fixture
def proxy_namespace():
    """Where this test's own replicas keep their state. It exists once one has been started."""
    return objects.unique("proxy")


@pytest.fixture
def start_replica(cluster, stack, proxy_namespace):
    """Start a proxy that this test has to itself, with the chart's rights for its config.

    `server` is its way to the API server, and `kubeconfig` gives it another identity. Other
    keywords are sections of its config.
    """

    async def start(*flags, kubeconfig=None, server="", **sections):
        if kubeconfig:
            context = find_context(kubeconfig, None)
            if context.user.token == cluster.tokens["shardwatch"]:
                # That user's rights do not follow the config, so only its server is taken.
                kubeconfig, server = None, context.cluster.server
        sections["cache"] = {"bookmarkInterval": "200ms"} | sections.get("cache", {})
        config = str({"apiVersion": "shardwatch/v1"} | sections)
        options = {"kubeconfig": kubeconfig, "server": server, "namespace": proxy_namespace}
        replica = await asyncio.to_thread(Replica, cluster, *flags, config=config, **options)
        fork_instead(replica.process)
        stack.callback(check_log, replica)
        stack.push(replica)
        await asyncio.to_thread(replica.process.start)
        return replica

    return start


@pytest.fixture
async def scripted(cluster, stack):
    """A way to the API server that misbehaves on request: `start_replica(server=scripted.url)`."""
    return await stack.enter_async_context(ScriptedServer(cluster))


@pytest.fixture
def connect(cluster, stack, mode):
    """Make a client of the cluster or a replica, as a sandbox user or with a token."""

    def client(server, user="admin", *, prefix="", **options):
        token = cluster.tokens.get(user, user)
        made = Client(server.url + prefix, cluster.ca_file, token, **options)
        if mode == "protobuf":
            made.accept = PREFERS_PROTOBUF
        stack.push_async_exit(made)
        return made

    return client


@pytest.fixture
async def direct(cluster, connect):
    return connect(cluster)


@pytest.fixture
async def proxied(replica, connect):
    return connect(replica)


@pytest.fixture
def metric(direct):
    return direct.replica_metric


@pytest.fixture(scope="session")
def last_namespace():
    """For each cluster, the namespace of the test that used it last."""
    return {}


@pytest.fixture
async def namespace(cluster, direct, last_namespace):
    """The last test's Pods and ConfigMaps are deleted first, so that those types stay small.

    Otherwise the route of a watch of one namespace would depend on which tests ran before.
    """
    if used := last_namespace.get(cluster):
        for things in (objects.pods, objects.config_maps):
            await direct.delete(things(direct, used).path)
    name = last_namespace[cluster] = objects.unique("test")
    await direct.create_namespace(name)
    return name


@pytest.fixture
def pods(direct, namespace):
    return objects.pods(direct, namespace)


@pytest.fixture
def config_maps(direct, namespace):
    return objects.config_maps(direct, namespace)


@pytest.fixture
async def widgets(direct, namespace):
    return await objects.widgets(direct, namespace)


@pytest.fixture
async def fresh_type(direct, namespace):
    """A custom resource that no other test uses, so that its requests can be counted."""
    return await objects.define(
        direct, objects.unique("X").replace("-", ""), "example.com", namespace
    )
