"""Workloads that never stop changing, and how many Pods each should get."""

import asyncio
import itertools
from collections import Counter

from tests.members.real.ledger import Ledger
from tests.support import objects
from tests.support.waiting import eventually

_PAUSE_SECONDS = 0.5


def _template(app, image, **spec):
    containers = [{"name": "main", "image": image}]
    return {"metadata": {"labels": {"app": app}}, "spec": {"containers": containers, **spec}}


class Workload:
    """One object with a Pod template. Each change adds two Pods, and removes none."""

    def __init__(self, collection, app):
        self.collection, self.app = collection, app
        self.size, self.image = 2, "v0"

    @property
    def group(self):
        return self.collection.namespace, self.app, self.image

    @property
    def spec(self):
        return {"replicas": self.size, "template": _template(self.app, self.image)}

    def change(self):
        self.size += 2


class Rollouts(Workload):
    def change(self):
        self.image = f"v{int(self.image[1:]) + 1}"


class Job(Workload):
    @property
    def spec(self):
        template = _template(self.app, self.image, restartPolicy="Never")
        return {"parallelism": self.size, "template": template}


class Churn:
    def __init__(self, direct, stack, unanswered=lambda namespace: 0):
        """`unanswered` counts creates of Pods whose answer was lost. Each may be made again."""
        self._direct, self._stack, self._unanswered = direct, stack, unanswered
        self._workloads, self._services = [], 0
        self._wanted = Counter()
        """How many Pods should ever be made, by namespace, app and image."""

    async def add_namespaces(self, count):
        """Each has a Deployment with a Service, a Deployment that rolls, and a Job."""
        for _ in range(count):
            await self._direct.create_namespace(namespace := objects.unique("tenant"))
            services = objects.Collection(self._direct, "/api/v1", "services", namespace)
            await services.create("web", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]})
            self._services += 1
            jobs = objects.Collection(self._direct, "/apis/batch/v1", "jobs", namespace)
            self._workloads += [
                Workload(objects.workloads(self._direct, "deployments", namespace, "web"), "web"),
                Rollouts(objects.workloads(self._direct, "deployments", namespace, "api"), "api"),
                Job(jobs, "batch"),
            ]

    async def add_replica_sets(self, count):
        await self._direct.create_namespace(namespace := objects.unique("tenant"))
        for app in (f"app-{number}" for number in range(count)):
            replica_sets = objects.workloads(self._direct, "replicasets", namespace, app)
            self._workloads.append(Workload(replica_sets, app))

    async def start(self):
        self._ledger = await Ledger().start(self._direct, self._stack)
        self._stack.push_async_callback(self._remove)
        for each in self._workloads:
            self._wanted[each.group] = each.size
            await each.collection.create(each.app, spec=each.spec)
        self._stopping = False
        self._task = asyncio.create_task(self._keep_changing())
        self._stack.callback(self._task.cancel)

    async def next_pod(self):
        """Return just as a Pod has been made, which is in the middle of a change."""
        made = self._ledger.made.total()
        await self._until(lambda: self._ledger.made.total() > made)

    async def goes_on(self):
        """Wait until every workload has been changed, and its controller has followed."""
        await asyncio.gather(*map(self._change, self._workloads))
        wanted = self._wanted.copy()
        await self._until(lambda: not wanted - self._ledger.made)

    async def finish(self):
        self._stopping = True
        await self._task
        await self.goes_on()
        await self._until(lambda: all(map(self._is_done, self._workloads)))
        await self._ledger.catch_up()
        self._check()
        assert self._ledger.slices == Counter(ADDED=self._services), self._ledger.slices

    async def _until(self, condition):
        def reached():
            self._check()
            return condition()

        await eventually(reached)

    def _check(self):
        current = {each.group for each in self._workloads}
        found = {
            "are too many": self._ledger.made - self._wanted,
            "were deleted": {g: n for g, n in self._ledger.deleted.items() if g in current},
            "lost their Job's finalizer": Counter(self._ledger.stripped.values()),
        }
        for what, counts in found.items():
            for namespace in {group[0] for group in counts}:
                pods = {group: count for group, count in counts.items() if group[0] == namespace}
                assert sum(pods.values()) <= self._unanswered(namespace), f"Pods {what}: {pods}"

    def _is_done(self, workload):
        running = self._ledger.made - self._ledger.deleted
        own = {group: count for group, count in running.items() if group[:2] == workload.group[:2]}
        return own == {workload.group: workload.size}

    async def _change(self, workload):
        # A rollout that another overtakes would rightly make fewer Pods.
        if self._is_done(workload):
            workload.change()
            self._wanted[workload.group] = workload.size
            await workload.collection.patch(workload.app, spec=workload.spec)

    async def _keep_changing(self):
        for workload in itertools.cycle(self._workloads):
            if self._stopping:
                return
            await self._change(workload)
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _remove(self):
        """Leave nothing that would weigh in the next test's ranges."""
        for namespace in {each.collection.namespace for each in self._workloads}:
            for root, plural in (
                ("/apis/apps/v1", "deployments"),
                ("/apis/apps/v1", "replicasets"),
                ("/apis/batch/v1", "jobs"),
                ("/api/v1", "services"),
                ("/api/v1", "pods"),
            ):
                path = f"{root}/namespaces/{namespace}/{plural}"
                await self._direct.delete(path, propagationPolicy="Background")
