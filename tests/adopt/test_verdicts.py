"""What `enable` makes of an operator's manifests. No Pod runs here."""

import json
import re

import pytest
import yaml

from proxy.adopt.conditions import members_work
from proxy.adopt.own_types import read_own_types
from proxy.adopt.rights import read_rights
from proxy.adopt.rules import read_view_file
from proxy.adopt.workload import Workload, view_of
from proxy.kube.status import SetupError
from proxy.refusals import Reason
from tests.adopt import shapes
from tests.adopt.installed import LABELS
from tests.adopt.operator import Operator
from tests.support import objects
from tests.support.commands import kubectl_for, run

TEXT = {"type": "string"}
ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def having(**properties):
    return {"type": "object", "properties": properties}


def with_container(**settings):
    return {"pod": {"containers": [objects.CONTAINERS[0] | settings]}}


async def reasons(operator, **wishes):
    try:
        await operator.propose(**wishes)
    except SetupError as refusal:
        return re.findall(r"--accept (\S+)", str(refusal)) or str(refusal)
    return []


async def view(operator, **wishes):
    return json.loads(view_of((await operator.propose(**wishes)).manifests[-1]))


async def add_pod(operator, name, labels=LABELS, **parts):
    pods = objects.pods(operator.direct, operator.namespace)
    pod = await pods.create(name, labels, **parts)
    await pods.set_status(name, phase="Running")
    return pod


async def add_lease(operator, name, holder, namespace=""):
    leases = objects.leases(operator.direct, namespace or operator.namespace)
    await leases.create(name, spec={"holderIdentity": holder})


AFFINITY = {"type": "array", "items": having(topologyKey=TEXT, namespaceSelector=ANYTHING)}
POD_TEMPLATE = having(
    metadata=having(namespace=TEXT),
    spec=having(shareProcessNamespace={"type": "boolean"}, podAffinity=AFFINITY),
)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"rules": [(["patch"], "", "nodes")]}, ["cluster-scoped"]),
        ({"rules": [(["update"], "", "*/status")]}, ["cluster-scoped"]),
        (
            {"rules": [(["create"], "", "pods/eviction"), (["watch"], "", "nodes")]},
            ["cluster-scoped"],
        ),
        ({"rules": [(["delete"], "", "pods"), (["watch"], "", "nodes")]}, []),
        ({"rules": [(["create"], "", "pods/eviction")]}, []),
        ({"rules": [(["create"], "*", "*")]}, ["cluster-scoped", "writes-anything"]),
        ({"rules": [(["get", "list", "watch"], "*", "*")]}, []),
        ({"rules": [(["update"], "networking.k8s.io", "ingresses/status")]}, ["cluster-scoped"]),
        ({"rules": [(["create", "update"], "networking.k8s.io", "ingresses")]}, []),
        ({"properties": {"allowCrossNamespaceImport": {"type": "boolean"}}}, ["other-namespaces"]),
        ({"properties": {"ruleNamespaceSelector": ANYTHING}}, ["other-namespaces"]),
        ({"properties": {"secretRef": having(namespace=TEXT)}}, ["other-namespaces"]),
        (
            {"properties": {"to": {"type": "array", "items": having(namespace=TEXT)}}},
            ["other-namespaces"],
        ),
        ({"properties": {"template": POD_TEMPLATE}}, []),
        (with_container(args=["--istio-namespace", "kube-system"]), ["other-namespaces"]),
        (
            with_container(env=[{"name": "WATCH_NAMESPACES", "value": "a,default"}]),
            ["other-namespaces"],
        ),
        (with_container(args=["--metrics-namespace=shop", "--namespaced=false"]), []),
    ],
    ids=str,
)
async def test_rights_schemas_and_settings(install, options, expected):
    assert await reasons(await install(Operator, **options)) == expected


