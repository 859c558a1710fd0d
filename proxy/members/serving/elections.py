"""A member's requests for its Lease, which it gets only while the ring lets it work."""

import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from proxy import logs
from proxy.filters.rules import digest
from proxy.filters.views import View
from proxy.kube.status import ApiError, conflict, unavailable
from proxy.kube.units import parse_duration
from proxy.leases.copies import Leases, LeaseWrite
from proxy.leases.elections import LEASES
from proxy.leases.gate import OtherSetLeads
from proxy.leases.seat import Seat
from proxy.members.core import durations
from proxy.members.core.witness import Applicant
from proxy.members.ring.rings import Rings
from proxy.members.serving.waiting import as_soon_as, why_not
from proxy.routes.call import Call


@dataclass(frozen=True, slots=True)
class Elections:
    rings: Rings
    leases: Leases

    async def serve(self, call: Call, view: View, who: Applicant) -> web.StreamResponse:
        seat = Seat(view, member=who.name)
        if write := await self._pass_gate(call, seat, who):
            return await self._elect(write, who)
        return await self._pass_on(call, seat, who)

    async def refuse_observer(self, call: Call, view: View) -> None:
        if await self.leases.read_write(call, Seat(view, member="observer")):
            raise conflict(f"this Pod is an observer of the view {view.name}, and never leads")

    async def _pass_gate(self, call: Call, seat: Seat, who: Applicant) -> LeaseWrite | None:
        """A member that is turned away here has still shown that it is alive."""

        def holds(lease: str, identity: str) -> bool:
            loop = self.rings.find(seat.view.name)
            if not (loop and (member := loop.ring.members.get(who.key)) and member.active):
                return False
            return bool(who.pod) or member.holder == _holder(lease, identity)

        write = None
        try:
            if write := await self.leases.read_write(call, seat, holds):
                await self.leases.hold_gate(write)
            return write
        except ApiError as error:
            loop, hint = self.rings.find(seat.view.name), ""
            if write and isinstance(error, OtherSetLeads):
                loop, hint = self.rings.open(seat.view.name), f"cannot lead: {error.message}"
            if loop and (hint or (error.code in (429, 503) and who.key in loop.ring.members)):
                loop.replica.witness.note_hint(who, hint, time.monotonic(), asks=True)
            raise

    async def _elect(self, write: LeaseWrite, who: Applicant) -> web.StreamResponse:
        if write.holder:
            loop = self.rings.open(write.seat.view.name)
            holder = _holder(write.lease, write.holder)
            ask = partial(loop.replica.ask_to_lead, who, holder, write.seconds)
            if not await as_soon_as(loop, who, ask, _patience_of(write.call)):
                raise (unavailable if loop.problem else conflict)(why_not(loop, who, "lead"))
        return await self.leases.send(write)

    async def _pass_on(self, call: Call, seat: Seat, who: Applicant) -> web.StreamResponse:
        info, view, response = call.info, seat.view, await self.leases.pass_on(call, seat)
        loop = self.rings.find(view.name)
        if not (loop and info.resource == LEASES and info.name and response.status == 200):
            return response
        member, witness = loop.ring.members.get(who.key), loop.replica.witness
        if seat.original_of(info.namespace, info.name):
            witness.note_look_at_lease(who, time.monotonic())
        elif view.leases and not (member and member.holder):
            listed = ", ".join(sorted(map("/".join, view.leases)))
            remedy = (
                "run `shardwatch enable` again, which adds it to the view"
                if view.carried
                else "list it under the view's `leases`"
            )
            hint = (
                f"uses the Lease {info.namespace}/{info.name}, and not {listed}; if it elects "
                f"with that, {remedy}"
            )
            if witness.note_hint(who, hint, time.monotonic(), asks=False):
                logs.warning(f"a member {hint}", view=loop.name, member=who.name)
        return response


def _holder(lease: str, identity: str) -> str:
    return f"{digest(lease)} {digest(identity)}"


def _patience_of(call: Call) -> float:
    """How long a request for a Lease may be held. client-go sends its own timeout along."""
    with suppress(ValueError):
        return min(parse_duration(call.query.get("timeout")) * 0.6, durations.HOLD_LEASE)
    return durations.HOLD_LEASE
