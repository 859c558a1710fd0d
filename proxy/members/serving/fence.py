"""The fence: a member's write goes on only if its object is in the member's share."""

import time
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from proxy import metrics
from proxy.auth.reviews import Reviewer
from proxy.filters.shard import ShardTerm
from proxy.filters.views import View
from proxy.kube.request import RequestInfo
from proxy.kube.resource import Resource
from proxy.kube.status import ApiError
from proxy.leases.elections import needs_leadership
from proxy.members.core.admission import Point
from proxy.members.core.state import Member
from proxy.members.core.witness import Applicant
from proxy.members.ring.loop import RingLoop
from proxy.members.ring.rings import Rings
from proxy.members.ring.traffic import tracked_write
from proxy.members.serving.locating import Locator
from proxy.members.serving.waiting import state_of
from proxy.routes.access import authorize
from proxy.routes.call import Call
from proxy.routes.forward import Forwarder, caller_headers

FENCED_WRITES = metrics.counter(
    "fenced_writes", "Members' writes that were refused with 423.", "view"
)


class Locked(ApiError):
    """423, since Python operators take 409 for "already exists", and client-go repeats a 429."""

    def __init__(self, name: str, owner: Member | None, why_not_working: str) -> None:
        owned = (
            f"its range belongs to the member {owner.name}" if owner else "its range has no owner"
        )
        if why_not_working:
            owned = (
                f"{owned + ', and ' if owner else ''}this member does not work, as "
                f"{why_not_working}. If every member must make this write before it is elected, "
                "set `sharedNamespaces` or `shardBy: none` for the resource"
            )
        super().__init__(423, "Locked", f"the member {name} may not write this: {owned}")


def fencing_term(info: RequestInfo, view: View) -> ShardTerm | None:
    """The term that divides what a request writes, or None if every member may send it."""
    if not needs_leadership(info):
        return None
    namespaced = bool(info.namespace) and info.resource != "namespaces"
    named = Resource(info.group, info.version, info.plural, "", "", namespaced)
    term = view.shard_term(named, ())
    return None if term and namespaced and info.namespace in term.shared_namespaces else term


@dataclass(frozen=True, slots=True)
class Fence:
    rings: Rings
    locator: Locator
    reviewer: Reviewer
    forwarder: Forwarder

    async def write(
        self, call: Call, view: View, who: Applicant, term: ShardTerm
    ) -> web.StreamResponse:
        loop, body = self.rings.find(view.name), await call.http.read()
        if not loop:
            raise await self._refusal(call, view, who, None, None)
        replica = loop.replica
        point = await self.locator.point_of(call, term, partial(replica.owner, who))
        if replica.owner(who, point) and not loop.trusted:
            await loop.until_trusted()
        headers = caller_headers(call, {"Content-Length": None})
        # Nothing may be awaited between this check and `tracked_write`, or an heir could miss it.
        if not (member := replica.writer(who, point, time.monotonic())):
            raise await self._refusal(call, view, who, loop, point)
        sending = self.forwarder.send(call, call.http.method, call.target, headers, body or None)
        reply = await tracked_write(replica.traffic, member, sending, loop.traffic_changed)
        return await self.forwarder.pass_on(call, reply)

    async def _refusal(
        self, call: Call, view: View, who: Applicant, loop: RingLoop | None, point: Point
    ) -> Locked:
        await authorize(call, self.reviewer)  # Only a caller who may write learns who the owner is.
        FENCED_WRITES.labels(view.name).inc()
        works = call.outcome.strayed = bool(loop and loop.replica.owner(who, None))
        owner = loop.ring.owner_of(point) if loop and point is not None else None
        return Locked(who.name, owner, "" if works else state_of(loop, who))
