"""Pods like a real cluster's: 500 apps that differ, each Pod with a network and a kubelet's status.

A Pod is about 12 KB in JSON, and managedFields are over 40% of that. Everything follows from the
Pod's number, so each run has the same Pods.
"""

import uuid
from datetime import UTC, datetime, timedelta
from functools import cache
from random import Random
from typing import Any, NamedTuple

APPS = 500
GROUPS = 16
NODES = 100
NAMESPACES = 100
TEAM_SIZE = 60
"""How many Pods share one value of the label `team`."""
ACCOUNT = "workload"

Object = dict[str, Any]

_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_FIRST_START = datetime(2026, 1, 1, tzinfo=UTC)
_WORDS = (
    *("audit", "auth", "batch", "billing", "cache", "cart", "catalog", "checkout", "email"),
    *("events", "export", "feed", "fraud", "gateway", "geo", "images", "index", "invoice"),
    *("ledger", "media", "notify", "orders", "payments", "pricing", "profile", "queue", "quota"),
    *("ranking", "reports", "review", "risk", "search", "session", "shipping", "stock", "tax"),
)
_SETTINGS = ("URL", "HOST", "PORT", "TIMEOUT", "ENABLED", "POOL_SIZE", "TOPIC", "BUCKET", "KEY_ID")
_CONDITIONS = (
    *("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"),
)


class Traits(NamedTuple):
    """What differs between the Pods of one app. Each text has the same length in all of them."""

    name: str
    uid: str
    group: str
    team: str
    node: str
    host_ip: str
    pod_ip: str
    token_volume: str
    sandbox_id: str
    container_ids: tuple[str, str]
    started: datetime


def namespace_of(pod: int) -> str:
    return f"tenant-{pod % NAMESPACES}"


