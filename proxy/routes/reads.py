"""A LIST or WATCH, from authentication to its route. Nothing is read before it is authorized."""

from collections import Counter
from contextlib import nullcontext
from dataclasses import replace

from aiohttp import web

from proxy.auth.reviews import CannotReview, Reviewer
from proxy.config.model import Config
from proxy.feeds.feed import NoFeed
from proxy.feeds.pool import Pool
from proxy.filters.criteria import Criteria, combine, join_selectors
from proxy.filters.parameters import check_selector_sizes, own_parameters, parse_criteria
from proxy.kube.fields import name_selector, required_value
from proxy.kube.media import Format, negotiate
from proxy.kube.options import ListOptions, parse_options
from proxy.kube.resource import Resource
from proxy.kube.status import ApiError, bad_request, not_found
from proxy.routes.call import Call, Read, Route
from proxy.routes.forward import Forwarder
from proxy.routes.list import serve_list
from proxy.routes.relay import Relay
from proxy.routes.route import choose_route, suits_protobuf
from proxy.routes.watch import CachedWatch
from proxy.routes.watches import Watches, shutting_down
from proxy.upstream.discovery import Discovery


class Reads:
    def __init__(
        self,
        *,
        config: Config,
        protobuf: bool,
        reviewer: Reviewer,
        discovery: Discovery,
        pool: Pool,
        watches: Watches,
        forwarder: Forwarder,
    ) -> None:
        self._config = config
        self._protobuf = protobuf
        self._reviewer = reviewer
        self._discovery = discovery
        self._pool = pool
        self._watches = watches
        self._forwarder = forwarder
        self._one_off_lists: Counter[Resource] = Counter()

    async def answer(self, call: Call) -> web.StreamResponse:
        limits = self._config.limits
        check_selector_sizes(
            call.query, max_length=limits.selector_length, max_terms=limits.selector_terms
        )
        websocket = "Upgrade" in call.http.headers
        obstacle = await self._authorize(call, websocket=websocket)
        read = await self._understand(call)
        if read and read.filtered and websocket:
            raise bad_request("shardwatch does not filter a WebSocket; watch over plain HTTP")
        if not read:
            call.route, call.reason = Route.FORWARD, "unknown_resource"
            return await self._forward(call, None)

        output = self._negotiate(call, read, protobuf=self._protobuf)
        if output and not obstacle:
            cached = replace(read, output=output)
            if self._route(call, cached, self._pool.obstacle(read.resource, output.encoding)):
                try:
                    return await self._from_cache(call, read, output)
                except NoFeed as refusal:
                    call.reason = str(refusal)
            obstacle = call.reason
        self._route(call, read, obstacle or "format")
        return await self._from_upstream(call, read)

    async def _authorize(self, call: Call, *, websocket: bool) -> str:
        """Raise if the caller is refused. Return the reason if the API server must decide."""
        if websocket and call.caller.anonymous:
            # Its token may be in a subprotocol, which only the API server reads.
            return "websocket"
        try:
            call.user = await self._reviewer.authenticate(call.caller)
            if websocket or call.caller.impersonating:
                return "websocket" if websocket else "impersonation"
            await self._reviewer.authorize(call.user, call.info)
        except CannotReview:
            return "no_review"
        call.authorized = True
        return ""

    async def _understand(self, call: Call) -> Read | None:
        """Return None for an unfiltered request that names no resource that the proxy knows."""
        info, query = call.info, call.query
        has_own = bool(own_parameters(query))
        asked = parse_criteria(query, info.resource)
        try:
            resource = await self._discovery.find(info.group, info.version, info.plural)
        except ApiError:
            if has_own or call.viewpoint:
                raise
            return None
        if not resource or not _path_fits(call, resource):
            if has_own or call.viewpoint:
                raise not_found()
            return None

        options = parse_options(info, query)
        labels, fields = query.get("labelSelector"), query.get("fieldSelector")
        if info.legacy_watch and info.name:
            fields = join_selectors(fields, name_selector(info.name))
        asked = replace(asked, label_selector=labels, field_selector=fields)
        viewed = Criteria()
        if call.viewpoint and not _names_one_object(call, resource, options):
            viewed = call.viewpoint.criteria(resource)
        selection = combine(
            [asked, viewed],
            resource=resource,
            namespace=info.namespace if resource.namespaced else "",
            pause_rules=self._config.pause_rules,
        )
        read = Read(resource, options, selection, has_own or viewed != Criteria(), None)
        return replace(read, output=self._negotiate(call, read, protobuf=False))

    def _negotiate(self, call: Call, read: Read, *, protobuf: bool) -> Format | None:
        return negotiate(
            call.http.headers.get("Accept", ""),
            watch=read.options.watch,
            protobuf=protobuf and suits_protobuf(read.resource, read.selection.filter),
            must_write=read.filtered,
        )

    def _route(self, call: Call, read: Read, obstacle: str) -> bool:
        """Set the call's route, and return whether that is the cache."""
        running = bool(read.output and self._pool.is_running(read.resource, read.output.encoding))
        # A consistent LIST that overlaps another is no one-off: informers are starting.
        crowd = not read.selection.filter.name and read.resource in self._one_off_lists
        call.route = None
        call.route, call.reason = choose_route(
            read, settings=self._config.cache, obstacle=obstacle, feed_wanted=running or crowd
        )
        return call.route is Route.CACHE

    async def _from_cache(self, call: Call, read: Read, output: Format) -> web.StreamResponse:
        options = read.options
        seed = options.rv or 0 if options.watch and not options.initial_events else 0
        with (
            self._watches.admit(call, read) if options.watch else nullcontext() as watch,
            self._pool.hold(read.resource, output.encoding, seed=seed) as pooled,
        ):
            await pooled.feed.wait_until_ready()
            if watch is None:
                return await serve_list(call, read, output, pooled)
            interval = self._config.cache.bookmark_interval
            return await CachedWatch(call, read, output, pooled, interval).serve(watch)

    async def _from_upstream(self, call: Call, read: Read) -> web.StreamResponse:
        one_off = Counter([read.resource] if call.reason == "one_off_list" else [])
        self._one_off_lists += one_off
        try:
            if call.route is Route.FORWARD or not read.output:
                return await self._forward(call, read)
            relay = Relay(call, read, read.output, self._forwarder)
            if not read.options.watch:
                return await relay.list()
            with self._watches.admit(call, read) as watch:
                return await relay.watch(watch)
        finally:
            self._one_off_lists -= one_off

    async def _forward(self, call: Call, read: Read | None) -> web.StreamResponse:
        if call.info.verb != "watch":
            return await self._forwarder.forward(call)
        with self._watches.admit(call, read) as watch:
            async with watch.lifetime(None):
                return await self._forwarder.forward(call)
        if call.response is None:
            raise shutting_down()
        return call.response


def _path_fits(call: Call, resource: Resource) -> bool:
    """Rights in one namespace must not open a cluster-scoped type through a made-up path."""
    info = call.info
    if resource.namespaced:
        return bool(info.namespace) or not (info.legacy_watch and info.name)
    return not info.namespace or (
        info.legacy_watch and resource.name == "namespaces" and info.name == info.namespace
    )


def _names_one_object(call: Call, resource: Resource, options: ListOptions) -> bool:
    namespace = call.info.namespace or required_value(options.fields, "metadata.namespace")
    return bool(options.name and (namespace or not resource.namespaced))
