"""Passing a member's request to the replica that coordinates its view, under the caller's identity.

A token goes along as it is. A client certificate cannot, so this replica vouches for its subject,
with a signature that only a holder of the same serving key can make.
"""

import base64
import hmac
from collections.abc import Callable
from contextlib import suppress

import aiohttp
import orjson
from aiohttp import web
from yarl import URL

from proxy.auth.identity import Caller, User
from proxy.kube.status import ApiError, unavailable
from proxy.routes.call import Call
from proxy.routes.forward import caller_headers
from proxy.sharding.members.election import Endpoint
from proxy.upstream.client import breaks_as_unreachable, never_resend, new_session

PASSED_HEADER = "Shardwatch-Passed"
"""Marks a request that must not be passed on again. It may hold a caller that is vouched for."""
MISDIRECTED = 421


def not_the_coordinator() -> ApiError:
    return ApiError(MISDIRECTED, "", "this replica does not coordinate the view")


class Peers:
    def __init__(self, serving_key: Callable[[], bytes]) -> None:
        self._serving_key = serving_key
        self._session = new_session()
        self._pin = aiohttp.Fingerprint(bytes(32))

    async def close(self) -> None:
        await self._session.close()

    async def send(self, call: Call, target: str, peer: Endpoint) -> aiohttp.ClientResponse:
        """`target` names the view and the member, whatever the peer's config says of the user."""
        headers = caller_headers(call, {"Content-Length": None, PASSED_HEADER: "1"})
        if user := call.caller.certified:
            for name in ("Impersonate-User", "Impersonate-Group"):
                headers.popall(name, None)
            subject = base64.b64encode(orjson.dumps([user.name, user.groups])).decode()
            headers[PASSED_HEADER] = (
                f"{subject} {self._signature(call.http.method, target, subject)}"
            )
        if upgrade := call.http.headers.get("Upgrade"):
            headers.update(Connection="Upgrade", Upgrade=upgrade)
        try:
            url = URL(f"https://{peer.address}{target}", encoded=True)
            if self._pin.fingerprint != (fingerprint := bytes.fromhex(peer.fingerprint)):
                self._pin = aiohttp.Fingerprint(fingerprint)  # Pooled connections belong to one.
        except ValueError as problem:
            raise unavailable(
                f"the coordinator's Lease names no usable address: {problem}"
            ) from None
        with breaks_as_unreachable():
            return await self._session.request(
                call.http.method,
                url,
                headers=headers,
                data=await call.http.read() or None,
                ssl=self._pin,
                allow_redirects=False,
                middlewares=() if call.http.method == "GET" else (never_resend,),
            )

    def vouched_for(self, request: web.BaseRequest) -> Caller | None:
        subject, _, signature = request.headers.get(PASSED_HEADER, "").partition(" ")
        if not signature:
            return None
        with suppress(TypeError, ValueError):
            if hmac.compare_digest(
                signature, self._signature(request.method, request.raw_path, subject)
            ):
                name, groups = orjson.loads(base64.b64decode(subject))
                return Caller(certified=User(name, tuple(groups)))
        raise unavailable(
            "members with client certificates need every replica of shardwatch to have the same "
            "serving key"
        )

    def _signature(self, *parts: str) -> str:
        return hmac.new(self._serving_key(), "\n".join(parts).encode(), "sha256").hexdigest()
