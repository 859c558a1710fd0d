"""A member's requests: its reads are filtered, its writes are fenced, and its Lease is its own."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from aiohttp import web

from proxy import logs
from proxy.auth.reviews import Reviewer
from proxy.filters.rules import digest
from proxy.filters.shard import ShardTerm
from proxy.filters.views import View, Viewpoint
from proxy.kube.status import ApiError, conflict, too_many_requests, unavailable
from proxy.kube.units import parse_duration
from proxy.leases.copies import Leases, LeaseWrite
from proxy.leases.elections import ELECTION_RESOURCES, LEASES
from proxy.leases.gate import OtherSetLeads
from proxy.leases.redirect import redirected
from proxy.leases.seat import Seat
from proxy.members.core import admission, durations
from proxy.members.core.state import MAX_MEMBERS, Member
from proxy.members.core.witness import Applicant
from proxy.members.ring.loop import RingLoop
from proxy.members.ring.rings import Rings
from proxy.members.serving.fence import FENCED_WRITES, Locator, Locked, fencing_term
from proxy.members.serving.placing import Role
from proxy.routes.access import Access, authorize
from proxy.routes.call import Call
from proxy.routes.forward import Forwarder, caller_headers
from proxy.routes.read import Read
from proxy.routes.reads import Reads
from proxy.routes.relay import raise_if_refused


@dataclass(frozen=True, slots=True, kw_only=True)
class MemberRequests:
    rings: Rings
    reads: Reads
    reviewer: Reviewer
    forwarder: Forwarder
    leases: Leases
    locator: Locator

    async def read(
        self, call: Call, role: Role, access: Access, read: Read | None
    ) -> web.StreamResponse:
        who, view = role.applicant, role.view
        if not (who and read and _is_divided(call, read)):
            return await self.reads.serve(call, access, read)  # It is the same for every member.
        options = read.options
        resumes = options.continued or (
            options.watch and not options.initial_events and bool(options.rv)
        )
        allowed = admission.may_watch if resumes else admission.may_list
        if not access.authorized or read.undiscovered:
            await raise_if_refused(call, self.forwarder)
        loop, known_type = (
            self.rings.open(view.name),
            "" if read.undiscovered else read.resource.name,
        )
        member = await _as_soon_as(
            loop,
            who,
            note=lambda now: loop.witness.note_read(who, known_type, now, resumes=resumes),
            # In a stale ring, the name may still have the share of an earlier process.
            allowed=lambda member: loop.trusted and allowed(loop.ring, member),
            seconds=durations.HOLD_READ,
        )
        if not member:
            raise too_many_requests(_why_not(loop, who, "read"))
        call = replace(call, viewpoint=Viewpoint(view, member=who.name, ranges=member.share))
        if options.rv == 0 and not resumes:
            call = _consistent(call, read)
        access, read = await self.reads.admit(call)
        if loop.ring.members.get(who.key, member).epoch != member.epoch or not read:
            raise too_many_requests(_why_not(loop, who, "read"))
        with loop.traffic.reading(who.key, member, call, known_type * options.watch) as open_read:
            return await self.reads.serve(call, access, replace(read, supervisor=open_read))

    async def forward(self, call: Call, role: Role) -> web.StreamResponse:
        """Answer a request that is no LIST or WATCH."""
        if not (who := role.applicant):
            return await self._observe(call, role.view)
        seat = Seat(role.view, member=who.name)
        if write := await self._lease_write(call, seat, who):
            return await self._elect(write, who)
        if call.info.resource in ELECTION_RESOURCES:
            return await self._pass_on_election(call, seat, who)
        if term := fencing_term(call.info, role.view):
            return await self._write(call, role.view, who, term)
        return await self.forwarder.forward(call)

    async def _observe(self, call: Call, view: View) -> web.StreamResponse:
        if view.sharded and await self.leases.read_write(call, Seat(view, member="observer")):
            raise conflict(f"this Pod is an observer of the view {view.name}, and never leads")
        return await self.forwarder.forward(call)

    async def _lease_write(self, call: Call, seat: Seat, who: Applicant) -> LeaseWrite | None:
        write = None
        try:
            if write := await self.leases.read_write(call, seat):
                await self.leases.hold_gate(write)
            return write
        except ApiError as error:
            loop, hint = self.rings.find(seat.view.name), ""
            if write and isinstance(error, OtherSetLeads):
                loop, hint = self.rings.open(seat.view.name), f"cannot lead: {error.message}"
            if loop and (hint or (error.code in (429, 503) and who.key in loop.ring.members)):
                loop.witness.note_hint(who, hint, time.monotonic(), asks=True)
            raise

    async def _elect(self, write: LeaseWrite, who: Applicant) -> web.StreamResponse:
        """A renewal needs nothing of the proxy's own, so its trouble makes no member exit."""
        if write.holder:
            loop, holder = (
                self.rings.open(write.seat.view.name),
                f"{digest(write.lease)} {digest(write.holder)}",
            )
            member = await _as_soon_as(
                loop,
                who,
                note=lambda now: loop.witness.note_lease(who, holder, write.seconds, now),
                allowed=admission.may_lead,
                seconds=_patience_of(write.call),
            )
            if not member:
                raise (unavailable if loop.problem else conflict)(_why_not(loop, who, "lead"))
        return await self.leases.send(write)

    async def _pass_on_election(self, call: Call, seat: Seat, who: Applicant) -> web.StreamResponse:
        info, response = call.info, await self.leases.pass_on(call, seat)
        loop = self.rings.find(seat.view.name)
        if not (loop and info.resource == LEASES and info.name and response.status == 200):
            return response
        member = loop.ring.members.get(who.key)
        if seat.original_of(info.namespace, info.name):
            loop.witness.note_look_at_lease(who, time.monotonic())
        elif seat.view.leases and not (member and member.holder):
            listed = ", ".join(sorted(map("/".join, seat.view.leases)))
            hint = (
                f"uses the Lease {info.namespace}/{info.name}, and not {listed}; if it elects "
                "with that, list it under the view's `leases`"
            )
            if loop.witness.note_hint(who, hint, time.monotonic(), asks=False):
                logs.warning(f"a member {hint}", view=loop.name, member=who.name)
        return response

    async def _write(
        self, call: Call, view: View, who: Applicant, term: ShardTerm
    ) -> web.StreamResponse:
        def writer(point: admission.Point) -> Member | None:
            member = loop and loop.ring.members.get(who.key)
            return member if member and admission.may_write(member, point) else None

        loop, body = self.rings.find(view.name), await call.http.read()
        point = await self.locator.point_of(call, term, writer)
        if loop and writer(point) and not loop.trusted:
            await loop.until_trusted()
        if not (loop and (member := writer(point))):
            await authorize(call, self.reviewer)  # Only one who may write learns who the owner is.
            FENCED_WRITES.labels(view.name).inc()
            call.outcome.strayed = bool(writer(None))
            owner = loop.ring.owner_of(point) if loop and point is not None else None
            raise Locked(who.name, owner, "" if writer(None) else _state_of(loop, who))
        headers = caller_headers(call, {"Content-Length": None})
        sending = self.forwarder.send(call, call.http.method, call.target, headers, body or None)
        return await self.forwarder.pass_on(call, await loop.traffic.write(member, sending))


