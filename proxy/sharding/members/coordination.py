"""One replica's part in one view: it coordinates the members, or knows which replica does."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from proxy import logs
from proxy.config.model import Config
from proxy.filters.placement import encode_placement
from proxy.filters.views import View
from proxy.kube.status import ApiError, unavailable
from proxy.leases.requests import LeaseRequest
from proxy.sharding.members.census import Census
from proxy.sharding.members.coordinator import Coordinator
from proxy.sharding.members.election import Deposed, Election, Endpoint
from proxy.sharding.members.pulse import Pulse
from proxy.sharding.members.surroundings import Surroundings

_POLL_SECONDS = 0.5


class Coordination:
    def __init__(
        self,
        view_name: str,
        *,
        config: Config,
        request: LeaseRequest,
        namespace: str,
        census: Census,
        endpoint: Callable[[], Endpoint],
    ) -> None:
        self.election = Election(request, namespace, view_name)
        self.coordinator: Coordinator | None = None
        self.problem: ApiError | None = None
        """Why the view can have no coordinator, as far as this replica can tell."""
        self.pulse = Pulse()
        self.wanted = False
        """A member has asked. Until then, a view that never had any costs nothing."""
        self._view_name, self._config = view_name, config
        self._request, self._census, self._endpoint = request, census, endpoint
        self._resigning = False
        self._passed: dict[asyncio.Timeout, str] = {}

    @property
    def here(self) -> Coordinator | None:
        """This replica's coordinator, while it may act."""
        return self.coordinator if self.coordinator and self.coordinator.coordinates() else None

    @property
    def in_use(self) -> bool:
        """A view that has lost its members is at fault, unless it now declares fixed shards."""
        view = self._view()
        given_up = view and view.shards and not self.election.stored.has_owners
        return (self.wanted or self.election.exists) and not given_up

    @property
    def elsewhere(self) -> Endpoint | None:
        election = self.election
        return None if election.holder in ("", election.identity) else election.endpoint

    @asynccontextmanager
    async def while_it_coordinates(self) -> AsyncIterator[None]:
        """Raise TimeoutError once the coordinator has changed. A frozen one closes nothing."""
        async with asyncio.timeout(None) as deadline:
            self._passed[deadline] = self.election.holder
            try:
                yield
            finally:
                del self._passed[deadline]

    async def resign(self, seconds: float) -> None:
        """Hand the view to another replica, and never take it again."""
        self._resigning = True
        await self.pulse.until(lambda: self.election.holder != self.election.identity, seconds)

    async def run(self) -> None:
        while view := self._view():
            try:
                await self.election.look()
                self._cut_what_was_passed()
                if not (self.wanted or self.election.exists):
                    return
                if self.election.tenure.may_take_over(time.monotonic()) and not self._resigning:
                    await self._coordinate(view)
                self.problem = None
            except Deposed:
                self.problem = None
            except ApiError as error:
                self._note_problem(error)
                if not self.wanted and error.code == 403:
                    return
            except Exception:
                logs.exception("coordination failed", view=self._view_name)
            self.pulse.beat()
            await asyncio.sleep(_POLL_SECONDS)

    async def _coordinate(self, view: View) -> None:
        self.election.placement = encode_placement(view)
        rv = await self.election.write(self.election.stored, self._endpoint())
        self._cut_what_was_passed()
        coordinator = Coordinator(
            view,
            self.election,
            Surroundings(self._request, view),
            self._census,
            endpoint=self._endpoint,
            rv=rv,
        )
        try:
            await coordinator.start()
            logs.info("coordinating", view=view.name, members=len(coordinator.ring.stored.members))
            self.coordinator, self.problem = coordinator, None
            while self._view() == view and not (self._resigning or coordinator.stopped):
                self.pulse.beat()
                await coordinator.turn()
            self.coordinator = None
            await coordinator.hand_back()
            if self._resigning or not self._view():
                await self.election.write(self.election.stored, None)
        finally:
            self.coordinator = None
            coordinator.stop()

    def _cut_what_was_passed(self) -> None:
        for deadline, holder in self._passed.items():
            if holder != self.election.holder and not deadline.expired():
                deadline.reschedule(0)

    def _view(self) -> View | None:
        view = self._config.views.get(self._view_name)
        return view if view and view.takes_members else None

    def _note_problem(self, error: ApiError) -> None:
        message = f"shardwatch cannot coordinate the view {self._view_name}: {error.message}"
        if error.code in (403, 404):
            message += (
                f" (it keeps its state in the Lease {self.election.name}, and lists members' "
                "Leases; see --namespace and the chart's Roles)"
            )
        if self.wanted and (not self.problem or self.problem.message != message):
            logs.warning(message)
        self.problem = unavailable(message)