async def test_own_types_are_watched_everywhere_and_have_their_status_written(install):
    operator = await install(Operator, pod={"serviceAccountName": "other"})
    watching, writing = (["watch"], "{group}", "things"), (["update"], "{group}", "*")
    user = f"system:serviceaccount:{operator.namespace}:other"
    await operator.grant(user, watching, writing, namespace=operator.namespace)
    assert await reasons(operator) == ["no-own-type"]
    await operator.grant(user, watching, (["update"], "{group}", "things"))
    assert await reasons(operator) == ["no-own-type"]
    await operator.grant(f"system:serviceaccounts:{operator.namespace}", writing, kind="Group")
    assert await reasons(operator) == []


async def test_objects_are_evidence_too(install):
    operator = await install(Operator)
    beside = {"metadata": {"namespace": "tenant-0"}}
    await operator.things.within("tenant-0").create("a", spec={"resources": [beside]})
    await operator.things.within("tenant-0").set_status("a", secret={"namespace": "tenant-0"})
    assert await reasons(operator) == []
    await operator.things.within("tenant-1").create("b", spec={"resources": [beside]})
    await operator.things.within(operator.namespace).create("c")
    assert await reasons(operator) == ["other-namespaces", "own-namespace"]
    assert await reasons(operator, accepted=[Reason.OTHER_NAMESPACES]) == ["own-namespace"]
    assert await reasons(operator, accepted=list(Reason)) == []


async def test_only_ports_for_metrics_and_probes_pass(install):
    operator = await install(
        Operator, **with_container(ports=[{"name": "healthz", "containerPort": 1}])
    )
    services = operator.here("/api/v1", "services")
    for name, port, passes in [
        ("a", {"name": "http-metrics"}, True),
        ("b", {"targetPort": 1}, True),
        ("operator-metrics-service", {"name": "https"}, True),
        ("d", {"name": "metricsservice"}, False),
        ("operator-metrics", {"name": "grpc"}, False),
        ("prometheus-operator", {"name": "http"}, False),
    ]:
        await operator.add_service(name, {"port": 80} | port)
        assert await reasons(operator) == ([] if passes else ["serves-requests"]), name
        await services.patch(name, spec={"selector": {"app": "another"}})


@pytest.mark.parametrize("label", ["pod-template-hash", "role"])
async def test_a_service_that_selects_by_a_label_of_the_running_pod_is_seen(install, label):
    operator = await install(Operator)
    await operator.add_service("api", {"port": 80}, selector=LABELS | {label: "a"})
    assert await reasons(operator) == ["serves-requests"] * (label == "pod-template-hash")
    await add_pod(operator, "one", LABELS | {label: "b"})
    assert await reasons(operator) == []
    await add_pod(operator, "other", LABELS | {label: "a"})
    assert await reasons(operator) == ["serves-requests"]


@pytest.mark.parametrize("mode", ["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany"])
async def test_a_claim_that_not_all_pods_can_mount(install, mode):
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    operator = await install(Operator, pod={"volumes": [volume]})
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
    await operator.here("/api/v1", "persistentvolumeclaims").create("data", spec=spec)
    assert await reasons(operator) == ["one-volume"] * (mode != "ReadWriteMany")


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        ({"KUBERNETES_SERVICE_HOST": "api.example"}, ["bypasses-proxy"]),
        ({"HTTPS_PROXY": "http://egress.example", "NO_PROXY": "localhost"}, ["bypasses-proxy"]),
        ({"https_proxy": "http://egress.example", "no_proxy": "shardwatch.shardwatch.svc"}, []),
    ],
)
async def test_variables_that_admission_adds(install, added, expected):
    operator = await install(Operator)
    variables = [{"name": name, "value": value} for name, value in added.items()]
    await add_pod(operator, "one", spec=with_container(env=variables)["pod"])
    assert await reasons(operator) == expected


async def test_a_member_whose_address_admission_has_replaced_ends_the_wait(install):
    operator = await install(Operator)
    sharded = (await operator.propose()).manifests[-1]
    await operator.direct.call("PUT", f"{operator.workloads.path}/operator", sharded)
    replaced = with_container(env=[{"name": "KUBERNETES_SERVICE_HOST", "value": "api.example"}])
    metadata = sharded["spec"]["template"]["metadata"]
    await add_pod(operator, "member", metadata=metadata, spec=replaced["pod"])
    async with operator.connect() as api:
        with pytest.raises(
            SetupError, match=r"KUBERNETES_SERVICE_HOST to 'api\.example' in member"
        ):
            await members_work(api, operator.workload)


