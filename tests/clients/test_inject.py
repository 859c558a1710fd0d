"""What `shardwatch inject` changes, what it keeps, and what it says that it cannot do."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import typer
import yaml
from typer.testing import CliRunner

from proxy.certificates import issue
from proxy.cli import inject as inject_command
from proxy.kube.status import SetupError
from proxy.sandbox.binaries import control_plane, installed
from proxy.upstream.kubeconfig_model import single_context
from tests.support.commands import SHARDWATCH, kubectl_for, run

DIRECTORY = "/var/run/secrets/kubernetes.io/serviceaccount"
CA = "shardwatch/certificate-authority"
HOST = "shardwatch.shardwatch.svc"
ADDRESS = [
    {"name": "KUBERNETES_SERVICE_HOST", "value": HOST},
    {"name": "KUBERNETES_SERVICE_PORT", "value": "443"},
]
UNTOUCHED = """--- # As its author wrote it.
apiVersion: v1
kind: ConfigMap
metadata:   {name: 'settings'}
data:
  zoë: "012345678901"
  script: |
    ---
    containers: [{}]
"""


def pod(spec="", container="", metadata=""):
    return (
        f"apiVersion: v1\nkind: Pod\nmetadata: {{name: a, {metadata}}}\n"
        f"spec: {{containers: [{{name: a, image: a, {container}}}], {spec}}}\n"
    )


def account(metadata="", automount="false"):
    return (
        f"---\napiVersion: v1\nkind: ServiceAccount\nmetadata: {{name: default, {metadata}}}\n"
        f"automountServiceAccountToken: {automount}\n"
    )


def variables(printed):
    container = next(yaml.safe_load_all(printed.stdout))["spec"]["containers"][0]
    return {each["name"]: each.get("value") for each in container["env"]}


def workloads():
    labels = {"app": "a"}
    containers = [{"name": "a", "image": "a"}]
    spec = {"containers": containers, "initContainers": [{"name": "b", "image": "a"}]}
    template = {"metadata": {"labels": labels}, "spec": spec}
    job = {"template": {"spec": spec | {"restartPolicy": "Never"}}}
    replicated = {"spec": {"selector": {"matchLabels": labels}, "template": template}}
    bodies = {
        "v1/Pod": {"spec": spec},
        "v1/PodTemplate": {"template": template},
        "v1/ReplicationController": {"spec": {"template": template}},
        "batch/v1/Job": {"spec": job},
        "batch/v1/CronJob": {"spec": {"schedule": "@daily", "jobTemplate": {"spec": job}}},
    } | {
        f"apps/v1/{kind}": replicated
        for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")
    }
    for name, body in bodies.items():
        version, _, kind = name.rpartition("/")
        yield {"apiVersion": version, "kind": kind, "metadata": {"name": "a"}} | body


@pytest.fixture
def authority(tmp_path):
    return issue("authority").write(tmp_path, "ca")


@pytest.fixture
def cluster_ca(tmp_path, monkeypatch):
    """The CA in the user's kubeconfig."""
    file = issue("cluster").write(tmp_path, "cluster").certificate
    cluster = {"server": "https://127.0.0.1:1", "certificate-authority": str(file)}
    (tmp_path / "kubeconfig").write_text(json.dumps(single_context("mine", cluster, {})))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    return file.read_text()


@pytest.fixture
def inject(authority, cluster_ca):
    app = typer.Typer()
    app.command()(inject_command.command)

    def call(text, *flags):
        if not any(flag.startswith("--server") for flag in flags):
            flags = f"--certificate-authority={authority.certificate}", *flags
        return CliRunner().invoke(app, flags, input=text, catch_exceptions=False)

    return call


@pytest.mark.parametrize("form", ["documents", "a JSON List", "JSON objects in a row"])
async def test_every_kind_of_workload_is_pointed_at_the_proxy_and_accepted(
    form, inject, cluster, authority, cluster_ca
):
    listed = {"apiVersion": "v1", "kind": "List", "items": list(workloads())}
    text = {
        "documents": yaml.dump_all(listed["items"]),
        "a JSON List": json.dumps(listed, indent="\t"),
        "JSON objects in a row": "\n".join(json.dumps(each, indent=4) for each in listed["items"]),
    }[form]
    once = inject(text)
    twice = inject(once.stdout)
    assert twice.stdout == once.stdout
    for each in listed["items"]:
        assert f"\n{each['kind']} 'a' injected\n" in once.stderr
        assert f"\n{each['kind']} 'a' was already injected\n" in twice.stderr
    kubectl = kubectl_for(cluster, cluster.kubeconfig())
    created = await run(
        *kubectl, "create", "--dry-run=server", "-f=-", "-o=yaml", stdin=once.stdout
    )
    admitted = list(yaml.safe_load_all(created.ok))
    assert len(admitted) == len(listed["items"])
    for template in admitted:
        while "containers" not in template.get("spec", {}):
            holder = template.get("spec", template)
            template = holder.get("template") or holder["jobTemplate"]
        spec, annotations = template["spec"], template["metadata"]["annotations"]
        assert annotations[CA] == authority.certificate.read_text() + cluster_ca
        for container in spec["containers"] + spec["initContainers"]:
            assert container["env"] == ADDRESS
            assert [mount["mountPath"] for mount in container["volumeMounts"]] == [DIRECTORY]


