"""A LIST or WATCH goes one way: authorize, understand, plan, serve."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aiohttp import web

from proxy.auth.reviews import Reviewer
from proxy.config.model import Config
from proxy.feeds.pool import Pool
from proxy.feeds.pooled import PooledFeed
from proxy.feeds.readiness import NoFeed
from proxy.filters.parameters import own_parameters
from proxy.kube.media import JSON, PROTOBUF, Format
from proxy.kube.resource import Resource
from proxy.kube.status import ApiError, bad_request, too_many_requests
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
        self._passed_on: Counter[tuple[Resource, Reason]] = Counter()
        """The open reads that the API server answers. Enough of one kind start a feed."""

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
        if plan.reason is Reason.ONE_NAMESPACE:
            plan = self._plan(call, read, None, known_small=await self._is_small(read.resource))
        while plan.route is Route.CACHE and (output := plan.output):
            served = await self._from_cache(call, access, read, output, insists=not plan.settles)
            if not isinstance(served, Reason):
                return served
            # The type's feed may be in another encoding now.
            plan = self._plan(call, read, None, known_small=True)
            if plan.route is not Route.CACHE or plan.output == output:
                plan = self._plan(call, read, served)
        return await self._from_upstream(call, access, read, plan)

    async def _is_small(self, resource: Resource) -> bool:
        """If the count fails, a feed is started: it knows how to handle each kind of failure."""
        with self._counting(resource, Reason.ONE_NAMESPACE), suppress(ApiError):
            return not await self._discovery.is_large(resource)
        return True

    @contextmanager
    def _counting(self, resource: Resource, reason: Reason) -> Iterator[None]:
        key = resource, reason
        self._passed_on[key] += 1
        try:
            yield
        finally:
            self._passed_on[key] -= 1
            if not self._passed_on[key]:
                del self._passed_on[key]

    def _plan(
        self, call: Call, read: Read, ruled_out: Reason | None, *, known_small: bool = False
    ) -> Plan:
        def outlook(encoding: str) -> FeedOutlook:
            running = self._pool.is_running(read.resource, encoding)
            obstacle = self._pool.obstacle(read.resource, encoding, to_watch=read.options.watch)
            return FeedOutlook(running, obstacle)

        known = Circumstances(
            accept=call.http.headers.get("Accept", ""),
            settings=self._config.cache,
            feeds={encoding: outlook(encoding) for encoding in (JSON, PROTOBUF)},
            others_listing=(read.resource, Reason.ONE_OFF_LIST) in self._passed_on,
            namespace_reads=self._passed_on[read.resource, Reason.ONE_NAMESPACE],
            known_small=known_small,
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
        resource, encoding = read.resource, output.encoding
        try:
            if not options.watch:
                with self._pool.hold_to_list(resource, encoding) as pooled:
                    return await self._list(call, access, read, output, pooled)
            seed = 0 if options.initial_events else options.rv or 0
            interval = self._config.cache.bookmark_interval
            with (
                self._watches.admit(call, access, read, Route.CACHE) as watch,
                self._pool.hold(resource, encoding, seed=seed, insists=insists) as pooled,
                pooled.paths.admit(access.tenant, read.selection.filter),
            ):
                await pooled.feed.wait_until_ready(resuming=bool(seed))
                return await CachedWatch(call, read, output, pooled, interval).serve(watch)
        except NoFeed as refusal:
            return refusal.reason

    async def _list(
        self, call: Call, access: Access, read: Read, output: Format, pooled: PooledFeed
    ) -> web.StreamResponse:
        await pooled.feed.wait_until_ready()
        try:
            return await serve_list(call, read, output, pooled)
        except NoFeed as refusal:
            if refusal.reason is not Reason.QUIET_TYPE:
                raise
        with pooled.freshness.consistent_read():  # So that a crowd of these is noticed.
            plan = self._plan(call, read, Reason.QUIET_TYPE)
            return await self._from_upstream(call, access, read, plan)

    async def _from_upstream(
        self, call: Call, access: Access, read: Read, plan: Plan
    ) -> web.StreamResponse:
        if plan.refusal:
            await raise_if_refused(call, self._forwarder)
            raise plan.refusal
        with self._counting(read.resource, plan.reason):
            if not plan.output:
                return await self._forward(call, access, read)
            relay = Relay(call, read, plan.output, plan.filter, self._forwarder)
            if not read.options.watch:
                return await RelayedList(relay).serve()
            with self._watches.admit(call, access, read, Route.RELAY) as watch:
                return await RelayedWatch(relay, watch, access.tenant).serve()

    async def _forward(self, call: Call, access: Access, read: Read | None) -> web.StreamResponse:
        if call.info.verb != "watch":
            return await self._forwarder.forward(call)
        with self._watches.admit(call, access, read, Route.FORWARD) as watch:
            async with watch.lifetime(None):
                return await self._forwarder.forward(call)
        if call.response is None:
            raise shutting_down()
        return call.response
