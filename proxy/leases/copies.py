"""A leader for each seat: renaming a view's Leases, and stopping a set that does not lead."""

import time
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import ClientResponse, web
from cachetools import LRUCache

from proxy import metrics
from proxy.auth.reviews import CannotReview, Reviewer
from proxy.filters.shard import Shard
from proxy.filters.views import UNSHARDED, View
from proxy.kube.media import JSON
from proxy.kube.request import RequestInfo
from proxy.kube.status import ApiError, unavailable
from proxy.leases.elections import (
    CANDIDATES,
    LEASES,
    PEERINGS,
    SharedLocks,
    check_candidate,
    needs_leadership,
)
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

_MAX_CLAIMS = 65536


@dataclass(frozen=True, slots=True)
class LeaseWrite:
    """A write of a seat's copy of a Lease, by a caller who may make it. It is not sent yet."""

    call: Call
    seat: Seat
    body: bytes
    namespace: str
    lease: str
    """The name that the controller asked for, not the copy's."""
    holder: str
    """Empty when a leader steps down."""
    seconds: int


class Leases:
    """A write takes three steps: `read_write`, `hold_gate`, `send`. The rest goes to `pass_on`."""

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
        if not (write := await self.read_write(call, seat)):
            return await self.pass_on(call, seat)
        if write.holder:
            renewing = self._gates.surely_leads(seat)
            await self.hold_gate(write)
            if seat.shard:
                await self._definitions.prepare_to_lead(seat.view, renewing=renewing)
            if seat.admit:
                await seat.admit(Claim(write.namespace, write.lease, write.holder, write.seconds))
        return await self.send(write)

    async def read_write(self, call: Call, seat: Seat) -> LeaseWrite | None:
        """None unless the call creates, updates or patches one of the seat's Leases for real."""
        if "dryRun" in call.query or not (original := await _lease_written(call, seat)):
            return None
        call, body = await _onto_copy(call, seat, original)
        content_type = _content_type(call)
        if call.info.verb == "patch":
            # Only the API server knows what each kind of patch leaves behind.
            patched = await self._rehearse(call, body)
            lease = wire.lease_facts(patched)
            if content_type == wire.JSON_PATCH:
                body = wire.with_marks_restored(body, patched, _copy(seat, original))
        else:
            lease = wire.read_lease(body, content_type)
            if not await self._authorized(call):
                await self._rehearse(call, body)
        seconds = max(lease.seconds, 1)
        return LeaseWrite(call, seat, body, call.info.namespace, original, lease.holder, seconds)

    async def hold_gate(self, write: LeaseWrite) -> None:
        """Keep every other set out for as long as this write asks to lead, or raise 409."""
        if not write.holder:
            return  # A leader that steps down leaves the gate alone: the other seats still lead.
        gate, request = (
            self._gates.get(write.namespace, write.lease),
            as_caller(self._forwarder, write.call),
        )
        try:
            await gate.hold(write.seat.holder, write.seconds, request)
        except OtherSetLeads:
            metrics.LEASE_REFUSALS.labels(write.seat.view.name).inc()
            raise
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

    async def send(self, write: LeaseWrite) -> web.StreamResponse:
        """The status is below 400 only if the write has landed, with the gate still held."""
        call, seat = write.call, write.seat
        async with await self._send(call, write.body) as reply:
            if reply.ok:
                await self.hold_gate(write)  # The claim starts now, however slow the write was.
                if seat.shard:
                    end = time.monotonic() + write.seconds if write.holder else 0
                    self._claims_end[seat.view.name, seat.shard, write.namespace, write.lease] = end
            return await self._forwarder.pass_on(call, reply)

    async def pass_on(self, call: Call, seat: Seat) -> web.StreamResponse:
        """Forward a request that is no LIST or WATCH, and that `read_write` did not take."""
        info = call.info
        if original := await _lease_written(call, seat):  # A dry run.
            return await self._forward_body(*await _onto_copy(call, seat, original))
        if info.resource == LEASES:
            return await self._forward_lease(call, seat)
        if info.resource == CANDIDATES and info.verb == "create" and seat.view.leases:
            body = await call.http.read()
            check_candidate(seat, info.namespace, wire.candidates_lease(body, _content_type(call)))
            return await self._forward_body(call, body)
        if info.resource in PEERINGS and info.verb == "patch":
            await authorize(call, self._reviewer)
            self._shared_locks.check_peering(seat, info)
        elif needs_leadership(info) and _is_fenced(info, seat.view):
            await self._fence(call, seat)
        return await self._forwarder.forward(call)

    async def _forward_lease(self, call: Call, seat: Seat) -> web.StreamResponse:
        info = call.info
        if info.verb == "create":
            return await self._forward_body(call, await call.http.read())
        if info.subresource or not info.name:
            return await self._forwarder.forward(call)
        if original := seat.original_of(info.namespace, info.name):
            return await self._forwarder.forward(_aimed_at_copy(call, seat, original))
        response = await self._forwarder.forward(call)
        if response.status in (200, 404):
            self._shared_locks.warn_of_lease(seat, info)
        return response

    async def _forward_body(self, call: Call, body: bytes) -> web.StreamResponse:
        return await self._forwarder.pass_on(call, await self._send(call, body))

    async def _send(self, call: Call, body: bytes) -> ClientResponse:
        headers = caller_headers(call, {"Content-Length": None})
        return await self._forwarder.send(call, call.http.method, call.target, headers, body)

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
            metrics.LEASE_REFUSALS.labels(seat.view.name).inc()
            raise OtherSetLeads(gate, seat.holder, advice)


async def _lease_written(call: Call, seat: Seat) -> str | None:
    """Which of the seat's Leases a call creates, updates or patches."""
    info = call.info
    if info.resource != LEASES or info.subresource:
        return None
    if info.verb == "create" and any(where == info.namespace for where, _ in seat.view.leases):
        name = wire.read_lease(await call.http.read(), _content_type(call)).name
        return seat.original_of(info.namespace, name)
    return seat.original_of(info.namespace, info.name) if info.verb in ("update", "patch") else None


async def _onto_copy(call: Call, seat: Seat, original: str) -> tuple[Call, bytes]:
    body = wire.as_copy(await call.http.read(), _content_type(call), _copy(seat, original))
    return _aimed_at_copy(call, seat, original), body


def _aimed_at_copy(call: Call, seat: Seat, original: str) -> Call:
    call.note_route(Route.FORWARD, Reason.LEASE)
    return redirected(call, path_of(call, seat.copy_name(original))) if call.info.name else call


def _copy(seat: Seat, original: str) -> wire.Copy:
    return wire.Copy(original, seat.copy_name(original), seat.labels, seat.annotations)


def _is_fenced(info: RequestInfo, view: View) -> bool:
    if not view.leases:
        return False
    rule = view.rule_for(info.resource)
    if info.namespace and info.resource != "namespaces":
        return info.namespace not in (rule.shared_namespaces or ())
    return rule.shard_by != UNSHARDED


def _content_type(call: Call) -> str:
    content_type = call.http.content_type if "Content-Type" in call.http.headers else JSON
    wire.check_content_type(content_type, patch=call.info.verb == "patch")
    return content_type