async def test_a_definition_with_no_schema_gets_a_verdict(install):
    """No current API server accepts such a CRD, but an upgraded cluster may still hold one."""
    operator = await install(Operator)
    definition = await operator.direct.get(f"{objects.CRDS}/things.{operator.group}")
    del definition["spec"]["versions"][0]["schema"]
    await operator.things.within("tenant-0").create("a", spec={"targetNamespace": "default"})
    async with operator.connect() as api:
        rights = await read_rights(api, operator.namespace, "operator")
        [found] = await read_own_types(api, [definition], rights, operator.namespace)
    assert found.objects_naming_others == ["tenant-0/a at .spec.targetNamespace"]


async def test_a_webhook_that_is_registered_later_is_seen_by_the_name_of_its_port(install):
    operator = await install(Operator)
    await operator.add_service("a", {"port": 443, "name": "webhook"})
    assert await reasons(operator) == ["serves-webhooks"]


async def test_a_conversion_webhook_is_a_webhook(install):
    operator = await install(Operator)
    await operator.add_service("convert", {"port": 443})
    client = {"service": {"namespace": operator.namespace, "name": "convert"}}
    webhook = {"clientConfig": client, "conversionReviewVersions": ["v1"]}
    conversion = {"conversion": {"strategy": "Webhook", "webhook": webhook}}
    await operator.direct.patch(f"{objects.CRDS}/things.{operator.group}", {"spec": conversion})
    assert await reasons(operator) == ["serves-webhooks"]


@pytest.mark.parametrize(
    ("resource", "settings", "blocks"),
    [
        ("pods", {}, True),
        ("*", {}, True),
        ("configmaps", {}, False),
        ("pods", {"failurePolicy": "Ignore"}, False),
        ("pods", {"namespaceSelector": {"matchLabels": {"judged": "yes"}}}, False),
    ],
)
async def test_a_webhook_that_could_block_the_proxy_is_named(install, resource, settings, blocks):
    operator = await install(Operator)
    await operator.add_service("hooks", {"port": 443})
    await operator.add_webhook("hooks", resource, **settings)
    with pytest.raises(SetupError, match="--accept serves-webhooks") as refusal:
        await operator.propose()
    assert ("the proxy's own Pods cannot start" in str(refusal.value)) == blocks


async def test_the_view_lists_the_leases_that_its_pods_hold(install):
    operator = await install(Operator)
    home = operator.namespace
    assert (await view(operator))["leases"] == [f"{home}/*"]
    await add_pod(operator, pod := objects.unique("operator"))
    await objects.pods(operator.direct, home).create(f"my-{pod}")
    await add_lease(operator, "neighbour", f"my-{pod}_1")
    assert "leases" not in await view(operator)
    await add_lease(operator, "anonymous", "0b1f7c1e")
    assert (await view(operator))["leases"] == [f"{home}/anonymous"]
    await add_lease(operator, "lock", f"{pod}_0b1f7c1e")
    assert await view(operator) == {
        "extends": "by-namespace",
        "resources": {
            "*": {"sharedNamespaces": [home]},
            f"*.{operator.group}": {"sharedNamespaces": []},
            "leases.coordination.k8s.io": {"shardBy": "namespace"},
        },
        "leases": [f"{home}/lock"],
    }
    await add_lease(operator, "runs.00-of-01", f"{pod}_0b1f7c1e")
    assert (await view(operator))["leases"] == [f"{home}/lock", f"{home}/runs.*-of-*"]
    await add_lease(operator, pod, f"{pod}-external", "kube-system")
    assert f"with the Lease kube-system/{pod}" in await reasons(operator)


