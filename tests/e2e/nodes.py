"""A helper Pod on each node: it brings the controllers' programs, and signals processes."""

import io
import json
import tarfile
from importlib.metadata import distribution
from pathlib import Path

PROGRAMS = Path(__file__).with_name("programs")
SHARED = "/var/lib/shardwatch-e2e"
"""A folder on each node, at the same path in the Pods that use VOLUME and MOUNT."""
VOLUME = {"name": "shared", "hostPath": {"path": SHARED, "type": "DirectoryOrCreate"}}
MOUNT = {"name": "shared", "mountPath": SHARED}

_NAMESPACE = "e2e-nodes"
_KOPF = ("kopf", "click", "iso8601", "jsonpatch", "jsonpointer", "python-json-logger")
"""With those of its dependencies that the image lacks. All are pure Python."""
_UNPACK = "import sys, tarfile; tarfile.open(None, 'r|', sys.stdin.buffer).extractall(sys.argv[1])"


class Nodes:
    def __init__(self, kube, image, manager):
        self._kube = kube
        labels = {"app": "helper"}
        container = {
            "name": "helper",
            "image": image,
            "command": ["sleep", "86400"],
            "securityContext": {"runAsUser": 0},
            "volumeMounts": [MOUNT],
        }
        pod = {
            "hostPID": True,
            "terminationGracePeriodSeconds": 0,
            "tolerations": [{"operator": "Exists"}],
            "containers": [container],
            "volumes": [VOLUME],
        }
        template = {"metadata": {"labels": labels}, "spec": pod}
        kube.make_namespaces(_NAMESPACE)
        kube.apply(
            {
                "apiVersion": "apps/v1",
                "kind": "DaemonSet",
                "metadata": {"name": "helper", "namespace": _NAMESPACE},
                "spec": {"selector": {"matchLabels": labels}, "template": template},
            }
        )
        kube("rollout", "status", "daemonset/helper", f"-n{_NAMESPACE}", "--timeout=120s")
        self._pods = kube("get", "pods", f"-n{_NAMESPACE}", "--output=name").split()
        self._run("python", "-c", _UNPACK, SHARED, stdin=_archive(manager))

    def signal(self, pod, name, *, with_runtime=False):
        """Signal a Pod's program. With its runtime stopped too, the kubelet cannot end it."""
        target = ["pod", pod["metadata"]["uid"], name, *["with-runtime"] * with_runtime]
        return sum(map(int, self._run("python", f"{SHARED}/signals.py", *target).split()))

    def freeze_api_server(self, seconds):
        assert "1" in self._run("python", f"{SHARED}/signals.py", "api-server", seconds).split()

    def journal(self, name):
        """The lines of JSON that Pods have appended to a file in SHARED."""
        text = self._run("sh", "-c", f"cat {SHARED}/{name} 2>/dev/null || true")
        return [json.loads(line) for line in text.splitlines(keepends=True) if line[-1] == "\n"]

    def _run(self, *command, stdin=None):
        flags = f"-n{_NAMESPACE}", *["--stdin"] * bool(stdin)
        return "".join(
            self._kube("exec", p, *flags, "--", *command, stdin=stdin) for p in self._pods
        )


def _archive(manager):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", dereference=True) as archive:
        for file in (manager, *PROGRAMS.glob("*.py")):
            archive.add(file, file.name)
        for file in (each for name in _KOPF for each in distribution(name).files):
            if file.parts[0] != ".." and file.suffix != ".pyc":
                archive.add(file.locate(), f"site/{file}")
    return packed.getvalue()
