"""The test cluster, through kubectl."""

import json
import subprocess
import time
from datetime import UTC, datetime

OURS = {"shardwatch-e2e": "true"}
"""The labels of what the tests make outside their namespaces, and of those."""
SELECTOR = "shardwatch-e2e=true"

_SYSTEM = {"kube-system", "kube-public", "kube-node-lease", "local-path-storage"}
_WORK = "pods,deployments,statefulsets,daemonsets,jobs,cronjobs"
_CLUSTER_WIDE = (
    "clusterroles,clusterrolebindings,customresourcedefinitions,validatingwebhookconfigurations"
)


def until(condition, seconds=120, *, pause=0.5):
    """Return the first true result."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"{condition.__qualname__} is false after {seconds} s"
        time.sleep(pause)
    return found


def say(text):
    """Add to the timeline that pytest shows with a failure."""
    print(f"{datetime.now(UTC):%H:%M:%S.%f}"[:-5], text)


def call(*command, stdin=None, seconds=300):
    data = stdin.encode() if isinstance(stdin, str) else stdin
    done = subprocess.run([*map(str, command)], input=data, capture_output=True, timeout=seconds)
    if done.returncode:
        raise CommandFailed(done.stderr.decode() + done.stdout.decode())
    return done.stdout.decode()


class CommandFailed(Exception):
    pass


class Kube:
    def __init__(self, kubectl, kubeconfig):
        self.kubeconfig = kubeconfig
        self._command = kubectl, f"--kubeconfig={kubeconfig}"

    def __call__(self, *arguments, **options):
        return call(*self._command, *arguments, **options)

    def json(self, *arguments):
        return json.loads(self(*arguments, "--output=json"))

    def apply(self, *manifests):
        listed = {"apiVersion": "v1", "kind": "List", "items": manifests}
        return self("apply", "--filename=-", stdin=json.dumps(listed))

    def make_namespaces(self, *names):
        kind = {"apiVersion": "v1", "kind": "Namespace"}
        self.apply(*(kind | {"metadata": {"name": name, "labels": OURS}} for name in names))

    def other_work(self):
        """Whatever neither Kubernetes nor these tests have put in the cluster."""
        namespaces = self.json("get", "namespaces", f"--selector={SELECTOR.replace('=', '!=')}")
        foreign = {each["metadata"]["name"] for each in namespaces["items"]} - _SYSTEM
        in_default = self("get", _WORK, "--namespace=default", "--output=name").split()
        return [f"namespace/{name}" for name in sorted(foreign - {"default"})] + in_default

    def remove_ours(self):
        """A test that failed may have left finalizers with no controller."""
        ours = self("get", "namespaces", f"--selector={SELECTOR}", "--output=name").split()
        self("delete", "namespaces", f"--selector={SELECTOR}", "--wait=false")
        for each in self.json("get", "pods,configmaps", "--all-namespaces")["items"]:
            metadata = each["metadata"]
            if metadata.get("finalizers") and f"namespace/{metadata['namespace']}" in ours:
                patch = '--patch={"metadata": {"finalizers": null}}'
                self("patch", each["kind"], metadata["name"], f"-n{metadata['namespace']}", patch)
        self("delete", f"{_CLUSTER_WIDE},namespaces", f"--selector={SELECTOR}")
