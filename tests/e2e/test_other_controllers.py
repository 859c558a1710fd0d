"""Controllers whose work no fence can stop."""

import time

import pytest

from tests.e2e.team import BUCKETS, KOPF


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
