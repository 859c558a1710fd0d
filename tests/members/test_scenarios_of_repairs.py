"""A range never stays without a worker, whatever the cause. These run in the simulation."""

import pytest

from tests.members.simulation.kinds import every_kind
from tests.members.simulation.process import BLIND_SECONDS
from tests.members.simulation.world import World, definition

ELECTING = pytest.mark.parametrize("syncs_first", [False, True])


def crash(pod):
    pod.crashes_after = 3


def freeze_before_asking(pod):
    pod.freezes = "before it asks"


def freeze_once_working(pod):
    pod.freezes = "once it works"


def afflict_next(world, ailment, count):
    """Give the ailment to so many of the Pods that are made from now on."""
    ailments = iter([ailment] * count)
    world.deployment.afflict = lambda pod: next(ailments, lambda _: None)(pod)


@every_kind
def test_a_sidecar_that_keeps_crashing_blocks_no_member(habits):
    world = World(**habits)
    world.deployment.sidecars_crash = True
    world.start(3).run(40)
    world.pods[0].delete()
    world.settle()
    world.run(60)
    assert (world.evictions, world.restarts) == (0, 0)
    assert world.longest_pause <= 6


@ELECTING
def test_a_refused_member_is_seen_to_restart_beside_a_crashing_sidecar(syncs_first):
    world = World(syncs_first=syncs_first)
    world.deployment.sidecars_crash, world.deployment.budget = True, -9
    world.start(2).scale(3)
    assert world.evictions == 0 < world.restarts


@every_kind
def test_a_frozen_process_gets_no_new_share_because_its_sidecar_has_exited(habits):
    world = World(**habits)
    world.deployment.sidecars_crash = True
    world.start(3).deployment.budget = -9
    frozen = world.pods[0]
    share = world.shares[frozen.name]
    frozen.process.freeze()
    world.run(150)
    [member] = [each for each in world.ring.members.values() if each.name == frozen.name]
    assert (member.share, member.has_read, member.active) == (share, True, False)


@pytest.mark.parametrize("ailment", [crash, freeze_before_asking, freeze_once_working])
def test_a_pod_that_fails_is_replaced_and_no_other_is_disturbed(ailment):
    world = World(syncs_first=True).start(3)
    plan, (deleted, *healthy) = world.ring.plan, world.pods
    afflict_next(world, ailment, 1)
    deleted.delete()
    world.run(60)
    assert (world.evictions, world.ring.plan, [each.exits for each in healthy]) == (1, plan, [0, 0])
    assert (world.unworked, world.ring.repairs) == (0, ())
    assert world.longest_pause <= 45


@pytest.mark.parametrize("ailment", [crash, freeze_before_asking, freeze_once_working])
def test_the_others_take_over_if_the_replacement_fails_too(ailment):
    world = World(syncs_first=True).start(3)
    afflict_next(world, ailment, 99)
    world.pods[0].delete()
    world.run(120)
    assert (world.unworked, world.evictions, len(world.shares)) == (0, 1, 2)
    world.measure()
    world.run(200)
    assert (world.longest_pause, world.evictions) == (0, 0)


def test_a_crashing_pod_that_cannot_be_evicted_loses_its_share_until_it_has_recovered():
    world = World().start(3)
    world.deployment.budget = -9
    crash(crasher := world.pods[0])
    world.run(120)
    assert (world.unworked, world.evictions) == (0, 0)
    assert "has lost its share, as its container kept crashing" in world.explanation
    crasher.crashes_after = float("inf")
    world.run(240)
    assert crasher.name not in world.shares
    world.settle(within=400)


def test_a_member_that_crashes_once_keeps_its_pod():
    world = World().start(3)
    world.pods[0].earlier_restarts = 1
    world.pods[0].process.exit()
    world.run(90)
    assert (world.evictions, world.unworked) == (0, 0)


@pytest.mark.parametrize(("sync_seconds", "evictions"), [(280, 0), (1000, 1)])
def test_a_member_that_is_filling_its_cache_gets_five_minutes(sync_seconds, evictions):
    world = World(syncs_first=True).start(2)
    world.habits = type(world.habits)(syncs_first=True, sync_seconds=sync_seconds)
    world.pods[0].delete()
    world.run(330)
    assert (world.evictions, world.restarts) == (evictions, 0)


