"""The I/O of one replica of the proxy: what `RingLoop` and `members.serving` do for the core."""

import math
from dataclasses import dataclass

from proxy.members.core import durations, facts
from proxy.members.core.replica import Replica as Core
from proxy.members.core.traffic import OpenRead, OpenWrite
from proxy.members.core.witness import Applicant

BOOKMARK_PATIENCE = 4
COMMIT = 0.5
"""A write that is this close to landing still lands when it is abandoned."""


@dataclass(eq=False, kw_only=True)
class Watch(OpenRead):
    replica: "Replica"
    process: object
    ended: bool = False
    expired: bool = False
    _checks: tuple = ()

    def cut(self):
        self.ended = True

    probe = cut

    def expire(self):
        self.ended = self.expired = True

    def catch_up(self, done):
        self._checks += ((done, self.replica.world.now + BOOKMARK_PATIENCE),)
        self.deliver()

    def deliver(self):
        world, lags = self.replica.world, self.replica.world.now < self.replica.lags_until
        if not lags:
            self.process.known_revision = world.revision
        for check in self._checks:
            if not lags or world.now >= check[1]:
                self._checks = self._checks[1:]
                check[0](not lags and world.sends_bookmarks, world.now)


@dataclass(eq=False, kw_only=True)
class Write(OpenWrite):
    replica: "Replica"
    key: str
    lands_at: float
    abandoned: bool = False

    def abandon(self):
        now = self.replica.world.now
        if not self.abandoned:
            self.abandoned = True
            self.lands_at = self.lands_at if self.lands_at <= now + COMMIT else math.inf
            self.replica.core.traffic.close_write(self, now, answered=False)


