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
        self.crashes_after, self._probe_seconds = math.inf, world.deployment.probe_seconds
        self.freezes = ""
        """When its processes freeze: "before it asks" for its Lease, or "once it works"."""
        self._sidecar_exits, self._sidecar_down, self._sidecar_turns_at = 0, False, 0
        self._main_exits, self._main_down, self._token_until = 0, False, math.inf
        self.state = PodState(WORKLOAD, containers=1 + world.deployment.sidecars_crash)
        """As it has been reported."""
        self._start_at = world.now + world.chance.uniform(*START)
        self._started_at = self._kill_at = self._stop_at = self._report_at = self._remove_at = (
            math.inf
        )

    @property
    def running(self):
        return bool(self.process and not self.process.exited)

    @property
    def healthy(self):
        ails = self.lost or self.freezes or self.crashes_after < math.inf
        return not (ails or (self.running and self.process.frozen))

    @property
    def has_token(self):
        return self.world.now < self._token_until

    @property
    def ready(self):
        if not self.running or self.terminating or self._sidecar_down:
            return False
        habits = self.process.habits
        synced = self.world.now >= self.process.synced_at or not habits.syncs_first
        probed = self.world.now >= self._started_at + self._probe_seconds
        return probed and synced and (self.process.leads or not habits.ready_once_leading)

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

    def delete_node(self):
        """The Pod garbage collector removes the Pod. Its process runs on, with no kubelet."""
        self.terminating = self.removed = True
        self._token_until, self._stop_at = self.world.now + 10, self.world.now + 60
        self._kill_at = self._stop_at
        self._tell(terminating=True, removed=True)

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
        turns = (
            now >= self._sidecar_turns_at if world.deployment.sidecars_crash else self._sidecar_down
        )
        if self.state.containers > 1 and turns and not self.terminating:
            self._turn_sidecar()
        self._report()

    def _turn_sidecar(self):
        self._sidecar_down = not self._sidecar_down and self._sidecar_turns_at > 0
        wait = BACKOFF[min(self._sidecar_exits, len(BACKOFF) - 1)][0] if self._sidecar_down else 2
        self._sidecar_exits += self._sidecar_down
        self._sidecar_turns_at = self.world.now + wait
        self._tell_containers()

    def _tell_containers(self):
        restarting = (self._main_down or self._sidecar_down) and not self.terminating
        self._tell(exits=self._main_exits + self._sidecar_exits, restarting=restarting)

    def _can_start(self):
        return self.exits or self.world.deployment.can_start(self)

    def _report(self):
        now = self.world.now
        if not self.world.api_up or self.removed:
            return
        if now >= self._report_at:
            self._report_at, down = math.inf, not self.running
            ended = down and self.terminating
            self._main_exits, self._main_down = self.exits, down
            self._tell_containers()
            self._tell(ended=ended)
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
        self.eviction_error = ""
        """What an admission webhook answers every eviction with, as a 429."""
        self.sidecars_crash, self.probe_seconds = False, 0
        self.can_start = lambda pod: True
        self.afflict = lambda pod: None
        """Called for each new Pod."""
        self.pods, self.evicted = [], []
        self._sizes = {}

    @property
    def live(self):
        return [pod for pod in self.pods if not pod.terminating]

    @property
    def replaces_pods(self):
        """Whether an eviction is sure to bring a healthy Pod in the place of the evicted one."""
        all_start = all(pod.healthy and (pod.exits or self.can_start(pod)) for pod in self.live)
        return self.budget is None and not self.eviction_error and all_start

    def workload(self):
        rolling = any(pod.revision != self.revision for pod in self.live)
        ready = tuple(pod.name for pod in self.live if pod.ready)
        return Workload(self.desired, tuple(pod.name for pod in self.live), rolling, ready=ready)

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
            self.pods.append(pod := Pod(self.world, revision))
            self.afflict(pod)
            self.world.changes += 1
        if len(own) > size:
            self.world.chance.shuffle(own)
            for pod in sorted(own, key=lambda pod: pod.ready)[: len(own) - size]:
                pod.delete()
