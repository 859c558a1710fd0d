"""The chart, installed in the test cluster."""

import json
import subprocess
from pathlib import Path

from tests.e2e.cluster import CommandFailed, call

CHECKOUT = Path(__file__).parents[2]
CHART = CHECKOUT / "deploy/shardwatch"
NAME = "shardwatch"
"""Of the release, and of its namespace."""

_LAST_RELEASE = "5d251a7"


def last_releases_chart(directory):
    path = CHART.relative_to(CHECKOUT)
    archive = subprocess.check_output(["git", "archive", _LAST_RELEASE, path], cwd=CHECKOUT)
    call("tar", "--extract", "--directory", directory, stdin=archive)
    return directory / path


class Release:
    def __init__(self, kube, helm, image):
        self._kube, self._helm, self._image = kube, helm, image
        self._installed = None

    def helm(self, *arguments, **options):
        where = f"--kubeconfig={self._kube.kubeconfig}", f"--namespace={NAME}"
        return call(self._helm, *arguments, *where, **options)

    def install(self, chart=CHART, image=None, **values):
        """Install or upgrade, unless it already runs like this."""
        repository, _, tag = (image or self._image).rpartition(":")
        values["image"] = {"repository": repository, "tag": tag}
        # The tests' nodes are small, and a rollout needs room for three replicas.
        values["resources"] = {"requests": {"cpu": "100m"}}
        if self._installed != (chart, values):
            self._installed = None
            self._kube.make_namespaces(NAME)
            self.helm("upgrade", "--install", NAME, chart, "--values=-", stdin=json.dumps(values))
        self._kube("rollout", "status", f"deployment/{NAME}", f"-n{NAME}", "--timeout=180s")
        self._installed = chart, values

    def uninstall(self, *flags):
        self._installed = None
        return self.helm("uninstall", NAME, "--ignore-not-found", *flags)

    def ca(self):
        return self._kube("get", "secret", NAME, f"-n{NAME}", r"-ojsonpath={.data.ca\.crt}")

    def pods(self):
        selector = "--selector=app.kubernetes.io/name=shardwatch"
        found = self._kube.json("get", "pods", f"-n{NAME}", selector)["items"]
        return [each for each in found if "deletionTimestamp" not in each["metadata"]]

    def statuses(self):
        """The /statusz of each replica that answers."""
        for pod in self.pods():
            path = f"/api/v1/namespaces/{NAME}/pods/{pod['metadata']['name']}:8081/proxy/statusz"
            try:
                yield json.loads(self._kube("get", f"--raw={path}", "--request-timeout=5s"))
            except CommandFailed:
                continue

    def status(self):
        return next(self.statuses())

    def save_logs(self, directory):
        for pod in self.pods():
            name = pod["metadata"]["name"]
            (directory / f"{name}.log").write_text(self._kube("logs", name, f"-n{NAME}"))
