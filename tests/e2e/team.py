"""A controller's workload, and all that happens to its Pods."""

import base64
import json
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, field

from proxy.adopt.view import default_view
from tests.e2e.cluster import OURS, call, say, until
from tests.e2e.nodes import MOUNT, SHARED, VOLUME

NAMESPACE = "e2e-controllers"
_RBAC = "rbac.authorization.k8s.io"
_CALM_SECONDS = 2


@dataclass(frozen=True)
class Program:
    command: list[str]
    rights: dict[str, str]
    """Verbs by `resource.group`, in all namespaces."""
    leases: tuple[str, ...] = ()
    """They hold {team}, as may the command. A shared one would be held by the last test's team."""
    variables: dict[str, str] = field(default_factory=dict)


JOB_CONTROLLER = Program(
    [
        f"{SHARED}/kube-controller-manager",
        "--controllers=job-controller",
        "--feature-gates=JobManagedBy=false",
        "--secure-port=0",
        "--kube-api-qps=200",
        "--kube-api-burst=200",
        f"--leader-elect-resource-namespace={NAMESPACE}",
        "--leader-elect-resource-name={team}",
    ],
    {
        "jobs.batch": "get list watch",
        "jobs/status.batch": "update",
        "jobs/finalizers.batch": "update",
        "pods": "list watch create patch delete",
        "events": "create patch",
    },
    ("{team}",),
)
KOPF = Program(
    ["python", "-m", "kopf", "run", "--standalone", "--all-namespaces", f"{SHARED}/timers.py"],
    {
        "configmaps": "get list watch patch",
        "namespaces": "list watch",
        "customresourcedefinitions.apiextensions.k8s.io": "list watch",
        "events": "create",
    },
)
BUCKETS = Program(
    ["python", f"{SHARED}/buckets.py", "{team}"],
    {"configmaps": "list watch"},
    ("{team}-0", "{team}-1", "{team}-2"),
)


@dataclass(frozen=True)
class Tally:
    """Counts up to a moment. Subtract an earlier one."""

    time: float
    evictions: int
    restarts: int

    def __sub__(self, earlier):
        evictions, restarts = self.evictions - earlier.evictions, self.restarts - earlier.restarts
        return Tally(self.time - earlier.time, evictions, restarts)


