"""What `shardwatch inject` changes, what it keeps, and what it says that it cannot do."""

import json
import os
import shutil
from pathlib import Path

import pytest
import typer
import yaml
from typer.testing import CliRunner

from proxy.certificates import issue
from proxy.cli import inject as inject_command
from proxy.kube.status import SetupError
from proxy.sandbox.binaries import installed
from tests.support.commands import SHARDWATCH, kubectl_for, run

DIRECTORY = "/var/run/secrets/kubernetes.io/serviceaccount"
ADDRESS = [
    {"name": "KUBERNETES_SERVICE_HOST", "value": "shardwatch.shardwatch.svc"},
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
def inject(authority):
    app = typer.Typer()
    app.command()(inject_command.command)

    def call(text, *flags):
        flags = flags or [f"--certificate-authority={authority.certificate}"]
        return CliRunner().invoke(app, flags, input=text, catch_exceptions=False)

    return call


@pytest.mark.parametrize("form", ["documents", "a JSON List"])
async def test_every_kind_of_workload_is_pointed_at_the_proxy_and_accepted(
    form, inject, cluster, authority
):
    listed = {"apiVersion": "v1", "kind": "List", "items": list(workloads())}
    text = (
        yaml.dump_all(listed["items"]) if form == "documents" else json.dumps(listed, indent="\t")
    )
    once = inject(text)
    assert (inject(once.stdout).stdout, once.stderr) == (once.stdout, "")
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
        assert annotations["shardwatch/certificate-authority"] == authority.certificate.read_text()
        for container in spec["containers"] + spec["initContainers"]:
            assert container["env"] == ADDRESS
            assert [mount["mountPath"] for mount in container["volumeMounts"]] == [DIRECTORY]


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
        (
            f"{pod('serviceAccountName: b')}---\n"
            "{kind: ServiceAccount, metadata: {name: b}, automountServiceAccountToken: false}",
            "automountServiceAccountToken is false",
        ),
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