def name_of(pod: int) -> str:
    scrambled, letters = pod * 7_368_787, len(_SUFFIX_LETTERS)  # A prime, so none repeats.
    suffix = "".join(_SUFFIX_LETTERS[scrambled // letters**place % letters] for place in range(5))
    return f"{_app(pod % APPS).replica_set}-{suffix}"


def collection_of(pod: int) -> str:
    return f"/api/v1/namespaces/{namespace_of(pod)}/pods"


def path_of(pod: int) -> str:
    return f"{collection_of(pod)}/{name_of(pod)}"


def group_name(group: int) -> str:
    return f"group-{group:02}"


def team_name(team: int) -> str:
    return f"team-{team:05}"


def node_name(node: int) -> str:
    return f"node-{node:04}"


def node_of(pod: int) -> int:
    """The Pods of one app are on different nodes."""
    return (pod + pod // APPS) % NODES


def traits_of(pod: int) -> Traits:
    random = Random(pod)
    return Traits(
        name=name_of(pod),
        uid=_uid(random),
        group=group_name(pod % GROUPS),
        team=team_name(pod // TEAM_SIZE),
        node=node_name(node_of(pod)),
        host_ip=f"192.168.100.{100 + node_of(pod)}",
        pod_ip="10." + ".".join(str(random.randrange(100, 255)) for _ in range(3)),
        token_volume=f"kube-api-access-{_suffix(random, 5)}",
        sandbox_id=_digest(random),
        container_ids=(_digest(random), _digest(random)),
        started=_FIRST_START + timedelta(seconds=random.randrange(10**7)),
    )


def as_created(pod: int) -> Object:
    """What the ReplicaSet controller sends, with what admission and the scheduler would add."""
    app, own = _app(pod % APPS), traits_of(pod)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app.replica_set, "uid": app.uid}
    return {
        "metadata": {
            "name": own.name,
            "generateName": f"{app.replica_set}-",
            "labels": app.labels | {"group": own.group, "team": own.team},
            "annotations": app.annotations,
            "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
        },
        "spec": {
            "nodeName": own.node,
            "serviceAccountName": ACCOUNT,
            "containers": [each | {"volumeMounts": _mounts(own)} for each in app.containers],
            "volumes": [
                {"name": "settings", "configMap": {"name": app.replica_set}},
                {"name": own.token_volume, "projected": {"sources": _token_sources()}},
            ],
        },
    }


def network_patch(pod: int) -> Object:
    own = traits_of(pod)
    notes = {"containerID": own.sandbox_id, "podIP": f"{own.pod_ip}/32"}
    return {"metadata": {"annotations": {f"cni.example/{k}": v for k, v in notes.items()}}}


def kubelet_patch(pod: int) -> Object:
    app, own = _app(pod % APPS), traits_of(pod)
    started = own.started.strftime("%Y-%m-%dT%H:%M:%SZ")
    containers = [
        {
            "name": container["name"],
            "image": container["image"],
            "imageID": f"{container['image'].partition(':')[0]}@sha256:{digest}",
            "containerID": f"containerd://{container_id}",
            "state": {"running": {"startedAt": started}},
            "ready": True,
            "started": True,
            "restartCount": 0,
            "volumeMounts": _mounts(own),
        }
        for container, digest, container_id in zip(
            app.containers, app.image_digests, own.container_ids, strict=False
        )
    ]
    return {
        "status": {
            "phase": "Running",
            "conditions": [
                {"type": each, "status": "True", "lastTransitionTime": started}
                for each in _CONDITIONS
            ],
            "hostIP": own.host_ip,
            "hostIPs": [{"ip": own.host_ip}],
            "podIP": own.pod_ip,
            "podIPs": [{"ip": own.pod_ip}],
            "startTime": started,
            "containerStatuses": containers,
        }
    }


class _App(NamedTuple):
    replica_set: str
    uid: str
    labels: dict[str, str]
    annotations: dict[str, str]
    containers: list[Object]
    image_digests: list[str]


@cache
def _app(number: int) -> _App:
    random = Random(f"app {number}")
    name, template_hash = "-".join(random.sample(_WORDS, 2)), _suffix(random, 10)
    version = ".".join(str(random.randrange(30)) for _ in range(3))
    labels = {
        "app.kubernetes.io/name": name,
        "app.kubernetes.io/version": version,
        "app.kubernetes.io/part-of": random.choice(_WORDS),
        "pod-template-hash": template_hash,
    }
    annotations = {"checksum/config": _digest(random), "prometheus.io/scrape": "true"}
    roles = ["server", "sidecar"][: random.choice((1, 2, 2, 2))]
    containers = [_container(random, each, f"{name}/{each}:{version}") for each in roles]
    digests = [_digest(random) for _ in roles]
    return _App(f"{name}-{template_hash}", _uid(random), labels, annotations, containers, digests)


def _container(random: Random, name: str, image: str) -> Object:
    port = random.randrange(3000, 9999)
    settings = {
        f"{random.choice(_WORDS).upper()}_{random.choice(_SETTINGS)}": _setting(random)
        for _ in range(random.randrange(4, 22))
    }
    requests = {"cpu": f"{50 * random.randint(1, 19)}m", "memory": f"{64 * random.randint(1, 9)}Mi"}
    return {
        "name": name,
        "image": f"registry.example/{image}",
        "args": [f"--{each}={_setting(random)}" for each in random.sample(_WORDS, 3)],
        "env": [{"name": key, "value": value} for key, value in settings.items()],
        "ports": [{"name": name, "containerPort": port}],
        "resources": {"requests": requests, "limits": {"memory": "1Gi"}},
        "livenessProbe": {"httpGet": {"path": "/livez", "port": port}},
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": port}},
        "securityContext": {"runAsNonRoot": True, "capabilities": {"drop": ["ALL"]}},
    }


def _setting(random: Random) -> str:
    service = f"https://{random.choice(_WORDS)}.{random.choice(_WORDS)}.svc.cluster.local"
    return random.choice((service, str(random.randrange(10_000)), "true", _suffix(random, 16)))


def _mounts(own: Traits) -> list[Object]:
    token = "/var/run/secrets/kubernetes.io/serviceaccount"
    return [
        {"name": "settings", "mountPath": "/etc/settings"},
        {"name": own.token_volume, "mountPath": token, "readOnly": True},
    ]


def _token_sources() -> list[Object]:
    namespace = {"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}
    return [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [namespace]}},
    ]


def _suffix(random: Random, length: int) -> str:
    return "".join(random.choices(_SUFFIX_LETTERS, k=length))


def _digest(random: Random) -> str:
    return random.randbytes(32).hex()


def _uid(random: Random) -> str:
    return str(uuid.UUID(bytes=random.randbytes(16), version=4))
