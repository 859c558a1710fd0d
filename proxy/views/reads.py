"""Reads through a view that may be edited: no informer keeps what another definition showed it.

`definitions` explains how the replicas agree. This applies the result to each LIST and WATCH.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from urllib.parse import urlencode

from aiohttp import web

from proxy import metrics
from proxy.filters.views import BUILT_IN_VIEWS, PAUSE_RULES, View
from proxy.kube.media import JSON
from proxy.kube.status import ApiError, expired, unavailable
from proxy.leases.gates import Gates
from proxy.leases.redirect import not_older_than
from proxy.leases.seat import Seat
from proxy.routes.access import Access
from proxy.routes.ask import as_caller
from proxy.routes.call import Call, Route
from proxy.routes.forward import Forwarder
from proxy.routes.read import Read
from proxy.routes.reads import Reads
from proxy.routes.supervision import SupervisedWatch, Supervisor
from proxy.upstream.client import Client, Document
from proxy.views.definitions import Definitions
from proxy.views.epochs import Epoch

_OLD_LEADERS_SECONDS = 3
"""How long a list waits for shards under another definition to stop, before it is told to retry."""
_STEP_SECONDS = 0.25
_METADATA_ONLY = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"


@dataclass(eq=False, slots=True)
class _OpenRead:
    """A LIST or WATCH that is ended with 410 if its view is edited.

    A read can depend on several views, so this `Supervisor` also calls the read's earlier one.
    """

    call: Call
    read: Read
    view: View
    definition: str
    epoch: Epoch | None = None
    """None if the read began while the proxy could not record the view's definition."""
    first_rv: int = 0
    watch: SupervisedWatch | None = None
    outdated: bool = False

    def listed(self, rv: int) -> None:
        if self.outdated:
            raise unavailable(f"the view {self.view.name} changed during this list; try again")
        if self.read.options.continued and rv < self.first_rv:
            raise expired(f"the view {self.view.name} has changed since the first page; list again")
        if self._wrapped:
            self._wrapped.listed(rv)

    def opened(self, watch: SupervisedWatch) -> None:
        self.watch = watch
        if self._wrapped:
            self._wrapped.opened(watch)
        if self.outdated:
            self.end()

    def end(self) -> None:
        self.outdated = True
        if self.watch:
            metrics.DROPS.labels("view_changed").inc()
            self.watch.end(expired(f"the view {self.view.name} has changed; list again"))
            self.watch = None
        elif self.call.outcome.route is Route.FORWARD and self.read.options.watch:
            # The proxy cannot add an event to a forwarded watch. The client gets 410 on resuming.
            self.call.abort()

    def fits(self, epoch: Epoch) -> bool:
        if not epoch.enforces(self.definition):
            return False
        if self.epoch:
            return self.epoch.change == epoch.change
        if self.read.options.opaque_version:
            return True
        first_rv = epoch.first_rv(self.read.resource.name)
        return first_rv is not None and (self.read.options.rv or 0) >= first_rv

    @property
    def _wrapped(self) -> Supervisor | None:
        return self.read.supervisor


