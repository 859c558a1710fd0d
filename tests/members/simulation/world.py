"""The clock and the API server, and what a scenario can do and look at."""

import itertools
import math
import random
from dataclasses import replace

from hashring import SPACE
from proxy.members.core.facts import Copy
from proxy.members.core.state import Definition, Phase, Ring
from tests.members.simulation.checks import Progress, Safety
from tests.members.simulation.deployment import WORKLOAD, Deployment
from tests.members.simulation.process import Habits
from tests.members.simulation.replica import Replica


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
        self.ring_version, self.revision, self.writes = 0, 0, []
        self.latency = 0
        """Of the proxy's own writes."""
        self.write_seconds = 0.1
        """How long a member's write is held by admission webhooks."""
        self.sends_bookmarks = True
        self.poison = None
        """The hash of an object that crashes whoever works on it."""
        self.safety, self.progress = Safety(self), Progress(self)
        self._numbers = itertools.count(1)
        self.deployment = Deployment(self)
        self.from_config = definition(elects=self.habits.elects)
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
        self.replicas.append(replica := Replica(self, self.unique("replica"), self.from_config))
        return replica

    def edit_view(self, from_config, *replicas):
        self.from_config = from_config
        for replica in replicas or self.replicas:
            replica.from_config = from_config

    def restore(self, ring):
        """Take the stored ring back to an earlier one, as a restore of etcd does."""
        self.ring_version += 1
        self.records.append(("ring", ring))

    def run(self, seconds):
        for _ in range(round(seconds / self.TICK)):
            self.now = round(self.now + self.TICK, 1)
            self._land_writes()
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
        self.progress.reset()
        self.restarts, self.refused = 0, []
        self.deployment.evicted = []

    @property
    def longest_pause(self):
        return self.progress.longest_pause

    @property
    def unworked(self):
        """The part of the space in which no one can write at this moment."""
        return self.progress.unworked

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
        said = next(each for each in self.replicas if each.alive).core.state.explanation
        return " | ".join(each.text for each in (*said.waits, *said.notes.values()))

    @property
    def stored(self):
        """The names of the Leases that the proxy has in its namespace."""
        return [name for name, it in {name: it for name, it, *_ in self.records}.items() if it]

    def describe(self):
        members = "\n".join(map(str, self.ring.members.values()))
        pods = [(p.name, p.revision, p.ready, p.state) for p in self.deployment.pods]
        ring = f"{self.ring.plan}\n{self.ring.repairs}"
        return f"at {self.now}: {self.explanation}\n{ring}\n{members}\n{pods}"

    # For the other parts

    def unique(self, kind):
        return f"{kind}-{next(self._numbers)}"

    def store(self, ring):
        joined = [m for key, m in (ring or Ring()).members.items() if key not in self.ring.members]
        dead = {m.name for m in joined if m.pod} - {p.name for p in self.pods}
        assert not dead or self.latency or self.disturbed, "a dead Pod joins"
        self.ring, self.ring_version = ring or Ring(), self.ring_version + 1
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
        current = all(
            m.definition == self.from_config[0] for m in self.ring.members.values() if m.active
        )
        whole = len(self.shares) == min(wanted, 64) and len(workload.pods) == wanted
        return whole and as_planned and current and not (workload.rolling or self.unworked)

    def _land_writes(self):
        for write in [each for each in self.writes if self.now >= each.lands_at]:
            self.revision += 1
            self.safety.check_landing(write)
            if not write.abandoned:
                write.replica.core.traffic.close_write(write, self.now, answered=True)
        self.writes = [each for each in self.writes if self.now < each.lands_at < math.inf]

    def _check(self):
        acting = [pod.process for pod in self.deployment.pods if pod.running and pod.process.acts]
        admitted = [each for each in acting if self._is_admitted(each)]
        self.safety.check_workers(acting, admitted)
        self.progress.check([each for each in admitted if self.api_up and not each.blind])

    @property
    def disturbed(self):
        """A replica that sees nothing new goes on renewing Leases. Only its fence is closed."""
        return any(0 < each.stale_until > self.now - 15 for each in self.replicas)

    def _is_admitted(self, process):
        if not process.pod.has_token:
            return False
        asking = ((each, each.applicant(process)) for each in self.replicas if each.alive)
        return any(who and replica.core.writer(who, None, self.now) for replica, who in asking)