class Replica:
    def __init__(self, world, name, from_config):
        self.world, self.name, self.from_config = world, name, from_config
        self.core = Core(name)
        self.alive = True
        self.hangs = False
        """Its machine has died, so its connections stay open and carry nothing."""
        self.stale_until = 0
        """Until then its own requests get no answer, and its watch of the ring brings nothing."""
        self.lags_until = 0
        """Until then the members' watches through it deliver nothing."""
        self._read = self._version = 0
        self._sending = self._storing = None
        self._step_at = self._beat_at = self._ask_at = 0
        self._counted_at = -math.inf
        self._obstacles, self._errors = {}, {}
        self._seen_changes = -1
        self._reported_slow_writes = False

    @property
    def ring(self):
        return self.core.ring

    def kill(self, *, hangs=False):
        """The core does not promise to outwait a slow write that a lost machine never reported."""
        self.alive, self.hangs = False, hangs
        for write in [] if hangs and self._reported_slow_writes else list(self.core.traffic.writes):
            write.abandon()

    def applicant(self, process):
        """None if the view is not for it."""
        pod, ring = process.pod.identity, self.ring
        name = process.pod.name
        if member := ring.members.get(f"{name}/{name}" if pod else name):
            return Applicant(name, pod, member.definition, ring.definitions[member.definition])
        if ring.members and (stored := ring.definitions.get(ring.definition)):
            return Applicant(name, pod, ring.definition, stored)
        return self.from_config and Applicant(name, pod, *self.from_config)

    def lets_lead(self, who, identity, seconds):
        member = self.core.ask_to_lead(who, f"leader {identity}", seconds, self.world.now)
        self._beat_at = self._beat_at if member else 0
        return member

    def watch(self, who, process, *, resumes):
        """A watch, after a consistent LIST unless it resumes. None if the member may not read."""
        world, traffic, self._beat_at = self.world, self.core.traffic, 0
        if not (member := self.core.ask_to_read(who, ("pods", ""), world.now, resumes=resumes)):
            return None
        common = {"key": who.key, "epoch": member.epoch, "resource": "pods"}
        common |= {"replica": self, "process": process}
        if not resumes:
            traffic.open_read(listing := Watch(is_watch=False, is_consistent=True, **common))
            world.revision += 1  # Something else is always being written.
            process.known_revision = world.revision
            traffic.note_listed(listing, world.revision)
            traffic.close_read(listing, world.now)
        since = process.known_revision
        traffic.open_read(
            it := Watch(is_watch=True, is_streaming=True, resumes_from=since, **common)
        )
        return it

    def write(self, who, seconds):
        now = self.world.now
        if member := self.core.writer(who, None, now):
            write = Write(replica=self, key=who.key, lands_at=now + seconds)
            self.core.traffic.open_write(write, member, now)
            self.world.writes.append(write)

    def tick(self):
        world, now = self.world, self.world.now
        connected = world.api_up and now >= self.stale_until
        news = connected and self._follow_records()
        settling = any(member.free_since for member in self.ring.members.values())
        if due := news or settling or now >= self._beat_at:
            self._beat_at = now + durations.TICK_AT_REST - world.TICK / 2
            self.core.tend(now, lambda: None)
        if not connected:
            self._sending = self._storing = None
            self.core.restart_timers()
            return
        if (
            news or self._seen_changes != world.changes or now >= self._step_at
        ) and not self._storing:
            self._seen_changes = world.changes
            self._step_at = now + (0 if settling else durations.TICK_AT_REST)
            self._step()
        if due and not self._sending:
            self._beat()
        self._finish_requests()

    def _follow_records(self):
        world = self.world
        unread, self._read = world.records[self._read :], len(world.records)
        for name, record, *sent_at in unread:
            if name == "ring":
                self.core.note_ring(record or self.ring, world.now, deleted=not record)
            else:
                self.core.note_heartbeat(name, record, world.now)
            if name == self.name and record:
                self.core.note_stored(record, *sent_at, world.now)
                self._sending = None
        self._version = world.ring_version
        return bool(unread)

    def _beat(self):
        core, now = self.core, self.world.now
        if core.witness.idle and not core.traffic.writes:
            core.distrust()
            if self.name in core.peers(now):
                self.world.records.append((self.name, None))
        elif core.is_due(heartbeat := core.heartbeat(self.name, self.from_config, now), now):
            self._sending = [now + self.world.latency, heartbeat, now]

    def _finish_requests(self):
        world = self.world
        if self._sending and world.now >= self._sending[0]:
            self._sending[0], self._reported_slow_writes = math.inf, self._sending[1].slow_writes
            world.records.append((self.name, *self._sending[1:]))
        if self._storing and world.now >= self._storing[0]:
            (_, version, ring, effects), self._storing = self._storing, None
            if version == world.ring_version:
                world.store(ring)
                self._carry_out(effects)

    def _step(self):
        world, before = self.world, self.ring
        known = facts.Facts(
            peers=self.core.peers(world.now),
            from_config=self.from_config[0] if self.from_config else "",
            weights=world.weights,
            weights_age=world.now - self._counted_at,
            obstacles=self._obstacles,
            eviction_errors=self._errors,
            **world.cluster_facts(),
        )
        if not (planned := self.core.plan(known, world.now)):
            return
        ring, effects = planned
        if ring is not before or (ring.members and not self.core.ring_is_stored):
            self._storing = world.now + world.latency, self._version, ring, effects
        else:
            self._carry_out(effects)

    def _carry_out(self, effects):
        world, self._obstacles = self.world, {}
        for effect in effects:
            match effect:
                case facts.Evict() if not effect.dry_run or world.now >= self._ask_at:
                    self._evict(effect)
                case facts.AnnounceRefusal(member):
                    world.refused.append(member.name)
                case facts.DeleteCopy(copy):
                    world.copies.pop(copy.member, None)
                case facts.ForgetReplica(name):
                    world.records.append((name, None))
                case facts.CountObjects():
                    self._counted_at, self._step_at = world.now, 0
                case facts.DeleteRing() if world.ring.serial:
                    world.store(None)

    def _evict(self, effect):
        deployment, pod = self.world.deployment, effect.member.pod
        self._ask_at = self.world.now + durations.ASK_BUDGET_AGAIN
        if deployment.eviction_error:
            self._errors[pod.uid] = deployment.eviction_error
            return
        self._errors.pop(pod.uid, None)
        self._obstacles[pod.uid] = deployment.evict(pod, effect.grace, effect.dry_run)
        self.world.changes += 1