class Team:
    def __init__(self, kube, api, release, name, directory):
        self._kube, self._release, self._directory = kube, release, directory
        self.name, self.view = name, f"{NAMESPACE}.{name}"
        self.kind, self.sidecars = "Deployment", []
        self.pods, self.restarts, self._evicted = {}, {}, {}
        self._states, self._shares, self._ring = {}, defaultdict(set), None
        selector = f"app={name}"
        api.follow(f"/api/v1/namespaces/{NAMESPACE}/pods", selector, self._note)

    @property
    def evicted(self):
        return set(self._evicted.values())

    @property
    def arguments(self):
        """They name the workload to kubectl and to shardwatch."""
        return f"{self.kind.lower()}/{self.name}", f"--namespace={NAMESPACE}"

    def deploy(self, program, image, replicas, *, injected=True, annotated=True):
        manifests = self._manifests(program, image, replicas)
        if annotated and injected:
            view = json.dumps(default_view(NAMESPACE, leases=self._named(program.leases)))
            manifests[-1]["spec"]["template"]["metadata"]["annotations"] = {
                "shardwatch.io/view": view
            }
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
        if injected:
            (ca := self._directory / "ca.crt").write_bytes(base64.b64decode(self._release.ca()))
            inject = sys.executable, "-m", "proxy", "inject", f"--certificate-authority={ca}"
            text = call(*inject, stdin=text)
        self._kube("apply", "--filename=-", stdin=text)

    def remove(self):
        for name in list(self.pods):
            log = self._kube("logs", name, f"-n{NAMESPACE}", "--ignore-errors")
            (self._directory / f"{name}.log").write_text(log)
        self._kube("delete", *self.arguments, "--ignore-not-found")
        until(lambda: not self.pods)
        shares = self._shares.items()
        changed = [name for (name, _), had in shares if len(had) > self.restarts[name] + 1]
        assert changed == [], "a process's share must never change"

    def scale(self, replicas):
        say(f"scale to {replicas}")
        self._kube("scale", *self.arguments, f"--replicas={replicas}")

    def roll(self):
        say("roll out")
        self._kube("rollout", "restart", *self.arguments)
        self._kube("rollout", "status", *self.arguments, "--timeout=120s")

    def tally(self):
        return Tally(time.monotonic(), len(self._evicted), sum(self.restarts.values()))

    def shares(self):
        """The ranges of each working member, if they cover everything."""
        before = self._uids()
        rings = (ring for status in self._release.statuses() for ring in status.get("rings", ()))
        ring = next((each for each in rings if each["view"] == self.view), {"members": []})
        working = {m["name"]: m["ranges"] for m in ring["members"] if m["phase"] == "working"}
        waits = [each["waitsFor"] for each in ring.get("waits", ())]
        summary = [(m["name"][-5:], m["phase"]) for m in ring["members"]], waits
        if summary != self._ring:
            say(f"status: {summary}, unowned {ring.get('unownedRatio')}")
        self._ring = summary
        assert all(working.values()), working
        # A StatefulSet's next Pod has the same name, and may have another share.
        for name, uid in before & self._uids():
            if name in working:
                self._shares[name, uid].add(json.dumps(working[name]))
        return working if ring.get("unownedRatio") == 0 else {}

    def settle(self, replicas, seconds=120):
        """Wait until just this many Pods have shared all the work for a moment."""
        since, last = 0, None

        def all_pods_are_working_members():
            nonlocal since, last
            if (shares := self.shares()) != last:
                since, last = time.monotonic(), shares
            calm = time.monotonic() > since + _CALM_SECONDS
            return calm and len(shares) == replicas and shares.keys() == self.pods.keys() and shares

        return until(all_pods_are_working_members, seconds, pause=1)

    def _uids(self):
        return {(name, pod["metadata"]["uid"]) for name, pod in list(self.pods.items())}

    def _note(self, event_type, pod):
        name, status = pod["metadata"]["name"], pod["status"]
        container, *_ = status.get("containerStatuses", [{"restartCount": 0, "state": {}}])
        self.restarts[name] = max(container["restartCount"], self.restarts.get(name, 0))
        if any(c.get("reason") == "EvictionByEvictionAPI" for c in status.get("conditions", ())):
            self._evicted[pod["metadata"]["uid"]] = name
        self.pods[name] = pod
        if event_type == "DELETED":
            del self.pods[name]
        flags = {
            "evicted": pod["metadata"]["uid"] in self._evicted,
            "terminating": "deletionTimestamp" in pod["metadata"],
            "removed": event_type == "DELETED",
        }
        state = [*container["state"], *(flag for flag in flags if flags[flag]), self.restarts[name]]
        if self._states.get(name) != state:
            say(f"Pod {name[-5:]}: {state}")
        self._states[name] = state

    def _named(self, texts):
        return [each.format(team=self.name) for each in texts]

    def _manifests(self, program, image, replicas):
        metadata = {"name": self.name, "namespace": NAMESPACE, "labels": OURS}
        account = {"kind": "ServiceAccount", "name": self.name, "namespace": NAMESPACE}
        manifests = [{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}]
        electing = {"leases.coordination.k8s.io": "get create update"}
        for kind, rights in (("ClusterRole", program.rights), ("Role", electing)):
            common = {"apiVersion": f"{_RBAC}/v1", "metadata": metadata}
            role = {"apiGroup": _RBAC, "kind": kind, "name": self.name}
            manifests += [
                common | {"kind": kind, "rules": [_rule(*each) for each in rights.items()]},
                common | {"kind": f"{kind}Binding", "roleRef": role, "subjects": [account]},
            ]
        variables = {"PYTHONPATH": f"{SHARED}/site", "JOURNAL": f"{SHARED}/{self.name}"}
        variables |= program.variables
        container = {
            "name": "controller",
            "image": image,
            "command": self._named(program.command),
            "env": [{"name": name, "value": value} for name, value in variables.items()],
            "securityContext": {"runAsUser": 0},
            "volumeMounts": [MOUNT],
        }
        containers = [container, *(each | {"image": image} for each in self.sidecars)]
        pod = {"serviceAccountName": self.name, "containers": containers, "volumes": [VOLUME]}
        labels = {"app": self.name}
        spec = {"replicas": replicas, "selector": {"matchLabels": labels}}
        spec["template"] = {"metadata": {"labels": labels}, "spec": pod}
        workload = {"apiVersion": "apps/v1", "kind": self.kind, "metadata": metadata}
        return [*manifests, workload | {"spec": spec}]


def _rule(resource, verbs):
    plural, _, group = resource.partition(".")
    return {"apiGroups": [group], "resources": [plural], "verbs": verbs.split()}
