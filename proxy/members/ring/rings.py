"""Every view that has members, whether or not this replica's file names it."""

import asyncio
import secrets
from collections import Counter
from contextlib import suppress

from proxy import logs
from proxy.config.model import Config
from proxy.filters.views import View, is_carried
from proxy.kube.status import too_many_requests
from proxy.members.core import durations
from proxy.members.core.state import Member
from proxy.members.ring import stored
from proxy.members.ring.census import Census
from proxy.members.ring.definition import Defined, view_of
from proxy.members.ring.loop import RingLoop, Services
from proxy.members.ring.report import RingReport, ring_report
from proxy.members.ring.workloads import Namespaces
from proxy.routes.watches import Watches
from proxy.upstream.client import Client
from proxy.upstream.mirror import Metadata
from proxy.upstream.records import Records

MAX_CARRIED_VIEWS = 256
MAX_CARRIED_IN_A_NAMESPACE = 16


class Rings:
    def __init__(
        self,
        client: Client,
        records: Records,
        config: Config,
        census: Census,
        watches: Watches,
        address: str,
    ) -> None:
        self.records = records
        self.edition = 0
        """Grows whenever a ring or the config changes."""
        self.has_users = False
        """Whether any caller can have a view without naming it in its path."""
        self.views_for_members: dict[str, View] = {}
        """The views that a member's path can name. A removed view stays until its members go."""
        self.by_pod: dict[str, list[tuple[RingLoop, Member]]] = {}
        self._services = Services(
            replica=secrets.token_hex(5),
            address=address,
            config=config,
            client=client,
            records=records,
            namespaces=Namespaces(client),
            census=census,
        )
        self._loops: dict[str, tuple[RingLoop, asyncio.Task[None]]] = {}
        self._in_force: dict[str, Defined] = {}
        self._retired: list[Defined] = []
        self._audiences: dict[tuple[str, ...], View] = {}
        self._watches = watches
        self._closed = False
        records.listeners.append(self._note)
        self.reloaded()

    @property
    def has_carried_views(self) -> bool:
        return any(map(is_carried, self._loops))

    def reloaded(self) -> None:
        for view in self._services.config.views.values():
            if view.members.handover != "restart":
                logs.warning("`handover: live` is read as `handover: restart`", view=view.name)
        self._index()

    def stored_definition(self, user_name: str, *, in_force: bool) -> Defined | None:
        definitions = self._in_force.values() if in_force else self._retired
        return next((each for each in definitions if each.view.names(user_name)), None)

    def definition_in_force(self, view_name: str) -> Defined | None:
        return self._in_force.get(view_name)

    def find(self, view_name: str) -> RingLoop | None:
        loop, task = self._loops.get(view_name, (None, None))
        return loop if task and not task.done() else None

    def open(self, view_name: str) -> RingLoop:
        """Only for an authorized caller. Note its request before any await, or the loop ends."""
        if is_carried(view_name) and not self.find(view_name):
            carried = Counter(name.partition(".")[0] for name in self._loops if is_carried(name))
            crowded = carried[view_name.partition(".")[0]] >= MAX_CARRIED_IN_A_NAMESPACE
            if crowded or carried.total() >= MAX_CARRIED_VIEWS:
                raise too_many_requests(
                    f"Pods may carry {MAX_CARRIED_IN_A_NAMESPACE} views in a namespace, and "
                    f"{MAX_CARRIED_VIEWS} in all; there is no room for the view {view_name}"
                )
        return self._loop(view_name)

    def reports(self) -> list[RingReport]:
        loops = (loop for loop, _ in self._loops.values() if loop.in_use and loop.stored.record)
        return [ring_report(loop) for loop in loops]

    def in_use(self) -> list[str]:
        return [name for name, (loop, _) in self._loops.items() if loop.in_use]

    async def close(self) -> None:
        """Call this once no more requests are served."""
        self._closed, running = True, list(self._loops.values())
        for _, task in running:
            task.cancel()
        await asyncio.gather(*(task for _, task in running), return_exceptions=True)
        with suppress(TimeoutError):
            async with asyncio.timeout(durations.BEAT):
                await asyncio.gather(*(loop.retire() for loop, _ in running))

    def _loop(self, view_name: str) -> RingLoop:
        def forget(task: asyncio.Task[None]) -> None:
            if self._loops[view_name][1] is task:
                del self._loops[view_name]

        if not (loop := self.find(view_name)):
            loop = RingLoop(view_name, self._services)
            self._loops[view_name] = loop, (task := asyncio.create_task(loop.run()))
            task.add_done_callback(forget)
        return loop

    def _note(self, record: Metadata, deleted: bool) -> None:
        name = record.labels.get(stored.HEARTBEAT_LABEL, "")
        if is_ring := record.name.startswith(stored.RING_PREFIX):
            name = record.name.removeprefix(stored.RING_PREFIX)
        elif not (name and record.name.startswith(stored.heartbeat_name(name, ""))):
            return
        if not self._closed:
            self._loop(name).note(record, deleted)
        if is_ring:
            self._index()

    def _index(self) -> None:
        self.edition += 1
        self.by_pod, self._in_force, self._retired = {}, {}, []
        for loop, _ in self._loops.values():
            ring = loop.ring
            for member in ring.members.values():
                if member.pod:
                    self.by_pod.setdefault(member.pod.uid, []).append((loop, member))
            at_work = {member.definition for member in ring.members.values() if member.active}
            for digest, definition in () if ring.from_annotation else ring.definitions.items():
                defined = Defined(view_of(definition), digest, definition)
                if digest == ring.definition and ring.in_use:
                    self._in_force[loop.name] = defined
                elif digest in at_work:
                    self._retired.append(defined)
        from_config = self._services.config.views.values()
        views = [
            *(e.view for e in self._retired),
            *from_config,
            *(e.view for e in self._in_force.values()),
        ]
        self.views_for_members = {view.name: view for view in views}
        self.has_users = any(view.users for view in views)
        # End the watches of users who have just gained a view. A process that then resumes its
        # watch shows that it ran before the view, and must be ended.
        earlier, self._audiences = self._audiences, {v.users: v for v in views if v.takes_members}
        for users in self._audiences.keys() - earlier.keys():
            self._watches.end_unviewed(self._audiences[users].names)
