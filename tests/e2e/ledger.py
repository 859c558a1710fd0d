"""A steady stream of Jobs, and what became of each by the API server's own watch.

No Pod here is ever scheduled, so each Job must get exactly one, which keeps its finalizer for as
long as the Job runs. A second worker makes another, and one that takes a live Job for deleted
strips the finalizer.

An old Job is suspended, and is deleted once its member has removed the Pod. Else the cluster's own
Job controller would let the Pod go, and a member that had yet to hear of it would replace the Pod.
"""

import asyncio
import itertools
import re
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field

from hashring import hash_name
from tests.e2e.cluster import say, until
from tests.support.objects import unique

PERIOD = 3
"""Seconds between a namespace's Jobs. Neighbours in the hash space take turns."""
_KEPT = 3
"""A namespace's newest Jobs. Its first stays too, and so meets every handover."""
_GOLDEN = 0.618
_LOST_ANSWER = re.compile(r"Error creating: .*(EOF|connection reset by peer)$")


@dataclass
class _Job:
    sent: float
    answered: float = 0
    ended: bool = False
    deleted: bool = False
    pods: set = field(default_factory=set)
    living: set = field(default_factory=set)
    stripped: set = field(default_factory=set)
    lost_answers: int = 0

    @property
    def exact(self):
        """The controller removes a Pod that it has made twice."""
        return len(self.stripped) <= len(self.pods) - 1 <= self.lost_answers


class Ledger:
    def __init__(self, api, tenants):
        self._api, self._run = api, unique("run")
        self._jobs = defaultdict(dict)
        self._stopping = False
        api.follow("/api/v1/pods", f"ledger={self._run}", self._note)
        self._streams = [
            api.start(self._stream(tenant, place * _GOLDEN % 1 * PERIOD))
            for place, tenant in enumerate(sorted(tenants, key=hash_name))
        ]
        self._tenants = tenants

    def all_work(self, seconds=120):
        """Wait until each namespace has had a Pod for a Job that was made after this moment."""
        now = time.monotonic()

        def every_namespace_is_served():
            return all(any(j.sent > now and j.answered for j in self._of(t)) for t in self._tenants)

        until(every_namespace_is_served, seconds, pause=0.1)

    def pause(self, since):
        """The longest that a Job waited for its Pod. Work may have stopped a little earlier."""
        self.all_work()
        jobs = self._all().values()
        return max(job.answered - max(job.sent, since) for job in jobs if job.answered > since)

    def count_lost_answers(self):
        """A create may be carried out while its answer dies with a server.

        The controller then sends it again, with or without a proxy, and says so in an Event.
        """

        def every_second_pod_follows_a_lost_answer():
            failures = self._api.ask("GET", "/api/v1/events?fieldSelector=reason=FailedCreate")
            events, jobs = self._api.wait(failures)["items"], self._all()
            lost = [e["involvedObject"]["name"] for e in events if _LOST_ANSWER.match(e["message"])]
            for name in jobs.keys() & lost:
                jobs[name].lost_answers = lost.count(name)
            return all(job.exact for job in jobs.values() if job.pods)

        until(every_second_pod_follows_a_lost_answer, 60)

    def close(self):
        self._stopping = True
        until(lambda: all(each.done() for each in self._streams))
        self._api.wait(self._delete_all())
        jobs = self._all()
        until(lambda: not any(job.living for job in jobs.values()))
        inexact = {name: job for name, job in jobs.items() if not job.exact}
        assert inexact == {}, inexact
        say(f"{len(jobs)} Jobs got {sum(len(job.pods) for job in jobs.values())} Pods")

    def _all(self):
        return {name: job for each in self._tenants for name, job in list(self._jobs[each].items())}

    def _of(self, tenant):
        return list(self._jobs[tenant].values())

    async def _stream(self, tenant, offset):
        begun, recent, suspended = time.monotonic() + offset, deque(), deque()
        for number in itertools.count():
            await asyncio.sleep((begun - time.monotonic()) % PERIOD)
            if self._stopping:
                return
            name = f"{self._run}-{tenant}-{number}"
            job = self._jobs[tenant][name] = _Job(time.monotonic())
            await self._api.ask("POST", _jobs(tenant), self._manifest(name), done=[409])
            while not job.answered:
                await asyncio.sleep(0.1)
            recent += [name] * bool(number)
            if len(recent) > _KEPT:
                suspended.append(oldest := recent.popleft())
                self._jobs[tenant][oldest].ended = True
                await self._api.ask(
                    "PATCH", f"{_jobs(tenant)}/{oldest}", {"spec": {"suspend": True}}
                )
            while suspended and not self._jobs[tenant][suspended[0]].living:
                await self._delete(tenant, suspended.popleft())

    async def _delete_all(self):
        for tenant, jobs in self._jobs.items():
            for name in [name for name, job in jobs.items() if not job.deleted]:
                await self._delete(tenant, name)

    async def _delete(self, tenant, name):
        job = self._jobs[tenant][name]
        job.ended = job.deleted = True
        path = f"{_jobs(tenant)}/{name}?propagationPolicy=Background"
        await self._api.ask("DELETE", path, done=[404])

    def _manifest(self, name):
        pod = {
            "schedulerName": "none",
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "containers": [{"name": "never-run", "image": "none"}],
        }
        template = {"metadata": {"labels": {"ledger": self._run}}, "spec": pod}
        # The cluster's own Job controller leaves these alone. Ours are told to ignore the field.
        spec = {"managedBy": "example.com/members", "template": template}
        return {"metadata": {"name": name}, "spec": spec}

    def _note(self, event_type, pod):
        metadata = pod["metadata"]
        job = self._jobs[metadata["namespace"]][metadata["labels"]["job-name"]]
        job.pods.add(metadata["name"])
        job.answered = job.answered or time.monotonic()
        (job.living.discard if event_type == "DELETED" else job.living.add)(metadata["name"])
        if not job.ended and (event_type == "DELETED" or not metadata.get("finalizers")):
            job.stripped.add(metadata["name"])


def _jobs(namespace):
    return f"/apis/batch/v1/namespaces/{namespace}/jobs"
