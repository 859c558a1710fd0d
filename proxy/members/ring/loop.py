"""One replica's work for one view: feeding `core.Replica`, and carrying out what it decides."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from proxy import logs
from proxy.config.model import Config
from proxy.filters.views import is_carried
from proxy.kube.status import ApiError, unavailable
from proxy.members.core import durations, facts
from proxy.members.core.replica import Replica
from proxy.members.core.state import Phase, Ring
from proxy.members.ring import migration, stored
from proxy.members.ring.actions import Actions
from proxy.members.ring.census import Census, Weights
from proxy.members.ring.copies import Copies
from proxy.members.ring.definition import Defined, define, view_of
from proxy.members.ring.journal import log_changes
from proxy.members.ring.stored_view import StoredView
from proxy.members.ring.workloads import Namespaces
from proxy.upstream.client import Client
from proxy.upstream.mirror import Metadata
from proxy.upstream.records import Records
from proxy.waiting import Pulse, wait_until_set


@dataclass(frozen=True, slots=True, kw_only=True)
class Services:
    """What the loops of one replica share."""

    replica: str
    address: str
    config: Config
    client: Client
    records: Records
    namespaces: Namespaces
    census: Census


class RingLoop:
    def __init__(self, view_name: str, services: Services) -> None:
        self.name = view_name
        self.replica = Replica(services.replica, from_annotation=is_carried(view_name))
        self.stored = StoredView(services.records, view_name, self.replica)
        self.weights = Weights(services.census)
        self.pulse = Pulse()
        """Beats when the ring changes, and when a heartbeat has been stored."""
        self.problem = ""
        """Why this replica cannot take part."""
        self._services = services
        self._to_send, self._to_step, self._to_tend = (asyncio.Event() for _ in range(3))
        self._actions = Actions(services.client.request, view_name, self._to_step.set)
        self._copies = Copies(services.client, view_name, self._to_step.set)

    @property
    def ring(self) -> Ring:
        return self.replica.ring

    @property
    def trusted(self) -> bool:
        return self.replica.trusted(time.monotonic())

    @property
    def from_config(self) -> Defined | None:
        config = self._services.config
        view = config.views.get(self.name)
        return define(view, config.pause_rules) if view and view.takes_members else None

    @property
    def in_use(self) -> bool:
        """Release 0.2.0 left the ring of a removed view behind, and that is no fault."""
        left_behind = self.stored.other_format and not self.from_config
        return not self.replica.witness.idle or bool(self.stored.record and not left_behind)

    async def until_trusted(self) -> None:
        if not await self.pulse.until(lambda: self.trusted, durations.HOLD_WRITE):
            raise unavailable(f"shardwatch cannot confirm the shares of the view {self.name}")

    def send_news(self) -> None:
        self._to_send.set()

    def traffic_changed(self) -> None:
        """A read or a write has begun or ended, which a handover may be waiting for."""
        if self._handing_over:
            self._to_tend.set()
            self._to_send.set()

    def note(self, record: Metadata, deleted: bool) -> None:
        before = self.ring
        self.stored.note(record, deleted)
        if self.stored.other_format:
            self.replica.distrust()
        if self.ring is not before:
            self.pulse.beat()
            self._to_send.set()
        self.traffic_changed()
        self._to_step.set()

    async def run(self) -> None:
        """Return once nothing is left of the view's members, here or in the cluster."""
        chores = [
            asyncio.create_task(self._repeat(self._beat, self._to_send)),
            asyncio.create_task(self._repeat(self._tend, self._to_tend)),
        ]
        try:
            while self.stored.record or not self.replica.knows_nothing:
                self._to_step.clear()
                await self._attempt(self._step)
                await asyncio.sleep(durations.TICK / 5)  # News comes in bursts.
                tick = durations.TICK if self._handing_over else durations.TICK_AT_REST
                await wait_until_set(self._to_step, tick)
        finally:
            for task in chores:
                task.cancel()
            self._services.namespaces.follow(set(), self._workload_changed)
            self._copies.follow(())
            self._actions.close()
            self.weights.close()

    async def retire(self) -> None:
        """Call this once the loop has stopped, so that no handover waits for this replica."""
        self.replica.distrust()
        while self.replica.traffic.writes:  # The next heartbeat says that none can land any more.
            await asyncio.sleep(durations.TICK)
            self.replica.traffic.tend_writes(time.monotonic(), trusted=True)
        last = self._heartbeat(time.monotonic())
        sightings = {key: replace(each, watches=()) for key, each in last.sightings.items()}
        retired, done = replace(last, sightings=sightings, retired=True), self.replica.witness.idle
        with suppress(ApiError):
            while not done:  # A heartbeat that was on its way may land first.
                done = await self.stored.store_heartbeat(self.replica.name, retired)

    @property
    def _handing_over(self) -> bool:
        return any(member.free_since for member in self.ring.members.values())

    async def _repeat(self, chore: Callable[[], Awaitable[None]], due: asyncio.Event) -> None:
        while True:
            due.clear()
            await self._attempt(chore)
            await wait_until_set(due, durations.TICK_AT_REST)

    async def _attempt(self, chore: Callable[[], Awaitable[None]]) -> None:
        try:
            await chore()
            return
        except ApiError as error:
            self._note_problem(error)
        except Exception:
            logs.exception("the work for a view's members failed", view=self.name)
        await asyncio.sleep(durations.RETRY)

    async def _tend(self) -> None:
        """This has a task of its own, since it must go on while the API server does not answer."""
        self.replica.tend(time.monotonic(), self.send_news)

    async def _beat(self) -> None:
        replica, now = self.replica, time.monotonic()
        if replica.witness.idle and not replica.traffic.writes:
            replica.distrust()
            await self.stored.delete_heartbeat(replica.name)
        elif replica.is_due(heartbeat := self._heartbeat(now), now):
            try:
                is_stored = await self.stored.store_heartbeat(replica.name, heartbeat)
            except ApiError:
                replica.restart_timers()
                raise
            if is_stored and not self.stored.other_format:
                replica.note_stored(heartbeat, now, time.monotonic())
                self.problem = ""
                self.pulse.beat()
                self._to_step.set()

    def _heartbeat(self, now: float) -> facts.Heartbeat:
        from_config = (it.digest, it.definition) if (it := self.from_config) else None
        return self.replica.heartbeat(self._services.address, from_config, now)

    async def _step(self) -> None:
        if self.stored.other_format:
            await self._migrate()
            return
        ring, record, now = self.ring, self.stored.record, time.monotonic()
        if not ((known := self._facts(now)) and (planned := self.replica.plan(known, now))):
            return
        after, effects = planned
        if after is not ring or not self.replica.ring_is_stored:
            if (after.members or record) and not await self.stored.store_ring(after, record):
                return
            log_changes(self.name, ring, after)
            record = None  # The next step deletes the ring, if that is due.
        self._actions.forget(known.obstacles)
        for effect in effects:
            self._carry_out(effect, record)

    def _carry_out(self, effect: facts.Effect, record: Metadata | None) -> None:
        match effect:
            case facts.Evict():
                self._actions.evict(effect)
            case facts.AnnounceRefusal(member):
                self._actions.announce_refusal(member)
            case facts.DeleteCopy(copy):
                self._actions.delete(copy)
            case facts.ForgetReplica(name):
                self._actions.start(effect, partial(self.stored.delete_heartbeat, name))
            case facts.DeleteRing() if record:
                self._actions.start(effect, partial(self._services.records.delete, record))
            case facts.CountObjects():
                self.weights.count_now(self._to_step.set)

    def _facts(self, now: float) -> facts.Facts | None:
        """Watch all that the ring and the heartbeats refer to. None until that has been listed."""
        ring, peers = self.ring, self.replica.peers(now)
        living = [each.heartbeat for each in peers.values() if each.living]
        seen = [sighting for each in living for sighting in each.sightings.values()]
        views = [view_of(each) for each in ring.definitions.values()]
        self._copies.follow(views if ring.members or self._copies.current(now) else ())
        current = ring.definitions.get(ring.definition)
        scopes = {scope for each in living for scope in each.scopes}
        self.weights.follow(view_of(current) if current and seen else None, scopes)
        pods = {m.pod for m in ring.members.values() if m.pod} | {s.pod for s in seen if s.pod}
        defined, views_in_file = self.from_config, self._services.config.views
        known = facts.Facts(
            peers=peers,
            from_config=defined.digest if defined and not views_in_file[self.name].shards else "",
            copies=self._copies.current(now),
            weights=self.weights.points,
            weights_age=now - self.weights.counted_at,
            obstacles=dict(self._actions.obstacles),
            eviction_errors=dict(self._actions.errors),
        )
        return self._services.namespaces.add_to(known, ring, pods, self._workload_changed)

    def _workload_changed(self, name: str) -> None:
        if not name or name in self.ring.workloads:
            self._to_step.set()

    async def _migrate(self) -> None:
        record, defined = self.stored.record, self.from_config
        if not (record and defined and self.stored.other_format == 1):
            self.problem = f"its Lease has format {self.stored.other_format}, not {stored.FORMAT}"
            return
        try:
            ring = migration.migrated(record.annotations, defined)
        except ValueError as problem:
            logs.warning("cannot read the members' shares", lease=record.name, error=problem)
            ring = Ring()
        stand_in = facts.Heartbeat(definition=defined.digest)
        needed = any(each.phase is Phase.WORKING for each in ring.members.values())
        if not needed or await self.stored.store_heartbeat(migration.OLD_COORDINATOR, stand_in):
            await self.stored.store_ring(ring, record)

    def _note_problem(self, error: ApiError) -> None:
        problem = error.message
        if error.code in (403, 404):
            problem += " (it keeps the shares in Leases of its own: see --namespace and its Role)"
        if problem != self.problem:
            logs.warning("cannot serve members", view=self.name, error=problem)
        self.problem = problem
