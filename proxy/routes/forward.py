"""The forward route, and the one place where a caller's request is sent on under its identity."""

import asyncio
import math
from collections.abc import AsyncIterator, Mapping
from typing import Any

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from proxy.auth.identity import subprotocols
from proxy.kube.media import JSON
from proxy.kube.query import parse_int64
from proxy.kube.status import ApiError, bad_request, unavailable
from proxy.routes.call import Call
from proxy.routes.forwarded_events import has_events, whole_events
from proxy.routes.stream import STALL_SECONDS, Stalled
from proxy.routes.tunnel import tunnel
from proxy.upstream.client import (
    LIST_SECONDS,
    QUICK_SECONDS,
    Client,
    Unreachable,
    breaks_as_unreachable,
    failure,
)
from proxy.waiting import give_way

# Header names are spelled here as str.title() spells them.
_HOP_BY_HOP = {
    *("Connection", "Expect", "Host", "Keep-Alive", "Te", "Trailer", "Transfer-Encoding"),
    *("Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection", "Upgrade"),
}
_SAFE_AS_PROXY = (
    *("Accept", "Audit-Id", "Cache-Control", "Content-", "If-", "Kubectl-", "Range"),
    *("Sec-Websocket-", "Trace", "User-Agent", "X-Forwarded-For", "X-Stream-Protocol-Version"),
)
"""Under the proxy's credentials a header could claim an identity, so only these prefixes pass."""
_ABOUT_THE_CALLERS_MESSAGE = (
    *("Accept-Encoding", "Content-Length", "Content-Encoding", "Sec-WebSocket-Extensions"),
    *("Sec-WebSocket-Key", "Sec-WebSocket-Protocol", "Sec-WebSocket-Version"),
)
_CANNOT_IMPERSONATE = b'" cannot impersonate'
_LONG_RUNNING = ("attach", "exec", "log", "portforward", "proxy")
"""The subresources for which the API server sets itself no deadline."""
_SHORT_BODY_BYTES = 64 * 1024


