"""Getting a request to its view's coordinator, whichever replica that is, or is about to be."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace

from aiohttp import web

from proxy.config.model import Config
from proxy.filters.views import Viewpoint
from proxy.kube.status import ApiError, unavailable
from proxy.reasons import Reason
from proxy.routes.access import Access
from proxy.routes.call import Call, Route
from proxy.routes.forward import Forwarder
from proxy.routes.read import Read
from proxy.routes.watches import Watches
from proxy.sharding.members.coordination import Coordination
from proxy.sharding.members.coordinator import Coordinator
from proxy.sharding.members.election import Endpoint
from proxy.sharding.members.peers import MISDIRECTED, PASSED_HEADER, Peers, not_the_coordinator
from proxy.sharding.members.report import RingReport, ring_report
from proxy.upstream.client import Unreachable

Answer = Callable[[Coordinator], Awaitable[web.StreamResponse]]

_SUCCESSION_SECONDS = 10
"""How long a request waits for the view to have a coordinator. Clients' backoff would be longer."""
_RETRY_SECONDS = 0.25
_RESIGN_SECONDS = 6


@dataclass(frozen=True, slots=True, kw_only=True)
class Dispatcher:
    config: Config
    new_coordination: Callable[[str], Coordination]
    forwarder: Forwarder
    watches: Watches
    peers: Peers
    _running: dict[str, tuple[Coordination, asyncio.Task[None]]] = field(default_factory=dict)

    def start(self) -> None:
        """Take part in the views that have had members before."""
        for view in self.config.views.values():
            if view.takes_members:
                self.coordination(view.name, wanted=False)

    async def resign(self) -> None:
        coordinations = [coordination for coordination, _ in self._running.values()]
        await asyncio.gather(*(each.resign(_RESIGN_SECONDS) for each in coordinations))

    async def close(self) -> None:
        tasks = [task for _, task in self._running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.peers.close()

    def views_in_use(self) -> list[str]:
        return [name for name, (each, _) in self._running.items() if each.in_use]

    def reports(self) -> list[RingReport]:
        """One for each view that this replica coordinates."""
        here = (each.here for each, _ in self._running.values() if each.in_use)
        return [ring_report(each.view.name, each.ring, time.monotonic()) for each in here if each]

    async def answer(
        self,
        call: Call,
        seen_as: Viewpoint,
        answer: Answer,
        reading: tuple[Access, Read] | None = None,
    ) -> web.StreamResponse:
        coordination = self.coordination(seen_as.view.name)
        deadline = time.monotonic() + _SUCCESSION_SECONDS
        failure = unavailable(f"the view {seen_as.view.name} has no coordinator at the moment")
        while time.monotonic() < deadline:
            if here := coordination.here:
                return await answer(here)
            if PASSED_HEADER in call.http.headers:
                raise coordination.problem or not_the_coordinator()
            if peer := coordination.elsewhere:
                passed = await self._pass(call, seen_as, coordination, peer, reading)
                if not isinstance(passed, ApiError):
                    return passed
                failure = passed
            elif coordination.problem:
                raise coordination.problem
            await coordination.pulse.next(_RETRY_SECONDS)
        raise failure

    async def _pass(
        self,
        call: Call,
        seen_as: Viewpoint,
        coordination: Coordination,
        peer: Endpoint,
        reading: tuple[Access, Read] | None,
    ) -> web.StreamResponse | ApiError:
        """Return the coordinator's answer, or an error after which it is safe to ask again."""
        if not peer.address:
            return unavailable("the replica that coordinates this view needs --advertise-address")
        call.note_route(Route.FORWARD, Reason.COORDINATOR)
        unanswered = unavailable(f"the view's coordinator at {peer.address} does not answer")
        try:
            async with AsyncExitStack() as stack:
                await stack.enter_async_context(coordination.while_it_coordinates())
                if reading and reading[1].options.watch:
                    access = replace(reading[0], left_to_api_server=Reason.COORDINATOR)
                    slot = self.watches.admit(call, access, reading[1], Route.FORWARD)
                    await stack.enter_async_context(stack.enter_context(slot).lifetime(None))
                reply = await self.peers.send(call, seen_as.prefix + call.target, peer)
                if reply.status != MISDIRECTED:
                    return await self.forwarder.pass_on(replace(call, viewpoint=None), reply)
                reply.close()
        except Unreachable as error:
            if call.response or not error.retry_after:
                raise
        except TimeoutError as problem:
            if call.response or call.http.method != "GET":
                raise Unreachable(problem, safe_to_retry=False) from None
        return call.response or unanswered

    def coordination(self, view_name: str, *, wanted: bool = True) -> Coordination:
        if view_name not in self._running or self._running[view_name][1].done():
            started = self.new_coordination(view_name)
            self._running[view_name] = started, asyncio.create_task(started.run())
        coordination = self._running[view_name][0]
        coordination.wanted |= wanted
        return coordination
