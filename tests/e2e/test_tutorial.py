"""The tutorial's commands, as they are written, give the output that it shows."""

import os
import re
import shlex
import sys
from collections import Counter
from pathlib import Path

import pytest

from proxy.sandbox.binaries import control_plane
from tests.e2e.cluster import call, until
from tests.e2e.release import CHECKOUT

BLOCKS = re.findall(r"```console\n(.*?)```", (CHECKOUT / "docs/tutorial.md").read_text(), re.DOTALL)
STEPS = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(BLOCKS), re.MULTILINE)
POD = r"greeter-\w+-\w{5}"
KEPT = "deployments,replicasets,roles,rolebindings,clusterroles,clusterrolebindings,leases"


def shows(shown, output):
    """`...` stands for any lines, and a Pod's name for any other's, with as many Greetings."""

    def plain(text):
        return re.sub(" +", " ", re.sub(POD, "POD", text))

    def shares(text):
        return sorted(Counter(re.findall(f"Hello.* ({POD})", text)).values())

    pattern = "(?:.*\n)*".join(map(re.escape, plain(shown).split("...\n")))
    return re.fullmatch(pattern, plain(output)) and shares(shown) == shares(output)


@pytest.fixture
def shell(kube, image):
    path = os.pathsep.join(
        [str(Path(sys.executable).parent), str(control_plane()), os.environ["PATH"]]
    )

    def run(command):
        script = f"cd {shlex.quote(str(CHECKOUT))} && {command}"
        return call("env", f"PATH={path}", f"IMAGE={image}", "bash", "-o", "pipefail", "-c", script)

    yield run
    run("kubectl delete --ignore-not-found --wait=false namespace operators team-{1..6}")
    run("kubectl delete --ignore-not-found -k examples/greeter")
    run("kubectl delete clusterroles,clusterrolebindings -l shardwatch.io/made-for")
    run("kubectl wait --for=delete --timeout=120s namespace/team-{1..6}")


@pytest.mark.short
def test_the_tutorial(kube, release, shell):
    def answerers():
        greetings = kube.json("get", "greetings", "--all-namespaces")["items"]
        return {each.get("status", {}).get("by") for each in greetings}

    def pods():
        return kube.json("get", "pods", "-noperators")["items"]

    def wait_until_answered_by(count):
        def by_every_pod():
            names = {pod["metadata"]["name"] for pod in pods()}
            return len(names) == count and answerers() == names

        until(by_every_pod)

    def state():
        names = kube("get", KEPT, "--all-namespaces", "--output=name").split()
        spec = kube.json("get", "deployment/greeter", "-noperators")["spec"]
        return [name for name in names if "greeter" in name], spec

    for command, shown in STEPS:
        if command.startswith("shardwatch enable"):
            wait_until_answered_by(1)
            before = state()
        if command.startswith("kubectl get"):
            wait_until_answered_by(3)
            assert {pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods()} == {0}
            again = shell("shardwatch enable deployment/greeter -n operators")
            assert "Nothing to change" in again
        assert shows(shown, output := shell(command)), output
    wait_until_answered_by(1)
    assert state() == before