@pytest.mark.parametrize(
    "name", ["deployment/a", "Deployment/a", "deploy/a", "deployments/a", "deployment.apps/a"]
)
def test_only_the_named_workloads_change(inject, name):
    given = list(workloads())
    printed = inject(
        yaml.dump_all(given) + account(automount="true"), "--workload", name, "--workload=sts/a"
    )
    after = zip(given, yaml.safe_load_all(printed.stdout), strict=False)
    assert [old["kind"] for old, new in after if old != new] == ["Deployment", "StatefulSet"]
    assert printed.stderr.splitlines()[1:] == [
        "Deployment 'a' injected",
        "StatefulSet 'a' injected",
    ]


def test_json_objects_in_a_row_keep_their_text_and_order(inject):
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "🙂 }{", "b": "012"}}
    text = json.dumps(settings) + json.dumps(yaml.safe_load(pod())) + json.dumps(settings)
    first, second, third = yaml.safe_load_all(inject(text).stdout)
    assert (first, second["spec"]["containers"][0]["env"], third) == (settings, ADDRESS, settings)


@pytest.mark.parametrize(
    ("pods", "accounts", "gains", "warning"),
    [
        ("", account("namespace: x"), False, "false in its ServiceAccount 'default'"),
        ("namespace: x", account(), False, "false in its ServiceAccount 'default'"),
        ("namespace: x", account("namespace: x", "no"), False, "is false"),
        ("", account("namespace: x", "true") + account("namespace: y"), False, "is false"),
        ("namespace: x", account("namespace: x", "null") + account(), True, ""),
        ("", account("namespace: x", "true"), True, ""),
        ("namespace: x", account("namespace: z"), True, "'default' is not in the input"),
        ("", "", True, "'default' is not in the input"),
    ],
)
def test_a_pod_gains_no_token_that_its_account_denies_it(inject, pods, accounts, gains, warning):
    printed = inject(pod(metadata=pods) + accounts)
    assert ("serviceAccountToken:" in printed.stdout) == gains
    assert warning in printed.stderr if warning else "warning" not in printed.stderr


@pytest.mark.parametrize(
    ("given", "changed", "warned"),
    [
        ({"NO_PROXY": "10.96.0.1"}, {"NO_PROXY": f"10.96.0.1,{HOST}"}, False),
        ({"no_proxy": "a, .svc, ", "NO_PROXY": ""}, {"no_proxy": f"a, .svc,{HOST}"}, False),
        ({"no_proxy": f"a, {HOST}", "NO_PROXY": "*"}, {}, False),
        ({"https_proxy": ""}, {}, False),
        ({}, {}, True),
    ],
)
def test_an_egress_proxy_does_not_take_the_requests(inject, given, changed, warned):
    given = {"https_proxy": "http://egress.test"} | given
    listed = json.dumps([{"name": name, "value": value} for name, value in given.items()])
    printed = inject(pod(container=f"env: {listed}"))
    assert variables(printed).items() >= (given | changed).items()
    assert (f"add {HOST} to NO_PROXY" in printed.stderr) == warned
    assert inject(printed.stdout).stdout == printed.stdout