class ViewReads:
    def __init__(
        self,
        *,
        reads: Reads,
        forwarder: Forwarder,
        own: Client,
        definitions: Definitions,
        gates: Gates,
    ) -> None:
        self._reads = reads
        self._forwarder = forwarder
        self._own = own
        self._definitions = definitions
        self._gates = gates
        self._open = defaultdict[str, set[_OpenRead]](set)
        definitions.listeners.append(lambda name: self._end_outdated(name, self._open[name]))

    async def serve(self, call: Call, access: Access, read: Read | None) -> web.StreamResponse:
        """Like `Reads.serve`, but end the read if a view that it depends on is edited."""
        if not (read and _depends_on_view(read)):
            return await self._reads.serve(call, access, read)
        with ExitStack() as stack:
            for view in self._views_behind(call, access, read):
                open_read = _OpenRead(call, read, view, self._definitions.digest(view))
                call, read = await self._admit(open_read, access)
                read = replace(read, supervisor=stack.enter_context(self._followed(open_read)))
            return await self._reads.serve(call, access, read)

    def _views_behind(self, call: Call, access: Access, read: Read) -> list[View]:
        """The views whose edits would change what this client holds."""
        viewpoint, wanted = call.viewpoint, read.selection.filter
        if not viewpoint:
            views = self._definitions.users.views_of(access.user_name) if access.user else []
        elif viewpoint.in_url or viewpoint.view.carried or viewpoint.view.name in BUILT_IN_VIEWS:
            views = []
        else:
            views = [viewpoint.view]
        # The definition of a view that has `paused` includes the pause rules.
        covered = any(rule.paused for view in views for rule in view.rules)
        return [*views, PAUSE_RULES] if wanted.reads_pause_rules and not covered else views

    @contextmanager
    def _followed(self, open_read: _OpenRead) -> Iterator[_OpenRead]:
        (reads := self._open[open_read.view.name]).add(open_read)
        try:
            # The view may have been edited while this read waited to be admitted.
            self._end_outdated(open_read.view.name, [open_read])
            yield open_read
        finally:
            reads.discard(open_read)

    async def _admit(self, open_read: _OpenRead, access: Access) -> tuple[Call, Read]:
        read, options = open_read.read, open_read.read.options
        if options.watch and not options.initial_events and (options.rv or options.opaque_version):
            await self._admit_resumption(open_read, access)
            # The 410 is an event, as from the API server, so the proxy must write the stream.
            return open_read.call, replace(read, filtered=read.filtered or open_read.outdated)
        return await self._admit_list(open_read, access)

    async def _admit_resumption(self, open_read: _OpenRead, access: Access) -> None:
        if await self._definitions.recorded(open_read.view):
            # Another replica may have answered the list a moment ago.
            await self._definitions.wait_for(open_read.view, open_read.fits, _STEP_SECONDS)
        if epoch := self._definitions.known(open_read.view.name):
            open_read.outdated, open_read.epoch = not open_read.fits(epoch), epoch
            if open_read.outdated and open_read.view is PAUSE_RULES:
                # This client may list without `paused`, and such a list would begin no epoch.
                await self._admit_list(replace(open_read), access)
        else:
            await self._wait_for_old_leaders(open_read.call)

    async def _admit_list(self, open_read: _OpenRead, access: Access) -> tuple[Call, Read]:
        call, read, definitions = open_read.call, open_read.read, self._definitions
        epoch = await definitions.recorded(open_read.view)
        if not (epoch and epoch.enforces(open_read.definition)):
            await self._wait_for_old_leaders(call)
            epoch = epoch and await definitions.enforce(open_read.view)
        if not epoch:
            return call, read
        open_read.epoch = epoch
        if read.undiscovered:
            return call, read  # A caller can make up any number of these, and a Lease is small.
        open_read.first_rv = await definitions.first_rv(
            open_read.view, epoch, read.resource.name, lambda: self._current_rv(open_read, access)
        )
        # A quiet cache can be older than that, and a watch from its RV would get 410.
        return not_older_than(open_read.first_rv, call, read)

    async def _wait_for_old_leaders(self, call: Call) -> None:
        """Hold a fixed shard's list back while shards still lead under the old definition.

        A leader's informers relist one by one, so it would otherwise act on a mixture of both.
        """
        if not (call.viewpoint and call.viewpoint.shard):
            return
        seat = Seat(call.viewpoint.view, call.viewpoint.shard)
        deadline = time.monotonic() + _OLD_LEADERS_SECONDS
        while gate := await self._gates.held_under_other_rules(seat):
            if time.monotonic() > deadline:
                raise unavailable(
                    f"the view {seat.view.name} now divides objects differently, and applies once "
                    f"the shards that hold the Lease {gate} under the other definition have stopped"
                )
            await asyncio.sleep(_STEP_SECONDS)

    async def _current_rv(self, open_read: _OpenRead, access: Access) -> int | None:
        """Ask as the caller, with its selectors, since the proxy may lack rights to the type."""
        call, read = open_read.call, open_read.read
        selectors = {name: call.query.get(name) for name in ("labelSelector", "fieldSelector")}
        target = f"{read.resource.path(read.selection.namespace)}?limit=1&{urlencode(selectors)}"
        try:
            try:
                listed = await as_caller(self._forwarder, call, accept=_METADATA_ONLY)(
                    "GET", target, None
                )
            except ApiError as error:
                if not (error.code == 403 and access.authorized):
                    raise
                # The caller may only watch. No other type's RV will do, as etcds can differ.
                listed = await self._own.fetch(target, Document)
        except ApiError as error:
            if error.code in (429, 503):
                raise
            return None  # If the caller's request has the same fault, it gets its own answer.
        version = listed["metadata"].get("resourceVersion", "")
        return int(version) if version.isdecimal() else 0

    def _end_outdated(self, view_name: str, reads: Iterable[_OpenRead]) -> None:
        view, epoch = self._definitions.users.view(view_name), self._definitions.known(view_name)
        configured = self._definitions.digest(view) if view else None
        for each in [each for each in reads if not each.outdated]:
            if each.definition != configured or (epoch and not each.fits(epoch)):
                each.end()


def _depends_on_view(read: Read) -> bool:
    wanted = read.selection.filter
    one_object = wanted.name and (wanted.namespace or not read.resource.namespaced)
    return read.resource.watchable and not one_object
