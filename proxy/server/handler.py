"""Every request starts here: it is parsed, sent on its way, and any error becomes a Status."""

import string
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import quote

import msgspec
from aiohttp import web

from hashring import SPACE, HashRange
from proxy import logs, metrics
from proxy.auth.reviews import CannotReview, Reviewer
from proxy.config.model import Config
from proxy.filters.parameters import own_parameters
from proxy.filters.prefixes import find_viewpoint, split_prefix
from proxy.filters.views import Viewpoint
from proxy.kube.query import Query
from proxy.kube.request import parse_request
from proxy.kube.status import ApiError, bad_request, too_many_requests, unavailable
from proxy.leases.redirect import renamed_read
from proxy.leases.seat import Seat
from proxy.members.serving.placing import Placer, Role
from proxy.members.serving.requests import MemberRequests
from proxy.observe.usage import Usage
from proxy.observe.usage_report import TOP_PATH
from proxy.reasons import Reason
from proxy.routes.call import Call, Route, status_response
from proxy.routes.forward import Forwarder
from proxy.routes.hidden_children import refuse_hidden_child
from proxy.routes.read import find_resource
from proxy.routes.reads import Reads
from proxy.routes.relay import raise_if_refused
from proxy.routes.stream import Stalled
from proxy.server.access_log import CALL
from proxy.server.connections import caller_of, wait_in_line
from proxy.upstream.discovery import Discovery
from proxy.views.reads import ViewReads
from proxy.views.shards import FixedShards
from proxy.wire.codec import WireError

_LEFT_AS_SENT = string.punctuation.replace("#", "")
"""To the API server a '#' is a character like any other. To aiohttp it would end the URL."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Handler:
    config: Config
    reviewer: Reviewer
    discovery: Discovery
    forwarder: Forwarder
    reads: Reads
    view_reads: ViewReads
    shards: FixedShards
    placer: Placer
    members: MemberRequests
    usage: Usage

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            prefix, call = _parse(request)
        except ApiError as refusal:
            return status_response(refusal)
        try:
            request[CALL] = call
            await wait_in_line(call)
            if call.path == TOP_PATH and request.method == "GET":
                return await self.usage.serve(call)
            if prefix:
                views, limits = self.config.views, self.config.limits.selectors
                for_members = self.placer.rings.views_for_members
                call.viewpoint = find_viewpoint(prefix, views, for_members, limits)
            role = None
            if self.placer.may_have_a_view(call):
                call, role = await self.placer.place(call)
                request[CALL] = call
            return await self._answer(call, role)
        except ApiError as refusal:
            error = self.forwarder.explained(call, refusal)
        except web.HTTPRequestEntityTooLarge:
            error = ApiError(413, "RequestEntityTooLarge", "the request's body is too large")
        except (Stalled, ConnectionError):
            if call.info.verb == "watch" and request.transport:
                metrics.DROPS.labels("slow").inc()
            call.abort()
            return call.response or web.Response(status=408)
        except (WireError, msgspec.DecodeError) as problem:
            logs.warning("cannot decode a reply", resource=call.info.resource, error=problem)
            error = ApiError(
                502, "InternalError", "shardwatch cannot filter the API server's reply"
            )
        except Exception:
            logs.exception("request failed", path=call.path)
            error = ApiError(500, "InternalError", "shardwatch failed; its log has the details")
        error.__traceback__ = None  # It refers to this frame, and would keep the request in memory.
        if call.response:
            call.abort()
            return call.response
        if error.code == 503 and call.info.verb == "watch":
            # A reflector answers 429 by watching again, and any other error by listing again.
            error = too_many_requests(error.message)
        return status_response(error)

    async def _answer(self, call: Call, role: Role | None) -> web.StreamResponse:
        info, viewpoint = call.info, call.viewpoint
        own = [] if info.is_proxied else own_parameters(call.query)
        if not info.canonical and (own or viewpoint or role):
            raise bad_request(
                "a filtered request's path may have no empty, '.' or '..' segment, and no resource "
                "or namespace of more than 253 characters"
            )
        if info.reads_collection and info.canonical:
            if viewpoint and (viewpoint.shard or viewpoint.member):
                call = renamed_read(call, Seat(viewpoint.view, viewpoint.shard, viewpoint.member))
            if role and role.applicant:
                return await self.members.reads.serve(call, role.view, role.applicant)
            access, read = await self.reads.admit(call)
            return await (self.reads if role else self.view_reads).serve(call, access, read)
        if own and info.spans_objects:
            raise bad_request(
                f"{own[0]} applies to LIST and WATCH only. The API server would ignore it and "
                "act on every object, so this request was not sent"
            )
        if viewpoint:
            await refuse_hidden_child(call, viewpoint, self.forwarder)
        if viewpoint and info.verb == "deletecollection":
            await self._check_collection_delete(call, viewpoint)
        call.note_route(Route.FORWARD, Reason.NOT_LIST_OR_WATCH)
        if role:
            return await self.members.forward(call, role)
        if viewpoint and viewpoint.shard:
            return await self.shards.forward(call, Seat(viewpoint.view, viewpoint.shard))
        return await self.forwarder.forward(call)

    async def _check_collection_delete(self, call: Call, viewpoint: Viewpoint) -> None:
        info = call.info
        with suppress(CannotReview):
            call.outcome.user = await self.reviewer.recognize(call.caller)
        await self.discovery.forget_if_redefined(info.group, info.version, info.plural)
        resource, undiscovered = await find_resource(info, self.discovery)
        if viewpoint.member:  # The fence checks later that the namespace is in the member's share.
            viewpoint = replace(viewpoint, ranges=(HashRange(0, SPACE),))
        shows_all = viewpoint.shows_all(resource, info.namespace)
        if undiscovered and not (shows_all and info.namespace):
            await raise_if_refused(call, self.forwarder)
            raise unavailable(undiscovered.explanation)
        if not shows_all:
            raise bad_request(
                f"this would also delete {resource.name} that {viewpoint.prefix} hides; "
                "delete them by name, or without the view"
            )


def _parse(request: web.BaseRequest) -> tuple[str, Call]:
    """Return the prefix that gives the request's view, if it has one, and the rest."""
    target = quote(request.raw_path, safe=_LEFT_AS_SENT, errors="surrogateescape")
    if not target.startswith("/"):
        raise bad_request("the request's target must be a path")
    raw_path, _, raw_query = target.partition("?")
    prefix, path = split_prefix(raw_path)
    query = Query(raw_query)
    info = parse_request(request.method, path, query)
    return prefix, Call(request, caller_of(request), None, path, raw_query, query, info)