def test_the_other_authorities_stay(inject, authority, cluster_ca, tmp_path):
    def trusted(printed):
        return yaml.safe_load(printed.stdout)["metadata"]["annotations"][CA]

    both = authority.certificate.read_text() + cluster_ca
    printed = inject(pod())
    assert trusted(printed) == both and "the context 'mine'" in printed.stderr
    [volume] = yaml.safe_load(printed.stdout)["spec"]["volumes"]
    files = [{"key": "service-ca.crt", "path": "service-ca.crt"}]
    service_ca = {"name": "openshift-service-ca.crt", "items": files, "optional": True}
    assert {"configMap": service_ca} in volume["projected"]["sources"]

    (bundle := tmp_path / "bundle").write_text(both)
    assert trusted(inject(pod(), f"--certificate-authority={bundle}")) == both
    (tmp_path / "kubeconfig").unlink()
    printed = inject(pod())
    assert trusted(printed) == authority.certificate.read_text()
    assert "no longer trust kubelets" in printed.stderr


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_other_documents_are_kept_byte_for_byte(inject, line_end):
    before = f"# A header\n{UNTOUCHED}---\n---\n# Source: pod.yaml\n".replace("\n", line_end)
    after = UNTOUCHED.replace("\n", line_end).rstrip()
    printed = inject(before + pod() + after).stdout_bytes.decode()
    assert printed.startswith(before) and printed.endswith(after)
    assert yaml.safe_load(printed[len(before) : -len(after)])["spec"]["containers"][0]["env"]


def test_values_keep_the_meaning_that_go_gives_them(inject):
    text = pod("volumes: [{name: a, secret: {defaultMode: 0440}}]", 'args: ["4821e07", 1:30, "y"]')
    printed = inject(text).stdout
    assert '- "4821e07"\n    - "1:30"\n    - "y"\n' in printed and "defaultMode: 288" in printed


@pytest.mark.parametrize("style", ["|", "|+", ">", "|-"])
def test_a_block_scalar_at_the_end_of_an_unended_file_reads_as_in_kubectl(inject, style, tmp_path):
    text = "apiVersion: v1\nkind: Pod\nspec: {containers: [{name: a}]}\n"
    (file := tmp_path / "pod.yaml").write_text(
        f"{text}metadata:\n  name: a\n  annotations:\n    last: {style}\n      line"
    )
    (kubeconfig := tmp_path / "no-cluster").touch()
    kubectl = control_plane() / "kubectl", f"--kubeconfig={kubeconfig}", "label", "--local", "a=b"
    by_kubectl = subprocess.check_output([*kubectl, f"--filename={file}", "--output=json"])
    read = (yaml.safe_load(each) for each in (by_kubectl, inject(file.read_text()).stdout))
    assert len({each["metadata"]["annotations"]["last"] for each in read}) == 1


def test_a_new_server_and_ca_replace_the_old(inject, tmp_path):
    new = issue("new")
    (bundle := tmp_path / "bundle").write_bytes(b"".join(new.to_pem()))
    flags = "--server=https://[fd00::1]:8443", f"--certificate-authority={bundle}"
    printed = inject(inject(pod()).stdout, *flags).stdout
    assert printed == inject(pod(), *flags).stdout
    assert "PRIVATE KEY" not in printed
    values = [each["value"] for each in yaml.safe_load(printed)["spec"]["containers"][0]["env"]]
    assert values == ["fd00::1", "8443"]


