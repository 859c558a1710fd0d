"""Faults and edits, told as short stories. `World` checks for two workers throughout."""

import pytest

from tests.members.simulation.kinds import KINDS, every_kind, freeze
from tests.members.simulation.process import Habits, Process
from tests.members.simulation.world import World, definition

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


def test_a_pod_that_was_deleted_by_force_keeps_its_share_until_its_lease_runs_out():
    world = World().start(2)
    (victim := world.pods[0]).delete_by_force()
    world.run(20)  # It renews for 8 s more.
    assert [each.phase for each in world.ring.members.values() if each.name == victim.name] == [
        "leaving"
    ]
    world.settle()


def test_a_pod_that_asked_as_it_ended_gets_no_share_once_it_is_forgotten():
    """A replica that has just started never saw it removed."""
    world = World().start(3)
    world.scale(4, wait=False)
    while len(world.pods) < 4:
        world.run(0.1)
    world.scale(3, wait=False)
    late, replica = world.pods[-1], world.replicas[0]
    replica.lets_lead(replica.applicant(Process(world, late)), "its identity", 15)
    late.delete()
    world.run(3)
    world.scale(4)
    assert world.longest_pause <= 6


def test_a_container_that_ends_comes_back_to_its_share_without_waiting_for_its_lease():
    world = World().start(3)
    shares = world.shares
    world.pods[0].process.exit()
    world.settle()
    assert (world.shares, world.evictions) == (shares, 0)
    assert world.longest_pause <= 3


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
        replica.kill()
    world.run(17)
    world.add_replica(), world.add_replica()
    world.settle()
    world.run(60)
    assert (world.shares, world.evictions) == (shares, 0)


@every_kind
def test_an_outage_of_the_api_server_moves_no_share(habits):
    world = World(**habits).start(4)
    shares = world.shares
    world.pods[0].earlier_restarts = 1
    world.api_up = False
    world.run(20)
    world.api_up = True
    world.run(10)
    assert world.unworked <= 0.3
    world.settle()
    assert (world.shares, world.evictions) == (shares, 0)


def test_a_killed_replica_pauses_nothing_for_long():
    world = World().start(4)
    world.replicas[0].kill()
    world.run(60)
    assert (world.evictions, world.restarts) == (0, 0)
    assert world.longest_pause <= 2


def test_members_whose_watches_hang_on_a_dead_machine_are_replaced_within_a_minute():
    world = World().start(6)
    world.replicas[0].kill(hangs=True)
    world.run(15)
    assert "has watches that hang" in world.explanation
    world.settle()
    assert 0 < world.evictions < 6
    assert world.longest_pause <= 60


def test_a_replica_that_dies_in_a_long_outage_is_not_forgotten_with_the_watches_it_held():
    world = World(elects=False).start(4)
    world.api_up = False
    world.run(1)
    world.replicas[0].kill(hangs=True)
    world.run(50)
    world.api_up = True
    world.run(3)
    assert "has watches that hang" in world.explanation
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
    assert world.stored == []


@pytest.mark.parametrize("edited", [definition("second"), None], ids=["edited", "removed"])
def test_a_view_that_has_lost_its_members_is_reported_until_its_file_changes(edited):
    world = World().start(2)
    world.scale(0, wait=False)
    world.run(60)
    assert "no member is running" in world.explanation
    assert world.ring.serial
    world.edit_view(edited)
    world.run(2)
    assert world.stored == []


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


def test_the_successor_of_one_that_did_not_exit_is_refused_afresh():
    world = World(in_pods=False, syncs_first=True, exits=False).start(1)
    [first] = world.pods
    world.habits = Habits(syncs_first=True)
    world.scale(2, wait=False)
    world.run(60)
    assert "does not exit without its Lease" in world.explanation
    first.process.exit()
    world.settle()


def test_named_members_with_long_back_offs_do_not_restart_each_other_for_ever():
    world = World(in_pods=False).start(4)
    for history, pod in enumerate(world.pods):
        pod.earlier_restarts = history
    world.scale(3, wait=False)
    world.settle(within=900)
    world.measure()
    world.run(200)
    assert world.restarts == 0
