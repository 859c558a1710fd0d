"""A sharded operator with a webhook lives through Helm's upgrade, rollback and uninstall."""

import asyncio
import base64
import json
import sys
from collections import Counter

import pytest
import yaml

from proxy.certificates import issue
from proxy.kube.status import ApiError
from tests.e2e.cluster import call, say, until
from tests.e2e.conftest import TENANTS
from tests.e2e.nodes import PROGRAMS
from tests.e2e.release import CHECKOUT
from tests.support.objects import merged

PORT = 9443
GREETINGS = "/apis/example.com/v1/namespaces/{}/greetings"
LEFTOVERS = "deployments,pods,roles,rolebindings,clusterroles,clusterrolebindings"


def greeting(name):
    kind = {"apiVersion": "example.com/v1", "kind": "Greeting"}
    return kind | {"metadata": {"name": name or "nobody"}, "spec": {"name": name}}


class Caller:
    """Asks without pause to create a Greeting that the webhook must deny."""

    def __init__(self, api):
        self.answers, self._api = Counter(), api
        self.stop = api.start(self._ask()).cancel

    async def _ask(self):
        while True:
            try:
                await self._api.ask_once("POST", GREETINGS.format(TENANTS[0]), greeting(""))
                self.answers["allowed"] += 1
            except ApiError as error:
                self.answers["denied" if "denied the request" in error.message else "failed"] += 1
            await asyncio.sleep(0.1)


@pytest.fixture
def chart(kube, image, namespace, tmp_path):
    """The example's manifests and a webhook, with the values `replicas` and `version`."""
    certificate, key = issue("greeter", hosts=[f"greeter.{namespace}.svc"]).to_pem()
    rendered = kube("kustomize", CHECKOUT / "examples/greeter").replace("IMAGE", image)
    documents = yaml.safe_load_all(rendered.replace("operators", namespace))
    objects = {each["kind"]: each for each in documents if each["kind"] != "Namespace"}
    objects["ConfigMap"]["data"] |= {
        "main.py": (PROGRAMS / "greeter_with_webhook.py").read_text(),
        "key-pair.pem": (certificate + key).decode(),
    }
    versioned = {"metadata": {"labels": {"version": "VERSION"}}}
    spec = merged(objects["Deployment"]["spec"], {"replicas": "REPLICAS", "template": versioned})
    spec["template"]["spec"]["containers"][0] |= {
        "command": ["python", "/program/main.py"],
        "readinessProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 1},
        "lifecycle": {"preStop": {"sleep": {"seconds": 2}}},  # Until the Service has dropped it.
    }
    objects["Deployment"]["spec"] = spec
    named = {"name": "greeter", "namespace": namespace}
    rule = {"apiGroups": ["example.com"], "apiVersions": ["v1"], "resources": ["greetings"]}
    webhook = {
        "name": "greetings.example.com",
        "clientConfig": {"service": named, "caBundle": base64.b64encode(certificate).decode()},
        "rules": [rule | {"operations": ["CREATE"]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    service = {"selector": {"app": "greeter"}, "ports": [{"port": 443, "targetPort": PORT}]}
    manifests = [
        *objects.values(),
        {"apiVersion": "v1", "kind": "Service", "metadata": named, "spec": service},
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "greeter"},
            "webhooks": [webhook],
        },
    ]
    text = "\n---\n".join(map(json.dumps, manifests))
    text = text.replace('"REPLICAS"', "{{ .Values.replicas }}")
    text = text.replace('"VERSION"', "{{ quote .Values.version }}")
    (templates := tmp_path / "greeter/templates").mkdir(parents=True)
    (templates / "all.yaml").write_text(text)
    (templates.parent / "Chart.yaml").write_text("{apiVersion: v2, name: greeter, version: 1.0.0}")
    return templates.parent


@pytest.fixture
def helm(release):
    yield release.helm
    release.helm("uninstall", "greeter", "--ignore-not-found")


def test_helm_upgrades_rolls_back_and_uninstalls(kube, api, namespace, chart, helm):
    def shardwatch(command, *flags):
        workload = "deployment/greeter", f"-n{namespace}"
        say(call(sys.executable, "-m", "proxy", command, *workload, *flags))

    def members_share_the_work(count, version):
        def every_pod_has_answered():
            pods = kube.json("get", "pods", f"-n{namespace}")["items"]
            versions = [pod["metadata"]["labels"]["version"] for pod in pods]
            greetings = kube.json("get", "greetings", "--all-namespaces")["items"]
            answerers = {each.get("status", {}).get("by") for each in greetings}
            names = {pod["metadata"]["name"] for pod in pods}
            return versions == [version] * count and answerers == names

        until(every_pod_has_answered)

    def leftovers():
        names = kube("get", LEFTOVERS, "--all-namespaces", "--output=name").split()
        return [name for name in names if "greeter" in name]

    helm("install", "greeter", chart, "--set=replicas=2,version=old", "--wait")
    for tenant in TENANTS:
        api.wait(api.ask("POST", GREETINGS.format(tenant), greeting("someone")))
    caller = Caller(api)

    shardwatch("enable", "--accept=serves-webhooks")
    members_share_the_work(2, "old")
    helm("upgrade", "greeter", chart, "--set=replicas=3,version=new")
    members_share_the_work(3, "new")
    helm("rollback", "greeter")
    members_share_the_work(2, "old")
    caller.stop()
    say(caller.answers)
    assert caller.answers["denied"] and not caller.answers["allowed"]

    helm("uninstall", "greeter")
    until(lambda: all("/shardwatch:" in name for name in leftovers()))  # Only `enable`'s RBAC.
    shardwatch("disable")
    assert leftovers() == []