@ELECTING
def test_an_object_that_crashes_its_holder_stops_two_members_at_most(syncs_first):
    world = World(syncs_first=syncs_first).start(4)
    world.poison = next(iter(world.weights))
    worst = 0
    for _ in range(280):
        world.run(1)
        worst = max(worst, world.unworked)
    assert (worst <= 0.75, world.evictions) == (True, 2)
    assert 0 < world.unworked < 0.4
    assert "has stopped two members in turn, and is not moved again" in world.explanation
    [stuck] = [part for each in world.ring.repairs for part in each.ranges]
    assert stuck.start <= world.poison < stuck.end
    world.poison = None
    world.settle(within=900)


def test_a_rollout_to_pods_that_crash_leaves_no_range_without_a_worker():
    world = World(syncs_first=True, ready_once_leading=True).start(4)
    world.deployment.max_surge = world.deployment.max_unavailable = 0.25
    world.deployment.afflict = lambda pod: setattr(pod, "crashes_after", 0.2)
    world.roll_out()
    world.run(150)
    assert world.unworked == 0


def test_an_eviction_that_keeps_failing_is_named_and_the_lease_is_refused_instead():
    world = World().start(3)
    world.deployment.eviction_error = "admission webhook: try again later"
    world.scale(2, wait=False)
    world.run(8)
    assert "the last attempt failed: admission webhook: try again later" in world.explanation
    world.settle()
    assert (world.evictions, world.restarts) == (0, 2)
    assert world.longest_pause <= 60


def test_the_last_ready_pod_is_not_evicted_until_another_is_ready():
    world = World().start(1)
    world.deployment.probe_seconds = 8
    world.scale(3, wait=False)
    for _ in range(300):
        world.run(0.1)
        assert world.deployment.workload().ready
    assert (world.evictions, len(world.shares)) == (1, 3)


def test_the_last_ready_pod_is_spared_for_one_delay_at_most():
    world = World(ready_once_leading=True).start(1)
    world.scale(2, wait=False)
    world.run(29)
    assert (world.evictions, world.unworked) == (0, 0)
    world.settle(within=10)


def test_a_pod_that_was_to_be_evicted_in_its_back_off_works_again_if_it_could_not_be():
    world = World(syncs_first=True).start(1)
    world.deployment.budget, world.pods[0].earlier_restarts = -9, 3
    world.pods[0].process.exit()
    world.run(40)
    assert "its container keeps crashing, and cannot be evicted" in world.explanation
    world.settle(within=20)


def test_no_share_is_kept_for_a_waiting_member_of_an_earlier_view_that_cannot_be_ended():
    world = World().start(2)
    old, deleted = world.pods
    world.deployment.budget, old.earlier_restarts = -9, 1
    old.process.exit()
    world.edit_view(definition("second", division="by-uid"))
    deleted.delete()
    world.run(90)
    assert (world.unworked, old.name in world.shares) == (0, False)


def test_once_a_range_is_to_be_moved_no_other_missing_pod_is_waited_for_again():
    world = World().start(3)
    crasher, deleted, _ = world.pods
    world.deployment.budget = -9
    afflict_next(world, freeze_before_asking, 1)
    crash(crasher)
    world.run(20)
    deleted.delete()
    while not any(each.sidelined for each in world.ring.members.values()):
        world.run(1)
    world.run(16)
    assert (world.unworked, len(world.shares)) == (0, 1)


def test_a_crashing_pod_whose_eviction_is_refused_disturbs_the_others_only_once():
    world = World().start(3)
    world.deployment.budget = -9
    crash(world.pods[0])
    world.run(60)
    assert (world.unworked, len(world.shares)) == (0, 2)
    world.measure()
    world.run(120)
    assert (world.longest_pause, world.refused) == (0, [])


def test_members_with_no_lease_work_again_once_they_notice_that_their_watches_hang():
    world = World(elects=False).start(2)
    world.deployment.budget = -9
    for replica in list(world.replicas):
        replica.kill(hangs=True)
    world.add_replica()
    world.run(BLIND_SECONDS - 5)
    assert world.unworked == 1
    world.run(15)
    assert (world.unworked, world.evictions) == (0, 0)
