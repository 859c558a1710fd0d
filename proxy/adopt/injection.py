"""Pointing a Pod template's in-cluster configuration at the proxy.

Every client library finds the API server by two variables, and its token and the server's CA in
one directory. Kubernetes fills in both, unless the container has its own. The CA travels in an
annotation, so the manifest needs no other object, and a new CA rolls the Pods.
"""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Object = dict[str, Any]

OPT_OUT = "shardwatch/inject"
_CA_ANNOTATION = "shardwatch/certificate-authority"
_VOLUME = "shardwatch-api-access"
_DIRECTORY = "/var/run/secrets/kubernetes.io/serviceaccount"
_TOKEN_SECONDS = 3607
"""What Kubernetes itself asks for. It extends exactly these, for clients that never reread one."""

_TEMPLATE_PATHS = {
    ("", "Pod"): (),
    ("", "PodTemplate"): ("template",),
    ("", "ReplicationController"): ("spec", "template"),
    ("apps", "DaemonSet"): ("spec", "template"),
    ("apps", "Deployment"): ("spec", "template"),
    ("apps", "ReplicaSet"): ("spec", "template"),
    ("apps", "StatefulSet"): ("spec", "template"),
    ("apps.openshift.io", "DeploymentConfig"): ("spec", "template"),
    ("argoproj.io", "Rollout"): ("spec", "template"),
    ("batch", "CronJob"): ("spec", "jobTemplate", "spec", "template"),
    ("batch", "Job"): ("spec", "template"),
}


@dataclass(frozen=True, slots=True)
class Target:
    host: str
    port: int
    authorities: str


class Skipped(Exception):
    """The workload is left as it is, for the reason given."""


class Refused(Exception):
    """The workload uses the API, and would go round the proxy if it were passed on."""


def inject(manifest: Object, target: Target, tokenless_accounts: set[tuple[str, str]]) -> list[str]:
    """Change an object in place if it is a workload, and return what may still defeat that.

    `tokenless_accounts` has the namespace and name of each ServiceAccount that mounts no token.
    """
    if not (template := _pod_template(manifest)):
        return []
    metadata, spec = _mapping(template, "metadata"), _mapping(template, "spec")
    if _mapping(metadata, "labels").get("app.kubernetes.io/name") == "shardwatch":
        raise Skipped("it is the proxy itself")
    if _mapping(metadata, "annotations").get(OPT_OUT) == "disabled":
        raise Skipped(f"it has the annotation {OPT_OUT}: disabled")
    if not _items(spec, "containers"):
        raise Skipped("it has no containers")

    account = spec.get("serviceAccountName") or spec.get("serviceAccount") or "default"
    if (automounts := spec.get("automountServiceAccountToken")) is None:
        automounts = (identify(manifest)[0], str(account)) not in tokenless_accounts
    containers = [*_items(spec, "initContainers"), *_items(spec, "containers")]
    # A container that was given no token is not given one here.
    if not (clients := [each for each in containers if automounts or _token_mount(each)]):
        raise Skipped("automountServiceAccountToken is false, so it has no token for the API")
    for container in clients:
        _trust_the_proxy(spec, container)
        _set_variable(container, "KUBERNETES_SERVICE_HOST", target.host)
        _set_variable(container, "KUBERNETES_SERVICE_PORT", str(target.port))
    if manifest["kind"] == "Pod":  # The API server refuses a token for a Pod that names no account.
        spec["serviceAccountName"] = account
    annotations = _mapping(metadata, "annotations") | {_CA_ANNOTATION: target.authorities}
    template["metadata"] = metadata | {"annotations": annotations}
    return list(_warnings(spec, clients, target))


def identify(manifest: Object) -> tuple[str, str]:
    """Return an object's namespace and name."""
    metadata = manifest.get("metadata")
    found = metadata if isinstance(metadata, dict) else {}
    name = found.get("name") or found.get("generateName") or ""
    return str(found.get("namespace") or ""), str(name)


def _pod_template(manifest: Object) -> Object:
    group = str(manifest.get("apiVersion")).rpartition("/")[0]
    if (path := _TEMPLATE_PATHS.get((group, str(manifest.get("kind"))))) is None:
        if _has_containers(manifest):
            raise Skipped("it has containers, but is of a kind that inject does not know")
        return {}
    for key in path:
        manifest = _mapping(manifest, key)
    if not manifest:
        raise Skipped("it has no Pod template")
    return manifest


