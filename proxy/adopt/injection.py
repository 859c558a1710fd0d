"""Pointing a Pod template's in-cluster configuration at the proxy.

Every client library finds the API server by two variables, and its token and the server's CA in
one directory. Kubernetes fills in both, unless the container has its own. The CA travels in an
annotation, so the manifest needs no other object, and a new CA rolls the Pods.
"""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

Object = dict[str, Any]

OPT_OUT = "shardwatch/inject"
HOST_VARIABLE = "KUBERNETES_SERVICE_HOST"
_CA_ANNOTATION = "shardwatch/certificate-authority"
_VOLUME = "shardwatch-api-access"
_DIRECTORY = "/var/run/secrets/kubernetes.io/serviceaccount"
_AUTOMOUNT = "automountServiceAccountToken"
_TOKEN_SECONDS = 3607
"""The API server extends a token of exactly this lifetime, for clients that never reload it."""
_CLUSTER_CA = "kube-root-ca.crt"
_OVERRIDES = ("KUBECONFIG", "KUBERNETES_MASTER", "--kubeconfig", "--master")
EGRESS_PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY")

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
    """All of the Pod's `ca.crt`: the proxy's CA, and the cluster's."""

    def also_trusting(self, bundle: bytes) -> "Target":
        """Add the certificates that it lacks. Raises ValueError if the bundle has none in PEM."""
        found = x509.load_pem_x509_certificates(bundle)
        texts = dict.fromkeys(each.public_bytes(Encoding.PEM).decode() for each in found)
        missing = "".join(text for text in texts if text not in self.authorities)
        return replace(self, authorities=self.authorities + missing)


class Skipped(Exception):
    """The workload is left as it is, for the reason given."""


class Refused(Exception):
    """The workload uses the API, but cannot be made to use the proxy."""


def inject(manifest: Object, target: Target, others: Sequence[Object] = ()) -> list[str]:
    """Point a workload at the proxy, in place. Return warnings of ways around the proxy.

    Its ServiceAccount, and the sources of its `envFrom`, are looked for among `others`.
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

    def find(kind: str, name: object) -> list[Object]:
        return _referred_to(kind, (identify(manifest)[0], str(name)), others)

    warnings = []
    account = spec.get("serviceAccountName") or spec.get("serviceAccount") or "default"
    decider = "its Pod template"
    if not (deciding := [spec] if spec.get(_AUTOMOUNT) is not None else []):
        decider, deciding = f"its ServiceAccount {account!r}", find("ServiceAccount", account)
    automounts = all(each.get(_AUTOMOUNT) in (None, True) for each in deciding)
    containers = [*_items(spec, "initContainers"), *_items(spec, "containers")]
    # A container that was given no token is not given one here.
    if not (clients := [each for each in containers if automounts or _token_mount(each)]):
        raise Skipped(f"{_AUTOMOUNT} is false in {decider}, so it has no token for the API")
    if not deciding and not all(map(_token_mount, clients)):
        warnings.append(
            f"{decider} is not in the input. If that has {_AUTOMOUNT}: false, "
            "the Pod now has a token that it did not have"
        )
    for container in clients:
        found = [
            *_trust_the_proxy(spec, container),
            *_address_the_proxy(container, target, find),
        ]
        warnings += [f"its container {container.get('name')!r} {each}" for each in found]
    if manifest["kind"] == "Pod":  # The API server refuses a token for a Pod that names no account.
        spec["serviceAccountName"] = account
    annotations = _mapping(metadata, "annotations") | {_CA_ANNOTATION: target.authorities}
    template["metadata"] = metadata | {"annotations": annotations}

    policy = spec.get("dnsPolicy") or "ClusterFirst"
    uses_node_dns = policy == "Default" or (policy == "ClusterFirst" and spec.get("hostNetwork"))
    if uses_node_dns and "svc" in target.host.split("."):
        warnings.append(
            f"it uses its node's DNS, which cannot find {target.host}; change its dnsPolicy"
        )
    return warnings


def is_workload(manifest: Object) -> bool:
    return _type_of(manifest) in _TEMPLATE_PATHS


def identify(manifest: Object) -> tuple[str, str]:
    """Return an object's namespace and name."""
    metadata = manifest.get("metadata")
    found = metadata if isinstance(metadata, dict) else {}
    name = found.get("name") or found.get("generateName") or ""
    return str(found.get("namespace") or ""), str(name)


def _type_of(manifest: Object) -> tuple[str, str]:
    return str(manifest.get("apiVersion")).rpartition("/")[0], str(manifest.get("kind"))


def _referred_to(kind: str, wanted: tuple[str, str], others: Sequence[Object]) -> list[Object]:
    """Find the objects with this name. One that has no namespace may be applied in any."""
    known = [(identify(each), each) for each in others if _type_of(each) == ("", kind)]
    return [each for place, each in known if place == wanted] or [
        each for (space, name), each in known if name == wanted[1] and not (space and wanted[0])
    ]


def _pod_template(manifest: Object) -> Object:
    if (path := _TEMPLATE_PATHS.get(_type_of(manifest))) is None:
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
                f"its container {container.get('name')!r} mounts part of a volume at {path}"
            )
        if path == _DIRECTORY:
            found = mount
    return found


