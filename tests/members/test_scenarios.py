"""What happens to members, told as short stories. `World` checks for two workers throughout."""

import os

import pytest

from hashring import imbalance
from proxy.members.core.draft import Draft
from tests.members.simulation.world import World, definition

KINDS = {
    "elects, then syncs": {},
    "syncs, then elects": {"syncs_first": True},
    "never exits": {"syncs_first": True, "exits": False},
    "elects no one": {"elects": False},
}
every_kind = pytest.mark.parametrize("habits", KINDS.values(), ids=KINDS)


def freeze(pod):
    pod.process.frozen = pod.process.was_frozen = True


# Scaling and rollouts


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


# Members that fail


@every_kind
@pytest.mark.parametrize("fate", [freeze, lambda pod: pod.lose_node()], ids=["frozen", "lost node"])
def test_a_silent_member_is_replaced_and_no_other_is_disturbed(fate, habits):
    world = World(**habits).start(3)
    fate(victim := world.pods[0])
    world.run(1)
    world.settle()
    assert (world.deployment.evicted, world.restarts) == ([victim.name], 0)
    assert world.longest_pause <= 15 + 6


def test_a_pod_that_was_deleted_by_force_keeps_its_share_for_a_leases_duration():
    world = World().start(2)
    (victim := world.pods[0]).delete_by_force()
    world.run(14)
    assert [each.phase for each in world.ring.members.values() if each.name == victim.name] == [
        "leaving"
    ]
    world.settle()


def test_a_container_that_ends_comes_back_to_its_share_without_waiting_for_its_lease():
    world = World().start(3)
    shares = world.shares
    world.pods[0].process.exit()
    world.settle()
    assert (world.shares, world.evictions) == (shares, 0)
    assert world.longest_pause <= 3


def test_a_member_that_keeps_crashing_keeps_its_pod_and_its_share():
    world = World().start(3)
    plan, (crasher, *healthy) = world.ring.plan, world.pods
    crasher.crashes_after = 3
    world.run(130)
    assert (world.evictions, world.ring.plan, [each.exits for each in healthy]) == (0, plan, [0, 0])
    assert (
        f"{crasher.name}, which keeps its share while its container restarts" in world.explanation
    )


def test_one_that_never_exits_works_on_after_a_freeze_if_it_could_not_be_evicted():
    world = World(**KINDS["never exits"]).start(3)
    world.deployment.budget, shares = 0, world.shares
    freeze(victim := world.pods[0])
    world.run(20)
    victim.process.frozen = False
    world.settle()
    assert world.shares == shares


# The proxy and the API server


@every_kind
def test_an_outage_of_every_replica_evicts_no_one(habits):
    world = World(**habits).start(4)
    shares = world.shares
    for replica in world.replicas:
        replica.alive = False
    world.run(17)
    world.add_replica(), world.add_replica()
    world.settle()
    world.run(60)
    assert (world.shares, world.evictions) == (shares, 0)


@every_kind
def test_an_outage_of_the_api_server_moves_no_share(habits):
    world = World(**habits).start(4)
    shares = world.shares
    world.pods[0].earlier_restarts = 3
    world.api_up = False
    world.run(20)
    world.api_up = True
    world.run(10)
    assert world.unworked <= 0.3
    world.settle()
    assert (world.shares, world.evictions) == (shares, 0)


def test_a_killed_replica_pauses_nothing_for_long():
    world = World().start(4)
    world.replicas[0].alive = False
    world.run(60)
    assert (world.evictions, world.restarts) == (0, 0)
    assert world.longest_pause <= 2


def test_members_whose_watches_hang_on_a_dead_machine_are_replaced_within_a_minute():
    world = World().start(6)
    world.replicas[0].alive, world.replicas[0].hangs = False, True
    world.run(15)
    assert "has watches that hang" in world.explanation
    world.settle()
    assert 0 < world.evictions < 6
    assert world.longest_pause <= 60


def test_a_stale_replica_stops_admitting_writes_before_a_takeover():
    world = World().start(3)
    world.replicas[0].stale_until = world.now + 60
    world.deployment.budget = 0
    world.scale(4, wait=False)
    world.run(60)
    world.settle()


def test_a_stale_replica_shows_no_process_the_share_of_the_one_before_it():
    world = World(syncs_first=True).start(2)
    world.deployment.budget, (fresh, stale) = 0, world.replicas
    stale.stale_until = world.now + 100
    stale.lets_lead = fresh.lets_lead
    world.scale(1, wait=False)
    world.run(100)
    assert world.restarts == 1


def test_throttled_replicas_let_members_lead_on():
    world = World().start(3)
    for replica in world.replicas:
        replica.stale_until = world.now + 25
    world.run(60)
    assert (world.evictions, world.restarts, world.unworked) == (0, 0, 0)