def _has_containers(value: object) -> bool:
    if isinstance(value, dict):
        listed = value.get("containers")
        if isinstance(listed, list) and any(isinstance(each, dict) for each in listed):
            return True
        value = list(value.values())
    return isinstance(value, list) and any(map(_has_containers, value))


def _token_mount(container: Object) -> Object | None:
    found = None
    for mount in _items(container, "volumeMounts"):
        path = posixpath.normpath(str(mount.get("mountPath")))
        path = f"/var{path}" if path.startswith("/run/") else path
        if path.startswith(f"{_DIRECTORY}/") or (path == _DIRECTORY and mount.get("subPath")):
            raise Refused(
                f"its container {container.get('name')} mounts part of a volume at {path}"
            )
        if path == _DIRECTORY:
            found = mount
    return found


def _trust_the_proxy(spec: Object, container: Object) -> None:
    """Mount a token with the proxy's CA, or put that CA in the volume that is mounted already."""
    if not (mount := _token_mount(container)):
        mount = {"name": _VOLUME, "mountPath": _DIRECTORY, "readOnly": True}
        container["volumeMounts"] = [*_items(container, "volumeMounts"), mount]
    volumes = _items(spec, "volumes")
    volume = next((each for each in volumes if each.get("name") == mount.get("name")), {})
    if not volume and mount.get("name") == _VOLUME:
        token = {"serviceAccountToken": {"path": "token", "expirationSeconds": _TOKEN_SECONDS}}
        sources = [token, _pod_field("namespace", "metadata.namespace")]
        volume = {"name": _VOLUME, "projected": {"sources": sources}}
        spec["volumes"] = [*volumes, volume]
    if not (projected := _mapping(volume, "projected")):
        raise Refused(
            f"its container {container.get('name')} mounts {mount.get('name')!r} at {_DIRECTORY}, "
            "and only a projected volume can take the proxy's CA"
        )
    others = filter(None, map(_without_ca, _items(projected, "sources")))
    ours = _pod_field("ca.crt", f"metadata.annotations['{_CA_ANNOTATION}']")
    projected["sources"] = [*others, ours]


def _without_ca(source: Object) -> Object | None:
    for kind in source:
        settings = _mapping(source, kind)
        files = _items(settings, "items")
        kept = [file for file in files if file.get("path") != "ca.crt"]
        whole_cluster_ca = not files and settings.get("name") == "kube-root-ca.crt"
        if whole_cluster_ca or settings.get("path") == "ca.crt" or (files and not kept):
            return None
        if kept != files:
            return {kind: settings | {"items": kept}}
    return source


def _pod_field(file: str, field: str) -> Object:
    return {"downwardAPI": {"items": [{"path": file, "fieldRef": {"fieldPath": field}}]}}


def _set_variable(container: Object, name: str, value: str) -> None:
    variables, ours = _items(container, "env"), {"name": name, "value": value}
    replaced = [ours if each.get("name") == name else each for each in variables]
    container["env"] = replaced if ours in replaced else [*variables, ours]


def _warnings(spec: Object, containers: list[Object], target: Target) -> Iterator[str]:
    for container in containers:
        variables = {str(each.get("name")) for each in _items(container, "env")}
        flags = str([container.get("command"), container.get("args")])
        found = [name for name in ("KUBECONFIG", "KUBERNETES_MASTER") if name in variables]
        for setting in found + [flag for flag in ("--kubeconfig", "--master") if flag in flags]:
            yield f"its container {container.get('name')} has {setting}, which takes precedence"
    policy = spec.get("dnsPolicy") or "ClusterFirst"
    uses_node_dns = policy == "Default" or (policy == "ClusterFirst" and spec.get("hostNetwork"))
    if uses_node_dns and "svc" in target.host.split("."):
        yield f"it uses its node's DNS, which cannot find {target.host}; change its dnsPolicy"


def _mapping(parent: Object, key: str) -> Object:
    if not isinstance(value := parent.get(key) or {}, dict):
        raise Refused(f"its `{key}` is not a mapping")
    return value


def _items(parent: Object, key: str) -> list[Object]:
    value = parent.get(key) or []
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise Refused(f"its `{key}` is not a list of mappings")
    return value