async def test_an_election_by_config_map_is_refused(install):
    operator = await install(shapes.Ticks)
    pod = await add_pod(operator, "operator-0")
    maps = objects.config_maps(operator.direct, operator.namespace)
    [owner] = objects.owned_by(pod["metadata"]["uid"])["ownerReferences"]
    await maps.create("for-life", metadata={"ownerReferences": [owner | {"name": "operator-0"}]})
    assert "elects its leader with the ConfigMap for-life" in await reasons(operator)


async def test_the_strategy_is_left_alone_with_advice(install):
    operator = await install(shapes.Ticks)
    members = (await operator.propose()).manifests[-1]
    assert members["spec"]["strategy"] == (await operator.manifest())["spec"]["strategy"]
    said = " ".join(" ".join(operator.said).split())
    assert "maxUnavailable: 0" in said
    assert "Scale it to 0 before you apply" in said


async def test_a_refusal_exits_1_with_its_evidence_and_changes_nothing(install):
    operator = await install(Operator, rules=[(["patch"], "", "nodes")])
    before, result = await operator.snapshot(), await operator.run("enable")
    assert result.code == 1
    assert re.search(r"cluster-scoped\n +- The ClusterRole \S+ lets it write Nodes", result.err)
    assert Reason.CLUSTER_SCOPED.harm in " ".join(result.err.split())
    assert await operator.snapshot() == before


async def test_a_dry_run_prints_what_can_be_applied(install, cluster, tmp_path):
    operator = await install(Operator)
    (file := tmp_path / "view.yaml").write_bytes(
        b"\xef\xbb\xbfextends: by-uid\r\nresources: {pods: {sharedNamespaces: no}}\r\nleases:\r\n"
    )
    before = await operator.snapshot()
    printed = (await operator.run("enable", "--dry-run", f"--view-file={file}")).ok
    assert await operator.snapshot() == before
    assert not re.search("resourceVersion|managedFields|uid:|status:", printed)

    members = list(yaml.safe_load_all(printed))[-1]
    assert json.loads(view_of(members)) == {
        "extends": "by-uid",
        "resources": {"pods": {"sharedNamespaces": "no"}},
        "leases": [f"{operator.namespace}/*"],
    }
    [container] = members["spec"]["template"]["spec"]["containers"]
    assert container["env"][0]["value"] == "shardwatch.shardwatch.svc"
    kubectl = kubectl_for(cluster, cluster.kubeconfig())
    assert (await run(*kubectl, "apply", "--validate=false", "-f-", stdin=printed)).ok


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("extends: by-namespace\nlease: [a/b]", r"view.yaml:2:1: .*did you mean 'leases'"),
        ("extends: by-namespace\nleases: [other/lock]", r"view.yaml:2:10: .*own namespace, home"),
        ("resources: {pods: {labelSelector: a=b}}", "divides nothing"),
        ("", "view.yaml: the file is empty; start it with `extends"),
    ],
)
def test_a_mistake_in_a_view_file_is_named(tmp_path, text, problem):
    (file := tmp_path / "view.yaml").write_text(text)
    with pytest.raises(SetupError, match=problem):
        read_view_file(file, Workload("Deployment", "home", "operator"))


@pytest.mark.parametrize("text", ["operator", "daemonset/a", "deploy/", "deploy/a/../b"])
def test_only_deployments_and_stateful_sets_can_be_named(text):
    assert Workload.parse("deployment.apps/a", "b") == Workload("Deployment", "b", "a")
    with pytest.raises(SetupError, match="is not deployment/NAME or statefulset/NAME"):
        Workload.parse(text, "default")


async def test_workloads_that_cannot_be_changed(install):
    operator = await install(Operator)
    with pytest.raises(SetupError, match=r"no Pod of Deployment \S+ runs"):
        await operator.enable()
    await operator.workloads.patch("operator", spec={"paused": True})
    assert "is paused" in await reasons(operator)
    await operator.workloads.delete("operator")
    for command in (operator.enable, operator.disable):
        with pytest.raises(SetupError, match="there is no Deployment"):
            await command()
