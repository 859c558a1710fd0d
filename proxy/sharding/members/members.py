"""A member's requests: its reads are filtered, its writes are fenced, and its Lease is its own."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from proxy.auth.identity import Caller
from proxy.auth.reviews import Reviewer
from proxy.filters.shard import ShardTerm
from proxy.filters.views import Handover, Viewpoint
from proxy.kube.status import conflict, unavailable
from proxy.kube.units import parse_duration
from proxy.leases.copies import Leases
from proxy.leases.elections import ELECTION_RESOURCES
from proxy.leases.gates import Gates
from proxy.leases.seat import Claim, Seat
from proxy.routes.access import Access, authorize
from proxy.routes.call import Call
from proxy.routes.forward import Forwarder, caller_headers
from proxy.routes.read import Read
from proxy.sharding.members.coordinator import Coordinator
from proxy.sharding.members.dispatch import Dispatcher
from proxy.sharding.members.fence import FENCED_WRITES, Locator, Locked, fencing_term
from proxy.sharding.members.rules.roster import LeaseCopy
from proxy.sharding.members.rules.stored import Pod

ServeRead = Callable[[Call, Access, Read | None], Awaitable[web.StreamResponse]]

_CLAIM_SECONDS = 2
_TAKING_OVER_SECONDS = 180
"""By then every replica has a new view, and a leader that it caught has lost its Lease and exited.

Waiting for ever could stall a rollout whose new Pods are ready only once they have listed.
"""


class _AskTheCoordinator(Exception):
    """This write of a Lease is no mere renewal."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Members:
    dispatcher: Dispatcher
    serve_read: ServeRead
    reviewer: Reviewer
    forwarder: Forwarder
    leases: Leases
    gates: Gates
    locator: Locator

    def vouched_for(self, request: web.BaseRequest) -> Caller | None:
        """The caller of a request that another replica has passed on, if it had a certificate."""
        return self.dispatcher.peers.vouched_for(request)

    async def read(
        self, call: Call, seen_as: Viewpoint, pod: Pod | None, access: Access, read: Read | None
    ) -> web.StreamResponse:
        term = read and seen_as.view.shard_term(read.resource, ())
        if not (read and term and term in read.selection.filter.terms):
            return await self.serve_read(call, access, read)  # It is the same for every member.

        async def answer(coordinator: Coordinator) -> web.StreamResponse:
            if coordinator.age < _TAKING_OVER_SECONDS:
                await self._wait_for_old_leader(Seat(seen_as.view, member=seen_as.member))
            async with coordinator.reading(seen_as.member, pod, call, read, term) as (own, filled):
                return await self.serve_read(own, access, filled)

        return await self.dispatcher.answer(call, seen_as, answer, (access, read))

    async def forward(self, call: Call, seen_as: Viewpoint, pod: Pod | None) -> web.StreamResponse:
        """Answer a request that is no LIST or WATCH."""
        if call.info.resource in ELECTION_RESOURCES:
            return await self._elect(call, seen_as, pod)
        if not (term := fencing_term(call.info, seen_as.view)):
            return await self.forwarder.forward(call)
        return await self.dispatcher.answer(
            call, seen_as, partial(self._write, call, seen_as, pod, term)
        )

    async def _wait_for_old_leader(self, seat: Seat) -> None:
        """`users` turns a leader that is running into a member, which would find no objects."""
        view = seat.view
        by_restart = view.members.handover is Handover.RESTART
        if view.users and by_restart and (held := await self.gates.held_by_rivals(seat)):
            raise unavailable(
                f"the members of the view {view.name} get their objects once the controller that "
                f"holds the Lease {held[0]} has stopped"
            )

    async def _write(
        self, call: Call, seen_as: Viewpoint, pod: Pod | None, term: ShardTerm, here: Coordinator
    ) -> web.StreamResponse:
        body = await call.http.read()
        point = await self.locator.point_of(
            call, term, partial(here.writes.may_write, seen_as.member, pod)
        )
        headers = caller_headers(call, {"Content-Length": None})
        send = partial(
            self.forwarder.send, call, call.http.method, call.target, headers, body or None
        )
        try:
            reply = await here.writes.admit(seen_as.member, pod, call.info.resource, point, send)
        except Locked:
            await authorize(call, self.reviewer)  # Only one who may write learns who the owner is.
            FENCED_WRITES.labels(seen_as.view.name).inc()
            call.outcome.strayed = here.writes.strays(seen_as.member, pod, point)
            raise
        return await self.forwarder.pass_on(call, reply)

    async def _elect(self, call: Call, seen_as: Viewpoint, pod: Pod | None) -> web.StreamResponse:
        """Any replica renews a Lease, as a controller that cannot renew for 10 s exits."""
        coordination, name = self.dispatcher.coordination(seen_as.view.name), seen_as.member

        async def admit(claim: Claim) -> None:
            lease = f"{claim.namespace}/{seat.copy_name(claim.lease)}"
            if here := coordination.here:
                asked = LeaseCopy(name, lease, claim.holder, claim.seconds, "")
                await here.admit_claim(pod, asked, _patience_of(call))
            elif not coordination.election.stored.may_renew(name, lease, claim.holder):
                raise _AskTheCoordinator

        async def answer(_: Coordinator) -> web.StreamResponse:
            try:
                return await self.leases.forward(call, seat)
            except _AskTheCoordinator:
                raise conflict("the view's coordinator has just changed; try again") from None

        seat = Seat(seen_as.view, member=name, admit=admit)
        with suppress(_AskTheCoordinator):
            return await self.leases.forward(call, seat)
        return await self.dispatcher.answer(call, seen_as, answer)


def _patience_of(call: Call) -> float:
    """How long a request for a Lease may be held. client-go sends its own timeout along."""
    with suppress(ValueError):
        return min(parse_duration(call.query.get("timeout")) / 2, _CLAIM_SECONDS)
    return _CLAIM_SECONDS