class Forwarder:
    def __init__(self, client: Client, *, asks_for_certificates: bool) -> None:
        self._client = client
        self._asks_for_certificates = asks_for_certificates

    async def forward(self, call: Call) -> web.StreamResponse:
        headers = caller_headers(call)
        body = await _request_body(call.http) if call.http.body_exists else None
        if upgrade := call.http.headers.get("Upgrade"):
            headers.update(Connection="Upgrade", Upgrade=upgrade)
        reply = await self.send(call, call.http.method, call.target, headers, body)
        return await self.pass_on(call, reply)

    async def send(
        self, call: Call, method: str, target: str, headers: CIMultiDict[str], body: Any = None
    ) -> aiohttp.ClientResponse:
        """Send a request as the caller. `headers` must come from `caller_headers`."""
        outcome, impersonates = call.outcome, call.caller.certified is not None
        is_callers_own = method == call.http.method and target == call.target
        # A GET that upgrades its connection may run a command.
        acts = is_callers_own and (method not in ("GET", "HEAD") or "Upgrade" in headers)
        acted_before = outcome.may_have_acted
        outcome.may_have_acted |= acts
        try:
            reply = await self._client.send(method, target, headers, body, as_proxy=impersonates)
        except Unreachable as error:
            if acts and error.unsent:
                outcome.may_have_acted = acted_before
            raise
        if impersonates and reply.status in (401, 403):
            if acts:
                outcome.may_have_acted = acted_before
            try:
                await self._raise_if_proxy_was_refused(call, reply)
            except BaseException:
                reply.close()
                raise
        return reply

    async def _raise_if_proxy_was_refused(self, call: Call, reply: aiohttp.ClientResponse) -> None:
        """The refusal of an impersonated request may be the proxy's, and not the caller's."""
        if reply.status == 401:
            if not call.info.is_proxied:
                raise unavailable("the API server refused shardwatch's own credentials")
            return
        with breaks_as_unreachable():
            async with asyncio.timeout(QUICK_SECONDS):
                # A right to impersonate may hold for some requests only, so both signs count.
                says_so = _is_short_refusal(reply) and _CANNOT_IMPERSONATE in await reply.read()
                if says_so or not await self._may_impersonate(call):
                    raise unavailable(
                        "shardwatch may not impersonate the user of this client certificate: "
                        "grant it `impersonate` on users, groups and serviceaccounts"
                    )

    async def _may_impersonate(self, call: Call) -> bool:
        """Ask as the caller for what every user may have."""
        headers = own_request_headers(call)
        reply = await self._client.send("GET", "/version", headers, None, as_proxy=True)
        await reply.read()
        if not reply.ok and reply.status != 403:
            raise unavailable("shardwatch cannot tell whether it or the caller was refused")
        return reply.ok

    async def pass_on(self, call: Call, reply: aiohttp.ClientResponse) -> web.StreamResponse:
        """Give the client the API server's reply as it is."""
        headers, content = reply.headers.copy(), reply.content
        for name in headers.keys() & _HOP_BY_HOP:
            headers.popall(name, None)
        if call.viewpoint and (location := headers.get("Location", "")).startswith("/"):
            headers["Location"] = call.viewpoint.prefix + location
        if reply.status == 101:
            return await tunnel(call, reply, headers)
        try:
            if reply.status in (401, 403):
                if self._lacks_certificate(call, reply.status) and reply.content_type == JSON:
                    raise await failure(reply)
                if _is_short_refusal(reply):  # `send` may have read it already.
                    return web.Response(status=403, headers=headers, body=await reply.read())
            if has_events(call, reply):
                response = web.StreamResponse(headers=headers)
                return await _stream(call, response, whole_events(call, reply), whole_pieces=True)
            start = content.read_nowait(_SHORT_BODY_BYTES)
            if not (content.is_eof() or _may_trickle(call)):
                # TLS writes are dear, so a short reply is read whole and goes out in one.
                while not content.at_eof() and len(start) < _SHORT_BODY_BYTES:
                    start += await content.read(_SHORT_BODY_BYTES)
            if content.at_eof():
                return web.Response(status=reply.status, headers=headers, body=start)
            response = web.StreamResponse(status=reply.status, headers=headers)
            return await _stream(call, response, _as_it_comes(start, reply), whole_pieces=False)
        except (aiohttp.ClientError, TimeoutError) as problem:
            raise Unreachable(problem) from problem
        finally:
            reply.release()

    def explained(self, call: Call, error: ApiError) -> ApiError:
        """Return an error of the proxy's as this caller must hear it."""
        if call.outcome.may_have_acted and (error.retry_after or error.code == 429):
            # Invited to, client-go would send even a create again.
            message = f"{error.message}; the request may have been carried out"
            return ApiError(503, "ServiceUnavailable", message)
        if not self._lacks_certificate(call, error.code):
            return error
        # A certificate that was never asked for leaves its owner anonymous, and puzzled.
        hint = "if you use a client certificate, start shardwatch serve with --client-certs"
        return ApiError(error.code, error.reason, f"{error.message} ({hint})", error.details)

    def _lacks_certificate(self, call: Call, code: int) -> bool:
        return code in (401, 403) and call.caller.anonymous and not self._asks_for_certificates


