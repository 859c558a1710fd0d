"""Controllers whose work no fence can stop. Each notes what it does in a journal on the node."""

import itertools
import time
from collections import defaultdict

import pytest

from tests.e2e.cluster import until
from tests.e2e.conftest import TENANTS
from tests.e2e.team import BUCKETS, KOPF


class Journal:
    def __init__(self, nodes, team):
        self._nodes, self._team = nodes, team

    def work(self):
        """By namespace, when each piece of work was done and by whom."""
        done = defaultdict(list)
        for moment, pod, what, namespace in sorted(self._nodes.journal(self._team.name)):
            assert what == "work", (pod, what, namespace)
            done[namespace].append((moment, pod))
        return done

    def all_work(self):
        now = time.time()

        def every_namespace_is_served():
            done = self.work()
            return all(done[each] and done[each][-1][0] > now for each in TENANTS)

        until(every_namespace_is_served, pause=1)

    def pause(self, since):
        self.all_work()
        steps = (step for each in self.work().values() for step in itertools.pairwise(each))
        return max(end - start for (start, _), (end, _) in steps if end > since)

    def shared_objects(self):
        """Those on which a Pod worked again after another had begun."""
        turns = {
            namespace: [pod for pod, _ in itertools.groupby(pod for _, pod in done)]
            for namespace, done in self.work().items()
        }
        return {namespace: pods for namespace, pods in turns.items() if len(pods) > len(set(pods))}


@pytest.fixture
def journal(kube, nodes, team):
    metadata = {"name": "object", "labels": {"worked-on": "yes"}}
    kind = {"apiVersion": "v1", "kind": "ConfigMap"}
    kube.apply(*(kind | {"metadata": metadata | {"namespace": each}} for each in TENANTS))
    yield Journal(nodes, team)
    kube("delete", "configmaps", "--all-namespaces", "--selector=worked-on", "--timeout=60s")


@pytest.mark.parametrize(
    ("program", "name"),
    [(KOPF, "kopf"), (BUCKETS, "Several Leases")],
    ids=["kopf", "several Leases"],
)
def test_each_object_has_one_worker(program, name, journal, team, image, figure):
    team.deploy(program, image, 2)
    team.settle(2)
    journal.all_work()
    for replicas in (4, 3):
        start = time.time()
        team.scale(replicas)
        team.settle(replicas)
        figure(f"{name}: scaling to {replicas}", journal.pause(start), 6)
    start, before = time.time(), team.tally()
    team.roll()
    team.settle(3)
    figure(f"{name}: a rollout", journal.pause(start), 4)
    assert journal.shared_objects() == {}
    assert ((team.tally() - before).evictions, team.tally().restarts) == (0, 0)


def test_a_frozen_member_that_would_never_exit_stops_no_other(journal, team, nodes, image, figure):
    team.deploy(BUCKETS, image, 3)
    (victim, _), *healthy = team.settle(3).items()
    journal.all_work()
    start = time.time()
    assert nodes.signal(team.pods[victim], "STOP")
    figure("Several Leases: a member frozen", journal.pause(start), 21)
    assert team.settle(3).items() >= dict(healthy).items()
    assert journal.shared_objects() == {}
    assert (team.evicted, team.tally().restarts) == ({victim}, 0)
