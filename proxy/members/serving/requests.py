"""Sending each request of a member or an observer to the code that answers it."""

import time
from dataclasses import dataclass

from aiohttp import web

from proxy.leases.elections import ELECTION_RESOURCES, refuse_old_lock
from proxy.members.ring.rings import Rings
from proxy.members.serving.elections import Elections
from proxy.members.serving.fence import Fence, fencing_term
from proxy.members.serving.placing import Role
from proxy.members.serving.reads import MemberReads
from proxy.routes.call import Call
from proxy.routes.forward import Forwarder


@dataclass(frozen=True, slots=True, kw_only=True)
class MemberRequests:
    rings: Rings
    reads: MemberReads
    elections: Elections
    fence: Fence
    forwarder: Forwarder

    async def forward(self, call: Call, role: Role) -> web.StreamResponse:
        """Answer a request that is no LIST or WATCH."""
        view, who = role.view, role.applicant
        if not who:
            await self.elections.refuse_observer(call, view)
            return await self.forwarder.forward(call)
        await refuse_old_lock(call, view)
        if term := fencing_term(call.info, view):
            return await self.fence.write(call, view, who, term)
        if loop := self.rings.find(view.name):
            loop.replica.witness.note_other_request(who, time.monotonic())
        if call.info.resource in ELECTION_RESOURCES:
            return await self.elections.serve(call, view, who)
        return await self.forwarder.forward(call)
