"""The handover's rules under a fake clock, among processes and coordinators that fail at random.

Only `rules` is real. Around it are models of what it cannot see: the API server, client-go's
election, informers that get a delivery late or never, and writes that take time to land.
"""

import random
from collections import Counter
from dataclasses import dataclass, field
from itertools import count

from hashring import SPACE, intersect, subtract
from proxy.filters.views import Handover, MemberSettings
from proxy.sharding.members.rules.member import holds
from proxy.sharding.members.rules.ring import Ring
from proxy.sharding.members.rules.roster import LeaseCopy, NotNow
from proxy.sharding.members.rules.stored import Phase, StoredRing, WatchedType
from proxy.sharding.members.rules.tenure import RENEW_SECONDS, Tenure

TICK = 0.5
LEASE, DEADLINE, RETRY = 6, 4, 1
POINTS = [(2 * index + 1) * SPACE // 24 for index in range(12)]


@dataclass(eq=False)
class Process:
    name: str
    identity: str
    leads: bool = False
    renewed_at: float = 0
    next_try: float = 0
    frozen_until: float = 0
    deaf_until: float = 0
    holds: tuple = ()
    """The ranges whose objects its informers have."""
    seen_rv: int = 0
    """A delivery is promised to reach the barrier, and here it reaches no further."""
    listed: bool = False
    watching: tuple | None = None
    """The replica's ring and its record there."""


@dataclass(eq=False)
class Replica:
    tenure: Tenure = field(default_factory=Tenure)
    ring: Ring | None = None
    frozen_until: float = 0
    stored_at: float = 0
    unconfirmed: tuple | None = None


class World:
    def __init__(self, seed, handover, *, leases=True, members=3, delay=2, pauses=(0.5,)):
        """`pauses` are the kubelet's before a Pod's restarts, in turn. The last one repeats."""
        self.random = random.Random(seed)
        self.now, self.rv = 1.0, 1
        self.by_restart, self.leases = handover is Handover.RESTART, leases
        self.settings = MemberSettings(handover, None if leases else LEASE, delay)
        self.early_informers = not leases or self.random.random() < 0.3
        self.weights = {point: self.random.randint(1, 9) for point in POINTS}
        self.stored, self.stored_rv, self.holder = StoredRing(), 0, None
        self.copies = {}
        self.replicas = [Replica(), Replica()]
        self.processes, self.starting, self.in_flight = [], [], []
        self.last_write = {}
        self.admitted = self.restarts = 0
        self.lossy = False
        self._numbers = count()
        self._pauses, self._exits = pauses, Counter()
        for _ in range(members):
            self.join()

    # What can happen.

    def join(self, name=None, after=0):
        name = name or f"m{next(self._numbers)}"
        self.starting.append((self.now + after, Process(name, f"p{next(self._numbers)}")))

    def kill(self, process, *, comes_back):
        self._disconnect(process)
        self.processes.remove(process)
        if comes_back:
            self.join(process.name, self.random.choice([0, 0.5, 3, 12]))

    def delete_pod(self, process):
        self.kill(process, comes_back=False)
        ring = self.holder and self.holder.ring
        if ring and (member := ring.roster.members.get(process.name)):
            ring.roster.note_pod_gone(member, self.now)

    def kill_replica(self, replica):
        self._step_down(replica)
        self.replicas[self.replicas.index(replica)] = Replica()

    def misfortune(self):
        pick, later = self.random.choice, self.now + self.random.choice([0.5, 2, 5, 9, 20])
        process = pick(self.processes) if self.processes else None
        match pick(
            ["join", "join", "crash", "leave", "delete", "freeze", "deaf", "proxy", "pause"]
        ):
            case "join" if len(self.processes) < 5:
                self.join()
            case "crash" | "leave" as what if process:
                self.kill(process, comes_back=what == "crash")
            case "delete" if process:
                self.delete_pod(process)
            case "freeze" if process:
                process.frozen_until = later
            case "deaf" if process:
                process.deaf_until = later
            case "proxy":
                self.kill_replica(pick(self.replicas))
            case "pause":
                pick(self.replicas).frozen_until = later

    def run(self, seconds, *, faults=0.0, until=lambda: False):
        self.lossy = bool(faults)
        for _ in range(int(seconds / TICK)):
            self.now += TICK
            if self.random.random() < faults * TICK:
                self.misfortune()
            self.processes += [each for due, each in self.starting if due <= self.now]
            self.starting = [(due, each) for due, each in self.starting if due > self.now]
            self._land_writes()
            for actor in self.random.sample(both := self.replicas + self.processes, len(both)):
                if self.now >= actor.frozen_until:
                    (self._coordinate if isinstance(actor, Replica) else self._act)(actor)
            if until():
                return True
        return False

    def settled(self):
        """Every process works, and every point can be written by exactly one of them."""
        if self.starting or not (ring := self._serving()):
            return False
        records = [ring.roster.members.get(each.name) for each in self.processes]
        working = all(each.leads and each.holds for each in self.processes)
        if not (working and all(records) and not ring.steps):
            return False
        return all(sum(each.may_write(point) for each in records) == 1 for point in POINTS)

    # The replicas.

    def _valid(self, replica):
        return replica.ring and self.now < replica.tenure.valid_until

    def _serving(self):
        """A request lands on any replica that believes that it coordinates."""
        awake = [e for e in self.replicas if self._valid(e) and self.now >= e.frozen_until]
        return self.random.choice(awake).ring if awake else None

    def _coordinate(self, replica):
        if not replica.ring:
            replica.tenure.note_sighting(str(self.stored_rv), held=bool(self.holder), now=self.now)
            if not replica.tenure.may_take_over(self.now):
                return
            self.holder, self.rv = replica, self.rv + 1
            options = {"definition": "", "has_leases": self.leases, "rv": self.rv, "now": self.now}
            replica.ring = Ring(self.settings, StoredRing.decode(self.stored.encode()), **options)
        ring = replica.ring
        if replica.unconfirmed or not self._valid(replica):
            if not self._store(replica, *replica.unconfirmed or (ring.stored, [])):
                return
            ring.roster.forgive_silence(self.now)
        for copy in ring.roster.see_leases(list(self.copies.values()), self.now, self.now):
            del self.copies[copy.member]
        for _ in range(2):
            if ring.planner.wants_weights or self.now % 8 == 0:
                ring.planner.weigh(self.weights, self.now, for_a_plan=ring.planner.wants_weights)
            ring.step(self.now)
            for member in ring.roster:
                if not any(each.listed for each in self.processes if each.name == member.name):
                    member.acknowledge(member.shown, self.now)  # It has no informer to wait for.
            state = ring.to_store()
            due = state != ring.stored or self.now >= replica.stored_at + RENEW_SECONDS
            if not (due and self._store(replica, state, list(ring.roster))):
                return

    def _store(self, replica, state, members):
        if self.holder is not replica:
            self._step_down(replica)
            return False
        fate = self.random.random() if self.lossy else 1
        replica.unconfirmed = state, members
        if fate > 0.02:
            self.rv += 1
            self.stored, self.stored_rv = state, self.rv
            self._check_claims(state)
        if fate > 0.04:  # Else the request was lost, or its answer was.
            replica.unconfirmed, replica.stored_at = None, self.now
            replica.tenure.note_renewal(self.now)
            replica.ring.note_stored(state, members, self.rv)
        return not replica.unconfirmed

    def _step_down(self, replica):
        for process in self.processes:
            if process.watching and process.watching[0] is replica.ring:
                process.watching = None
        replica.ring, replica.unconfirmed = None, None

    # The processes.

    def _act(self, process):
        ring = self._serving()
        if process.leads and process.holds:
            self._write(process, ring)  # One that has just thawed acts before it notices.
        if self.leases:
            if process.leads and self.now > process.renewed_at + DEADLINE:
                self.restarts += 1
                self._disconnect(process)
                self.processes.remove(process)
                self._exits[process.name] += 1
                self.join(process.name, self._pauses[: self._exits[process.name]][-1])
                return
            if self.now >= process.next_try and (process.listed or not self.early_informers):
                self._elect(process, ring)
        if ring and (process.leads or self.early_informers) and self.now >= process.deaf_until:
            self._inform(process, ring)
            process.leads |= not self.leases

    def _elect(self, process, ring):
        asked = LeaseCopy(process.name, "lease", process.identity, LEASE, str(self.rv + 1))
        allowed = self.stored.may_renew(process.name, "lease", process.identity)
        if ring:
            try:
                member = ring.roster.candidate(None, asked, self.now)
                allowed = member.stored.phase is Phase.WORKING
            except NotNow:
                allowed = False
        if allowed:
            self.rv += 1
            self.copies[process.name] = asked
            process.leads, process.renewed_at = True, self.now
            process.next_try = self.now + RETRY

    def _inform(self, process, ring):
        try:
            member = ring.roster.reader(process.name, None, resumes=process.listed, now=self.now)
        except NotNow:
            return
        if process.watching != (ring, member) or not self.leases:
            self._disconnect(process)
            process.watching, process.listed = (ring, member), True
            ring.roster.watch_opened(member, self.now)
            member.types = {"pods": WatchedType(0, 1)}
        if not process.seen_rv:  # Its first LIST.
            process.holds, process.seen_rv = member.shown, ring.barrier
        if process.holds != member.shown and self.random.random() < 0.7:
            if self.by_restart:
                assert not subtract(process.holds, member.shown), "told that a live object is gone"
                assert not (process.leads and process.holds), "its ranges changed while it led"
            process.holds = member.shown
        elif process.holds == member.shown and not (self.lossy and self.random.random() < 0.3):
            if not member.acknowledged:
                process.seen_rv = ring.barrier
            member.acknowledge(process.holds, self.now)

    def _disconnect(self, process):
        if process.watching:
            process.watching[1].note_watch(-1, self.now)
            process.watching = None

    def _write(self, process, ring):
        point = self.random.choice(POINTS)
        member = ring and ring.roster.members.get(process.name)
        if not (member and member.may_write(point)):
            return
        assert ring is self.holder.ring, "two coordinators admit writes"
        assert holds(process.holds, point), "it may write where it has seen nothing"
        others = [p for _, p, at, _ in self.in_flight if at == point and p.name != process.name]
        assert not others, "two members write in one range"
        writer, rv = self.last_write.get(point, (process.name, 0))
        assert writer == process.name or process.seen_rv >= rv, "it missed a write"
        member.writes.append(point)
        self.admitted += 1
        self.in_flight.append((self.now + self.random.choice([0, 0.7, 1]), process, point, member))

    def _land_writes(self):
        for write in [each for each in self.in_flight if each[0] <= self.now]:
            _, process, point, member = write
            self.in_flight.remove(write)
            member.writes.remove(point)
            self.rv += 1
            self.last_write[point] = process.name, self.rv

    def _check_claims(self, state):
        claimed = []
        for member in state.members.values():
            assert not intersect(claimed, member.claim), "two stored claims overlap"
            claimed += member.claim
        if self.by_restart:
            for process in self.processes:
                member = state.members.get(process.name)
                working = process.leads and self.now <= process.renewed_at + DEADLINE
                if working and self.now >= process.frozen_until:
                    assert member and not subtract(process.holds, member.claim), (
                        "ranges were taken from a process that still leads"
                    )
