"""The recipes in docs/recipes.md whose programs can be installed, with the real programs."""

import re
import sys
from pathlib import Path

import pytest
import yaml

from hashring import hash_uid, shard_index
from proxy.sandbox.api import in_parallel
from proxy.sandbox.binaries import installed
from proxy.sandbox.process import Process, answers, free_port
from tests.support import objects
from tests.support.client import name
from tests.support.commands import read_until, start, stop
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]


@pytest.fixture
def shards_of_recipe(kubeconfig_for, tmp_path):
    """Make two shards' kubeconfigs, with the flags that the manual gives under a heading."""

    async def write(heading):
        recipe = (ROOT / "docs/recipes.md").read_text().split(f"\n## {heading}\n")[1]
        flags = re.search(r"--resource '(.*?)' --filter \"(.*?)\"", recipe)
        resources, files = flags[1], []
        for index in range(2):
            wanted = flags[2].replace("$i", str(index))
            written = await kubeconfig_for(f"--resource={resources}", f"--filter={wanted}")
            files.append(written.rename(tmp_path / f"shard-{index}"))
        return files

    return write


async def test_a_python_operator_on_a_custom_resource(shards_of_recipe, direct, namespace, stack):
    await direct.create(
        objects.CRDS, yaml.safe_load((ROOT / "examples/shout-crd.yaml").read_text())
    )
    shouts = await objects.define(direct, "Shout", "example.com", namespace)

    async def create(number):
        return await shouts.create(f"s{number}", spec={"text": "hi"})

    async def statuses():
        return {each.get("status", {}).get("loud") for each in await shouts.items()}

    created = await in_parallel(create, range(8))
    operator = sys.executable, ROOT / "examples/sharded_operator.py"
    shards = []
    for kubeconfig in await shards_of_recipe("A Python operator"):
        shards.append(await start(*operator, env={"KUBECONFIG": kubeconfig}))
        stack.push_async_callback(stop, shards[-1])
    await eventually(statuses, equals={"HI"})
    created += await in_parallel(create, range(8, 16))
    await eventually(statuses, equals={"HI"})
    for index, shard in enumerate(shards):
        mine = [name(o) for o in created if shard_index(hash_uid(o["metadata"]["uid"]), 2) == index]
        reported = [(await read_until(shard, "\n")).strip().partition("/")[2] for _ in mine]
        assert sorted(reported) == sorted(mine)


@pytest.fixture
def start_prometheus(direct, namespace, stack, tmp_path):
    """Start Prometheus, and return a function that lists the Pods among its targets."""
    # Not from PATH: Debian builds Prometheus without its Kubernetes service discovery.
    program = installed("prometheus", "prometheus>=2.34") / "prometheus"

    def launch(kubeconfig):
        address = f"127.0.0.1:{(port := free_port())}"
        job = {
            "job_name": "services",
            "kubernetes_sd_configs": [{"role": "endpoints", "kubeconfig_file": str(kubeconfig)}],
            "relabel_configs": [
                {
                    "source_labels": ["__meta_kubernetes_service_label_test"],
                    "regex": namespace,
                    "action": "keep",
                },
                {"source_labels": ["__meta_kubernetes_pod_name"], "target_label": "pod"},
                # The Pods' addresses are made up, so Prometheus scrapes itself in their place.
                {"target_label": "__address__", "replacement": address},
            ],
        }
        (config := tmp_path / f"{port}.yaml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
        flags = (
            f"--config.file={config}",
            f"--storage.tsdb.path={tmp_path}/{port}",
            f"--web.listen-address={address}",
        )
        process = Process(
            [program, *flags], tmp_path / f"{port}.log", ready=lambda: answers(port, "/-/ready")
        )
        stack.callback(process.kill)
        process.start()

        async def pods():
            async with direct.session.get(f"http://{address}/api/v1/targets") as reply:
                targets = (await reply.json())["data"]["activeTargets"]
            return [each["labels"].get("pod", "") for each in targets]

        return pods

    return launch


@pytest.mark.e2e
async def test_prometheus_finds_each_target_once(
    shards_of_recipe, start_prometheus, direct, namespace
):
    namespaces = [await objects.namespace_in_shard(direct, index % 2, 2) for index in range(4)]
    apps = [f"app-{number:02}" for number in range(40)]

    async def deploy(app):
        where = namespaces[apps.index(app) % 4]
        path, metadata = f"/api/v1/namespaces/{where}", {"name": app, "labels": {"test": namespace}}
        await objects.pods(direct, where).create(app)
        spec = {"clusterIP": "None", "ports": [{"port": 80}]}
        await direct.create(f"{path}/services", {"metadata": metadata, "spec": spec})
        pod = {"ip": "192.0.2.1", "targetRef": {"kind": "Pod", "namespace": where, "name": app}}
        subset = {"addresses": [pod], "ports": [{"port": 80}]}
        await direct.create(f"{path}/endpoints", {"metadata": {"name": app}, "subsets": [subset]})

    await in_parallel(deploy, apps[:20])
    servers = [start_prometheus(each) for each in await shards_of_recipe("Prometheus")]

    async def found():
        return sorted([sorted(await pods()) for pods in servers])

    await eventually(found, equals=[apps[0:20:2], apps[1:20:2]])
    await in_parallel(deploy, apps[20:])
    await eventually(found, equals=[apps[0::2], apps[1::2]])
