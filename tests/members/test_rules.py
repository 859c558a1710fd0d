"""The rules of membership and handover, with no I/O and a fake clock."""

import os

import pytest

from proxy.filters.views import Handover
from proxy.sharding.members.rules import member as member_module
from proxy.sharding.members.rules import tenure
from proxy.sharding.members.rules.handover import Step
from proxy.sharding.members.rules.order import dependents_first
from tests.members.simulation import LEASE, POINTS, World

KINDS = {
    "restart": {"handover": Handover.RESTART},
    "live": {"handover": Handover.LIVE},
    "live without leases": {"handover": Handover.LIVE, "leases": False},
}
RUNS = int(os.environ.get("SIMULATED_RUNS", 700))


def stormy_run(seed, kind):
    world = World(seed, **KINDS[kind])
    world.run(25, faults=0.35)
    if not (world.processes or world.starting):
        world.join()
    assert world.run(400, until=world.settled), "a range was left with no owner"
    return world


def settled_world(kind, **options):
    world = World(1, **KINDS[kind], **options)
    assert world.run(30, until=world.settled)
    return world


def ranges_by_name(world):
    return {each.name: each.holds for each in world.processes}


@pytest.mark.parametrize("kind", KINDS)
def test_no_two_members_write_in_one_range_and_every_range_ends_with_an_owner(kind):
    admitted = 0
    for seed in range(RUNS):
        try:
            admitted += stormy_run(seed, kind).admitted
        except AssertionError as failure:
            raise AssertionError(f"seed {seed}: {failure}") from failure
    assert admitted > 10 * RUNS


@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [
        (tenure, "_VALID_SECONDS", 30),
        (member_module.Member, "acknowledged", True),
        (member_module.Member, "may_write", lambda self, at: member_module.holds(self.shown, at)),
    ],
    ids=["a coordinator outstays its Lease", "no acknowledgement", "no fence"],
)
def test_the_simulation_finds_a_broken_rule(monkeypatch, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError):
        for seed in range(RUNS):
            stormy_run(seed, "live")


def test_members_that_start_together_share_one_plan():
    assert settled_world("restart", members=5).restarts == 0


def test_a_rollout_restarts_no_one():
    world = settled_world("restart", delay=30)
    before = sorted(ranges_by_name(world).values())
    for old in list(world.processes):
        world.join()
        world.run(5)
        world.delete_pod(old)
        assert world.run(5, until=world.settled)
    world.run(120)
    assert (world.restarts, sorted(ranges_by_name(world).values())) == (0, before)


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 5), (4, 2), (1, 4)])
def test_a_change_in_number_restarts_each_member_at_most_once(before, after):
    world = settled_world("restart", members=before)
    for process in world.processes[after:]:
        world.delete_pod(process)
    for _ in range(after - before):
        world.join()
    assert world.run(60, until=world.settled)
    world.run(120)
    assert 0 < world.restarts <= min(before, after)


@pytest.mark.parametrize("members", [2, 3, 5])
@pytest.mark.parametrize(
    "pauses", [(50,), (80, 160, 300), (300,)], ids=["slow start", "backoff", "longest backoff"]
)
def test_members_that_come_back_late_do_not_keep_restarting_each_other(pauses, members):
    world = settled_world("restart", members=members, delay=30, pauses=pauses)
    world.join()
    assert world.run(60, until=lambda: world.restarts)
    assert world.run(1200, until=world.settled)
    world.run(300)
    assert world.settled() and world.restarts <= 3 * members


def test_a_slow_return_is_forgotten_when_the_kubelet_forgets_its_backoff():
    world = settled_world("restart", members=2, pauses=(100,))
    world.join()
    assert world.run(30, until=lambda: world.restarts)
    assert world.run(600, until=world.settled)
    world.run(600)
    restarts = world.restarts
    world.join("newcomer")
    assert world.run(30, until=lambda: world.restarts > restarts)
    lost = world.starting[0][1].name
    assert world.run(30, until=lambda: lost not in world.holder.ring.planner.target)


def test_a_change_of_coordinator_during_a_notice_costs_no_further_restart():
    world = settled_world("restart", members=2)
    world.join()
    assert world.run(30, until=lambda: Step.RESTARTING in world.holder.ring.steps.values())
    world.kill_replica(world.holder)
    assert world.run(90, until=world.settled)
    world.run(120)
    assert world.restarts == 2


def test_only_a_refusal_that_no_handover_explains_counts_against_a_view():
    world = settled_world("live", members=2)
    world.join()
    assert world.run(30, until=world.settled)
    for member in world.holder.ring.roster:
        lost = [hashes for ranges, _ in member.lost for hashes in ranges]
        foreign = [point for point in POINTS if not member.may_write(point)]
        never_its_own = [point for point in foreign if not member_module.holds(lost, point)]
        assert [point for point in foreign if member.strays(point)] == never_its_own != []
    assert any(member.lost for member in world.holder.ring.roster)


def test_a_standby_takes_over_from_a_dead_member():
    world = settled_world("restart", delay=600)
    world.join("standby")
    world.run(10)
    ranges = (dead := world.processes[0]).holds
    world.kill(dead, comes_back=False)
    assert world.run(LEASE + 3, until=world.settled)
    assert (ranges_by_name(world)["standby"], world.restarts) == (ranges, 0)


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_coordinator_moves_nothing(kind):
    world = settled_world(kind)
    before = ranges_by_name(world)
    world.holder.frozen_until = world.now + 60
    assert not world.run(1, until=world.settled)
    assert world.run(9, until=world.settled)
    world.run(120)
    assert (ranges_by_name(world), world.restarts) == (before, 0)


@pytest.mark.parametrize("kind", ["restart", "live"])
def test_a_member_in_a_crash_loop_is_soon_given_nothing(kind):
    world = settled_world(kind, members=2)
    given = []
    for _ in range(8):
        world.join("looping")
        world.run(LEASE + 4)
        looping = next(each for each in world.processes if each.name == "looping")
        given.append(bool(looping.holds))
        world.kill(looping, comes_back=False)
        world.run(LEASE + 1)
    assert given[-4:] == [False] * 4
    assert world.run(30, until=world.settled)


def test_a_gainer_that_never_acknowledges_is_passed_over():
    world = settled_world("live", members=2)
    world.join("deaf")
    world.run(5, until=lambda: any(m.name == "deaf" and m.claim for m in world.holder.ring.roster))
    deaf = world.processes[-1]
    deaf.deaf_until = world.now + 1000
    world.run(20)
    ring = world.holder.ring
    assert (ring.unowned(), ring.roster.members["deaf"].claim) == ([], ())


def test_dependents_come_before_their_owners():
    built_in = ["pods", "deployments.apps", "replicasets.apps", "secrets", "services"]
    kinds = dict.fromkeys(built_in, False) | dict.fromkeys(["clusters.x", "machines.x"], True)
    owned_by = {("machines.x", "clusters.x"), ("secrets", "secrets"), ("pods", "absent")}
    assert dependents_first(kinds, owned_by) == [
        ["pods", "secrets"],
        ["replicasets.apps", "services"],
        ["deployments.apps"],
        ["machines.x"],
        ["clusters.x"],
    ]
