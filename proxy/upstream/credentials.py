"""The proxy's own credentials, renewed in the background before they expire.

There are two TLS contexts, and only `own_tls` holds the proxy's certificate. The API server
prefers a certificate to a token, so a caller's token sent over it would act as the proxy.
"""

import asyncio
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from yarl import URL

from proxy import logs
from proxy.certificates import load_key_pair
from proxy.kube.status import SetupError
from proxy.upstream.identity import Identity, check_user, needs_plugin, read_identity
from proxy.upstream.kubeconfig import Context, pod_namespace
from proxy.upstream.outbound import outbound_proxy
from proxy.upstream.plugin import run_plugin

_REFRESH_SECONDS = 60
"""How often files are read again, and the longest wait before a failed plugin is run again."""
_RETRY_SECONDS = 1
_QUICK_RENEWAL_SECONDS = 2
"""A request that got 401 waits this long at most, counted from when the renewal began."""


class Credentials:
    own_tls: ssl.SSLContext
    caller_tls: ssl.SSLContext

    def __init__(self, find_context: Callable[[str | None], Context], name: str | None) -> None:
        self._find_context = find_context
        self._context = find_context(name)
        cluster = self._context.cluster
        with self._naming_the_context():
            check_user(self._context.user)
            server = _parse_server(cluster.server)
            self.proxy_url = outbound_proxy(server, cluster.proxy_url)
        self.server = str(server).rstrip("/")
        self.server_name = cluster.tls_server_name or None
        self.namespace = pod_namespace() or self._context.namespace or "default"

        self._identity = Identity()
        self._trust: tuple[bytes, bool] | None = None
        # Times are by the wall clock, as expiry is: the other one stops while a laptop sleeps.
        self._stale_at = self._resting_until = self._renewal_began = 0.0
        self._rest_seconds: float = _RETRY_SECONDS
        self._renewal: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._logged_problems: set[str] = set()

    @property
    def authorization(self) -> str:
        return self._identity.authorization

    @property
    def uses_certificate(self) -> bool:
        return self._identity.key_pair is not None

    async def load(self) -> None:
        """Read tokens and certificates and run any plugin, or raise SetupError.

        From then on they are renewed for as long as the event loop runs.
        """
        await self._load()
        self._schedule_renewal()

    async def refresh(self, *, rejected: bool = False) -> None:
        """Wait for new credentials if these have expired, and briefly if they were `rejected`."""
        if not rejected and time.time() < self._identity.expires:
            return
        if not self._renewal and time.time() >= self._resting_until:
            self._stale_at = 0
            self._start_renewal()
        if self._renewal:
            patience = self._renewal_began + _QUICK_RENEWAL_SECONDS - time.time()
            await asyncio.wait([self._renewal], timeout=max(patience, 0) if rejected else None)

    def _schedule_renewal(self) -> None:
        if self._timer:
            self._timer.cancel()
        wait = min(max(self._stale_at, self._resting_until) - time.time(), _REFRESH_SECONDS)
        self._timer = asyncio.get_running_loop().call_later(wait, self._start_renewal)

    def _start_renewal(self) -> None:
        if not self._renewal:
            self._renewal, self._renewal_began = asyncio.create_task(self._renew()), time.time()

    async def _renew(self) -> None:
        """On failure the old credentials stay in use."""
        problems = set()
        try:
            # A plugin and a token file are still good for renewal if the kubeconfig has gone.
            for step in (self._read_context_again, self._load):
                try:
                    await step()
                except SetupError as problem:
                    problems.add(str(problem))
        finally:
            self._renewal = None
            self._resting_until = max(self._resting_until, time.time() + _RETRY_SECONDS)
            self._schedule_renewal()
        for cause in problems - self._logged_problems:
            logs.warning("keeping the old credentials", error=cause)
        self._logged_problems = problems

    async def _read_context_again(self) -> None:
        context = await asyncio.to_thread(self._find_context, self._context.name)
        with self._naming_the_context():
            check_user(context.user)
            if context.cluster.server != self._context.cluster.server:
                raise SetupError("it now names another server; restart to use that one")
        if context != self._context:
            self._context, self._stale_at = context, 0

    async def _load(self) -> None:
        cluster, user = self._context.cluster, self._context.user
        with self._naming_the_context():
            trust = cluster.read_authorities(), cluster.insecure_skip_tls_verify
            self._use(trust, self._identity)
            if not (user.exec and needs_plugin(user)):
                self._use(trust, read_identity(user))
            elif time.time() >= self._stale_at:
                try:
                    self._use(trust, await run_plugin(user.exec, cluster))
                    if self._identity.expires > time.time():
                        self._rest_seconds = _RETRY_SECONDS
                finally:  # A plugin that keeps failing may open a browser each time.
                    self._resting_until = time.time() + self._rest_seconds
                    self._rest_seconds = min(2 * self._rest_seconds, _REFRESH_SECONDS)
            else:
                return
        # Halfway leaves a slow plugin its time, and one that caches its token further chances.
        self._stale_at = (time.time() + self._identity.expires) / 2

    def _use(self, trust: tuple[bytes, bool], identity: Identity) -> None:
        """Pooled connections belong to a TLS context, so each is kept while it is good."""
        if trust != self._trust or identity.key_pair != self._identity.key_pair:
            self.own_tls = _client_tls(*trust, identity.key_pair)
        if trust != self._trust:
            self.caller_tls = _client_tls(*trust, None)
        self._trust, self._identity = trust, identity

    @contextmanager
    def _naming_the_context(self) -> Iterator[None]:
        try:
            yield
        except SetupError as problem:
            raise SetupError(f"cannot use the context {self._context.name}: {problem}") from None


def _parse_server(text: str) -> URL:
    try:
        url = URL(text)
    except ValueError as problem:
        raise SetupError(f"its `server` is no URL: {problem}") from None
    if url.scheme != "https" or not url.host or url.user or url.password:
        # Behind `kubectl proxy`, for one, every caller would act as its owner.
        raise SetupError(
            "its `server` must be an https:// URL with no password, "
            "so that it checks each caller's own credentials"
        )
    return url.with_query(None).with_fragment(None)


def _client_tls(
    authorities: bytes, insecure: bool, key_pair: tuple[bytes, bytes] | None
) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    if insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif not authorities:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cadata=authorities.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise SetupError("certificate-authority holds no PEM certificate") from None
    if key_pair:
        try:
            load_key_pair(context, *key_pair)
        except OSError as problem:
            raise SetupError(
                f"client-certificate and client-key are not a PEM pair with no password: {problem}"
            ) from None
    return context
