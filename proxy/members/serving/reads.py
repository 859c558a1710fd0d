"""A member's LIST or WATCH: it makes the caller a member, waits for a share, and is filtered."""

import time
from dataclasses import replace
from functools import partial

from aiohttp import web

from proxy.filters.shard import ShardTerm
from proxy.filters.views import View, Viewpoint
from proxy.kube.status import forbidden, too_many_requests
from proxy.leases.redirect import redirected
from proxy.members.core import durations
from proxy.members.core.state import Member
from proxy.members.core.witness import Applicant
from proxy.members.ring.loop import RingLoop
from proxy.members.ring.rings import Rings
from proxy.members.ring.traffic import MemberRead
from proxy.members.serving.waiting import as_soon_as, why_not
from proxy.routes.ask import as_caller
from proxy.routes.call import Call
from proxy.routes.forward import Forwarder
from proxy.routes.read import Read
from proxy.routes.reads import Reads
from proxy.routes.relay import raise_if_refused
from proxy.upstream.memo import Memo

_MAY_I = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_MOST_LEASES_ASKED = 4


class MemberReads:
    def __init__(self, rings: Rings, reads: Reads, forwarder: Forwarder) -> None:
        self._rings, self._reads, self._forwarder = rings, reads, forwarder
        self._may_elect = Memo[bool](lifetime=lambda allowed: 60 if allowed else 1, size=4096)

    async def serve(self, call: Call, view: View, who: Applicant) -> web.StreamResponse:
        # The share may not be known yet, so the read is admitted with an empty one in its place.
        access, read = await self._reads.admit(call.seen_as(Viewpoint(view, member=who.name)))
        no_share = read and view.shard_term(read.resource, ())
        if not (read and no_share and no_share in read.selection.filter.terms):
            if loop := self._rings.find(view.name):
                loop.replica.witness.note_other_request(who, time.monotonic())
            return await self._reads.serve(call, access, read)  # It is the same for every member.
        if not access.authorized or read.undiscovered:
            await raise_if_refused(call, self._forwarder)

        options = read.options
        resumes = options.continued or bool(
            options.watch and options.rv and not options.initial_events
        )
        is_guest = not await self._may_be_a_member(call, view, who)
        if is_guest:
            loop, member = self._host_of_guest(call, view, who, resumes=resumes)
        else:
            loop, member = await self._join(call, read, view, who, resumes=resumes)

        call = call.seen_as(Viewpoint(view, member=who.name, ranges=member.share))
        read = _with_share(read, no_share, member)
        if not (resumes or options.exact) and (options.rv == 0 or not member.active):
            call, read = _consistent(call, read)
        supervisor = MemberRead(
            key=who.key,
            epoch=member.epoch,
            resource="" if read.undiscovered else read.resource.name,
            is_watch=options.watch,
            resumes_from=options.rv if resumes else None,
            is_consistent=not (resumes or options.watch != options.initial_events)
            and read.options.rv is None,
            is_guest=is_guest,
            call=call,
            traffic=loop.replica.traffic,
            changed=loop.traffic_changed,
        )
        with supervisor.tracked():
            return await self._reads.serve(call, access, replace(read, supervisor=supervisor))

    async def _join(
        self, call: Call, read: Read, view: View, who: Applicant, *, resumes: bool
    ) -> tuple[RingLoop, Member]:
        loop = self._rings.open(view.name)
        # The right to read objects of one name does not cover the others, which are not counted.
        is_partial = read.undiscovered or call.info.name
        scope = None if is_partial else (read.resource.name, read.selection.namespace)
        ask = partial(loop.replica.ask_to_read, who, scope, resumes=resumes)
        if member := await as_soon_as(loop, who, ask, durations.HOLD_READ):
            return loop, member
        raise too_many_requests(why_not(loop, who, "read"))

    def _host_of_guest(
        self, call: Call, view: View, who: Applicant, *, resumes: bool
    ) -> tuple[RingLoop, Member]:
        """A controller may elect with one account, and read under the same name with another."""
        if (loop := self._rings.find(view.name)) and who.key in loop.ring.members:
            if member := loop.replica.reader(who, time.monotonic(), resumes=resumes):
                return loop, member
            raise too_many_requests(why_not(loop, who, "read"))
        caller = f'User "{call.outcome.user.name}"' if call.outcome.user else "this caller"
        raise forbidden(
            f"{caller} cannot be a member of the view {view.name}, as it may not update the Lease "
            f"{'/'.join(min(view.leases))}; `shardwatch role` prints the Role that a member needs"
        )

    async def _may_be_a_member(self, call: Call, view: View, who: Applicant) -> bool:
        """Whoever cannot hold the view's Lease would get a share, and never work in it."""
        loop = self._rings.find(view.name)
        if not view.leases or (who.pod and loop and who.key in loop.ring.members):
            return True
        named = [lease for lease in view.leases if "*" not in lease[1]]
        if not named and (view.users or view.carried):
            return True  # RBAC may list the names that a pattern stands for, and we know none yet.
        leases = tuple(sorted(named or view.leases)[:_MOST_LEASES_ASKED])

        async def ask() -> bool:
            for namespace, name in leases:
                right = {"verb": "update", "group": "coordination.k8s.io", "resource": "leases"}
                spec = {"resourceAttributes": right | {"namespace": namespace, "name": name}}
                review = await as_caller(self._forwarder, call)("POST", _MAY_I, {"spec": spec})
                if review["status"]["allowed"]:
                    return True
            return False

        caller = call.caller.certified or call.caller.digest
        return await self._may_elect.get((caller, leases), ask)


def _with_share(read: Read, no_share: ShardTerm, member: Member) -> Read:
    selected, share = read.selection.filter, replace(no_share, ranges=member.share)
    terms = tuple(share if term == no_share else term for term in selected.terms)
    return replace(read, selection=replace(read.selection, filter=replace(selected, terms=terms)))


def _consistent(call: Call, read: Read) -> tuple[Call, Read]:
    """A list from a cache that trails could lack the last writes of the member's predecessor."""
    options, wanted = read.options, {"resourceVersion": ""}
    if options.rv is None or options.watch != options.initial_events:
        return call, read
    if not options.watch:  # With an RV of 0 the API server ignores the limit, and so do `options`.
        wanted |= {"resourceVersionMatch": "", "limit": str(options.limit or "")}
    return redirected(call, call.path, wanted), replace(read, options=replace(options, rv=None))
