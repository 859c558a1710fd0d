"""HTTP to the API server: under the proxy's identity, or carrying a caller's."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
from multidict import CIMultiDict
from yarl import URL

from proxy.kube.media import JSON
from proxy.kube.status import ApiError, SetupError
from proxy.upstream.connections import Connector
from proxy.upstream.credentials import Credentials
from proxy.wire import odd_json

T = TypeVar("T")
Parameters = Mapping[str, str | int]
Document = dict[str, Any]
Request = Callable[[str, str, Document | None], Awaitable[Document]]
"""Sends a method, a target and a body. Returns the reply's object, or raises ApiError."""

QUICK_SECONDS = 10
"""For requests that the API server answers at once unless something is wrong."""
LIST_SECONDS = 70
"""A little more than the API server allows itself."""
MAX_HEADER_BYTES = 2**20
MAX_HEADERS = 2048

_ADDED_TO_A_GET = ("Accept", "Accept-Encoding", "User-Agent")
_ADDED_TO_OTHERS = (*_ADDED_TO_A_GET, "Content-Type")
"""What aiohttp adds to a request that lacks it. Naming one to skip is dear, and seldom needed."""
_RESENT = ("PUT", "DELETE")
"""aiohttp sends these again if a pooled connection breaks, as it does a GET."""
_NOT_CONNECTED = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
)


class Unreachable(ApiError):
    """The API server gave no answer, or no whole one."""

    def __init__(self, cause: BaseException) -> None:
        self.cause = str(cause) or ("timed out" if isinstance(cause, TimeoutError) else "cut off")
        self.unsent = isinstance(cause, _NOT_CONNECTED)
        message = "shardwatch got no answer from the API server"
        super().__init__(503, "ServiceUnavailable", message, {"retryAfterSeconds": 1})


@contextmanager
def breaks_as_unreachable() -> Iterator[None]:
    """Turn each way in which an exchange with the API server can break into `Unreachable`."""
    try:
        yield
    except (aiohttp.ClientError, TimeoutError) as problem:
        raise Unreachable(problem) from problem


def new_session() -> aiohttp.ClientSession:
    """A session that keeps no cookies, and changes nothing in replies."""
    return aiohttp.ClientSession(
        connector=Connector(),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=QUICK_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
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
        self._closed = False

    async def close(self) -> None:
        self._closed = True
        await self._session.close()

    async def send(
        self,
        method: str,
        target: str,
        headers: CIMultiDict[str],
        body: Any,
        *,
        as_proxy: bool,
        waits_for_plugin: bool = True,
    ) -> aiohttp.ClientResponse:
        """Send a request exactly as given, and return once the reply's headers have come."""
        credentials = self.credentials
        if as_proxy and waits_for_plugin:
            await credentials.refresh()
        if self._closed:  # A request can outlive the feed whose connections it shares.
            raise Unreachable(ConnectionAbortedError())
        if as_proxy and credentials.authorization:
            headers = headers.copy()
            headers["Authorization"] = credentials.authorization
        defaults = _ADDED_TO_A_GET if method == "GET" and body is None else _ADDED_TO_OTHERS
        try:
            reply = await self._session.request(
                method,
                URL(credentials.server + target, encoded=True),
                headers=headers,
                data=body,
                allow_redirects=False,
                skip_auto_headers=[name for name in defaults if name not in headers] or None,
                ssl=credentials.own_tls if as_proxy else credentials.caller_tls,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy_url,
                middlewares=(_never_resend,) if method in _RESENT or "Upgrade" in headers else (),
            )
        except (aiohttp.ClientError, TimeoutError) as problem:
            raise Unreachable(problem) from problem
        if as_proxy and reply.status == 401:
            await credentials.refresh(rejected=True)
        return reply

    @asynccontextmanager
    async def open(
        self, path: str, parameters: Parameters, *, accept: str = JSON
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Stream the reply to a GET in the proxy's name. Anything but success raises ApiError."""
        reply = await self._send_own("GET", f"{quote(path)}?{urlencode(parameters)}", accept=accept)
        with breaks_as_unreachable():
            async with reply:
                if reply.status >= 300:
                    raise await failure(reply)
                yield reply

    async def fetch(self, path: str, reply_type: type[T], *, post: object = None) -> T:
        """Ask in the proxy's name, and decode only the fields that `reply_type` has."""
        sending = self._send_own("POST" if post else "GET", quote(path), post)
        return await read_json(sending, reply_type)

    async def request(
        self, method: str, target: str, body: object = None, content_type: str = JSON
    ) -> Document:
        """Send any request in the proxy's name, and return the whole object that it answers."""
        return await read_json(self._send_own(method, target, body, content_type), Document)

    async def _send_own(
        self,
        method: str,
        target: str,
        body: object = None,
        content_type: str = JSON,
        accept: str = JSON,
    ) -> aiohttp.ClientResponse:
        """Does not wait for a slow credential plugin, since a caller may be waiting for the answer.

        If the answer fails, that caller's request is still relayed under the caller's own token.
        """
        headers = {"Accept": accept, "Content-Type": content_type, "User-Agent": "shardwatch"}
        data = None if body is None else msgspec.json.encode(body)
        send = partial(self.send, method, target, CIMultiDict(headers), data, as_proxy=True)
        reply = await send(waits_for_plugin=False)
        if reply.status == 401:  # The credentials have just been read again.
            reply.close()
            reply = await send(waits_for_plugin=False)
        return reply


async def read_json(sending: Awaitable[aiohttp.ClientResponse], reply_type: type[T]) -> T:
    """Wait for a short reply and decode it. Anything but success raises ApiError."""
    with breaks_as_unreachable():
        async with asyncio.timeout(QUICK_SECONDS), await sending as reply:
            if reply.status >= 300:
                raise await failure(reply)
            body = await reply.read()
    try:
        return odd_json.decoder(reply_type)(body)
    except msgspec.DecodeError as problem:
        raise Unreachable(problem) from problem


@asynccontextmanager
async def client_for_a_command(credentials: Credentials) -> AsyncIterator[Client]:
    """A request that fails ends the command, with its message."""
    await credentials.load()
    client = Client(credentials)
    try:
        yield client
    except Unreachable as error:
        raise SetupError(f"cannot reach {credentials.server}: {error.cause}") from None
    except ApiError as error:
        raise SetupError(error.message) from None
    finally:
        await client.close()


async def failure(reply: aiohttp.ClientResponse) -> ApiError:
    body = await reply.read()
    if reply.content_type == JSON or reply.content_type.startswith("text/"):
        error = ApiError.from_status(body, reply.status)
    else:
        error = ApiError(reply.status, "", reply.reason or "")
    if (delay := reply.headers.get("Retry-After", "")).isdecimal():
        error.details["retryAfterSeconds"] = int(delay)
    return error


async def _never_resend(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """A write that was cut off may have been carried out. Only its caller may repeat it."""
    try:
        return await handler(request)
    except aiohttp.ClientError as problem:
        raise Unreachable(problem) from problem
