"""Real clients with no kubeconfig, in a Pod that `shardwatch inject` has pointed at the proxy."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from proxy.sandbox.binaries import installed
from proxy.sandbox.replica import Replica
from proxy.sandbox.rights import Right
from tests.clients.pod import in_pod
from tests.operations.in_process import shardwatch_here
from tests.support import objects
from tests.support.client import STREAMING_LIST
from tests.support.commands import read_until, run, start, stop

pytestmark = pytest.mark.e2e

NAMESPACE = "in-a-pod"
CONFIG = f"""
apiVersion: shardwatch/v1
views:
  blue:
    users: ["system:serviceaccount:{NAMESPACE}:operator"]
    resources: {{configmaps: {{labelSelector: colour=blue}}}}
"""
POD = f"""
apiVersion: v1
kind: Pod
metadata: {{name: operator, namespace: {NAMESPACE}}}
spec:
  serviceAccountName: operator
  containers: [{{name: operator, image: operator}}]
"""
PYTHON = f"""
import kubernetes
kubernetes.config.load_incluster_config()
for each in kubernetes.client.CoreV1Api().list_namespaced_config_map("{NAMESPACE}").items:
    print(each.metadata.name)
"""
NODE = f"""
import * as k8s from "@kubernetes/client-node";
const config = new k8s.KubeConfig();
config.loadFromDefault();
const api = config.makeApiClient(k8s.CoreV1Api);
for (const each of (await api.listNamespacedConfigMap({{namespace: "{NAMESPACE}"}})).items)
  console.log(each.metadata.name);
"""
NODE_STREAMING = f"""
import * as k8s from "@kubernetes/client-node";
const config = new k8s.KubeConfig();
config.loadFromDefault();
const streamingList = {json.dumps(STREAMING_LIST | {"resourceVersion": "0"})};
const path = "/api/v1/namespaces/{NAMESPACE}/configmaps";
const show = (type, object) => {{
  console.log(object.metadata.name ?? type);
  if (type == "BOOKMARK") process.exit(0);
}};
await new k8s.Watch(config).watch(path, streamingList, show, () => process.exit(1));
"""
KOPF = """
import kopf

@kopf.on.event("configmaps")
async def seen(name, **_):
    print(name, flush=True)
"""


@pytest.fixture(scope="module")
def replica(cluster):
    with Replica(cluster, config=CONFIG) as running:
        yield running


@pytest.fixture(scope="module")
def token(cluster):
    user, token = cluster.service_account(NAMESPACE, "operator")
    cluster.grant(user, {"": [Right("*", "*", "get list watch")]})
    return token


@pytest.fixture
async def config_maps(direct, token):
    """Through the view, only the last is there."""
    collection = objects.config_maps(direct, NAMESPACE)
    if not await collection.names():
        await collection.create("rose", {"colour": "red"})
        await collection.create("sky", {"colour": "blue"})


@pytest.fixture
async def pod(cluster, direct, replica, token, config_maps, tmp_path):
    flags = f"--server={replica.url}", f"--certificate-authority={cluster.ca_file}"
    (file := tmp_path / "pod.yaml").write_text(POD)
    printed = await shardwatch_here("inject", *flags, f"--kubeconfig={cluster.kubeconfig()}", file)
    manifest = yaml.safe_load(printed.ok)
    pods = f"/api/v1/namespaces/{NAMESPACE}/pods"
    admitted = await direct.call("POST", pods, manifest, dryRun="All", fieldValidation="Strict")
    return in_pod(admitted, token, tmp_path)


@pytest.fixture(scope="module")
def node_path():
    return f"{installed('nodejs', 'nodejs=22')}:{os.environ['PATH']}"


@pytest.fixture(scope="module")
def node_modules(node_path):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shardwatch/node"
    if not (cache / "package-lock.json").exists():
        package = "@kubernetes/client-node@1.4.0"
        command = ["npm", "install", "--ignore-scripts", "--prefix", cache, package]
        subprocess.run(command, check=True, env=os.environ | {"PATH": node_path})
    return cache


async def test_kubectl(cluster, pod):
    enter, environment = pod
    listed = await run(
        *enter, cluster.binaries / "kubectl", "get", "cm", "-o=name", env=environment
    )
    assert listed.ok == "configmap/sky\n"


async def test_the_python_client(pod):
    enter, environment = pod
    assert (await run(*enter, sys.executable, "-c", PYTHON, env=environment)).ok == "sky\n"


async def test_kopf(pod, stack, tmp_path):
    enter, environment = pod
    (tmp_path / "handlers.py").write_text(KOPF)
    kopf = (sys.executable, "-m", "kopf", "run", "--standalone", f"--namespace={NAMESPACE}")
    operator = await start(*enter, *kopf, tmp_path / "handlers.py", env=environment)
    stack.push_async_callback(stop, operator)
    assert await read_until(operator, "sky") == "sky\n"


@pytest.mark.parametrize("given", ["the Pod's own", "a kubeconfig"])
async def test_the_node_client(given, cluster, replica, pod, node_modules, node_path, tmp_path):
    enter, environment = pod
    environment["PATH"] = node_path
    if given == "a kubeconfig":
        flags = f"--server={replica.url}", f"--certificate-authority={cluster.ca_file}"
        (file := tmp_path / "kubeconfig").write_text(
            (await shardwatch_here("kubeconfig", "--in-cluster", *flags)).ok
        )
        environment["KUBECONFIG"] = file
    node = ("node", "--input-type=module", "-e", NODE)
    assert (await run(*enter, *node, env=environment, cwd=node_modules)).ok == "sky\n"


async def test_the_node_client_reads_a_gzipped_streaming_list(pod, node_modules, node_path):
    enter, environment = pod
    environment["PATH"] = node_path
    node = ("node", "--input-type=module", "-e", NODE_STREAMING)
    assert (await run(*enter, *node, env=environment, cwd=node_modules)).ok == "sky\nBOOKMARK\n"
