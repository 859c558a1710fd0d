"""One replica's work for one view: sending its heartbeat, and stepping the rules."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from proxy import logs
from proxy.config.model import Config
from proxy.filters.views import is_carried
from proxy.kube.status import ApiError, unavailable
from proxy.members.core import durations, facts
from proxy.members.core.state import Phase, Ring
from proxy.members.core.step import State, step
from proxy.members.core.witness import Witness
from proxy.members.ring import migration, stored
from proxy.members.ring.actions import Actions
from proxy.members.ring.census import Census, Weights
from proxy.members.ring.copies import Copies
from proxy.members.ring.definition import Defined, define, view_of
from proxy.members.ring.journal import log_changes
from proxy.members.ring.stored_view import StoredView
from proxy.members.ring.traffic import Traffic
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
        self.witness = Witness()
        self.stored = StoredView(services.records, view_name, carried=is_carried(view_name))
        self.traffic = Traffic(self.witness, self.send_news)
        self.weights = Weights(services.census)
        self.state = State()
        self.pulse = Pulse()
        """Beats when the ring changes, and when a heartbeat has been stored."""
        self.problem = ""
        """Why this replica cannot take part."""
        self._services = services
        self._to_send, self._to_step = asyncio.Event(), asyncio.Event()
        self._actions = Actions(services.client.request, view_name, self._to_step.set)
        self._copies = Copies(services.client, view_name, self._to_step.set)

    @property
    def ring(self) -> Ring:
        return self.stored.ring

    @property
    def trusted(self) -> bool:
        return time.monotonic() < self.witness.trusted_until and not self.stored.other_format

    @property
    def filed(self) -> Defined | None:
        config = self._services.config
        view = config.views.get(self.name)
        return define(view, config.pause_rules) if view and view.takes_members else None

    @property
    def in_use(self) -> bool:
        """Release 0.2.0 left the ring of a removed view behind, and that is no fault."""
        left_behind = self.stored.other_format and not self.filed
        return not self.witness.idle or bool(self.stored.record and not left_behind)

    async def until_trusted(self) -> None:
        if not await self.pulse.until(lambda: self.trusted, durations.HOLD_WRITE):
            raise unavailable(f"shardwatch cannot confirm the shares of the view {self.name}")

    def send_news(self) -> None:
        self._to_send.set()

    def note(self, record: Metadata, deleted: bool) -> None:
        self.stored.note(record, deleted)
        if self.witness.ring is not self.ring:
            self.witness.follow(self.ring, time.monotonic())
            self.traffic.follow(self.ring)
            self.pulse.beat()
            self._to_send.set()
        self._to_step.set()

    async def run(self) -> None:
        """Return once nothing is left of the view's members, here or in the cluster."""
        beating = asyncio.create_task(self._keep_beating())
        try:
            while not (self.witness.idle and self.stored.empty):
                self._to_step.clear()
                try:
                    await self._step()
                except ApiError as error:
                    self._note_problem(error)
                    await asyncio.sleep(durations.RETRY)
                except Exception:
                    logs.exception("a step for members failed", view=self.name)
                    await asyncio.sleep(durations.RETRY)
                await asyncio.sleep(durations.TICK / 5)  # News comes in bursts.
                await wait_until_set(self._to_step, self._tick())
        finally:
            beating.cancel()
            self._services.namespaces.follow(set(), self._workload_changed)
            self._copies.follow(())
            for part in (self._actions, self.traffic, self.weights):
                part.close()

    async def retire(self) -> None:
        """Call this once the loop has stopped, so that no handover waits for this replica."""
        self.witness.trusted_until = 0
        last = self._heartbeat(time.monotonic())
        sightings = {key: replace(each, watches=()) for key, each in last.sightings.items()}
        retired, done = replace(last, sightings=sightings, retired=True), self.witness.idle
        with suppress(ApiError):
            while not done:  # A heartbeat that was on its way may land first.
                done = await self.stored.store_heartbeat(self._services.replica, retired)

    def _tick(self) -> float:
        settling = any(member.free_since for member in self.ring.members.values())
        return durations.TICK if settling else durations.TICK_AT_REST

    async def _keep_beating(self) -> None:
        while True:
            self._to_send.clear()
            try:
                await self._beat()
            except ApiError as error:
                self.state = State(explanation=self.state.explanation)
                self._note_problem(error)
                await asyncio.sleep(durations.RETRY)
            except Exception:
                logs.exception("a heartbeat failed", view=self.name)
            await wait_until_set(self._to_send, durations.TICK_AT_REST)

    async def _beat(self) -> None:
        witness, now = self.witness, time.monotonic()
        witness.follow(self.ring, now)
        self.traffic.ask_for_signs_of_life(self.ring, now)
        if witness.idle:
            witness.trusted_until = 0
            await self.stored.delete_heartbeat(self._services.replica)
            return
        due = witness.is_due(heartbeat := self._heartbeat(now), now)
        if due and await self.stored.store_heartbeat(self._services.replica, heartbeat):
            if not self.trusted:
                self.state = State(explanation=self.state.explanation)
            witness.note_stored(heartbeat, now)
            self.problem = ""
            self.pulse.beat()
            self._to_step.set()

    def _heartbeat(self, now: float) -> facts.Heartbeat:
        filed = (it.digest, it.definition) if (it := self.filed) else None
        return self.witness.heartbeat(self._services.address, filed, now)

    async def _step(self) -> None:
        if self.stored.other_format:
            await self._migrate()
            return
        ring, record, now = self.ring, self.stored.record, time.monotonic()
        if not (self.trusted or self.witness.idle) or not (known := self._facts(now)):
            return
        self.state, effects = step(State(ring, self.state.since), known, now)
        if known.planner not in (None, self._services.replica):
            return
        after = self.state.ring
        if after is not ring or not self.stored.intact:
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
        """Follow what the ring and the heartbeats refer to. None until that has been listed."""
        ring, replicas = self.ring, self.stored.replicas(now)
        living = (each.heartbeat for each in replicas.values() if each.living)
        seen = [sighting for each in living for sighting in each.sightings.values()]
        views = [view_of(each) for each in ring.definitions.values()]
        self._copies.follow(views if ring.members or self._copies.current(now) else ())
        types = {name for each in seen for name in (*each.watches, *each.lists)}
        current = ring.definitions.get(ring.definition)
        self.weights.follow(view_of(current) if current and seen else None, types)
        pods = {m.pod for m in ring.members.values() if m.pod} | {s.pod for s in seen if s.pod}
        filed, views_in_file = self.filed, self._services.config.views
        known = facts.Facts(
            replicas=replicas,
            filed=filed.digest if filed and not views_in_file[self.name].shards else "",
            copies=self._copies.current(now),
            weights=self.weights.points,
            weights_age=now - self.weights.counted_at,
            obstacles=dict(self._actions.obstacles),
        )
        return self._services.namespaces.add_to(known, ring, pods, self._workload_changed)

    def _workload_changed(self, name: str) -> None:
        if not name or name in self.ring.workloads:
            self._to_step.set()

    async def _migrate(self) -> None:
        record, filed = self.stored.record, self.filed
        if not (record and filed and self.stored.other_format == 1):
            self.problem = f"its Lease has format {self.stored.other_format}, not {stored.FORMAT}"
            return
        try:
            ring = migration.migrated(record.annotations, filed)
        except ValueError as problem:
            logs.warning("cannot read the members' shares", lease=record.name, error=problem)
            ring = Ring()
        ghost = facts.Heartbeat(definition=filed.digest)
        needed = any(each.phase is Phase.WORKING for each in ring.members.values())
        if not needed or await self.stored.store_heartbeat(migration.OLD_COORDINATOR, ghost):
            await self.stored.store_ring(ring, record)

    def _note_problem(self, error: ApiError) -> None:
        problem = error.message
        if error.code in (403, 404):
            problem += " (it keeps the shares in Leases of its own: see --namespace and its Role)"
        if problem != self.problem:
            logs.warning("cannot serve members", view=self.name, error=problem)
        self.problem = problem