def _trust_the_proxy(spec: Object, container: Object) -> Iterator[str]:
    """Mount a token with the proxy's CA, or put that CA in the volume that is mounted already."""
    if not (mount := _token_mount(container)):
        mount = {"name": _VOLUME, "mountPath": _DIRECTORY, "readOnly": True}
        container["volumeMounts"] = [*_items(container, "volumeMounts"), mount]
    ours = _pod_field("ca.crt", f"metadata.annotations['{_CA_ANNOTATION}']")
    if mount.get("name") == _VOLUME:
        sources = [*_usual_sources(), ours]
        _put(spec, "volumes", {"name": _VOLUME, "projected": {"sources": sources}})
        return
    volume = next((v for v in _items(spec, "volumes") if v.get("name") == mount.get("name")), {})
    if not (projected := _mapping(volume, "projected")):
        raise Refused(
            f"its container {container.get('name')!r} mounts {mount.get('name')!r} at "
            f"{_DIRECTORY}, and only a projected volume can take the proxy's CA"
        )
    sources = _items(projected, "sources")
    projected["sources"] = [*filter(None, map(_without_ca, sources)), ours]
    for source in sources:
        name = (_mapping(source, "configMap") or _mapping(source, "secret")).get("name")
        if source not in projected["sources"] and name not in (None, _CLUSTER_CA):
            yield f"took ca.crt from {name!r}; add those CAs to --certificate-authority"


def _usual_sources() -> list[Object]:
    """The other files in a Pod's ServiceAccount directory. Only OpenShift has the last one."""
    service_ca = {"key": "service-ca.crt", "path": "service-ca.crt"}
    return [
        {"serviceAccountToken": {"path": "token", "expirationSeconds": _TOKEN_SECONDS}},
        _pod_field("namespace", "metadata.namespace"),
        {
            "configMap": {
                "name": "openshift-service-ca.crt",
                "items": [service_ca],
                "optional": True,
            }
        },
    ]


def _without_ca(source: Object) -> Object | None:
    for kind in source:
        settings = _mapping(source, kind)
        files = _items(settings, "items")
        kept = [file for file in files if file.get("path") != "ca.crt"]
        whole_cluster_ca = not files and settings.get("name") == _CLUSTER_CA
        if whole_cluster_ca or settings.get("path") == "ca.crt" or (files and not kept):
            return None
        if kept != files:
            return {kind: settings | {"items": kept}}
    return source


def _pod_field(file: str, field: str) -> Object:
    return {"downwardAPI": {"items": [{"path": file, "fieldRef": {"fieldPath": field}}]}}


def _address_the_proxy(
    container: Object, target: Target, find: Callable[[str, object], list[Object]]
) -> Iterator[str]:
    """Set the two variables, and keep an egress proxy from taking the requests."""
    _put(container, "env", {"name": HOST_VARIABLE, "value": target.host})
    _put(container, "env", {"name": "KUBERNETES_SERVICE_PORT", "value": str(target.port)})
    remedy = f"add {target.host} to NO_PROXY"
    variables: dict[str, object] = {}
    for source in _items(container, "envFrom"):
        kind, key = (
            ("Secret", "secretRef") if "secretRef" in source else ("ConfigMap", "configMapRef")
        )
        if not (holders := find(kind, name := _mapping(source, key).get("name"))):
            yield f"has variables from {kind} {name!r}; if HTTPS_PROXY is among them, {remedy}"
        for holder in holders:
            data = _mapping(holder, "data") | _mapping(holder, "stringData")
            variables |= {f"{source.get('prefix') or ''}{k}": value for k, value in data.items()}
    for variable in _items(container, "env"):
        name, value = str(variable.get("name")), variable.get("value")
        # An empty NO_PROXY stays empty, since a value would override no_proxy, and vice versa.
        if name.upper() == "NO_PROXY" and value and not no_proxy_lists(value, target.host):
            variable["value"] = f"{str(value).rstrip(', ')},{target.host}"
        variables[name] = variable.get("value") or variable.get("valueFrom")

    given = {name: value for name, value in variables.items() if value}
    lists = [value for name, value in given.items() if name.upper() == "NO_PROXY"]
    egress = next((name for name in given if name.upper() in EGRESS_PROXIES), None)
    if egress and not (lists and all(no_proxy_lists(each, target.host) for each in lists)):
        yield f"has {egress}, which may take its requests; {remedy}"
    flags = str([container.get("command"), container.get("args")])
    for setting in _OVERRIDES:
        if setting in (flags if setting.startswith("-") else given):
            yield f"has {setting}, which takes precedence"


def no_proxy_lists(no_proxy: object, host: str) -> bool:
    """Libraries disagree about suffixes and ranges, so only `*` and the exact host count."""
    return no_proxy == "*" or host in map(str.strip, str(no_proxy).split(","))


def _put(parent: Object, key: str, entry: Object) -> None:
    """Replace the list's entry of the same name, or add one."""
    entries = [entry if e.get("name") == entry["name"] else e for e in _items(parent, key)]
    parent[key] = entries if entry in entries else [*entries, entry]


def _mapping(parent: Object, key: str) -> Object:
    if not isinstance(value := parent.get(key) or {}, dict):
        raise Refused(f"its `{key}` is not a mapping")
    return value


def _items(parent: Object, key: str) -> list[Object]:
    value = parent.get(key) or []
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise Refused(f"its `{key}` is not a list of mappings")
    return value
