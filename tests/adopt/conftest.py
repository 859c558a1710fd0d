"""A cluster with the chart's objects, a proxy with its account, and the workload controllers."""

import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from proxy.sandbox.binaries import installed
from proxy.sandbox.cluster import Cluster
from proxy.sandbox.kubelet import Kubelet, workload_controllers
from proxy.sandbox.replica import Replica
from tests.adopt.installed import TENANTS, Installed
from tests.conftest import USERS, check_log
from tests.support.commands import kubectl_for
from tests.support.objects import unique

CHART = Path(__file__).parents[2] / "deploy/shardwatch"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    helm = shutil.which("helm") or installed("helm", "kubernetes-helm") / "helm"
    with Cluster(tmp_path_factory.mktemp("adopt"), users=USERS) as running:
        kubeconfig = running.kubeconfig()
        render = [helm, "template", "shardwatch", CHART, "--namespace=shardwatch", "--no-hooks"]
        render += ["--set=tls.existingSecret=own", f"--set-file=tls.caBundle={running.ca_file}"]
        rendered = yaml.safe_load_all(
            subprocess.check_output([*render, f"--kubeconfig={kubeconfig}"])
        )
        others = [*(("Namespace", name) for name in ("shardwatch", *TENANTS)), ("Node", "sandbox")]
        manifests = [
            *({"apiVersion": "v1", "kind": kind, "metadata": {"name": n}} for kind, n in others),
            *(each for each in rendered if each and each["kind"] != "Deployment"),
        ]
        create = [*kubectl_for(running, kubeconfig), "create", "--validate=false", "--filename=-"]
        subprocess.check_output(create, input=yaml.safe_dump_all(manifests), text=True)
        yield running


@pytest.fixture(scope="module")
def replica(cluster):
    """The proxy, and with it the controllers that make Pods."""
    _, token = cluster.service_account("shardwatch", "shardwatch")
    with ExitStack() as stack:
        controllers = workload_controllers(cluster, "endpointslice,garbagecollector")
        stack.callback(controllers.kill)
        controllers.start()
        kubeconfig = cluster.kubeconfig({"token": token})
        yield (running := stack.enter_context(Replica(cluster, kubeconfig=kubeconfig)))
    check_log(running)


@pytest.fixture
def install(cluster, direct, stack):
    """Apply an operator's manifests. Its Pods run only if a proxy is given."""

    async def start(program, replica=None, *, namespace=None, **options):
        await direct.create_namespace(namespace := namespace or unique("operator"))
        made = Installed(cluster, direct, namespace, program, replica)
        if replica:
            await stack.enter_async_context(Kubelet(direct, namespace, made.run_container))
            stack.callback(made.may_stop.set)
        await made.apply(**options)
        return made

    return start
