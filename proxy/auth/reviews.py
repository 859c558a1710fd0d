"""Authentication and authorization, by asking the API server what it would decide."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

import msgspec
from multidict import CIMultiDict

from proxy import logs, metrics
from proxy.auth.identity import ANONYMOUS, Caller, User
from proxy.kube.request import RequestInfo
from proxy.kube.status import ApiError, forbidden, unauthorized, unavailable
from proxy.upstream.client import QUICK_SECONDS, Client, breaks_as_unreachable
from proxy.upstream.memo import Memo

T = TypeVar("T")

_YES_SECONDS = 10
_NO_SECONDS = 1
"""Short, so that a new grant takes effect about as soon as it does at the API server."""
_NAME_SECONDS = 600


class CannotReview(Exception):
    """The proxy may not create reviews, so only the API server can judge the caller."""


class _UserInfo(msgspec.Struct):
    username: str = ""
    uid: str = ""
    groups: list[str] = []
    extra: dict[str, list[str]] = {}


class _Verdict(msgspec.Struct):
    authenticated: bool = False
    user: _UserInfo = msgspec.field(default_factory=_UserInfo)
    allowed: bool = False
    reason: str = ""


class _Review(msgspec.Struct):
    status: _Verdict


class Reviewer:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._users = Memo[User | None](lifetime=lambda user: _YES_SECONDS if user else _NO_SECONDS)
        self._verdicts = Memo[_Verdict](
            lifetime=lambda verdict: _YES_SECONDS if verdict.allowed else _NO_SECONDS, size=65536
        )
        self._names = Memo[str](lifetime=lambda name: _NAME_SECONDS if name else _YES_SECONDS)

    async def authenticate(self, caller: Caller) -> User:
        if caller.certified:
            return caller.certified
        ask = (lambda: self._review_token(caller.token)) if caller.token else self._try_anonymous
        if user := await _counted("token", self._users, _digest(caller.token), ask):
            return user
        raise unauthorized()

    async def authorize(self, user: User, info: RequestInfo) -> None:
        verdict = await _counted(
            "access", self._verdicts, (user, info), lambda: self._review_access(user, info)
        )
        if not verdict.allowed:
            raise _denial(user, info, verdict.reason)

    async def name_for_log(self, caller: Caller) -> str:
        """Name a caller whose request the API server judged. Empty if that cannot be done."""

        async def ask() -> str:
            try:
                return (await self.authenticate(caller)).name
            except (ApiError, CannotReview):
                return ""

        return await self._names.get(_digest(caller.token), ask)

    async def _review_token(self, token: str) -> User | None:
        verdict = await self._review("authentication.k8s.io", "TokenReview", {"token": token})
        if not verdict.authenticated:
            return None
        info = verdict.user
        extra = tuple((key, tuple(values)) for key, values in info.extra.items())
        return User(info.username, tuple(info.groups), info.uid, extra)

    async def _try_anonymous(self) -> User | None:
        """RBAC may grant anonymous users rights on a server that does not let them in."""
        with breaks_as_unreachable():
            async with asyncio.timeout(QUICK_SECONDS):
                reply = await self._client.send("GET", "/api", CIMultiDict(), None, as_proxy=False)
                await reply.read()
        if reply.status not in (200, 401, 403):
            raise unavailable("shardwatch could not learn whether anonymous requests are allowed")
        return None if reply.status == 401 else ANONYMOUS

    async def _review_access(self, user: User, info: RequestInfo) -> _Verdict:
        attributes: dict[str, Any] = {
            "verb": info.verb,
            "group": info.group,
            "version": info.version,
            "resource": info.plural,
            "namespace": info.namespace,
            "name": info.name,
        }
        if info.label_selector:
            attributes["labelSelector"] = {"rawSelector": info.label_selector}
        if info.field_selector:
            attributes["fieldSelector"] = {"rawSelector": info.field_selector}
        spec = {
            "user": user.name,
            "uid": user.uid,
            "groups": user.groups,
            "extra": dict(user.extra),
            "resourceAttributes": attributes,
        }
        return await self._review("authorization.k8s.io", "SubjectAccessReview", spec)

    async def _review(self, group: str, kind: str, spec: dict[str, Any]) -> _Verdict:
        body = {"apiVersion": f"{group}/v1", "kind": kind, "spec": spec}
        try:
            review = await self._client.fetch(
                f"/apis/{group}/v1/{kind.lower()}s", _Review, post=body
            )
        except ApiError as error:
            if error.code in (429, 503):
                raise
            logs.warning(f"cannot create a {kind}; see system:auth-delegator", code=error.code)
            if error.code >= 500:
                raise unavailable("shardwatch could not check the caller's credentials") from error
            raise CannotReview from error
        return review.status


async def _counted(review: str, memo: Memo[T], key: Hashable, ask: Callable[[], Awaitable[T]]) -> T:
    metrics.AUTH_CACHE.labels(review, "hit" if key in memo else "miss").inc()
    return await memo.get(key, ask)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def _denial(user: User, info: RequestInfo, reason: str) -> ApiError:
    """Refuse in the API server's own words."""
    subject = f'{info.resource} "{info.name}"' if info.name else info.resource
    scope = f'in the namespace "{info.namespace}"' if info.namespace else "at the cluster scope"
    message = (
        f'{subject} is forbidden: User "{user.name}" cannot {info.verb} resource "{info.plural}" '
        f'in API group "{info.group}" {scope}'
    )
    details = {"name": info.name, "group": info.group, "kind": info.plural}
    return forbidden(
        f"{message}: {reason}" if reason else message, {k: v for k, v in details.items() if v}
    )
