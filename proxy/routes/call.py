"""One request as it was parsed, and the record of how it is being answered."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum

import orjson
from aiohttp import web

from proxy.auth.identity import Caller, User
from proxy.filters.filter import Filter
from proxy.filters.views import Viewpoint
from proxy.kube.media import JSON
from proxy.kube.query import Query
from proxy.kube.request import RequestInfo
from proxy.kube.resource import Resource
from proxy.kube.status import ApiError
from proxy.reasons import Reason

_APPLY = "application/apply-patch+"

ON_RESPONSE = web.RequestKey[Callable[[web.BaseRequest, web.StreamResponse], None]]("on_response")
"""Called for each response, just before its headers are sent."""
_LONGEST_PROGRAM = 64


class Route(StrEnum):
    CACHE = "cache"
    """The proxy answers from the objects that it holds."""
    RELAY = "relay"
    """The API server answers the caller, and the proxy filters that answer."""
    FORWARD = "forward"
    """The API server's answer is passed on as it is."""


@dataclass(slots=True)
class Outcome:
    """What the log, `advise`, `top` and the error handler need. No stage decides by it."""

    user: User | None = None
    route: Route | None = None
    reason: Reason | None = None
    response: web.StreamResponse | None = None
    may_have_acted: bool = False
    """The caller's own write was sent on, and not refused."""
    selected: tuple[Resource, Filter] | None = None
    """What a LIST or WATCH is shown."""
    strayed: bool = False
    """A member's write was fenced, and no handover explains that."""
    streamed_bytes: int = 0
    """What a `Stream` has sent, after any compression. aiohttp counts all other bytes itself."""
    streamed_events: int = 0
    """The watch events in those bytes. Bookmarks and errors do not count."""


@dataclass(slots=True)
class Call:
    http: web.BaseRequest
    caller: Caller
    viewpoint: Viewpoint | None
    path: str
    raw_query: str
    """The path, less any view's prefix, and the query, both still percent-encoded."""
    query: Query
    info: RequestInfo
    arrived: float = field(default_factory=time.monotonic)
    outcome: Outcome = field(default_factory=Outcome)

    @property
    def target(self) -> str:
        return f"{self.path}?{self.raw_query}" if self.raw_query else self.path

    @property
    def is_apply(self) -> bool:
        """A server-side apply is the one kind of patch that can create an object."""
        return self.info.verb == "patch" and self.http.content_type.startswith(_APPLY)

    @property
    def response(self) -> web.StreamResponse | None:
        """The streamed response, once it has begun. It is then too late to send an error."""
        return self.outcome.response

    @property
    def program(self) -> str:
        """Such as `kubectl/v1.34.3`: the User-Agent, without the platform that Go clients add."""
        return self.http.headers.get("User-Agent", "").partition(" (")[0][:_LONGEST_PROGRAM]

    @property
    def sent_bytes(self) -> int:
        """What has been written to the client so far, with headers, after any compression."""
        return self.outcome.streamed_bytes + self.http.writer.output_size

    def seen_as(self, viewpoint: Viewpoint | None) -> "Call":
        """Cheaper than `replace`, which every write of a member would pay for."""
        parsed = self.path, self.raw_query, self.query, self.info, self.arrived, self.outcome
        return Call(self.http, self.caller, viewpoint, *parsed)

    def note_route(self, route: Route, reason: Reason) -> None:
        self.outcome.route, self.outcome.reason = route, reason

    async def begin(self, response: web.StreamResponse) -> None:
        self.outcome.response = response
        self.http[ON_RESPONSE](self.http, response)
        await response.prepare(self.http)

    def abort(self) -> None:
        """Cut the connection, so that the client cannot take a partial reply for a whole one."""
        if self.http.transport:
            self.http.transport.abort()


def status_response(error: ApiError) -> web.Response:
    headers = {"Retry-After": str(error.retry_after)} if error.retry_after else {}
    body = orjson.dumps(error.to_status(), option=orjson.OPT_APPEND_NEWLINE)
    return web.Response(status=error.code, body=body, content_type=JSON, headers=headers)
