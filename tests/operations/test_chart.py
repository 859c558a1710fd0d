"""The chart is installed for real. With no kubelet here, the test runs what the Pod would run."""

import asyncio
import base64
import json
import shutil
import socket
import ssl
from pathlib import Path

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey

from proxy.certificates import issue
from proxy.sandbox.binaries import installed
from proxy.sandbox.replica import Replica
from proxy.sandbox.rights import EVERYWHERE, Right
from proxy.server.options import Address
from tests.promises import STORED
from tests.support import objects
from tests.support.client import Client
from tests.support.commands import kubectl_for, log_lines, run, shardwatch
from tests.support.waiting import eventually

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART = DEPLOY / "shardwatch"


@pytest.fixture
def helm(cluster, namespace, tmp_path):
    program = shutil.which("helm") or installed("helm", "kubernetes-helm") / "helm"

    def call(*command, release="shardwatch", chart=CHART, **values):
        arguments = (*command, release, f"--namespace={namespace}")
        arguments += (chart, "--values=-") * (command[0] != "uninstall")
        environment = {"KUBECONFIG": cluster.kubeconfig(), "HOME": tmp_path}
        return run(program, *arguments, stdin=json.dumps(values), env=environment)

    return call


@pytest.fixture
def run_pod(cluster, direct, namespace, stack, tmp_path):
    """Start the Deployment's container on loopback, and return it with a client of it."""

    async def start(**client_options):
        found = await direct.get(f"/apis/apps/v1/namespaces/{namespace}/deployments/shardwatch")
        pod = found["spec"]["template"]["spec"]
        [container], root = pod["containers"], tmp_path / objects.unique("root")
        for volume, mount in zip(pod["volumes"], container["volumeMounts"], strict=True):
            assert volume["name"] == mount["name"]
            await mount_volume(direct, namespace, volume, Path(f"{root}{mount['mountPath']}"))
        _, token = await objects.service_account(direct, namespace, pod["serviceAccountName"])
        command, *flags = container["args"]
        assert command == "serve"
        [address] = container["env"]
        assert address["valueFrom"]["fieldRef"]["fieldPath"] == "status.podIP"
        flags = [
            each.replace("=/", f"={root}/").replace(f"$({address['name']})", "127.0.0.1")
            for each in flags
            if "listen=" not in each
        ]
        own_files = ("--tls-cert-file=", "--tls-private-key-file=")
        kubeconfig = cluster.kubeconfig({"token": token})
        replica = stack.push(Replica(cluster, *flags, kubeconfig=kubeconfig))
        command = replica.process.command
        command[:] = [each for each in command if each in flags or not each.startswith(own_files)]
        await asyncio.to_thread(replica.process.start)
        (ca_file := root / "ca.crt").write_text(await published_ca(direct, namespace))
        client = Client(
            replica.url, ca_file, **client_options or {"token": cluster.tokens["admin"]}
        )
        return replica, await stack.enter_async_context(client)

    return start


async def published_ca(api, namespace):
    found = await api.get(f"/api/v1/namespaces/{namespace}/configmaps/shardwatch-ca")
    return found["data"]["ca.crt"]


async def mount_volume(api, namespace, volume, directory):
    directory.mkdir(parents=True)
    path = f"/api/v1/namespaces/{namespace}/configmaps/{volume['configMap']['name']}"
    for name, text in (await api.get(path))["data"].items():
        (directory / name).write_text(text)


