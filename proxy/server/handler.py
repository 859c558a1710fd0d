"""The front door: parsing a request, refusing what cannot be filtered, and reporting errors."""

import string
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

import msgspec
from aiohttp import web

from proxy import logs, metrics
from proxy.auth.identity import identify
from proxy.auth.reviews import CannotReview, Reviewer
from proxy.config.model import Config
from proxy.filters.parameters import own_parameters
from proxy.filters.views import Viewpoint, split_prefix
from proxy.kube.query import Query
from proxy.kube.request import parse_request
from proxy.kube.status import ApiError, bad_request, not_found, too_many_requests
from proxy.reasons import Reason
from proxy.routes.call import Call, Route, status_response
from proxy.routes.forward import Forwarder
from proxy.routes.reads import Reads
from proxy.routes.stream import Stalled
from proxy.server.access_log import CALL
from proxy.sharding.leases import Leases
from proxy.sharding.redirect import renamed_read
from proxy.sharding.seat import Seat
from proxy.sharding.view_reads import ViewReads
from proxy.upstream.discovery import Discovery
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
    leases: Leases

    async def handle(self, request: web.Request) -> web.StreamResponse:
        try:
            call = request[CALL] = self._parse(request)
        except ApiError as refusal:
            return status_response(refusal)
        try:
            return await self._answer(call)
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
        if call.response:
            call.abort()
            return call.response
        if error.code == 503 and call.info.verb == "watch":
            # A reflector answers 429 by watching again, and any other error by listing again.
            error = too_many_requests(error.message)
        return status_response(error)

    def _parse(self, request: web.Request) -> Call:
        target = quote(request.raw_path, safe=_LEFT_AS_SENT, errors="surrogateescape")
        if not target.startswith("/"):
            raise bad_request("the request's target must be a path")
        raw_path, _, raw_query = target.partition("?")
        viewpoint, path = split_prefix(raw_path, self.config.views)
        tls = request.get_extra_info("ssl_object")
        caller = identify(request.headers, tls and tls.getpeercert(binary_form=True))
        query = Query(raw_query)
        info = parse_request(request.method, path, query)
        return Call(request, caller, viewpoint, path, raw_query, query, info)

    async def _answer(self, call: Call) -> web.StreamResponse:
        info, viewpoint = call.info, call.viewpoint
        own = own_parameters(call.query)
        if not info.canonical and (own or viewpoint):
            raise bad_request("a filtered request's path may have no empty, '.' or '..' segment")
        seat = Seat(viewpoint.view, viewpoint.shard) if viewpoint and viewpoint.shard else None
        if info.reads_collection and info.canonical:
            call = renamed_read(call, seat) if seat else call
            return await self.view_reads.serve(call, *await self.reads.admit(call))
        if own:
            raise bad_request(
                f"{own[0]} applies to LIST and WATCH only. The API server would ignore it, "
                "so this request was not sent"
            )
        if viewpoint and info.verb == "deletecollection":
            await self._check_collection_delete(call, viewpoint)
        call.note_route(Route.FORWARD, Reason.NOT_LIST_OR_WATCH)
        if seat:
            return await self.leases.forward(call, seat)
        return await self.forwarder.forward(call)

    async def _check_collection_delete(self, call: Call, viewpoint: Viewpoint) -> None:
        info = call.info
        with suppress(CannotReview):
            call.outcome.user = await self.reviewer.authenticate(call.caller)
        if not (resource := await self.discovery.find(info.group, info.version, info.plural)):
            raise not_found()
        if not viewpoint.shows_all(resource, info.namespace):
            raise bad_request(
                f"this would also delete {resource.name} that {viewpoint.prefix} hides; "
                "delete them by name, or without the view"
            )
