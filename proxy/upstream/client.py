"""HTTP to the API server: under the proxy's identity, or carrying a caller's."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
import orjson
from multidict import CIMultiDict
from yarl import URL

from proxy.kube.media import JSON
from proxy.kube.status import ApiError
from proxy.upstream.connections import Connector
from proxy.upstream.credentials import Credentials

T = TypeVar("T")
Parameters = Mapping[str, str | int]

QUICK_SECONDS = 10
"""For requests that the API server answers at once unless something is wrong."""
LIST_SECONDS = 70
"""A little more than the API server allows itself."""
MAX_HEADER_BYTES = 2**20
MAX_HEADERS = 2048

_UNWANTED_DEFAULTS = ("Accept", "Accept-Encoding", "User-Agent", "Content-Type")
_NOT_CONNECTED = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
)


class Unreachable(ApiError):
    """The API server gave no answer, or no whole one."""

    def __init__(self, cause: BaseException, *, safe_to_retry: bool = True) -> None:
        self.cause = str(cause) or ("timed out" if isinstance(cause, TimeoutError) else "cut off")
        self.unsent = isinstance(cause, _NOT_CONNECTED)
        super().__init__(
            503,
            "ServiceUnavailable",
            "shardwatch got no answer from the API server",
            {"retryAfterSeconds": 1} if safe_to_retry else None,
        )


@contextmanager
def breaks_as_unreachable() -> Iterator[None]:
    """Turn each way in which an exchange with the API server can break into `Unreachable`."""
    try:
        yield
    except (aiohttp.ClientError, TimeoutError) as problem:
        raise Unreachable(problem) from problem


def new_session() -> aiohttp.ClientSession:
    """A session that adds nothing to requests, and changes nothing in replies."""
    return aiohttp.ClientSession(
        connector=Connector(),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=QUICK_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=_UNWANTED_DEFAULTS,
        auto_decompress=False,
        read_bufsize=2**19,
        max_field_size=MAX_HEADER_BYTES,
        max_headers=MAX_HEADERS,
    )


class Client:
    """One pool of connections."""

    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials
        self._session = new_session()

    async def close(self) -> None:
        await self._session.close()

    async def send(
        self, method: str, target: str, headers: CIMultiDict[str], body: Any, *, as_proxy: bool
    ) -> aiohttp.ClientResponse:
        """Send a request exactly as given, and return once the reply's headers have come."""
        if as_proxy:
            await self.credentials.refresh()
        return await self._send_now(method, target, headers, body, as_proxy=as_proxy)

    async def _send_now(
        self, method: str, target: str, headers: CIMultiDict[str], body: Any, *, as_proxy: bool
    ) -> aiohttp.ClientResponse:
        credentials = self.credentials
        if self._session.closed:  # A request can outlive the feed whose connections it shares.
            raise Unreachable(ConnectionAbortedError())
        if as_proxy and credentials.authorization:
            headers = headers.copy()
            headers["Authorization"] = credentials.authorization
        with breaks_as_unreachable():
            reply = await self._session.request(
                method,
                URL(credentials.server + target, encoded=True),
                headers=headers,
                data=body,
                allow_redirects=False,
                ssl=credentials.own_tls if as_proxy else credentials.caller_tls,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy_url,
                middlewares=() if is_repeatable(method, headers) else (never_resend,),
            )
        if as_proxy and reply.status == 401:
            await credentials.refresh(rejected=True)
        return reply

    @asynccontextmanager
    async def open(
        self, path: str, parameters: Parameters, *, accept: str = JSON, post: object = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Ask as the proxy. Anything but success raises ApiError.

        It does not wait for a slow credential plugin: a caller may be waiting for this answer,
        and without it that caller's request is still relayed under its own token.
        """
        headers = CIMultiDict({"Accept": accept, "Content-Type": JSON, "User-Agent": "shardwatch"})
        method, body = ("POST", orjson.dumps(post)) if post else ("GET", None)
        target = f"{quote(path)}?{urlencode(parameters)}"
        reply = await self._send_now(method, target, headers, body, as_proxy=True)
        if reply.status == 401:  # The credentials have just been read again.
            reply.close()
            reply = await self._send_now(method, target, headers, body, as_proxy=True)
        with breaks_as_unreachable():
            async with reply:
                if reply.status >= 300:
                    raise await failure(reply)
                yield reply

    async def fetch(self, path: str, reply_type: type[T], *, post: object = None) -> T:
        with breaks_as_unreachable():
            async with asyncio.timeout(QUICK_SECONDS), self.open(path, {}, post=post) as reply:
                body = await reply.read()
        try:
            return msgspec.json.decode(body, type=reply_type)
        except msgspec.DecodeError as problem:
            raise Unreachable(problem) from problem


async def failure(reply: aiohttp.ClientResponse) -> ApiError:
    body = await reply.read()
    if reply.content_type == JSON or reply.content_type.startswith("text/"):
        error = ApiError.from_status(body, reply.status)
    else:
        error = ApiError(reply.status, "", reply.reason or "")
    if (delay := reply.headers.get("Retry-After", "")).isdecimal():
        error.details["retryAfterSeconds"] = int(delay)
    return error


def is_repeatable(method: str, headers: Mapping[str, str]) -> bool:
    """A GET that upgrades its connection may run a command."""
    return method in ("GET", "HEAD") and "Upgrade" not in headers


async def never_resend(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """A write that was cut off may have been carried out. Only its caller may repeat it."""
    try:
        return await handler(request)
    except aiohttp.ClientError as problem:
        unsent = isinstance(problem, _NOT_CONNECTED)
        raise Unreachable(problem, safe_to_retry=unsent) from problem