def test_a_pod_that_mounts_its_own_token_keeps_it(inject):
    token = {"serviceAccountToken": {"path": "token", "expirationSeconds": 600}}
    ca = {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}}
    volumes = json.dumps([{"name": "own", "projected": {"sources": [token, ca]}}])
    text = pod(
        f"automountServiceAccountToken: false, volumes: {volumes}, initContainers: [{{name: b}}]",
        f"volumeMounts: [{{name: own, mountPath: {DIRECTORY}/}}]",
    )
    spec = yaml.safe_load(inject(text).stdout)["spec"]
    [volume] = spec["volumes"]
    kept, ours = volume["projected"]["sources"]
    assert (kept, ours["downwardAPI"]["items"][0]["path"]) == (token, "ca.crt")
    assert (spec["containers"][0]["env"], spec["initContainers"]) == (ADDRESS, [{"name": "b"}])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (pod("automountServiceAccountToken: false"), "Pod 'a' is unchanged: automount"),
        ("", "warning: the input is empty"),
        ("# Nothing.\n---\n", "warning: the input is empty"),
        ('{"kind": "List", "items": []}', "warning: the input is empty"),
        (UNTOUCHED, "warning: the input has no workload"),
        (pod(metadata="annotations: {shardwatch/inject: disabled}"), "inject: disabled"),
        (pod(metadata="labels: {app.kubernetes.io/name: shardwatch}"), "the proxy itself"),
        (pod().replace("v1", "a.test/v1"), "a kind that inject does not know"),
        ("{apiVersion: apps/v1, kind: Deployment}", "no Pod template"),
    ],
)
def test_what_is_left_alone_is_named(inject, text, words):
    printed = inject(text)
    assert printed.stdout == text and words in printed.stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (pod(container="env: [{name: KUBECONFIG, value: a}]"), "has KUBECONFIG"),
        (pod(container="args: [--kubeconfig=a]"), "has --kubeconfig"),
        (pod("hostNetwork: true"), "dnsPolicy"),
        (
            pod(container="env: [{name: HTTPS_PROXY, value: a}, {name: NO_PROXY, valueFrom: a}]"),
            "has HTTPS_PROXY",
        ),
        (pod(container="envFrom: [{secretRef: {name: b}}]"), "Secret 'b'; if HTTPS_PROXY"),
        (
            pod(container="envFrom: [{configMapRef: {name: b}}]")
            + "---\n{kind: ConfigMap, metadata: {name: b}, data: {HTTPS_PROXY: a, NO_PROXY: b}}",
            "has HTTPS_PROXY",
        ),
        (
            pod(
                "volumes: [{name: own, projected: {sources: [{secret: "
                "{name: b, items: [{key: a, path: ca.crt}]}}]}}]",
                f"volumeMounts: [{{name: own, mountPath: {DIRECTORY}}}]",
            ),
            "took ca.crt from 'b'",
        ),
    ],
)
def test_what_may_still_go_round_the_proxy_is_named(inject, text, words):
    printed = inject(text)
    assert "KUBERNETES_SERVICE_HOST" in printed.stdout and words in printed.stderr


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        (
            pod(
                "volumes: [{name: own, secret: {secretName: a}}]",
                f"volumeMounts: [{{name: own, mountPath: {DIRECTORY}}}]",
            ),
            [],
            "cannot inject Pod 'a': .* only a projected volume",
        ),
        (pod(container=f"volumeMounts: [{{mountPath: {DIRECTORY}/ca.crt}}]"), [], "part of a"),
        (pod(container="env: {A: b}"), [], "`env` is not a list"),
        (f"{pod()}---\na: {{{{ .Values.a }}}}", [], "standard input:6:5: .* a template"),
        ('{"a":' * 900 + "1" + "}" * 900, [], "nested too deeply"),
        ('{"kind": "A"}\n{"kind": "B",\n', [], "the JSON at line 3"),
        (pod(), ["--workload=pod/b"], "no 'pod/b'. Its workloads: 'pod/a'"),
        (pod(), ["--workload=a"], "no 'a'. Its workloads: 'pod/a'"),
        (pod() + account(), ["--workload=pod/a"], "cannot inject Pod 'a': automount"),
        (pod(), ["pod/a"], "cannot read pod/a: .* name a workload with --workload"),
        (pod(), ["--context=other"], "has no context 'other'"),
        (f"a: &a {'a' * 9000}\nb: [{'*a,' * 9000}]", [], "too many values"),
        ("just words", [], "not a Kubernetes object"),
        (b"a: \xff", [], "UTF-8"),
        (pod(), ["--server=https://a.test"], "give --certificate-authority"),
        (pod(), ["--server=https://localhost/views/a"], "`users`"),
        (pod(), [f"--certificate-authority={__file__}"], "no PEM certificate"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_cannot_work_is_refused(inject, text, flags, words):
    with pytest.raises(SetupError, match=words):
        inject(text, *flags)


async def test_as_a_helm_post_renderer(authority, tmp_path):
    helm = shutil.which("helm") or installed("helm", "kubernetes-helm") / "helm"
    (tmp_path / "chart/templates").mkdir(parents=True)
    (tmp_path / "chart/Chart.yaml").write_text("{apiVersion: v2, name: a, version: 1.0.0}")
    (tmp_path / "chart/templates/all.yaml").write_text(pod() + UNTOUCHED.replace(" # As", "\n#"))
    (command := tmp_path / "shardwatch").write_text(f'#!/bin/sh\nexec {" ".join(SHARDWATCH)} "$@"')
    command.chmod(0o755)
    environment = {"HOME": tmp_path, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    environment["HELM_DATA_HOME"] = tmp_path / "helm"
    if not (await run(helm, "version", "--short")).ok.startswith("v3"):
        plugin = Path(__file__).parents[2] / "deploy/helm-plugin"
        assert (await run(helm, "plugin", "install", plugin, env=environment)).ok
    renderer = ["--post-renderer", "shardwatch", "--post-renderer-args", "inject"]
    renderer += ["--post-renderer-args", f"--certificate-authority={authority.certificate}"]
    printed = await run(helm, "template", tmp_path / "chart", *renderer, env=environment)
    rendered = {each["kind"]: each for each in yaml.safe_load_all(printed.ok)}
    assert rendered["Pod"]["spec"]["containers"][0]["env"] == ADDRESS
    assert rendered["ConfigMap"] == yaml.safe_load(UNTOUCHED)
