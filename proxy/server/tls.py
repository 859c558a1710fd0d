"""The serving certificate and the client CAs, picked up again when they change."""

import asyncio
import ssl
import time
from pathlib import Path

import msgspec

from proxy import logs
from proxy.certificates import KeptFiles, KeyFiles, leaf_signed_by, load_key_pair
from proxy.kube.status import ApiError, SetupError
from proxy.server.handshakes import ReportingConnection
from proxy.server.tls_secret import TlsSecret
from proxy.upstream.client import Client

_CLUSTER_CA = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"
_FILE_SECONDS = 1
_CLUSTER_SECONDS = 60


class _ConfigMap(msgspec.Struct):
    data: dict[str, str] = {}


class ServingTls:
    def __init__(self, keys: KeyFiles | TlsSecret, client_ca: Path | Client | None) -> None:
        """`client_ca` is a file, or the client with which to ask the cluster for its own."""
        self._keys = keys
        self._client_ca = client_ca
        self._cluster_ca = ""
        self._cluster_asked = 0.0
        self._material: object = None
        self._current = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    async def listening_context(self) -> ssl.SSLContext:
        await self._reload()
        context = self._current
        context.sslobject_class = ReportingConnection
        context.sni_callback = self._greet
        return context

    def _greet(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        assert isinstance(connection, ReportingConnection)
        connection.greeted()
        connection.context = self._current  # Loading into a live context could break it.

    async def keep_current(self) -> None:
        last_problem = ""
        while True:
            await asyncio.sleep(_FILE_SECONDS)
            try:
                if await self._reload():
                    logs.info("reloaded the TLS certificates")
                last_problem = ""
            except SetupError as problem:
                if str(problem) != last_problem:
                    logs.warning("keeping the old TLS certificates", error=problem)
                last_problem = str(problem)

    async def _reload(self) -> bool:
        authorities = await self._authorities()
        if isinstance(keys := self._keys, TlsSecret):
            pair, source = await keys.pair(), "tls.crt and tls.key in the --tls-secret"
        else:
            pair = _read(keys.certificate), _read(keys.key)
            source = f"{keys.certificate} and {keys.key}"
        if (pair, authorities) == self._material:
            return False
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.num_tickets = 0  # A resumed session would outlive a change of client CA.
        context.options |= ssl.OP_NO_TICKET
        try:
            served = leaf_signed_by(*pair) if isinstance(keys, KeptFiles) else pair
            load_key_pair(context, *served)
        except (OSError, ValueError, TypeError) as problem:
            raise SetupError(
                f"{source} are not a PEM certificate and its plain key: {problem}"
            ) from None
        if self._client_ca:
            context.verify_mode = ssl.CERT_OPTIONAL
            context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
            try:
                context.load_verify_locations(cadata=authorities.decode("ascii", "ignore"))
            except (ssl.SSLError, ValueError) as problem:
                raise SetupError(f"the client CA is not a PEM certificate: {problem}") from None
        self._current, self._material = context, (pair, authorities)
        return True

    async def _authorities(self) -> bytes:
        if not isinstance(self._client_ca, Client):
            return _read(self._client_ca) if self._client_ca else b""
        if not self._cluster_ca or time.monotonic() > self._cluster_asked + _CLUSTER_SECONDS:
            self._cluster_asked = time.monotonic()
            self._cluster_ca = await cluster_client_ca(self._client_ca)
        return self._cluster_ca.encode()


async def cluster_client_ca(client: Client) -> str:
    try:
        published = await client.fetch(_CLUSTER_CA, _ConfigMap)
    except ApiError as error:
        raise SetupError(f"--client-certs cannot read the cluster's CA: {error}") from None
    if "client-ca-file" not in published.data:
        raise SetupError("the cluster publishes no client CA; use --client-ca-file")
    return published.data["client-ca-file"]


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as problem:
        raise SetupError(f"cannot read {file}: {problem.strerror}") from None
