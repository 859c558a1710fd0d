"""The entries of a kubeconfig, with client-go's keys and its rules for what may be combined."""

import base64
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import field
from msgspec.structs import replace

from proxy.kube.status import SetupError

_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"


class Model(msgspec.Struct, frozen=True, omit_defaults=True, rename="kebab"):
    """As in Go, an absent key means its type's empty value, and unknown keys are ignored."""


class Extension(Model, frozen=True):
    name: str = ""
    extension: Any = None


class Cluster(Model, frozen=True):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Extension] = []

    @property
    def plugin_config(self) -> Any:
        named = (each.extension for each in self.extensions if each.name == _PLUGIN_EXTENSION)
        return next(named, None)

    def read_authorities(self) -> bytes:
        file, data = self.certificate_authority, self.certificate_authority_data
        authorities = _file_or_data("certificate-authority", file, data)
        if authorities and self.insecure_skip_tls_verify:
            raise SetupError("give certificate-authority or insecure-skip-tls-verify, not both")
        return authorities

    def relative_to(self, directory: Path) -> Self:
        return replace(self, certificate_authority=_join(directory, self.certificate_authority))


class Variable(Model, frozen=True, omit_defaults=False):
    name: str = ""
    value: str = ""


class Plugin(Model, frozen=True, rename="camel"):
    api_version: str = ""
    command: str = ""
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class AuthProvider(Model, frozen=True):
    name: str = ""
    config: dict[str, str] = {}


class User(Model, frozen=True):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    auth_provider: AuthProvider | None = None
    exec: Plugin | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    extensions: list[Extension] = []

    @property
    def has_certificate(self) -> bool:
        return bool(self.client_certificate or self.client_certificate_data)

    def read_key_pair(self) -> tuple[bytes, bytes] | None:
        """Return the certificate and its key. A key alone is ignored."""
        if not self.has_certificate:
            return None
        if not (key := _file_or_data("client-key", self.client_key, self.client_key_data)):
            raise SetupError("client-certificate needs client-key or client-key-data")
        file, data = self.client_certificate, self.client_certificate_data
        return _file_or_data("client-certificate", file, data), key

    def relative_to(self, directory: Path) -> Self:
        plugin = self.exec
        if plugin and os.sep in plugin.command:  # A bare name is looked up in PATH.
            plugin = replace(plugin, command=_join(directory, plugin.command))
        return replace(
            self,
            client_certificate=_join(directory, self.client_certificate),
            client_key=_join(directory, self.client_key),
            token_file=_join(directory, self.token_file),
            exec=plugin,
        )


@dataclass(frozen=True, slots=True)
class Context:
    """A kubeconfig's entries for one cluster and one user, with every path made absolute."""

    name: str
    cluster: Cluster
    user: User
    namespace: str = ""

    def to_kubeconfig(self) -> dict[str, Any]:
        return single_context(self.name, self.cluster, self.user, self.namespace)


def single_context(
    name: str,
    cluster: Cluster | Mapping[str, Any],
    user: User | Mapping[str, Any],
    namespace: str = "",
) -> dict[str, Any]:
    """Return a whole kubeconfig in which the context, the cluster and the user share a name."""
    context = {"cluster": name, "user": name} | ({"namespace": namespace} if namespace else {})
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": context}],
        "clusters": [{"name": name, "cluster": msgspec.to_builtins(cluster)}],
        "users": [{"name": name, "user": msgspec.to_builtins(user)}],
    }


def read_file(key: str, file: str) -> bytes:
    try:
        return Path(file).read_bytes()
    except OSError as problem:
        raise SetupError(f"cannot read {key} {file}: {problem.strerror}") from None


def _file_or_data(key: str, file: str, data: str) -> bytes:
    if file and data:
        raise SetupError(f"give {key} or {key}-data, not both")
    try:
        return read_file(key, file) if file else base64.b64decode(data)
    except ValueError:
        raise SetupError(f"{key}-data is not base64") from None


def _join(directory: Path, path: str) -> str:
    return path and os.path.normpath(directory / path)
