"""A controller's process, with client-go's timings."""

import math
from dataclasses import dataclass

from proxy.members.core import durations
from proxy.members.core.state import holds

LEASE, RENEW_DEADLINE, RETRY = 15, 10, 2
WRITES_A_SECOND = 1
BLIND_SECONDS = 165
"""How long client-go takes to notice a dead peer over HTTP/1.1."""


@dataclass(frozen=True)
class Habits:
    elects: bool = True
    exits: bool = True
    """When it loses its Lease. Knative and Tekton ask again instead."""
    syncs_first: bool = False
    sync_seconds: float = 0.2
    ready_once_leading: bool = False


class Process:
    def __init__(self, world, pod):
        self.world, self.pod, self.habits = world, pod, world.habits
        self.identity = world.unique("process")
        self.seen = None
        """The share and the definition that its informers hold."""
        self.synced_at = math.inf
        self.frozen = self.exited = self.was_frozen = self.has_worked = False
        self.known_revision = 0
        """Its informers have every write up to this one."""
        self.renewed_at = None
        self._next_ask = self._next_read = world.now
        self._ask_until = self._read_until = 0
        self._copy_seen = None, 0
        self._resumes = False
        self._watch = None
        self._hangs_since = None
        self._connection = None

    @property
    def leads(self):
        return not self.habits.elects or self.renewed_at is not None

    @property
    def acts(self):
        return self.leads and self.world.now >= self.synced_at and not (self.frozen or self.exited)

    @property
    def blind(self):
        return not (self._watch and self._watch.replica.alive)

    def tick(self):
        if self.habits.elects and not self.frozen:
            self._elect()
        if not self.exited:
            self._check_watch()
        if not (self.frozen or self.exited or self._watch) and (
            self.leads or self.habits.syncs_first
        ):
            self._read()
        if self.acts:
            self._work()

    def freeze(self):
        self.frozen = self.was_frozen = True

    def back_off(self, seconds):
        """Its watch breaks, and it waits before it opens the next."""
        self._close_watch()
        self._next_read = self.world.now + seconds

    def list_again(self):
        """As after a 410."""
        self._close_watch()
        self._resumes = False

    def exit(self, *, silently=False):
        self.exited = True
        if not silently:
            self._close_watch()

    def _elect(self):
        world, now = self.world, self.world.now
        if self.renewed_at is not None and now > self.renewed_at + RETRY + RENEW_DEADLINE:
            self.renewed_at, self.was_frozen = None, False
            if self.habits.exits:
                return self.exit()
        if now < self._next_ask or (self.habits.syncs_first and now < self.synced_at):
            return None
        if self.pod.freezes == "before it asks":
            return self.freeze()
        if now > self._ask_until:
            self._ask_until = now + durations.HOLD_LEASE
        replica, who = self._connect()
        free = world.api_up and self._may_take_copy()
        if who and world.api_up:
            replica.core.witness.note_other_request(who, now)
            replica.core.witness.note_look_at_lease(who, now)
        if who and free and replica.lets_lead(who, self.identity, LEASE):
            world.copies[who.name] = self.identity, now
            self.renewed_at = now
        elif who and free and now + world.TICK < self._ask_until:
            return None
        self._next_ask, self._ask_until = (
            now + RETRY * (1 if self.leads else world.chance.uniform(1, 2.2)),
            0,
        )
        return None

    def _may_take_copy(self):
        copy = self.world.copies.get(self.pod.name)
        if copy != self._copy_seen[0]:
            self._copy_seen = copy, self.world.now
        return not copy or copy[0] == self.identity or self.world.now > self._copy_seen[1] + LEASE

    def _read(self):
        now = self.world.now
        if now < self._next_read:
            return
        self._read_until = self._read_until or now + durations.HOLD_READ
        replica, who = self._connect(anew=True)
        # The cache goes on serving watches while the API server is away.
        reachable = who and (self._resumes or self.world.api_up)
        if watch := reachable and replica.watch(who, self, resumes=self._resumes):
            member = replica.ring.members[who.key]
            shown = member.share, member.definition
            assert self.seen in (None, shown), f"the share of {who.name} changed while it ran"
            self.seen, self._read_until, self._resumes, self._watch = shown, 0, True, watch
            self.synced_at = min(self.synced_at, now + self.habits.sync_seconds)
        elif not who or now >= self._read_until:
            self._next_read, self._read_until = now + 1, 0

    def _check_watch(self):
        if not self._watch:
            return
        replica = self._watch.replica
        if replica.hangs:
            self._hangs_since = self._hangs_since or self.world.now
            if self.world.now > self._hangs_since + BLIND_SECONDS:
                self._close_watch()
        elif self._watch.expired:
            self.list_again()
            self._next_read = self.world.now + 1
        elif not replica.alive or self._watch.ended:
            self._close_watch()
        else:
            self._watch.deliver()

    def _work(self):
        world = self.world
        if world.poison is not None and holds(self.seen[0], world.poison):
            self.exit()
        elif self.pod.freezes == "once it works":
            self.freeze()
        elif world.api_up and world.chance.random() < WRITES_A_SECOND * world.TICK:
            replica, who = self._connect(anew=True)
            if who:
                replica.write(who, world.write_seconds)

    def ran_before_the_view(self):
        self.seen, self.synced_at, self._resumes = ((), "no view"), 0, True

    def _close_watch(self):
        if self._watch:
            self._watch.replica.core.traffic.close_read(self._watch, self.world.now)
        self._watch = self._hangs_since = None

    def _connect(self, *, anew=False):
        living = [each for each in self.world.replicas if each.alive]
        replica = self._connection
        if living and (anew or replica not in living):
            replica = self.world.chance.choice(living)
            self._connection = self._connection if anew else replica
        return (replica, replica.applicant(self)) if living and self.pod.has_token else (None, None)
