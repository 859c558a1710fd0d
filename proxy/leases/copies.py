"""Giving each seat its own copy of a view's Leases, and stopping a set that does not lead."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from aiohttp import ClientResponse, web
from cachetools import LRUCache

from proxy import metrics
from proxy.auth.identity import User
from proxy.auth.reviews import CannotReview, Reviewer
from proxy.filters.shard import Shard
from proxy.filters.views import UNSHARDED, View
from proxy.kube.media import JSON
from proxy.kube.request import RequestInfo
from proxy.kube.status import ApiError, bad_request, unavailable
from proxy.leases.elections import (
    CANDIDATES,
    LEASES,
    PEERINGS,
    SharedLocks,
    check_candidate,
    needs_leadership,
    refuse_old_lock,
)
from proxy.leases.gate import MAX_LEASE_SECONDS, Gate, OtherSetLeads
from proxy.leases.gates import Gates
from proxy.leases.redirect import path_of, redirected
from proxy.leases.seat import Seat
from proxy.reasons import Reason
from proxy.routes.access import authorize
from proxy.routes.ask import as_caller, dry_run
from proxy.routes.call import Call, Route
from proxy.routes.forward import Forwarder, caller_headers
from proxy.upstream.client import Request
from proxy.wire import lease as wire

_MAX_COPIES = 16384
_REVIEW_SECONDS = 1
"""The API server may throttle the proxy's reviews, and a renewal must not wait for that."""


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


class _LastWrite(NamedTuple):
    """The last write of a copy that the API server accepted through this replica."""

    caller: User | bytes
    """A certificate's user, or a token's digest."""
    shard: Shard | None
    expires: float


