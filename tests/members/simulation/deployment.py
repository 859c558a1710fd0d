"""A Deployment, its ReplicaSets and their kubelets, with the delays of real ones."""

import math

from proxy.members.core.facts import PodState, Workload
from proxy.members.core.state import Pod as Identity
from tests.members.simulation.process import Process

WORKLOAD = "default/Deployment/operator"
BACKOFF = [(1, 1), (14, 20), (23, 33), (47, 49), (86, 94), (165, 168), (300, 300)]
"""From exit to running, for each restart."""
START, STOP, REPORT, REMOVAL, GRACE = (0.9, 1.6), 0.2, 0.3, 0.6, 30


class Pod:
    def __init__(self, world, revision):
        self.world, self.revision = world, revision
        self.name = world.unique("pod")
        self.identity = (
            Identity("default", self.name, self.name, WORKLOAD) if world.in_pods else None
        )
        self.process = None
        self.exits = self.earlier_restarts = 0
        self.lost = self.terminating = self.removed = False
        self.crashes_after = math.inf
        self.state = PodState(WORKLOAD)
        """As it has been reported."""
        self._start_at = world.now + world.chance.uniform(*START)
        self._started_at = self._kill_at = self._stop_at = self._report_at = self._remove_at = (
            math.inf
        )

    @property
    def running(self):
        return bool(self.process and not self.process.exited)

    @property
    def ready(self):
        if not self.running or self.terminating:
            return False
        habits = self.process.habits
        synced = self.world.now >= self.process.synced_at or not habits.syncs_first
        return synced and (self.process.leads or not habits.ready_once_leading)

    def delete(self, grace=None):
        now = self.world.now
        if not self.terminating:
            self.terminating, self._stop_at, self._kill_at = (
                True,
                now + STOP,
                now + (grace or GRACE),
            )
            self._tell(terminating=True)

    def delete_by_force(self):
        self.delete()
        self.removed, self._stop_at = True, self.world.now + 8
        self._tell(removed=True)

    def lose_node(self):
        self.lost = True
        if self.process:
            self.process.exit(silently=True)

    def tick(self):
        now, world = self.world.now, self.world
        if self.lost:
            return
        if self.running:
            self.process.tick()
            stops = now >= (self._kill_at if self.process.frozen else self._stop_at)
            if stops or now >= self._started_at + self.crashes_after:
                self.process.exit()
        if self.process and self.process.exited:
            self.process, self._report_at = None, now + REPORT
            history = min(self.exits + self.earlier_restarts, len(BACKOFF) - 1)
            self._start_at = now + world.chance.uniform(*BACKOFF[history])
            self.exits += 1
            world.restarts += not self.terminating
        elif self.terminating and not (self.process or self.state.ended):
            self._report_at = min(self._report_at, now + REPORT)
        elif not (self.process or self.terminating) and now >= self._start_at and self._can_start():
            self.process, self._started_at, self._report_at = (
                Process(world, self),
                now,
                now + REPORT,
            )
        self._report()

    def _can_start(self):
        return self.exits or self.world.deployment.can_start(self)

    def _report(self):
        now = self.world.now
        if not self.world.api_up or self.removed:
            return
        if now >= self._report_at:
            self._report_at, down = math.inf, not self.running
            ended = down and self.terminating
            self._tell(exits=self.exits, restarting=down and not ended, ended=ended)
            self._remove_at = now + REMOVAL if ended else math.inf
        if now >= self._remove_at:
            self.removed = True
            self._tell(removed=True)

    def _tell(self, **changes):
        fields = {name: getattr(self.state, name) for name in PodState.__slots__}
        self.state = PodState(**fields | changes)
        self.world.changes += 1


class Deployment:
    def __init__(self, world):
        self.world = world
        self.desired, self.revision = 0, 1
        self.max_surge, self.max_unavailable = 1.0, 0.0
        self.budget = None
        """How many Pods its disruption budget lets be unavailable."""
        self.can_start = lambda pod: True
        self.pods, self.evicted = [], []
        self._sizes = {}

    @property
    def live(self):
        return [pod for pod in self.pods if not pod.terminating]

    def workload(self):
        rolling = any(pod.revision != self.revision for pod in self.live)
        return Workload(self.desired, tuple(pod.name for pod in self.live), rolling)

    def evict(self, identity, grace, dry_run):
        pod = next((each for each in self.live if each.name == identity.name), None)
        unavailable = self.desired - sum(each.ready for each in self.live)
        if pod and self.budget is not None and unavailable + pod.ready > self.budget:
            return "The disruption budget operator needs more healthy pods"
        if pod and not dry_run:
            self.evicted.append(pod.name)
            pod.delete(grace)
        return ""

    def tick(self):
        self.pods = [p for p in self.pods if not p.removed or p.running or self._is_known(p)]
        for pod in self.pods:
            pod.tick()
        if self.world.api_up:
            self._size_replica_sets()
            for revision, size in self._sizes.items():
                self._scale(revision, size)

    def _is_known(self, pod):
        return any(member.name == pod.name for member in self.world.ring.members.values())

    def _size_replica_sets(self):
        sizes, desired = self._sizes, self.desired
        old = sum(size for revision, size in sizes.items() if revision != self.revision)
        room = desired + math.ceil(desired * self.max_surge) - old
        sizes[self.revision] = min(desired, max(room, sizes.get(self.revision, 0)))
        ready = sum(pod.ready and pod.revision == self.revision for pod in self.live)
        needed = max(desired - math.floor(desired * self.max_unavailable) - ready, 0)
        for revision in sorted(sizes, reverse=True)[1:]:
            sizes[revision] = min(sizes[revision], needed)
            needed -= sizes[revision]

    def _scale(self, revision, size):
        own = [pod for pod in self.live if pod.revision == revision]
        for _ in range(size - len(own)):
            self.pods.append(Pod(self.world, revision))
            self.world.changes += 1
        if len(own) > size:
            self.world.chance.shuffle(own)
            for pod in sorted(own, key=lambda pod: pod.ready)[: len(own) - size]:
                pod.delete()