def caller_headers(call: Call, replaced: Mapping[str, str | None] = {}) -> CIMultiDict[str]:
    """The request's headers as they may go upstream, with some replaced or, by None, removed."""
    # One spelling for each name keeps aiohttp from dropping repeats.
    headers = CIMultiDict([(name.title(), value) for name, value in call.http.headers.items()])
    # What `Connection` lists stays, as the API server would read it.
    unsafe = _HOP_BY_HOP.intersection(names := [*headers])
    if user := call.caller.certified:
        unsafe.update(name for name in names if not name.startswith(_SAFE_AS_PROXY))
    elif "X-Remote-" in "".join(names):
        unsafe.update(name for name in names if name.startswith("X-Remote-"))
    for name in unsafe:
        headers.popall(name, None)
    values = "".join(headers.values())
    if not (values.isascii() or _is_text(values)):
        raise bad_request("a request header is not UTF-8 text")
    if user:
        headers.popall("Sec-WebSocket-Protocol", None)
        if offered := subprotocols(call.http.headers):
            headers["Sec-WebSocket-Protocol"] = ", ".join(offered)
        headers["Impersonate-User"] = user.name
        headers.extend(("Impersonate-Group", group) for group in user.groups)
    addresses = [*headers.getall("X-Forwarded-For", []), call.http.remote or ""]
    headers["X-Forwarded-For"] = ", ".join(addresses)
    for name, value in replaced.items():
        headers.popall(name, None)
        if value is not None:
            headers[name] = value
    return headers


def own_request_headers(call: Call, accept: str = JSON) -> CIMultiDict[str]:
    """The caller's identity on a request of the proxy's making, whose reply it will read."""
    replaced = dict.fromkeys(_ABOUT_THE_CALLERS_MESSAGE) | {"Accept": accept, "Content-Type": JSON}
    if call.caller.token:  # It may have come in a WebSocket subprotocol.
        replaced["Authorization"] = f"Bearer {call.caller.token}"
    return caller_headers(call, replaced)


def seconds_allowed(call: Call) -> float:
    """A live API server has finished with a forwarded request by then."""
    if call.info.verb == "watch":
        seconds = parse_int64(call.query.get("timeoutSeconds")) or 0
        return seconds + LIST_SECONDS if seconds > 0 else math.inf
    return math.inf if "Upgrade" in call.http.headers or _is_long_running(call) else LIST_SECONDS


async def _request_body(request: web.BaseRequest) -> bytes | aiohttp.StreamReader:
    """A short body is read first, so that it goes upstream in one write with its headers."""
    content = request.content
    if content.is_eof():  # All of it has come, and may have been read before.
        return content.read_nowait() or await request.read()
    return (
        await request.read() if 0 < (request.content_length or 0) <= _SHORT_BODY_BYTES else content
    )


def _is_short_refusal(reply: aiohttp.ClientResponse) -> bool:
    return reply.status == 403 and 0 < (reply.content_length or 0) <= _SHORT_BODY_BYTES


def _is_long_running(call: Call) -> bool:
    """But for a watch, the API server ends all else within a minute."""
    info = call.info
    return info.subresource in _LONG_RUNNING if info.plural else call.path.startswith("/debug/")


def _may_trickle(call: Call) -> bool:
    """Whether the reply may send a little and then wait, as an extension's subresource can."""
    info = call.info
    is_stream = info.verb == "get" and (info.subresource or not info.plural)
    return bool(is_stream) or info.verb == "watch" or _is_long_running(call)


def _is_text(value: str) -> bool:
    return value.encode(errors="ignore").decode() == value


async def _as_it_comes(start: bytes, reply: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    if start:
        yield start
    async for data in reply.content.iter_chunked(_SHORT_BODY_BYTES):
        yield data


async def _stream(
    call: Call, response: web.StreamResponse, body: AsyncIterator[bytes], *, whole_pieces: bool
) -> web.StreamResponse:
    """With `whole_pieces`, the response may end after any piece of the body."""
    await call.begin(response)
    # A person may well leave logs unread in a pager, but a LIST is read at once or never.
    patience = None if _may_trickle(call) else STALL_SECONDS
    may_end = True
    try:
        async for data in body:
            may_end = whole_pieces
            try:
                async with asyncio.timeout(patience):
                    await response.write(data)
            except TimeoutError:
                raise Stalled from None
            if len(data) > _SHORT_BODY_BYTES // 2:  # More may be buffered, so no read would yield.
                await give_way()
    except asyncio.CancelledError:
        if not may_end:  # A watch that is stopped must not seem to end in half an event.
            call.abort()
        raise
    return response
