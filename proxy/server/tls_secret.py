"""A serving certificate that all replicas share, and that outlasts the chart's release.

`helm template` cannot look up an earlier key, so the proxy makes the key, and not the chart. If the
Secret exists, every replica serves what it holds. If not, a replica creates the Secret, with the
certificate that it is already serving, or else with a new one.
"""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from cryptography.hazmat.primitives.serialization import Encoding

from proxy import logs
from proxy.certificates import issue
from proxy.kube.status import ApiError, SetupError
from proxy.upstream.client import Client

_REREAD_SECONDS = 60


@dataclass(frozen=True, slots=True)
class SecretSettings:
    namespace: str
    name: str
    hosts: Sequence[str]
    """DNS names for a certificate that is yet to be made."""
    config_maps: Sequence[tuple[str, str]]
    """The namespace and name of each one that gets the CA as `ca.crt`."""

    def __str__(self) -> str:
        return f"the Secret {self.namespace}/{self.name}"


class _Keys(msgspec.Struct):
    certificate: bytes = msgspec.field(default=b"", name="tls.crt")
    key: bytes = msgspec.field(default=b"", name="tls.key")
    authority: bytes = msgspec.field(default=b"", name="ca.crt")


class _Secret(msgspec.Struct):
    data: _Keys = msgspec.field(default_factory=_Keys)


class TlsSecret:
    def __init__(self, client: Client, settings: SecretSettings) -> None:
        self._client = client
        self._settings = settings
        self._path = f"/api/v1/namespaces/{settings.namespace}/secrets/{settings.name}"
        self._keys: _Keys | None = None
        self._asked = 0.0

    async def pair(self) -> tuple[bytes, bytes]:
        if not self._keys or time.monotonic() > self._asked + _REREAD_SECONDS:
            self._asked = time.monotonic()
            try:
                self._keys = await self._read_or_store()
            except ApiError as error:
                raise SetupError(f"--tls-secret cannot use {self._settings}: {error}") from None
            await self._publish(self._keys.authority)
        return self._keys.certificate, self._keys.key

    async def _read_or_store(self) -> _Keys:
        try:
            return (await self._client.fetch(self._path, _Secret)).data
        except ApiError as error:
            if error.code != 404:
                raise
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": self._settings.name},
            "type": "kubernetes.io/tls",
            "data": self._keys or _new_keys(self._settings.hosts),
        }
        # RBAC can limit an apply to one name, which it cannot do for a POST. Each replica is its
        # own field manager, so that only the first apply succeeds.
        target = f"{self._path}?fieldManager=shardwatch-{secrets.token_hex(4)}"
        try:
            await self._client.request("PATCH", target, secret, "application/apply-patch+yaml")
            logs.info("stored the TLS certificate", secret=self._settings.name)
        except ApiError as error:
            if error.code != 409:
                raise
        return (await self._client.fetch(self._path, _Secret)).data

    async def _publish(self, authority: bytes) -> None:
        patch = {"data": {"ca.crt": authority.decode(errors="replace")}}
        for namespace, name in self._settings.config_maps if authority else ():
            path = f"/api/v1/namespaces/{namespace}/configmaps/{name}"
            try:
                await self._client.request("PATCH", path, patch, "application/merge-patch+json")
            except ApiError as error:
                logs.warning("cannot publish the CA", configMap=f"{namespace}/{name}", error=error)


def _new_keys(hosts: Sequence[str]) -> _Keys:
    """The CA's own key is thrown away, so nothing else can be signed with it."""
    authority = issue("shardwatch-ca")
    certificate, key = issue("shardwatch", issuer=authority, hosts=hosts).to_pem()
    return _Keys(certificate, key, authority.certificate.public_bytes(Encoding.PEM))