class Leases:
    """A write takes three steps: `read_write`, `hold_gate`, `send`. The rest goes to `pass_on`."""

    def __init__(self, forwarder: Forwarder, reviewer: Reviewer, gates: Gates) -> None:
        self._gates = gates
        self._forwarder = forwarder
        self._reviewer = reviewer
        self._shared_locks = SharedLocks()
        self._last_writes = LRUCache[tuple[str, str, str], _LastWrite](_MAX_COPIES)
        """By the view's name, and the namespace and name of the copy."""

    def leaders(self) -> dict[tuple[str, Shard], float]:
        """By view and fixed shard, the seconds left of the Leases that this replica renewed."""
        now = time.monotonic()
        return {
            (view, last.shard): last.expires - now
            for (view, _, _), last in sorted(
                self._last_writes.items(), key=lambda each: each[1].expires
            )
            if last.shard and last.expires > now
        }

    async def read_write(
        self, call: Call, seat: Seat, holds: Callable[[str, str], bool] = lambda *_: False
    ) -> LeaseWrite | None:
        """None unless the call creates, updates or patches one of the seat's Leases for real.

        `holds` says whether a Lease is known to be held under an identity. Such a renewal changes
        nothing in the proxy, so only the API server judges it, and it takes one round trip.
        """
        await refuse_old_lock(call, seat.view)
        if "dryRun" in call.query or not (original := await _lease_written(call, seat)):
            return None
        call, body = await _onto_copy(call, seat, original)
        content_type = _content_type(call)
        lease = None if content_type == wire.JSON_PATCH else wire.read_lease(body, content_type)
        if not lease or (call.info.verb == "patch" and not (lease.holder and lease.seconds)):
            # Only the API server knows what such a patch leaves behind.
            patched = await dry_run(self._forwarder, call, body)
            lease = wire.lease_facts(patched)
            if content_type == wire.JSON_PATCH:
                body = wire.with_marks_restored(body, patched, _copy(seat, original))
        elif not (holds(original, lease.holder) or await self._is_authorized(call, seat, original)):
            await dry_run(self._forwarder, call, body)
        if lease.holder and lease.seconds > MAX_LEASE_SECONDS:
            raise bad_request(
                f"the Lease {original} asks for {lease.seconds} s, and the limit is "
                f"{MAX_LEASE_SECONDS} s; lower --leader-elect-lease-duration, or the like"
            )
        seconds = max(lease.seconds, 1)
        return LeaseWrite(call, seat, body, call.info.namespace, original, lease.holder, seconds)

    async def hold_gate(self, write: LeaseWrite) -> None:
        """Return once the seat's set holds the gate, or raise 409."""
        if write.holder:  # A seat that steps down leaves the gate alone, as the others lead on.
            with self._at_gate(write) as (gate, request):
                await gate.take(write.seat.holder, write.seconds, request)

    async def send(self, write: LeaseWrite) -> web.StreamResponse:
        """The status is below 400 only if the write has landed, and the gate outlasts it."""
        call, seat, sent = write.call, write.seat, time.monotonic()
        key = _key(call, seat, write.lease)
        async with await self._send(call, write.body) as reply:
            if reply.ok and write.holder:
                with self._at_gate(write) as (gate, request):
                    await gate.outlast(seat.holder, write.seconds, request, sent=sent)
                expires = time.monotonic() + write.seconds
                self._last_writes[key] = _LastWrite(_writer_of(call), seat.shard, expires)
            elif reply.ok:
                self._last_writes.pop(key, None)
            return await self._forwarder.pass_on(call, reply)

    async def pass_on(self, call: Call, seat: Seat) -> web.StreamResponse:
        """Forward a request that is no LIST or WATCH, and that `read_write` did not take."""
        info = call.info
        if original := await _lease_written(call, seat):  # A dry run.
            call, body = await _onto_copy(call, seat, original)
            return await self._forwarder.pass_on(call, await self._send(call, body))
        if info.resource == LEASES:
            return await self._forward_lease(call, seat)
        if info.resource == CANDIDATES and info.verb == "create" and seat.view.leases:
            body = await call.http.read()
            check_candidate(seat, info.namespace, wire.candidates_lease(body, _content_type(call)))
        elif info.resource in PEERINGS and info.verb == "patch":
            await authorize(call, self._reviewer)
            self._shared_locks.check_peering(seat, info)
        elif needs_leadership(info) and _is_fenced(info, seat.view):
            await self._fence(call, seat)
        return await self._forwarder.forward(call)

    async def _forward_lease(self, call: Call, seat: Seat) -> web.StreamResponse:
        info = call.info
        if info.subresource or not info.name:
            return await self._forwarder.forward(call)
        if original := seat.original_of(info.namespace, info.name):
            return await self._forwarder.forward(_aimed_at_copy(call, seat, original))
        response = await self._forwarder.forward(call)
        if response.status in (200, 404):
            self._shared_locks.warn_of_lease(seat, info)
        return response

    @contextmanager
    def _at_gate(self, write: LeaseWrite) -> Iterator[tuple[Gate, Request]]:
        """Turn a failure at the gate into an answer that a candidate understands."""
        gate = self._gates.get(write.namespace, write.lease)
        try:
            yield gate, as_caller(self._forwarder, write.call)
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

    async def _send(self, call: Call, body: bytes) -> ClientResponse:
        headers = caller_headers(call, {"Content-Length": None})
        return await self._forwarder.send(call, call.http.method, call.target, headers, body)

    async def _is_authorized(self, call: Call, seat: Seat, original: str) -> bool:
        """Raise for a refused caller, before the gate is touched. False if no review answered."""
        last = self._last_writes.get(_key(call, seat, original))
        if last and last.caller == _writer_of(call) and time.monotonic() < last.expires:
            return True  # So a renewal needs no request in the proxy's own name.
        try:
            async with asyncio.timeout(_REVIEW_SECONDS):
                return (await authorize(call, self._reviewer)).authorized
        except TimeoutError:
            # A dry run would be as slow, and would cost a shard that leads its Lease.
            gate = self._gates.get(call.info.namespace, original)
            return bool(seat.shard) and gate.is_held_by(seat.holder)
        except ApiError as error:
            if error.code in (401, 403):
                raise
            return False

    async def _fence(self, call: Call, seat: Seat) -> None:
        """A leader that was frozen acts on for some seconds after it thaws. Refuse its writes."""
        if self._gates.surely_leads(seat):
            return
        try:
            async with asyncio.timeout(_REVIEW_SECONDS):
                call.outcome.user = await self._reviewer.recognize(call.caller)
        except (CannotReview, TimeoutError):
            pass
        except ApiError as error:
            if error.code == 401:  # An unknown caller must not learn who holds the gate.
                raise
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
    if info.verb == "create" and seat.elects_in(info.namespace):
        name = wire.name_in(await call.http.read(), _content_type(call))
        return seat.original_of(info.namespace, name)
    return seat.original_of(info.namespace, info.name) if info.verb in ("update", "patch") else None


async def _onto_copy(call: Call, seat: Seat, original: str) -> tuple[Call, bytes]:
    body = wire.as_copy(await call.http.read(), _content_type(call), _copy(seat, original))
    return _aimed_at_copy(call, seat, original), body


def _aimed_at_copy(call: Call, seat: Seat, original: str) -> Call:
    call.note_route(Route.FORWARD, Reason.LEASE)
    return redirected(call, path_of(call, seat.copy_name(original))) if call.info.name else call


def _writer_of(call: Call) -> User | bytes:
    caller = call.caller
    return caller.certified or caller.digest + bytes([caller.impersonating])


def _key(call: Call, seat: Seat, original: str) -> tuple[str, str, str]:
    return seat.view.name, call.info.namespace, seat.copy_name(original)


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
