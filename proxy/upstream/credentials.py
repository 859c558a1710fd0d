"""The proxy's own credentials, read again as they rotate.

There are two TLS contexts, and only `own_tls` holds the proxy's certificate. The API server
prefers a certificate to a token, so a caller's token sent over it would act as the proxy.
"""

import asyncio
import ssl
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from yarl import URL

from proxy import logs
from proxy.kube.status import SetupError
from proxy.upstream.kubeconfig import Context, pod_namespace

_REFRESH_SECONDS = 60
_RETRY_SECONDS = 1
_PLUGIN_SECONDS = 60


class Credentials:
    own_tls: ssl.SSLContext
    caller_tls: ssl.SSLContext

    def __init__(self, find_context: Callable[[str | None], Context], name: str | None) -> None:
        self._find_context = find_context
        self._context = find_context(name)
        self._loader: Any = None
        self._tls_material: object = None
        self._refreshed = 0.0
        self._refreshing = asyncio.Lock()
        self.authorization = ""
        self.server = str(self._context.cluster.get("server", "")).rstrip("/")
        self.server_name: str | None = self._context.cluster.get("tls-server-name")
        self.proxy_url: str | None = self._context.cluster.get("proxy-url")
        self.namespace = pod_namespace() or self._context.namespace or "default"
        _check_usable(self._context, self.server)

    async def load(self) -> None:
        """Read tokens and certificates and run any plugin, or raise SetupError."""
        # Imported here because it takes half a second, which other commands need not pay.
        from kubernetes_asyncio.config.kube_config import KubeConfigLoader

        loaded = SimpleNamespace(
            api_key={}, ssl_ca_cert=None, cert_file=None, key_file=None, verify_ssl=True
        )
        try:
            self._loader = self._loader or KubeConfigLoader(self._context.to_kubeconfig())
            async with asyncio.timeout(_PLUGIN_SECONDS):
                await self._loader.load_and_set(loaded)
            self._use_tls(loaded)
        except Exception as problem:  # The loader raises whatever a malformed entry causes.
            cause = " ".join(str(problem).split()) or type(problem).__name__
            raise SetupError(
                f"cannot use the credentials of context {self._context.name}: {cause}"
            ) from None
        self.authorization = loaded.api_key.get("BearerToken", "").strip()
        self._refreshed = time.monotonic()

    async def refresh(self, *, rejected: bool = False) -> None:
        """Load again if that is due. On failure the old credentials stay in use."""
        interval = _RETRY_SECONDS if rejected else _REFRESH_SECONDS
        if time.monotonic() - self._refreshed < interval and not rejected:
            return
        async with self._refreshing:
            if time.monotonic() - self._refreshed < interval:
                return
            try:
                context = self._find_context(self._context.name)
                moved = context.cluster.get("server") != self._context.cluster["server"]
                if not moved and (rejected or context != self._context):
                    _check_usable(context, self.server)
                    self._context, self._loader = context, None
                await self.load()
            except SetupError as problem:
                self._refreshed = time.monotonic()
                logs.warning("keeping the old credentials", error=problem)

    def _use_tls(self, loaded: SimpleNamespace) -> None:
        files = (loaded.ssl_ca_cert, loaded.cert_file, loaded.key_file)
        material = [file and Path(file).read_bytes() for file in files], loaded.verify_ssl
        if material == self._tls_material:
            return  # Pooled connections belong to a context, so keep it while it is good.
        own, callers = (ssl.create_default_context(cafile=loaded.ssl_ca_cert) for _ in range(2))
        for context in (own, callers):
            context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
            if not loaded.verify_ssl:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if loaded.cert_file:
            own.load_cert_chain(loaded.cert_file, loaded.key_file)
        self.own_tls, self.caller_tls, self._tls_material = own, callers, material


def _check_usable(context: Context, server: str) -> None:
    try:
        url = URL(server)
    except ValueError as problem:
        raise SetupError(f"the server of context {context.name} is no URL: {problem}") from None
    if url.scheme != "https" or not url.host or url.user:
        # Behind `kubectl proxy`, for one, every caller would act as its owner.
        raise SetupError(
            f"the server of context {context.name} must be an https:// URL with no password, "
            "so that it checks each caller's own credentials"
        )
    if any(key == "as" or key.startswith("as-") for key in context.user):
        raise SetupError(f"the user of context {context.name} impersonates another; remove `as`")