async def _as_soon_as(
    loop: RingLoop,
    who: Applicant,
    *,
    note: Callable[[float], None],
    allowed: Callable[[Member], bool],
    seconds: float,
) -> Member | None:
    """Hold a request until the ring allows it. Its sender would not ask again for a while."""
    deadline = time.monotonic() + seconds
    while True:
        note(now := time.monotonic())
        member = loop.ring.members.get(who.key)
        if member and member.definition == who.digest and allowed(member):
            return member
        loop.send_news()
        if now >= deadline or (member and member.ending):
            return None
        await loop.pulse.next(deadline - now)


def _is_divided(call: Call, read: Read) -> bool:
    viewpoint = call.viewpoint
    term = viewpoint and viewpoint.view.shard_term(read.resource, viewpoint.ranges)
    return bool(term and term in read.selection.filter.terms)


def _consistent(call: Call, read: Read) -> Call:
    """A list from a cache that trails could lack the last writes of the member's predecessor."""
    wanted = {"resourceVersion": ""}
    if not read.options.watch:  # With an RV of 0, the API server ignores the limit too.
        wanted |= {"resourceVersionMatch": "", "limit": ""}
    return redirected(call, call.path, wanted)


def _why_not(loop: RingLoop, who: Applicant, verb: str) -> str:
    return (
        f"the member {who.name} of the view {loop.name} may not {verb} now: {_state_of(loop, who)}"
    )


def _state_of(loop: RingLoop | None, who: Applicant) -> str:
    if loop and loop.problem:
        return f"shardwatch cannot keep the view's shares: {loop.problem}"
    if loop and (note := loop.state.explanation.notes.get(who.key)):
        return f"it {note.text}"
    if loop and len(loop.ring.members) >= MAX_MEMBERS:
        return f"a view has room for {MAX_MEMBERS} members"
    if loop and loop.ring.members and not loop.ring.carried and who.digest != loop.ring.definition:
        return "the view is being changed, and members of its earlier definition still work"
    return "it has no share yet"


def _patience_of(call: Call) -> float:
    """How long a request for a Lease may be held. client-go sends its own timeout along."""
    with suppress(ValueError):
        return min(parse_duration(call.query.get("timeout")) / 2, durations.HOLD_LEASE)
    return durations.HOLD_LEASE