# Views that change


@every_kind
@pytest.mark.parametrize("division", ["by-namespace", "by-uid"])
def test_an_edit_replaces_every_member_once_all_replicas_have_it(division, habits):
    world = World(**habits).start(3)
    edited = definition("second", division=division, elects=world.habits.elects)
    world.edit_view(edited, world.replicas[0])
    world.run(40)
    assert world.evictions == 0
    world.edit_view(edited)
    world.settle()
    assert (world.evictions, world.restarts) == (3, 0)


def test_removing_the_view_ends_its_members_and_leaves_nothing():
    world = World().start(3)
    world.edit_view(None)
    world.run(30)
    assert (world.evictions, world.ring.members, world.copies) == (3, {}, {})
    assert not any(dict(world.records).values())


def test_a_process_that_ran_before_the_view_is_shown_nothing_and_ended_first():
    world = World(elects=False)
    world.scale(1, wait=False)
    while not (world.pods and (stranger := world.pods[0].process)):
        world.run(0.1)
    stranger.ran_before_the_view()
    world.settle()
    assert (stranger.exited, world.evictions) == (True, 1)


# Members outside Pods


def test_named_members_are_counted_once_they_stay_and_restart_to_take_new_shares():
    world = World(in_pods=False).start(2)
    world.scale(3, wait=False)
    world.run(29)
    assert world.refused == []
    world.settle()
    world.scale(2)
    assert world.evictions == 0


@pytest.mark.parametrize("back_off", [0, 1, 2])
def test_a_named_member_that_reads_before_it_leads_comes_back_after_a_crash(back_off):
    world = World(in_pods=False, syncs_first=True).start(2)
    world.pods[0].earlier_restarts = back_off
    world.pods[0].process.exit()
    world.settle()
    assert world.restarts == 1


@pytest.mark.parametrize("syncs_first", [False, True])
def test_a_refused_member_that_lists_again_is_not_taken_for_its_successor(syncs_first):
    world = World(in_pods=False, syncs_first=syncs_first).start(1)
    [first] = world.pods
    world.scale(2, wait=False)
    while not world.refused:
        world.run(0.1)
    first.process.list_again()
    world.settle()
    assert first.exits == 1


def test_named_members_with_long_back_offs_do_not_restart_each_other_for_ever():
    world = World(in_pods=False).start(4)
    for history, pod in enumerate(world.pods):
        pod.earlier_restarts = history
    world.scale(3, wait=False)
    world.settle(within=900)
    world.measure()
    world.run(200)
    assert world.restarts == 0


# Anything at all


def test_the_simulation_notices_two_workers(monkeypatch):
    monkeypatch.setattr(Draft, "clash", lambda *_: False)
    world = World().start(1)
    world.deployment.evict = lambda *_: ""
    with pytest.raises(AssertionError, match="two workers"):
        world.scale(2)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SIMULATED_RUNS", 16))))
def test_any_series_of_faults_ends_with_every_range_worked(seed):
    world = World(seed, objects=100, **list(KINDS.values())[seed % 4]).start(3)
    chance, deployment = world.chance, world.deployment

    def replace_replica(hangs):
        victim = chance.choice([each for each in world.replicas if each.alive])
        victim.alive, victim.hangs = False, hangs
        world.add_replica()

    def on_a_process(fate):
        running = [pod for pod in world.pods if pod.running]
        return running and fate(chance.choice(running))

    def thaw():
        for pod in deployment.pods:
            if pod.running:
                pod.process.frozen = False

    faults = [
        lambda: world.scale(chance.randint(1, 6), wait=False),
        lambda: world.scale(chance.randint(1, 6), wait=False),
        world.roll_out,
        lambda: replace_replica(hangs=chance.random() < 0.5),
        lambda: setattr(chance.choice(world.replicas), "stale_until", world.now + 30),
        lambda: setattr(world, "api_up", chance.random() < 0.6),
        lambda: setattr(deployment, "budget", chance.choice([None, 0, 1])),
        lambda: on_a_process(freeze),
        lambda: on_a_process(lambda pod: pod.process.exit()),
        lambda: on_a_process(lambda pod: (pod.lose_node(), pod.delete())),
        lambda: on_a_process(lambda pod: pod.delete_by_force()),
        lambda: world.edit_view(
            definition(f"{world.now}", division=chance.choice("ab"), elects=world.habits.elects)
        ),
        lambda: on_a_process(lambda pod: pod.process.list_again()),
        thaw,
    ]
    for _ in range(12):
        chance.choice(faults)()
        world.run(chance.choice([0.3, 1, 3, 8, 20]))
    world.api_up, deployment.budget = True, None
    thaw()
    world.settle(within=900)
