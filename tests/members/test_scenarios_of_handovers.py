"""No timer gives up safety. The simulation checks that throughout, and these tests provoke it."""

import pytest
from msgspec.structs import replace

from proxy.members.core import durations
from proxy.members.core.draft import Draft
from proxy.members.core.traffic import Traffic
from tests.members.simulation.kinds import every_kind
from tests.members.simulation.world import World, definition


def with_slow_writes(seconds=18, **habits):
    world = World(**habits).start(2)
    world.write_seconds = seconds
    world.run(3)
    return world


def with_a_lagging_replica():
    """The heir watches through one replica, and the last writes are slow through the other."""
    world = World(syncs_first=True).start(1)
    writing, watching = world.replicas
    [old] = world.pods
    world.deployment.max_unavailable, world.deployment.probe_seconds = 0, 5
    world.roll_out()
    writing.alive = False
    while not (len(world.pods) == 2 and world.pods[1].running and world.pods[1].process.seen):
        world.run(0.1)
    writing.alive = True
    world.run(1)
    writing.write(writing.applicant(old.process), 6)
    old.delete()
    world.run(4)
    watching.lags_until = world.now + 20
    return world


@every_kind
def test_an_heir_waits_for_a_write_that_a_webhook_holds(habits):
    world = with_slow_writes(**habits)
    world.pods[0].delete()
    world.run(10)
    assert "waits for its predecessor's last writes to land" in world.explanation
    world.settle()


@pytest.mark.parametrize("latency", [0, 1])
def test_an_heir_catches_up_only_after_the_last_write_has_landed_on_every_replica(latency):
    world = with_a_lagging_replica()
    world.latency = latency
    world.settle()


def test_an_heir_whose_watch_hangs_on_a_dead_replica_does_not_work():
    world = with_a_lagging_replica()
    [heir] = world.pods
    world.replicas[1].kill(hangs=True)
    world.run(30)
    assert not heir.process.leads
    world.settle()


def test_an_heir_lists_again_if_its_watch_cannot_be_proved_current():
    world = World(syncs_first=True).start(2)
    world.sends_bookmarks = False
    world.roll_out()
    world.settle()
    assert world.longest_pause <= 3 + 4.4  # It lists again, and then asks for its Lease again.


@pytest.mark.parametrize("trouble", ["stale", "lost machine"])
def test_a_replica_is_outwaited_only_when_its_writes_can_no_longer_land(trouble):
    world = with_slow_writes(30)
    world.run(5)
    if trouble == "stale":
        world.replicas[1].stale_until = world.now + 90
    else:
        world.replicas[1].kill(hangs=True)
    world.write_seconds = 0.1
    for write in (each for each in world.writes if each.replica is world.replicas[0]):
        write.lands_at = world.now
    world.roll_out()
    world.run(45)
    world.settle()


def test_a_write_is_abandoned_when_its_replica_is_no_longer_trusted():
    world = World().start(1)
    (stale := world.replicas[1]).stale_until = world.now + 90
    world.run(1)
    stale.write(stale.applicant(world.pods[0].process), 30)
    write = max(world.writes, key=lambda each: each.lands_at)
    world.run(5)
    assert not write.abandoned
    world.run(durations.TRUST - 6 + durations.TICK_AT_REST)
    assert write.abandoned


def test_a_stale_replica_stops_admitting_writes_before_a_takeover():
    """The old process goes on, as one does that never exits, and knows only the stale replica."""
    world = World(elects=False).start(1)
    [old], (stale, _) = world.pods, world.replicas
    who, stale.stale_until = stale.applicant(old.process), world.now + 60
    old.delete()
    while list(world.shares) in ([old.name], []):
        world.run(0.1)
    assert stale.core.owner(who, None), "its ring must still show the old member"
    assert not stale.core.writer(who, None, world.now)
    assert not stale.core.reader(who, world.now, resumes=True)


@pytest.mark.parametrize("syncs_first", [False, True])
def test_a_pod_whose_node_was_deleted_keeps_its_share_until_its_last_renewal_runs_out(syncs_first):
    world = World(syncs_first=syncs_first).start(2)
    world.pods[0].delete_node()
    world.settle()
    assert world.longest_pause <= 20


