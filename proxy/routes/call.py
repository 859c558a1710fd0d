"""One request on its way through the proxy."""

import time
from dataclasses import dataclass, field
from enum import StrEnum

import msgspec
from aiohttp import web

from proxy.auth.identity import Caller, User
from proxy.filters.criteria import Selection
from proxy.filters.views import Viewpoint
from proxy.kube.media import JSON, Format
from proxy.kube.options import ListOptions
from proxy.kube.query import Query
from proxy.kube.request import RequestInfo
from proxy.kube.resource import Resource
from proxy.kube.status import ApiError


class Route(StrEnum):
    CACHE = "cache"
    RELAY = "relay"
    FORWARD = "forward"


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
    user: User | None = None
    authorized: bool = False
    route: Route | None = None
    reason: str = ""
    response: web.StreamResponse | None = None
    """Set once a streamed response has begun. It is then too late to send an error instead."""

    @property
    def target(self) -> str:
        return f"{self.path}?{self.raw_query}" if self.raw_query else self.path

    def abort(self) -> None:
        """Cut the connection, so that the client cannot take a partial reply for a whole one."""
        if self.http.transport:
            self.http.transport.abort()


@dataclass(frozen=True, slots=True)
class Read:
    """A LIST or WATCH, understood."""

    resource: Resource
    options: ListOptions
    selection: Selection
    filtered: bool
    """It has filters that the API server would not apply."""
    output: Format | None
    """None if only the API server can write what the client accepts."""


def status_response(error: ApiError) -> web.Response:
    headers = {"Retry-After": str(error.retry_after)} if error.retry_after else {}
    body = msgspec.json.encode(error.to_status()) + b"\n"
    return web.Response(status=error.code, body=body, content_type=JSON, headers=headers)
