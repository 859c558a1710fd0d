"""A leader for each seat: renaming a view's Leases, and stopping a set that does not lead."""

import time
from contextlib import suppress

from aiohttp import web
from cachetools import LRUCache

from proxy import metrics
from proxy.auth.reviews import CannotReview, Reviewer
from proxy.filters.shard import Shard
from proxy.filters.views import UNSHARDED, View
from proxy.kube.media import JSON
from proxy.kube.request import RequestInfo
from proxy.kube.status import ApiError, unavailable
from proxy.leases.elections import CANDIDATES, LEASES, PEERINGS, SharedLocks, check_candidate
from proxy.leases.gate import OtherSetLeads
from proxy.leases.gates import Gates
from proxy.leases.redirect import path_of, redirected
from proxy.leases.requests import Document, as_caller, document_from
from proxy.leases.seat import Claim, Seat
from proxy.reasons import Reason
from proxy.routes.access import authorize
from proxy.routes.call import Call, Route
from proxy.routes.forward import Forwarder, caller_headers, own_request_headers
from proxy.views.definitions import Definitions
from proxy.wire import lease as wire

_WRITES = ("create", "update", "patch", "delete", "deletecollection")
_OPEN_TO_CANDIDATES = ("authentication.k8s.io", "authorization.k8s.io")
_EVENTS = ("events", "events.events.k8s.io")
_MAX_CLAIMS = 65536


