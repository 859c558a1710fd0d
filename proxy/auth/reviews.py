"""Authentication and authorization, by asking the API server what it would decide.

A review is the proxy's own request, so its failure is never a verdict on the caller:

    no answer, 429   an error that the client retries
    anything else    CannotReview, and the API server judges the caller's request itself
"""

import asyncio
import hashlib
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
import orjson
from multidict import CIMultiDict

from proxy import logs, metrics
from proxy.auth.identity import ANONYMOUS, Caller, User
from proxy.kube.media import JSON
from proxy.kube.request import RequestInfo
from proxy.kube.status import ApiError, forbidden, too_many_requests, unauthorized
from proxy.reasons import Reason
from proxy.upstream.client import QUICK_SECONDS, Client, Unreachable, breaks_as_unreachable
from proxy.upstream.memo import Memo
from proxy.waiting import VITAL, shared_task

T = TypeVar("T")

_YES_SECONDS = 10
_NO_SECONDS = 1
"""Short, so that a new grant takes effect about as soon as it does at the API server."""
_NAMED_CALLERS = 16384
_REVIEWS_AT_ONCE = 32
_LINE_SECONDS = 3 * QUICK_SECONDS
_WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


class CannotReview(Exception):
    """The proxy got no verdict, so only the API server can judge the caller."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.explanation)
        self.reason = reason


class _UserInfo(msgspec.Struct):
    username: str = ""
    uid: str = ""
    groups: list[str] = []
    extra: dict[str, list[str]] = {}

    def to_user(self, *, through_gateway: bool = False) -> User:
        extra = tuple((key, tuple(values)) for key, values in self.extra.items())
        return User(self.username, tuple(self.groups), self.uid, extra, through_gateway)


class _Verdict(msgspec.Struct, rename="camel"):
    """The status of a TokenReview, a SelfSubjectReview or a SubjectAccessReview."""

    authenticated: bool = False
    user: _UserInfo = msgspec.field(default_factory=_UserInfo)
    user_info: _UserInfo = msgspec.field(default_factory=_UserInfo)
    allowed: bool = False
    reason: str = ""
    evaluation_error: str = ""

    @property
    def authorizer_failure(self) -> str:
        """The review also reports there a selector that it cannot parse, which is no failure."""
        errors = self.evaluation_error.split("; ")
        return "; ".join(e for e in errors if not e.startswith("spec.resourceAttributes."))


class _Review(msgspec.Struct):
    status: _Verdict


@dataclass(slots=True)
class _Named:
    user: User
    asked_at: float


class Reviewer:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._users = Memo[User | None](lifetime=lambda user: _YES_SECONDS if user else _NO_SECONDS)
        self._verdicts = Memo[_Verdict](
            lifetime=lambda verdict: _YES_SECONDS if verdict.allowed else _NO_SECONDS, size=65536
        )
        self._names = Memo[str](lifetime=lambda _: _YES_SECONDS)
        self._named = OrderedDict[bytes, _Named]()
        """In the order of their last reviews."""
        self.has_reviewed = False
        """Whether the proxy has ever had the right to create a review."""
        self._places = asyncio.Semaphore(_REVIEWS_AT_ONCE)

    async def authenticate(self, caller: Caller) -> User:
        if caller.certified:
            return caller.certified
        if user := await self._counted(
            "token", self._users, caller.digest, lambda: self._name(caller)
        ):
            return user
        raise unauthorized()

    async def recognize(self, caller: Caller) -> User:
        """Name a caller whose request the API server will judge. This grants nothing.

        Only a caller's first request waits for a review. Later ones are checked in the background,
        and keep their name until the API server rejects the token.
        """
        if caller.certified or not (named := self._named.get(caller.digest)):
            return await self.authenticate(caller)
        if (now := time.monotonic()) > named.asked_at + _YES_SECONDS:
            named.asked_at = now
            shared_task(self.authenticate(caller))
        return named.user

    async def authorize(self, user: User, info: RequestInfo) -> None:
        # The request's names and selectors are the caller's own text, and can be very long.
        key = user, hashlib.sha256(repr(info).encode()).digest()
        verdict = await self._counted(
            "access", self._verdicts, key, lambda: self._review_access(user, info)
        )
        if not verdict.allowed:
            raise _denial(user, info, verdict.reason)

    def known_user(self, caller: Caller) -> User | None:
        """Whose token this was when it was last reviewed."""
        named = self._named.get(caller.digest)
        return named.user if named else None

    async def name_for_log(self, caller: Caller) -> str:
        """Name a caller whose request the API server judged. Empty if that cannot be done."""

        async def ask() -> str:
            try:
                return (await self.authenticate(caller)).name
            except (ApiError, CannotReview):
                return ""

        return await self._names.get(caller.digest, ask)

    async def _counted(
        self, review: str, memo: Memo[T], key: Hashable, ask: Callable[[], Awaitable[T]]
    ) -> T:
        """A crowd's reviews share a few connections. A handshake costs more than ten reviews."""
        metrics.AUTH_CACHE.labels(review, "hit" if key in memo else "miss").inc()
        if key in memo or VITAL.get():
            return await memo.get(key, ask)
        try:
            async with asyncio.timeout(_LINE_SECONDS), self._places:
                return await memo.get(key, ask)
        except TimeoutError:
            raise too_many_requests("shardwatch has too many callers to check just now") from None

    async def _name(self, caller: Caller) -> User | None:
        user = await (self._review_token(caller.token) if caller.token else self._try_anonymous())
        self._named.pop(caller.digest, None)
        if user:
            self._named[caller.digest] = _Named(user, time.monotonic())
            if len(self._named) > _NAMED_CALLERS:
                self._named.popitem(last=False)
        return user

    async def _review_token(self, token: str) -> User | None:
        verdict = await self._review("authentication.k8s.io", "TokenReview", {"token": token})
        return verdict.user.to_user() if verdict.authenticated else await self._try_token(token)

    async def _try_token(self, token: str) -> User | None:
        """A gateway such as Rancher's accepts tokens that the API server has never heard of."""
        question = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        status, body = await self._ask_as_caller(token, _WHO_AM_I, post=orjson.dumps(question))
        if status == 401:
            return None
        with suppress(msgspec.DecodeError):
            named = msgspec.json.decode(body, type=_Review).status.user_info
            if status < 300 and named.username:
                return named.to_user(through_gateway=True)
        passing = status == 429 or status >= 500
        raise CannotReview(Reason.REVIEW_FAILED if passing else Reason.UNKNOWN_TOKEN)

    async def _try_anonymous(self) -> User | None:
        """RBAC may grant anonymous users rights on a server that does not let them in."""
        status, _ = await self._ask_as_caller("", "/api")
        if status not in (200, 401, 403):
            raise CannotReview(Reason.REVIEW_FAILED)
        return None if status == 401 else ANONYMOUS

    async def _ask_as_caller(
        self, token: str, path: str, *, post: bytes | None = None
    ) -> tuple[int, bytes]:
        headers = CIMultiDict({"Accept": JSON, "Content-Type": JSON})
        if token:
            headers["Authorization"] = f"Bearer {token}"
        method = "POST" if post else "GET"
        with breaks_as_unreachable():
            async with asyncio.timeout(QUICK_SECONDS):
                reply = await self._client.send(method, path, headers, post, as_proxy=False)
                return reply.status, await reply.read()

    async def _review_access(self, user: User, info: RequestInfo) -> _Verdict:
        attributes: dict[str, Any] = {
            "verb": info.verb,
            "group": info.group,
            "version": info.version,
            "resource": info.plural,
            "subresource": info.subresource,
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
        verdict = await self._review("authorization.k8s.io", "SubjectAccessReview", spec)
        if not verdict.allowed and (failure := verdict.authorizer_failure):
            raise ApiError(500, "InternalError", f"Internal error occurred: {failure}")
        return verdict

    async def _review(self, group: str, kind: str, spec: dict[str, Any]) -> _Verdict:
        body = {"apiVersion": f"{group}/v1", "kind": kind, "spec": spec}
        path = f"/apis/{group}/v1/{kind.lower()}s"
        try:
            review = await self._client.fetch(path, _Review, post=body)
        except Unreachable:
            raise
        except ApiError as error:
            if error.code == 429:
                raise too_many_requests("the API server is too busy to check the caller") from None
            refused = error.code < 500
            advice = "; see system:auth-delegator" if refused else ""
            logs.warning(f"cannot create a {kind}{advice}", code=error.code)
            raise CannotReview(Reason.NO_REVIEW if refused else Reason.REVIEW_FAILED) from error
        self.has_reviewed = True
        return review.status


def _denial(user: User, info: RequestInfo, reason: str) -> ApiError:
    """Refuse in the API server's own words."""
    subject = f'{info.resource} "{info.name}"' if info.name else info.resource
    resource = f"{info.plural}/{info.subresource}".removesuffix("/")
    scope = f'in the namespace "{info.namespace}"' if info.namespace else "at the cluster scope"
    message = (
        f'{subject} is forbidden: User "{user.name}" cannot {info.verb} resource "{resource}" '
        f'in API group "{info.group}" {scope}'
    )
    details = {"name": info.name, "group": info.group, "kind": info.plural}
    return forbidden(
        f"{message}: {reason}" if reason else message, {k: v for k, v in details.items() if v}
    )
