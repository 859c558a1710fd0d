"""Pods of a realistic size: about 5 KB once the API server has added defaults and managedFields."""

from typing import Any


def sample_pod(
    name: str, *, labels: dict[str, str] | None = None, node: str = ""
) -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {"app.kubernetes.io/name": "storefront", **(labels or {})},
            "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "9090"},
        },
        "spec": {
            "nodeName": node,
            "containers": [_container("server", 8080), _container("exporter", 9090)],
            "volumes": [{"name": "settings", "configMap": {"name": "storefront"}}],
        },
    }


def _container(name: str, port: int) -> dict[str, Any]:
    variables = ("LOG_LEVEL", "REGION", "CACHE_URL", "QUEUE_URL", "FEATURES")
    return {
        "name": name,
        "image": f"registry.example/storefront/{name}:1.42.0",
        "args": [f"--port={port}", "--settings=/etc/storefront/settings.yaml"],
        "env": [{"name": each, "value": f"value-of-{each.lower()}"} for each in variables],
        "ports": [{"name": name, "containerPort": port}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "1Gi"}},
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": port}},
        "volumeMounts": [{"name": "settings", "mountPath": "/etc/storefront"}],
    }
