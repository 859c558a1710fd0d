"""A LIST or WATCH goes one way: authorize, understand, plan, serve."""

from collections import Counter
from functools import partial

from aiohttp import web

from proxy.auth.reviews import Reviewer
from proxy.config.model import Config
from proxy.feeds.feed import NoFeed
from proxy.feeds.pool import Pool
from proxy.filters.parameters import own_parameters
from proxy.kube.media import JSON, PROTOBUF, Format
from proxy.kube.resource import Resource
from proxy.kube.status import bad_request, too_many_requests
from proxy.reasons import Reason
from proxy.routes.access import Access, authorize
from proxy.routes.call import Call, Route
from proxy.routes.forward import Forwarder
from proxy.routes.list import serve_list
from proxy.routes.plan import Circumstances, FeedOutlook, Plan, plan_read
from proxy.routes.read import Read, understand
from proxy.routes.relay import Relay, raise_if_refused
from proxy.routes.relayed_list import RelayedList
from proxy.routes.relayed_watch import RelayedWatch
from proxy.routes.watch import CachedWatch
from proxy.routes.watches import Watches, shutting_down
from proxy.upstream.discovery import Discovery


class Reads:
    def __init__(
        self,
        *,
        config: Config,
        reviewer: Reviewer,
        discovery: Discovery,
        pool: Pool,
        watches: Watches,
        forwarder: Forwarder,
    ) -> None:
        self._config = config
        self._reviewer = reviewer
        self._discovery = discovery
        self._pool = pool
        self._watches = watches
        self._forwarder = forwarder
        self._one_off_lists: Counter[Resource] = Counter()

    async def admit(self, call: Call) -> tuple[Access, Read | None]:
        """Authorize a request, and find out what it asks for."""
        try:
            self._config.limits.selectors.check_query(call.query)
        except ValueError as problem:
            raise bad_request(str(problem)) from None
        access = await authorize(call, self._reviewer)
        info, has_filters = call.info, call.viewpoint or own_parameters(call.query)
        if has_filters and not self._pool.is_current(info.resource, info.version):
            await self._discovery.forget_if_redefined(info.group, info.version, info.plural)
        return access, await understand(call, self._discovery, self._config)

    async def serve(self, call: Call, access: Access, read: Read | None) -> web.StreamResponse:
        if self._pool.memory.near_limit and not call.info.is_vital:
            raise too_many_requests("shardwatch is near limits.memoryBytes; try again")
        if not read:
            call.note_route(Route.FORWARD, Reason.UNKNOWN_RESOURCE)
            return await self._forward(call, access, None)
        if not read.undiscovered:
            call.outcome.selected = read.resource, read.selection.filter
        plan = self._plan(call, read, access.left_to_api_server)
        while plan.route is Route.CACHE and (output := plan.output):
            served = await self._from_cache(call, access, read, output, insists=not plan.settles)
            if not isinstance(served, Reason):
                return served
            plan = self._plan(call, read, None)  # The type's feed may be in another encoding now.
            if plan.route is not Route.CACHE or plan.output == output:
                plan = self._plan(call, read, served)
        return await self._from_upstream(call, access, read, plan)

    def _plan(self, call: Call, read: Read, ruled_out: Reason | None) -> Plan:
        def outlook(encoding: str) -> FeedOutlook:
            running = self._pool.is_running(read.resource, encoding)
            return FeedOutlook(running, self._pool.obstacle(read.resource, encoding))

        known = Circumstances(
            accept=call.http.headers.get("Accept", ""),
            settings=self._config.cache,
            feeds={encoding: outlook(encoding) for encoding in (JSON, PROTOBUF)},
            others_listing=read.resource in self._one_off_lists,
            ruled_out=ruled_out,
        )
        call.outcome.route = None  # If this plan is a refusal, an earlier one no longer counts.
        plan = plan_read(read, known)
        call.note_route(plan.route, plan.reason)
        return plan

    async def _from_cache(
        self, call: Call, access: Access, read: Read, output: Format, *, insists: bool
    ) -> web.StreamResponse | Reason:
        """Return the response, or why the cache turned out to be unable to give one."""
        options = read.options
        hold = partial(self._pool.hold, read.resource, output.encoding, insists=insists)
        try:
            if not options.watch:
                with hold(seed=0) as pooled:
                    await pooled.feed.wait_until_ready()
                    return await serve_list(call, read, output, pooled)
            seed = 0 if options.initial_events else options.rv or 0
            interval = self._config.cache.bookmark_interval
            with (
                self._watches.admit(call, access, read, Route.CACHE) as watch,
                hold(seed=seed) as pooled,
                pooled.paths.admit(access.tenant, read.selection.filter),
            ):
                await pooled.feed.wait_until_ready(resuming=bool(seed))
                return await CachedWatch(call, read, output, pooled, interval).serve(watch)
        except NoFeed as refusal:
            return refusal.reason

    async def _from_upstream(
        self, call: Call, access: Access, read: Read, plan: Plan
    ) -> web.StreamResponse:
        if plan.refusal:
            await raise_if_refused(call, self._forwarder)
            raise plan.refusal
        one_off = Counter([read.resource] if plan.reason is Reason.ONE_OFF_LIST else [])
        self._one_off_lists += one_off
        try:
            if not plan.output:
                return await self._forward(call, access, read)
            relay = Relay(call, read, plan.output, plan.filter, self._forwarder)
            if not read.options.watch:
                return await RelayedList(relay).serve()
            with self._watches.admit(call, access, read, Route.RELAY) as watch:
                return await RelayedWatch(relay, watch, access.tenant).serve()
        finally:
            self._one_off_lists -= one_off

    async def _forward(self, call: Call, access: Access, read: Read | None) -> web.StreamResponse:
        if call.info.verb != "watch":
            return await self._forwarder.forward(call)
        with self._watches.admit(call, access, read, Route.FORWARD) as watch:
            async with watch.lifetime(None):
                return await self._forwarder.forward(call)
        if call.response is None:
            raise shutting_down()
        return call.response