def test_a_timeout_below_the_leases_duration_does_not_cut_the_lease_short():
    world = World()
    world.edit_view((world.from_config[0], replace(world.from_config[1], timeout=3)))
    world.start(2).pods[0].delete_node()
    world.settle()


def test_members_keep_their_shares_when_the_ring_is_taken_back_in_time():
    world = World().start(2)
    backup, world.deployment.budget = world.ring, -9
    world.scale(3)
    shares = world.shares
    world.measure()
    world.restore(backup)
    world.run(30)
    assert (world.shares, world.restarts, world.longest_pause) == (shares, 0, 0)
    assert all(each.core.ring_is_stored for each in world.replicas)


def test_an_heir_whose_watch_has_just_ended_does_not_lead_before_it_watches_again():
    world = World(syncs_first=True).start(1)
    [old], replica = world.pods, world.replicas[0]
    replica.write(replica.applicant(old.process), 4)
    old.delete()
    world.run(3.5)
    world.pods[0].process.back_off(4.5)
    world.run(4)
    assert (world.shares, "to open one of its watches again" in world.explanation) == ({}, True)
    world.settle()


def test_a_write_that_was_given_up_is_waited_for_a_little_longer():
    world = World().start(1)
    [old], replica = world.pods, world.replicas[0]
    replica.write(replica.applicant(old.process), 30)
    old.delete()
    while len(world.ring.members) != 1 or not any(m.draining for m in world.ring.members.values()):
        world.run(0.1)
    write = max(world.writes, key=lambda each: each.lands_at)
    write.abandon()
    write.lands_at = world.now + 1.2
    world.settle()


def test_under_another_division_an_heir_waits_for_the_writes_in_every_share():
    world = World().start(2)
    replica, slow = world.replicas[0], world.pods[0].process
    replica.write(replica.applicant(slow), 30)
    world.edit_view(definition("second", division="by-uid"))
    world.run(25)
    assert world.shares == {}
    world.settle()


def test_a_member_may_neither_lead_nor_write_while_it_waits():
    world = with_slow_writes(syncs_first=True)
    world.pods[0].delete()
    world.run(5)
    heir, replica = world.pods[-1].process, world.replicas[0]
    who = replica.applicant(heir)
    assert replica.core.reader(who, world.now, resumes=False).share
    assert not replica.core.writer(who, None, world.now)
    assert not replica.lets_lead(who, heir.identity, 15)


def test_a_process_that_has_lost_its_share_loses_its_watch():
    world = World(elects=False).start(2)
    world.deployment.budget, process = -9, world.pods[0].process
    watch = world.replicas[0].watch(world.replicas[0].applicant(process), process, resumes=True)
    watch.probe = lambda: None
    process.freeze()
    world.run(14)
    assert not watch.ended
    world.run(4)
    assert watch.ended


# The checks can fail


def test_the_simulation_notices_two_workers(monkeypatch):
    monkeypatch.setattr(Draft, "clash", lambda *_: False)
    world = World().start(1)
    world.deployment.evict = lambda *_: ""
    with pytest.raises(AssertionError, match="two workers"):
        world.scale(2)


def test_the_simulation_notices_a_write_that_lands_late(monkeypatch):
    monkeypatch.setattr(Traffic, "_has_drained", lambda *_: True)
    world = with_slow_writes()
    world.pods[0].delete()
    with pytest.raises(AssertionError, match="lands late"):
        world.run(20)


def test_the_simulation_notices_a_stale_heir(monkeypatch):
    monkeypatch.setattr(Traffic, "_lagging", lambda *_: iter(()))
    with pytest.raises(AssertionError, match="is stale"):
        with_a_lagging_replica().settle()


def test_the_simulation_notices_a_range_that_stays_without_a_worker(monkeypatch):
    monkeypatch.setattr(durations, "EVICTION", 1000)
    world = World().start(3)
    world.deployment.eviction_error = "try again later"
    with pytest.raises(AssertionError, match="has no worker"):
        world.scale(2, wait=False)
        world.run(130)
