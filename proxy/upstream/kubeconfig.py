"""Choosing a context from kubeconfig files, as kubectl does.

kubernetes-asyncio merges files differently: its last `current-context` wins, not the first.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import yaml

from proxy.config.document import YAML_ERRORS, suggest, yaml_error
from proxy.kube.status import SetupError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_IN_CLUSTER = "in-cluster"
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class _Entry(msgspec.Struct):
    name: str | int
    cluster: dict[str, Any] | None = None
    user: dict[str, Any] | None = None
    context: dict[str, Any] | None = None


class _File(msgspec.Struct, rename="kebab"):
    current_context: str | int | None = None
    clusters: list[_Entry] | None = None
    users: list[_Entry] | None = None
    contexts: list[_Entry] | None = None


@dataclass(frozen=True, slots=True)
class Context:
    """A kubeconfig's entries for one cluster and one user, with every path made absolute."""

    name: str
    cluster: dict[str, Any]
    user: dict[str, Any]
    namespace: str = ""

    def to_kubeconfig(self) -> dict[str, Any]:
        context = {"cluster": self.name, "user": self.name}
        if self.namespace:
            context["namespace"] = self.namespace
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": self.name,
            "contexts": [{"name": self.name, "context": context}],
            "clusters": [{"name": self.name, "cluster": self.cluster}],
            "users": [{"name": self.name, "user": self.user}],
        }


def find_context(kubeconfig: Path | None, name: str | None) -> Context:
    """Look in the given file, else KUBECONFIG, else the Pod's environment, else ~/.kube/config."""
    if kubeconfig:
        files = [kubeconfig]
    elif listed := os.environ.get("KUBECONFIG"):
        files = [Path(each) for each in listed.split(os.pathsep) if each]
    elif (host := os.environ.get("KUBERNETES_SERVICE_HOST")) and name in (None, _IN_CLUSTER):
        return _in_cluster(host, os.environ.get("KUBERNETES_SERVICE_PORT", "443"))
    else:
        files = [Path.home() / ".kube/config"]
    where = ", ".join(map(str, files))
    if not (present := [file for file in files if file.exists()]):
        raise SetupError(f"no kubeconfig at {where}; name one with --kubeconfig or KUBECONFIG")

    sections: dict[str, dict[str, dict[str, Any]]] = {"cluster": {}, "user": {}, "context": {}}
    for file in present:
        content = _read(file)
        name = name or str(content.current_context or "")
        for kind, known in sections.items():
            for entry in getattr(content, f"{kind}s") or ():
                known.setdefault(str(entry.name), _anchored(getattr(entry, kind) or {}, file))

    def look_up(kind: str, wanted: object) -> dict[str, Any]:
        if str(wanted) not in (known := sections[kind]):
            hint = suggest(str(wanted), known) if known else f"it has no {kind}s"
            raise SetupError(f"the kubeconfig {where} has no {kind} {wanted!r}; {hint}")
        return known[str(wanted)]

    if not name:
        raise SetupError(f"the kubeconfig {where} has no current-context; name one with --context")
    context = look_up("context", name)
    user = look_up("user", context["user"]) if context.get("user") else {}
    cluster = look_up("cluster", context.get("cluster"))
    return Context(name, cluster, user, str(context.get("namespace") or ""))


def _in_cluster(host: str, port: str) -> Context:
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    cluster = {
        "server": f"https://{address}",
        "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt"),
    }
    return Context(_IN_CLUSTER, cluster, service_account_user())


def pod_namespace() -> str:
    """The namespace of the Pod in which this process runs, or "" outside a cluster."""
    try:
        return (SERVICE_ACCOUNT / "namespace").read_text().strip()
    except OSError:
        return ""


def service_account_user() -> dict[str, Any]:
    return {"tokenFile": str(SERVICE_ACCOUNT / "token")}


def _read(file: Path) -> _File:
    try:
        documents = filter(None, yaml.safe_load_all(file.read_bytes()))
        return msgspec.convert(next(documents, {}), _File)
    except OSError as problem:
        raise SetupError(f"cannot read the kubeconfig {file}: {problem.strerror}") from None
    except msgspec.ValidationError as problem:
        raise SetupError(f"{file} is not a kubeconfig: {problem}") from None
    except YAML_ERRORS as problem:
        raise yaml_error(file, problem) from None


def _anchored(entry: dict[str, Any], file: Path) -> dict[str, Any]:
    """Drop empty settings, and resolve paths against the file that holds them."""
    directory = file.absolute().parent
    entry = {key: value for key, value in entry.items() if value not in (None, "")}
    entry |= {key: str(directory / str(entry[key])) for key in _FILE_KEYS if key in entry}
    plugin = entry.get("exec")
    if isinstance(plugin, dict) and os.sep in str(plugin.get("command")):
        entry["exec"] = plugin | {"command": str(directory / plugin["command"])}
    return entry