async def test_the_default_install_has_enough_rights_and_no_more(
    helm, run_pod, cluster, direct, namespace, config_maps, widgets
):
    assert "STATUS: deployed" in (await helm("install")).ok
    replica, client = await run_pod()
    for resource in yaml.safe_load((CHART / "values.yaml").read_text())["cachedResources"]:
        plural, _, group = resource.partition(".")
        path = f"/apis/{group}/v1/{plural}" if group else f"/api/v1/{plural}"
        assert (await (await client.inform(path, shard="0-of-2")).synced()).route == "cache"
    await config_maps.create(mine := objects.name_in_shard("mine", 0, 2), {"test": ""})
    await config_maps.create(objects.name_in_shard("theirs", 1, 2), {"test": ""})
    outside = await client.ask(
        config_maps.path, resourceVersion=0, labelSelector="test", shard="0-of-2", shardBy="name"
    )
    assert (outside.route, outside.names) == ("relay", [mine])
    assert {line["level"] for line in log_lines(replica)} == {"info"}

    async def route():
        return (await client.ask(widgets.path, resourceVersion=0, shard="0-of-2")).route

    account = {"user": f"system:serviceaccount:{namespace}:shardwatch"}
    assert await route() == "relay"
    cluster.grant(account["user"], {EVERYWHERE: [Right("example.com", "widgets", "list watch")]})
    await eventually(route, equals="cache")

    for verb, resource in (
        ("list", "secrets"),
        ("create", "secrets"),
        ("list", "configmaps"),
        ("impersonate", "users"),
        ("delete", "pods"),
    ):
        assert not await objects.may(
            direct, account, {"verb": verb, "resource": resource, "namespace": namespace}
        )

    enforce = {"pod-security.kubernetes.io/enforce": "restricted"}
    await direct.patch(f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": enforce}})
    [deployment] = await objects.workloads(direct, "deployments", namespace).items()
    pods, template = objects.pods(direct, namespace), deployment["spec"]["template"]

    async def dry_run(spec):
        body = {"metadata": {"name": "a"}, "spec": spec}
        return (await direct.ask(pods.path, method="POST", body=body, dryRun="All")).status

    await eventually(lambda: dry_run(pods.template["spec"]), equals=403)
    assert (await dry_run(template["spec"]), deployment["spec"]["replicas"]) == (201, 2)


async def test_the_ca_survives_new_renders_and_a_new_install(
    helm, run_pod, cluster, direct, namespace
):
    manifests = (await helm("template", "--no-hooks")).ok
    assert manifests == (await helm("template", "--no-hooks")).ok
    kubectl = kubectl_for(cluster, cluster.kubeconfig())
    assert (await run(*kubectl, "apply", "-f-", stdin=manifests)).ok
    together = await asyncio.gather(run_pod(), run_pod())
    ca = await published_ca(direct, namespace)
    assert isinstance(
        x509.load_pem_x509_certificate(ca.encode()).public_key(), EllipticCurvePublicKey
    )
    assert (await run(*kubectl, "apply", "-f-", stdin=manifests)).ok
    assert await published_ca(direct, namespace) == ca
    for _, client in together:
        assert (await client.ask("/version")).status == 200

    assert (await run(*kubectl, "delete", "-f-", stdin=manifests)).ok
    for command in (["install"], ["upgrade"], ["uninstall", "--no-hooks"], ["install"]):
        assert (await helm(*command)).ok
    await run_pod()
    assert await published_ca(direct, namespace) == ca


async def test_the_certificate_of_the_last_release_is_kept(helm, run_pod, direct, namespace):
    assert (await helm("install", chart=STORED / "0.2.0/certificate-chart")).ok
    secret = await direct.get(f"/api/v1/namespaces/{namespace}/secrets/shardwatch")
    for command in (["upgrade"], ["uninstall", "--no-hooks"], ["install"]):
        assert (await helm(*command)).ok
    _, client = await run_pod()
    assert (
        await published_ca(direct, namespace) == base64.b64decode(secret["data"]["ca.crt"]).decode()
    )
    assert (await client.ask("/version")).status == 200


async def test_failed_handshakes_are_counted_and_logged(start_replica, cluster, metric, tmp_path):
    replica = await start_replica()
    other_ca = issue("other").write(tmp_path).certificate

    def failures():
        return metric(replica, "tls_handshake_failures_total")

    socket.create_connection(("127.0.0.1", replica.port)).close()  # A probe is no failure.
    kubectl = kubectl_for(cluster, cluster.kubeconfig(server=replica.url))
    assert (await run(*kubectl, "get", "--raw=/version")).ok
    refused = await run(*kubectl, "get", "--raw=/version", f"--certificate-authority={other_ca}")
    assert "unknown authority" in refused.err
    await eventually(failures, equals=1)
    trust = ssl.create_default_context(cafile=other_ca)
    for _ in range(3):
        with pytest.raises(ssl.SSLCertVerificationError):
            await asyncio.open_connection("127.0.0.1", replica.port, ssl=trust)
    await eventually(failures, equals=4)
    warned = [line["reason"] for line in log_lines(replica) if "handshake" in line["message"]]
    assert len(warned) == len(set(warned)) > 0


async def test_reviews_and_leases_do_not_queue_with_other_workloads(
    helm, cluster, direct, connect, namespace
):
    assert (await helm("install")).ok
    _, token = await objects.service_account(direct, namespace, "shardwatch")
    proxy = connect(cluster, token)
    levels = await direct.get("/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations")
    names = {each["metadata"]["uid"]: each["metadata"]["name"] for each in levels["items"]}
    for method, path, expected in [
        ("PUT", f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/a", "leader-election"),
        ("POST", "/apis/authentication.k8s.io/v1/tokenreviews", "workload-high"),
        ("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", "workload-high"),
        ("GET", "/api/v1/pods", "workload-low"),
    ]:

        async def level(method=method, path=path):
            reply = await proxy.ask(path, method=method)
            return names[reply.headers["X-Kubernetes-Pf-Prioritylevel-Uid"]]

        await eventually(level, equals=expected)


async def test_the_hook_before_an_uninstall_names_the_injected_workloads(
    helm, cluster, direct, namespace, tmp_path
):
    no_sidecar = {"sidecar.istio.io/inject": "false"}
    everything = await rendered(helm, uninstallCheck={"podAnnotations": no_sidecar})
    hooks = [each for each in everything if "annotations" in each["metadata"]]
    *rights, job = sorted(hooks, key=lambda each: each["kind"] == "Job")
    assert job["metadata"]["annotations"]["helm.sh/hook"] == "pre-delete"
    assert job["spec"]["template"]["metadata"]["annotations"] == no_sidecar
    kubectl = kubectl_for(cluster, cluster.kubeconfig())
    assert (await run(*kubectl, "create", "-f-", stdin=yaml.safe_dump_all(rights))).ok
    pod = job["spec"]["template"]["spec"]
    _, token = await objects.service_account(direct, namespace, pod["serviceAccountName"])
    hook = (*pod["containers"][0]["args"], f"--kubeconfig={cluster.kubeconfig({'token': token})}")
    assert (await shardwatch(*hook)).ok.startswith("No workload")

    async def create(*arguments, server=f"shardwatch.{namespace}.svc"):
        plain = await run(*kubectl, *arguments, "--image=a", "--dry-run=client", "-oyaml")
        flags = f"--server=https://{server}", f"--certificate-authority={cluster.ca_file}"
        injected = await shardwatch("inject", *flags, stdin=plain.ok)
        assert (await run(*kubectl, f"-n{namespace}", "create", "-f-", stdin=injected.ok)).ok

    await asyncio.gather(
        create("create", "deployment", "operator"),
        create("create", "cronjob", "nightly", "--schedule=@daily", server="shardwatch"),
        create("run", "alone"),
        create("create", "deployment", "elsewhere", server="shardwatch.other.svc"),
    )
    # This Deployment's template is no longer injected, but one of its Pods still is.
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "old-5d", "uid": "a"}
    of_old = {
        "labels": {"pod-template-hash": "5d"},
        "ownerReferences": [owner | {"controller": True}],
    }
    pods = objects.pods(direct, namespace).path
    spec = (await direct.get(f"{pods}/alone"))["spec"]
    await direct.create(pods, {"metadata": of_old | {"name": "old-5d-a"}, "spec": spec})
    refused = await shardwatch(*hook)
    named = [
        f"  {n} -n {namespace}"
        for n in ("cronjob/nightly", "deployment/old", "deployment/operator", "pod/alone")
    ]
    assert (refused.code, refused.out.splitlines()[1:-1]) == (1, named)


async def test_an_upgrade_brings_views_and_kubeconfigs(
    helm, run_pod, cluster, direct, namespace, widgets, tmp_path
):
    async def pod_template():
        [deployment] = await objects.workloads(direct, "deployments", namespace).items()
        return deployment["spec"]["template"]

    assert (await helm("install")).ok
    first = await pod_template()
    assert (await helm("upgrade", config={"views": {"v": {}}, "limits": {"watchers": 9}})).ok
    assert await pod_template() == first, "views are reloaded, with no restart"
    upgraded = await helm(
        "upgrade",
        cachedResources=["*.example.com"],
        config={
            "views": {"v": {"extends": "by-uid", "leases": [f"{namespace}/leader"]}},
            "limits": {"historyBytes": 100_000_000},
        },
        kubeconfigs=[{"view": "by-uid", "shards": 3}],
        clientCerts=True,
        protobuf=True,
    )
    assert "REVISION: 3" in upgraded.ok
    assert (await pod_template())["metadata"] != first["metadata"], "a new cache rolls the Pods"

    own = issue("me", organizations=["system:masters"], issuer=cluster.authority).write(tmp_path)
    replica, client = await run_pod(certificate=own)
    names = sorted(f"w{number}" for number in range(12))
    for name in names:
        body = widgets.template | {"metadata": {"name": name}}
        await client.create(f"/views/v/shards/0-of-2{widgets.path}", body)
    assert (await client.watch(widgets.path)).route == "cache"
    assert {line["level"] for line in log_lines(replica)} == {"info"}

    example = yaml.safe_load((DEPLOY / "sharded-statefulset.yaml").read_text())
    example["metadata"]["namespace"] = namespace
    await direct.create(f"/apis/apps/v1/namespaces/{namespace}/statefulsets", example)
    pod, root = example["spec"]["template"]["spec"], tmp_path / "shard"
    [container] = pod["containers"]
    await mount_volume(
        direct,
        namespace,
        pod["volumes"][0],
        Path(f"{root}{container['volumeMounts'][0]['mountPath']}"),
    )
    seen = []
    for index in range(example["spec"]["replicas"]):
        file = Path(
            container["args"][0].replace("--kubeconfig=", str(root)).replace("$(SHARD)", str(index))
        )
        host = f"shardwatch.{namespace}.svc"
        text = file.read_text().replace(f"https://{host}", replica.url)
        file.write_text(text.replace("tokenFile: ", f"token: {cluster.tokens['admin']}, x: "))
        get = ("get", "widgets", f"-n{namespace}", "-oname", f"--tls-server-name={host}")
        seen += (await run(*kubectl_for(cluster, file), *get)).ok.split()
    assert sorted(seen) == [f"widget.example.com/{name}" for name in names]


async def rendered(helm, **values):
    return [each for each in yaml.safe_load_all((await helm("template", **values)).ok) if each]


@pytest.mark.parametrize(
    ("pod_ip", "address"), [("fd00::1", "[fd00::1]"), ("10.0.0.1", "10.0.0.1")]
)
async def test_a_replica_is_named_by_its_pods_address(helm, pod_ip, address):
    [deployment] = [each for each in await rendered(helm) if each["kind"] == "Deployment"]
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    flags = dict(each.partition("=")[::2] for each in container["args"])
    advertised = flags["--advertise-address"].replace("$(POD_IP)", pod_ip)
    assert Address.parse_reachable(flags["--listen"], advertised) == Address.parse(
        f"{address}:8443"
    )


async def test_members_bring_rights_only_where_they_are_needed(helm, direct, namespace):
    electing, running, unsharded = [objects.unique(each) for each in ("a", "b", "c")]
    for each in (electing, running, unsharded):
        await direct.create_namespace(each)
    views = {
        "base": {"extends": "by-namespace", "leases": f"{electing}/leader"},
        "members": {"extends": "base", "users": [f"system:serviceaccount:{running}:*"]},
        "whole": {"users": [f"system:serviceaccount:{unsharded}:viewer"]},
    }
    assert (await helm("install", config={"views": views}, cachedResources=[])).ok
    account = {"user": f"system:serviceaccount:{namespace}:shardwatch"}
    for verb, resource, expected in [
        ("create", "leases.coordination.k8s.io", {namespace}),
        ("delete", "leases.coordination.k8s.io", {namespace, electing, running}),
        ("update", "leases.coordination.k8s.io", {namespace}),
        ("watch", "replicasets.apps", {electing, running}),
        ("patch", "pods", set()),
        ("create", "events", {electing, running}),
    ]:
        plural, _, group = resource.partition(".")
        asked = {"verb": verb, "resource": plural, "group": group}

        async def allowed(asked=asked):
            places = (namespace, electing, running, unsharded, "")
            return {
                p for p in places if await objects.may(direct, account, asked | {"namespace": p})
            }

        await eventually(allowed, equals=expected)


@pytest.mark.parametrize("release", ["r" * 53, "1.example"])
async def test_any_release_name_installs(helm, direct, namespace, release):
    printed = (await helm("install", release=release)).ok
    services = await objects.Collection(direct, "/api/v1", "services", namespace).names()
    assert f"https://{services[0]}.{namespace}.svc" in printed
    assert services[1] == f"{services[0]}-metrics"


async def test_the_pod_leaves_its_uid_to_the_platform_and_has_a_memory_limit(helm):
    async def pod(**values):
        [found] = [each for each in await rendered(helm, **values) if each["kind"] == "Deployment"]
        return found["spec"]["template"]["spec"]

    assert (await pod())["securityContext"].keys() == {"runAsNonRoot", "seccompProfile"}
    assert (await pod(podSecurityContext={"runAsUser": 7}))["securityContext"]["runAsUser"] == 7
    for resources, limit in [
        ({}, "2048Mi"),
        ({"requests": {"memory": "1.5Gi"}}, "6Gi"),
        ({"requests": {"memory": 1_000_000_000}}, "4000000000"),
        ({"limits": {"memory": "1Gi"}}, "1Gi"),
    ]:
        [container] = (await pod(resources=resources))["containers"]
        assert container["resources"]["limits"] == {"memory": limit}


async def test_the_optional_objects_render(helm):
    issuer = {"kind": "ClusterIssuer", "name": "internal"}
    manifests = await rendered(
        helm,
        tls={"certManagerIssuer": issuer},
        serviceMonitor={"enabled": True, "labels": {"release": "prometheus"}},
        alerts={"enabled": True},
    )
    by_kind = {each["kind"]: each for each in manifests}
    assert "Secret" not in by_kind
    assert by_kind["Certificate"]["spec"]["issuerRef"] == issuer
    assert by_kind["ServiceMonitor"]["metadata"]["labels"]["release"] == "prometheus"
    assert by_kind["PrometheusRule"]["spec"] == yaml.safe_load((CHART / "alerts.yaml").read_text())


async def test_mistakes_in_the_values_are_named(helm):
    shards = {"view": "by-uid", "shards": 2}
    for values, words in [
        ({"replicaCount": 3}, "replicaCount"),
        ({"kubeconfigs": [shards | {"view": "nothing"}]}, 'there is no view "nothing"'),
        ({"kubeconfigs": [shards], "tls": {"existingSecret": "mine"}}, "need tls.caBundle"),
        ({"config": {"cache": {"allow": ["pods"]}}}, "set cachedResources"),
    ]:
        refused = await helm("template", **values)
        assert (refused.code, words in refused.err) == (1, True), refused.err
