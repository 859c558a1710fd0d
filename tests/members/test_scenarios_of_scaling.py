"""Scaling and rollouts, told as short stories. `World` checks for two workers throughout."""

import pytest

from hashring import imbalance
from tests.members.simulation.kinds import KINDS, every_kind
from tests.members.simulation.world import World


@every_kind
@pytest.mark.parametrize("sizes", [(1, 3, 5, 2, 4), (7, 6, 5, 4, 3)])
def test_scaling_pauses_briefly_and_restarts_no_container(sizes, habits):
    world = World(**habits).start(sizes[0])
    for size in sizes[1:]:
        world.scale(size)
        assert imbalance(world.shares, world.weights) <= 1.26
    assert world.longest_pause <= 6
    assert (world.restarts, world.refused) == (0, [])


@pytest.mark.parametrize("size", [3, 4, 5, 9, 63])
@pytest.mark.parametrize("change", [1, -1])
def test_one_more_or_fewer_evicts_five_at_most(size, change):
    world = World(objects=40 * size).start(size)
    world.scale(size + change)
    assert 0 < world.evictions <= 5


@every_kind
def test_a_rollout_evicts_no_one(habits):
    world = World(**habits).start(4)
    plan = world.ring.plan
    world.roll_out()
    world.settle()
    assert (world.evictions, world.restarts, world.ring.plan) == (0, 0, plan)
    assert world.longest_pause <= 4


def test_with_a_full_surge_a_slow_sync_adds_nothing_to_a_rollouts_pause():
    world = World(syncs_first=True, sync_seconds=10).start(4)
    world.roll_out()
    world.settle()
    assert world.longest_pause <= 4


def test_with_a_small_surge_the_heir_may_not_be_the_one_whose_predecessor_goes():
    world = World(syncs_first=True, sync_seconds=10).start(4)
    world.deployment.max_surge = 0.25
    world.roll_out()
    world.settle()
    assert (world.evictions, world.restarts) == (0, 0)


def test_pods_that_are_ready_only_once_they_lead_do_not_stall_a_rollout():
    world = World(ready_once_leading=True).start(3)
    world.roll_out()
    world.settle()
    assert world.longest_pause <= 4


def test_scaling_in_a_rollout_evicts_no_one_until_it_is_over():
    world = World(syncs_first=True, sync_seconds=5).start(3)
    world.roll_out()
    world.run(2)
    world.scale(4, wait=False)
    while world.deployment.workload().rolling:
        assert world.evictions == 0
        world.run(0.1)
    world.settle()


def test_a_scale_down_that_swallows_the_awaited_replacement_does_not_stop_the_chain():
    world = World().start(3)
    world.scale(4, wait=False)
    while not world.evictions:
        world.run(0.1)
    world.scale(3)
    assert world.longest_pause <= 6


def test_two_waiting_pods_do_not_block_each_other():
    world = World(syncs_first=True, sync_seconds=8).start(2)
    world.scale(3, wait=False)
    world.run(3)
    world.scale(5)
    assert world.restarts == 0


def test_the_last_member_is_refused_its_lease_since_no_one_could_take_over_from_it():
    world = World().start(2)
    world.deployment.can_start = lambda pod: False
    world.scale(1)
    assert (world.evictions, world.restarts) == (0, 1)


def test_shares_that_have_grown_uneven_are_cut_again_after_ten_delays():
    world = World().start(4)
    [crowded] = next(iter(world.shares.values()))
    world.weights |= {crowded.start + n * crowded.size // 600: 1 for n in range(600)}
    world.run(290)
    assert world.evictions == 0
    world.run(15)
    world.settle()
    assert imbalance(world.shares, world.weights) <= 1.26


# New Pods that cannot start


def test_no_one_is_evicted_for_a_pod_that_never_comes():
    world = World().start(3)
    world.deployment.can_start = lambda pod: False
    world.scale(5, wait=False)
    world.run(120)
    assert (world.evictions, world.restarts, world.longest_pause) == (0, 0, pytest.approx(0))


@pytest.mark.parametrize(("before", "after"), [(3, 2), (4, 3), (7, 6)])
def test_a_hole_is_covered_by_refusing_leases(before, after):
    world = World().start(before)
    world.deployment.can_start = lambda pod: False
    world.scale(after, wait=False)
    world.run(20)
    assert (
        f"{world.pods[-1].name} did not join yet; if that lasts 30s, the others restart"
        in world.explanation
    )
    world.run(100)
    assert world.unworked == 0
    assert world.evictions <= 2
    world.deployment.can_start = lambda pod: True
    world.measure()
    world.settle()
    assert world.restarts == 0


def test_a_rollout_to_a_bad_image_leaves_no_range_without_a_worker():
    world = World().start(4)
    world.deployment.max_surge = world.deployment.max_unavailable = 0.25
    world.deployment.can_start = lambda pod: pod.revision != 2
    world.roll_out()
    world.run(120)
    assert (world.unworked, world.evictions) == (0, 0)
    world.roll_out()
    world.settle(within=300)


def test_pods_that_take_longer_to_start_than_the_delay_cause_no_endless_churn():
    world = World().start(3)
    born = {}
    world.deployment.can_start = lambda pod: world.now > born.setdefault(pod, world.now) + 70
    world.scale(4, wait=False)
    world.settle(within=600)
    world.measure()
    world.run(100)
    assert (world.evictions, world.restarts) == (0, 0)


# Disruption budgets


@pytest.mark.parametrize("budget", [0, 1])
def test_a_budget_that_blocks_eviction_leads_to_refusing_the_lease(budget):
    world = World(ready_once_leading=True).start(2)
    world.deployment.budget = budget
    world.pods[0].earlier_restarts = 2
    world.scale(3, wait=False)
    world.run(8)
    assert "cannot be evicted (The disruption budget operator" in world.explanation
    world.settle()
    assert world.restarts > 0


@pytest.mark.parametrize("kind", ["never exits", "elects no one"])
def test_a_member_that_can_be_ended_in_neither_way_keeps_working(kind):
    world = World(**KINDS[kind]).start(1)
    world.deployment.budget = 0
    world.scale(2, wait=False)
    world.pods[0].process.synced_at = 0
    world.deployment.max_surge = 0
    world.deployment.evict = lambda *_: "The disruption budget operator needs more healthy pods"
    world.run(90)
    assert world.unworked == 0
    assert "disruption budget operator" in world.explanation
    del world.deployment.evict
    world.deployment.budget = None
    world.settle()
