"""The clock, the API server, and the checks that hold at every moment of every run."""

import itertools
import random
from dataclasses import replace
from functools import cache

from hashring import SPACE, overlaps
from proxy.members.core.facts import Copy
from proxy.members.core.state import Definition, Phase, Ring, holds
from tests.members.simulation.deployment import WORKLOAD, Deployment
from tests.members.simulation.process import Habits
from tests.members.simulation.replica import Replica

_PROBES = [(2 * number + 1) * SPACE // 256 for number in range(128)]


@cache
def _probes_in(share):
    return [point for point in _PROBES if holds(share, point)]


def _clash(processes):
    return _overlap(tuple(each.seen for each in processes))


@cache
def _overlap(holdings):
    divisions = {digest.partition(":")[2] for share, digest in holdings if share}
    return len(divisions) > 1 or overlaps(part for share, _ in holdings for part in share)


def definition(name="first", *, division="by-namespace", audience="operator", elects=True):
    return f"{name}:{division}", Definition(
        name, division, audience, elects, timeout=None, delay=30, settle=0.5
    )


class World:
    TICK = 0.1

    def __init__(self, seed=0, *, in_pods=True, objects=600, **habits):
        self.chance, self.now = random.Random(seed), 0.0
        self.habits, self.in_pods = Habits(**habits), in_pods
        self.weights = {self.chance.randrange(SPACE): 1 for _ in range(objects)}
        self.api_up, self.changes = True, 0
        self.ring, self.records, self.copies = Ring(), [], {}
        self._numbers = itertools.count(1)
        self.deployment = Deployment(self)
        self.filed = definition(elects=self.habits.elects)
        self.replicas = []
        self.add_replica(), self.add_replica()
        self.measure()

    # What a scenario does

    def start(self, count):
        self.scale(count)
        self.measure()
        return self

    def scale(self, count, *, wait=True):
        self.deployment.desired = count
        self.changes += 1
        if wait:
            self.settle()

    def roll_out(self):
        self.deployment.revision += 1

    def add_replica(self):
        self.replicas.append(replica := Replica(self, self.unique("replica"), self.filed))
        return replica

    def edit_view(self, filed, *replicas):
        self.filed = filed
        for replica in replicas or self.replicas:
            replica.filed = filed

    def run(self, seconds):
        for _ in range(round(seconds / self.TICK)):
            self.now = round(self.now + self.TICK, 1)
            self.deployment.tick()
            for replica in self.chance.sample(self.replicas, len(self.replicas)):
                if replica.alive:
                    replica.tick()
            self._check()

    def settle(self, within=120):
        """Run until every Pod that is wanted works, in the share that the plan has for it."""
        deadline = self.now + within
        self.run(0.5)
        while not self._is_settled():
            assert self.now < deadline, self.describe()
            self.run(0.5)

    # What it then looks at

    def measure(self):
        """Forget the pauses, evictions and restarts so far."""
        self._worked_at = dict.fromkeys(_PROBES, self.now)
        self._longest, self.restarts, self.refused = 0, 0, []
        self.deployment.evicted = []

    @property
    def longest_pause(self):
        return max(self._longest, self.now - min(self._worked_at.values()))

    @property
    def unworked(self):
        """The part of the space in which no one can write at this moment."""
        return sum(at < self.now for at in self._worked_at.values()) / len(_PROBES)

    @property
    def evictions(self):
        return len(self.deployment.evicted)

    @property
    def pods(self):
        return self.deployment.live

    @property
    def shares(self):
        return {m.name: m.share for m in self.ring.members.values() if m.phase is Phase.WORKING}

    @property
    def explanation(self):
        said = next(each for each in self.replicas if each.alive).state.explanation
        return " | ".join(each.text for each in (*said.waits, *said.notes.values()))

    def describe(self):
        members = "\n".join(map(str, self.ring.members.values()))
        pods = [(p.name, p.revision, p.ready, p.state) for p in self.deployment.pods]
        return f"at {self.now}: {self.explanation}\n{self.ring.plan}\n{members}\n{pods}"

    # For the other parts

    def unique(self, kind):
        return f"{kind}-{next(self._numbers)}"

    def store(self, ring):
        joined = [m for key, m in (ring or Ring()).members.items() if key not in self.ring.members]
        assert {m.name for m in joined if m.pod} <= {p.name for p in self.pods}, "a dead Pod joins"
        self.ring = ring or Ring()
        self.records.append(("ring", ring))

    def cluster_facts(self):
        copies = [
            Copy(name, "", "", "", True, self.now - at) for name, (_, at) in self.copies.items()
        ]
        if not self.in_pods:
            return {"copies": copies}
        revision = self.deployment.revision
        return {
            "copies": copies,
            "pods": {
                pod.name: pod.state
                if pod.revision == revision
                else replace(pod.state, outdated=True)
                for pod in self.deployment.pods
            },
            "watched_namespaces": frozenset({"default"}),
            "workloads": {WORKLOAD: self.deployment.workload()},
        }

    def _is_settled(self):
        wanted, workload = self.deployment.desired, self.deployment.workload()
        as_planned = sorted(self.shares.values()) == sorted(self.ring.plan)
        current = all(m.definition == self.filed[0] for m in self.ring.members.values() if m.active)
        whole = len(self.shares) == min(wanted, 64) and len(workload.pods) == wanted
        return whole and as_planned and current and not (workload.rolling or self.unworked)

    def _check(self):
        acting = [pod.process for pod in self.deployment.pods if pod.running and pod.process.acts]
        admitted = [each for each in acting if self._is_admitted(each)]
        assert not _clash(admitted), f"two workers may write {self.describe()}"
        # The fence cannot stop what is done outside the cluster, so nearly none may need it.
        unfenced = [
            each for each in acting if not (each.was_frozen or each.blind or self.disturbed)
        ]
        assert not _clash(unfenced), f"two workers act {self.describe()}"
        for process in (each for each in admitted if self.api_up and not each.blind):
            for point in _probes_in(process.seen[0]):
                self._longest = max(self._longest, self.now - self._worked_at[point] - self.TICK)
                self._worked_at[point] = self.now

    @property
    def disturbed(self):
        """A replica that sees nothing new goes on renewing Leases. Only its fence is closed."""
        return any(0 < each.stale_until > self.now - 15 for each in self.replicas)

    def _is_admitted(self, process):
        asking = ((each, each.applicant(process)) for each in self.replicas if each.alive)
        return any(who and replica.lets_write(who) for replica, who in asking)