class Leases:
    def __init__(
        self,
        forwarder: Forwarder,
        reviewer: Reviewer,
        gates: Gates,
        definitions: Definitions,
    ) -> None:
        self._gates = gates
        self._forwarder = forwarder
        self._reviewer = reviewer
        self._definitions = definitions
        self._shared_locks = SharedLocks()
        self._claims_end = LRUCache[tuple[str, Shard, str, str], float](_MAX_CLAIMS)

    def leaders(self) -> dict[tuple[str, Shard], float]:
        """By view and fixed shard, the seconds left of the claims that this replica confirmed."""
        now = time.monotonic()
        by_end = sorted(self._claims_end.items(), key=lambda claim: claim[1])
        return {(view, shard): end - now for (view, shard, _, _), end in by_end if end > now}

    async def forward(self, call: Call, seat: Seat) -> web.StreamResponse:
        """Forward a request that is no LIST or WATCH."""
        info = call.info
        try:
            if info.resource == LEASES:
                return await self._forward_lease(call, seat)
            if info.resource == CANDIDATES and info.verb == "create" and seat.view.leases:
                body = await call.http.read()
                lease = wire.candidates_lease(body, _content_type(call))
                check_candidate(seat, info.namespace, lease)
                return await self._send(call, body)
            if info.resource in PEERINGS and info.verb == "patch":
                await authorize(call, self._reviewer)
                self._shared_locks.check_peering(seat, info)
            elif _needs_leadership(info, seat.view):
                await self._fence(call, seat)
        except OtherSetLeads:
            metrics.LEASE_REFUSALS.labels(seat.view.name).inc()
            raise
        return await self._forwarder.forward(call)

    async def _forward_lease(self, call: Call, seat: Seat) -> web.StreamResponse:
        info = call.info
        if info.verb == "create" and any(ns == info.namespace for ns, _ in seat.view.leases):
            body = await call.http.read()
            name = wire.read_lease(body, _content_type(call)).name
            if not (original := seat.original_of(info.namespace, name)):
                return await self._send(call, body)
            return await self._write(call, seat, original)
        if info.name and not info.subresource:
            if original := seat.original_of(info.namespace, info.name):
                call = redirected(call, path_of(call, seat.copy_name(original)))
                if info.verb in ("update", "patch"):
                    return await self._write(call, seat, original)
                call.note_route(Route.FORWARD, Reason.LEASE)
                return await self._forwarder.forward(call)
            response = await self._forwarder.forward(call)
            if response.status in (200, 404):
                self._shared_locks.warn_of_lease(seat, info)
            return response
        return await self._forwarder.forward(call)

    async def _write(self, call: Call, seat: Seat, original: str) -> web.StreamResponse:
        call.note_route(Route.FORWARD, Reason.LEASE)
        content_type = _content_type(call)
        copy = wire.Copy(original, seat.copy_name(original), seat.labels, seat.annotations)
        body = wire.as_copy(await call.http.read(), content_type, copy)
        if "dryRun" in call.query:
            return await self._send(call, body)
        if call.info.verb == "patch":
            # Only the API server knows what each kind of patch leaves behind.
            patched = await self._rehearse(call, body)
            lease = wire.lease_facts(patched)
            if content_type == wire.JSON_PATCH:
                body = wire.with_marks_restored(body, patched, copy)
        else:
            lease = wire.read_lease(body, content_type)
            if not await self._authorized(call) and seat.admit:
                await self._rehearse(call, body)
        seconds = max(lease.seconds, 1)
        claim = Claim(call.info.namespace, original, lease.holder, seconds, not lease.version)

        # A leader that steps down leaves the gate alone: the other seats still lead.
        if claim.holder:
            renewing = self._gates.surely_leads(seat)
            await self._hold_gate(call, seat, claim)
            if seat.shard:
                await self._definitions.prepare_to_lead(seat.view, renewing=renewing)
            if seat.admit:
                await seat.admit(claim)
        return await self._send(call, body, (seat, claim))

    async def _send(
        self, call: Call, body: bytes, claimed: tuple[Seat, Claim] | None = None
    ) -> web.StreamResponse:
        headers = caller_headers(call, {"Content-Length": None})
        method = call.http.method
        async with await self._forwarder.send(call, method, call.target, headers, body) as reply:
            if claimed and reply.ok:
                await self._confirm(call, *claimed)
            return await self._forwarder.pass_on(call, reply)

    async def _confirm(self, call: Call, seat: Seat, claim: Claim) -> None:
        if claim.holder:
            # The claim starts when it is confirmed, however slow the write was.
            await self._hold_gate(call, seat, claim)
        if seat.shard:
            end = time.monotonic() + claim.seconds if claim.holder else 0
            self._claims_end[seat.view.name, seat.shard, claim.namespace, claim.lease] = end
        if seat.confirmed:
            seat.confirmed(claim)

    async def _hold_gate(self, call: Call, seat: Seat, claim: Claim) -> None:
        gate = self._gates.get(claim.namespace, claim.lease)
        try:
            await gate.hold(seat.holder, claim.seconds, as_caller(self._forwarder, call))
        except ApiError as error:
            if error.code == 403:
                hint = (
                    "shardwatch holds this Lease as the caller; `shardwatch role` prints the Role"
                )
                raise ApiError(
                    403, error.reason, f"{error.message} ({hint})", error.details
                ) from None
            # Only a missing namespace gives 404, and the caller's own write would get that too.
            if error.code in (401, 404, 409, 429, 503):
                raise
            raise unavailable(f"shardwatch could not hold the Lease {gate}: {error}") from error

    async def _rehearse(self, call: Call, body: bytes) -> Document:
        """Return the Lease as this write would leave it, or raise the refusal that it would get."""
        headers = own_request_headers(call)
        headers["Content-Type"] = _content_type(call)
        target = f"{call.path}?dryRun=All&{call.raw_query}"
        return await document_from(
            self._forwarder.send(call, call.http.method, target, headers, body)
        )

    async def _authorized(self, call: Call) -> bool:
        """Refuse a caller before it costs the gate a request. False if that is left undecided."""
        try:
            return (await authorize(call, self._reviewer)).authorized
        except ApiError as error:
            if error.code in (401, 403):
                raise
            return False  # A renewal must not fail because a review did.

    async def _fence(self, call: Call, seat: Seat) -> None:
        """A leader that was frozen acts on for some seconds after it thaws. Refuse its writes."""
        if self._gates.surely_leads(seat):
            return
        with suppress(CannotReview):
            call.outcome.user = await self._reviewer.authenticate(call.caller)
        for gate in await self._gates.held_by_rivals(seat):
            info = call.info
            namespaced = info.namespace and info.resource != "namespaces"
            setting = f"sharedNamespaces: [{info.namespace}]" if namespaced else "shardBy: none"
            advice = (
                f". If the controller must make this write before it is elected, set `{setting}` "
                f"for {info.resource} in the view {seat.view.name}"
            )
            raise OtherSetLeads(gate, seat.holder, advice)


def _needs_leadership(info: RequestInfo, view: View) -> bool:
    if not view.leases or info.verb not in _WRITES:
        return False
    if info.group in _OPEN_TO_CANDIDATES or info.resource in _EVENTS:
        return False
    rule = view.rule_for(info.resource)
    if info.namespace and info.resource != "namespaces":
        return info.namespace not in (rule.shared_namespaces or ())
    return rule.shard_by != UNSHARDED


def _content_type(call: Call) -> str:
    content_type = call.http.content_type if "Content-Type" in call.http.headers else JSON
    wire.check_content_type(content_type, patch=call.info.verb == "patch")
    return content_type
