"""The gate between sets of shards, in virtual time. Two gates on one Lease are two replicas."""

import asyncio
import copy
import random
from types import SimpleNamespace

import pytest

from proxy.kube.status import conflict, not_found
from proxy.leases import gate as gate_module
from proxy.leases.gate import MAX_LEASE_SECONDS, Gate, Holder, OtherSetLeads
from tests.support.objects import merged
from tests.support.virtual_time import run_in_virtual_time

OLD, NEW, SECONDS = Holder("shardwatch/v/of-2", "a"), Holder("shardwatch/v/of-3", "a"), 15
GATE_SECONDS = 20
EDITED = OLD._replace(ownership="b")


class StoredLease:
    def __init__(self):
        self.lease, self.reads, self.writes = None, 0, 0

    async def __call__(self, method, _, body):
        await asyncio.sleep(0)
        self.reads += method == "GET"
        if method != "GET":
            current = self.lease and self.lease["metadata"]["resourceVersion"]
            if body["metadata"].get("resourceVersion") != current:
                raise conflict("changed")
            self.writes += 1
            self.lease = merged(body, {"metadata": {"resourceVersion": str(self.writes)}})
        if not self.lease:
            raise not_found()
        return copy.deepcopy(self.lease)


@pytest.fixture
def clock(monkeypatch):
    virtual = SimpleNamespace(now=1000.0, monotonic=lambda: virtual.now)
    monkeypatch.setattr(gate_module, "time", virtual)
    return virtual


@pytest.fixture
def stored(clock):
    return StoredLease()


async def leads(gate, holder, stored, seconds=SECONDS, shards_write=lambda: asyncio.sleep(0)):
    try:
        await gate.take(holder, seconds, stored)
        sent = gate_module.time.monotonic()
        await shards_write()
        await gate.outlast(holder, seconds, stored, sent=sent)
    except OtherSetLeads:
        return False
    for _ in range(5):  # The gate's own renewal ends.
        await asyncio.sleep(0)
    return True


async def leader(gate, asker, stored):
    await gate.look(asker, stored)
    return gate.leader


def replica():
    return Gate("kube-system", "workloads")


async def test_many_shards_that_renew_at_once_share_a_write(stored, clock):
    replicas = [replica() for _ in range(4)]
    for turn in range(1, 6):
        assert all(await asyncio.gather(*(leads(each, OLD, stored) for each in replicas * 25)))
        assert stored.writes <= turn * len(replicas)
        clock.now += 2


async def test_of_two_sets_that_race_exactly_one_leads(stored):
    outcomes = await asyncio.gather(leads(replica(), OLD, stored), leads(replica(), NEW, stored))
    assert sorted(outcomes) == [False, True]


async def test_a_new_set_leads_only_after_the_last_old_lease_has_run_out(stored, clock):
    one, other = replica(), replica()
    assert await leads(one, OLD, stored)
    assert not await leads(other, NEW, stored)
    clock.now += 0.9
    assert await leads(one, OLD, stored)
    last_lease_ends = clock.now + SECONDS
    while not await leads(other, NEW, stored):
        clock.now += 0.05
    assert last_lease_ends <= clock.now < last_lease_ends + 5
    assert not await leads(one, OLD, stored), "a leader that thaws cannot renew"
    assert await leader(one, OLD, stored) == NEW


@pytest.mark.parametrize(
    "written_at", ["1970-01-01T00:00:00.000000Z", "2999-01-01T00:00:00.000000Z"]
)
async def test_the_holders_clock_plays_no_part(stored, clock, written_at):
    spec = {"holderIdentity": "unsharded", "leaseDurationSeconds": 10, "renewTime": written_at}
    await stored("POST", "", {"metadata": {}, "spec": spec})
    gate = replica()
    for seconds, expected in ((0, False), (9.9, False), (0.2, True)):
        clock.now += seconds
        assert await leads(gate, NEW, stored) is expected


async def test_deleting_the_gate_does_not_let_a_waiting_set_in(stored, clock):
    old, new = replica(), replica()
    assert await leads(old, OLD, stored)
    assert not await leads(new, NEW, stored)
    stored.lease = None
    clock.now += 2
    assert not await leads(new, NEW, stored)
    assert await leads(old, OLD, stored)


async def test_a_gate_that_has_run_out_no_longer_vouches_for_its_last_holder(stored, clock):
    gate = replica()
    assert await leads(gate, OLD, stored)
    assert await leader(gate, OLD, stored) == OLD
    clock.now += GATE_SECONDS + 1
    assert await leader(gate, OLD, stored) is None


async def test_a_lease_that_an_unsharded_leader_released_is_free_at_once(stored):
    await stored("POST", "", {"metadata": {}, "spec": {"leaseDurationSeconds": 1}})
    assert await leads(replica(), NEW, stored)
    assert stored.lease["spec"]["holderIdentity"] == NEW.identity


async def test_one_count_under_two_definitions_is_two_sets(stored, clock):
    old, new = replica(), replica()
    assert await leads(old, OLD, stored)
    assert not await leads(new, EDITED, stored)
    assert not await leads(old, EDITED, stored), "nor on a replica that reloaded its config"
    clock.now += GATE_SECONDS + 1
    assert await leads(new, EDITED, stored)
    assert not await leads(old, OLD, stored)


async def test_a_gate_of_the_first_release_is_honoured_and_taken_over_in_place(stored):
    spec = {"holderIdentity": OLD.identity, "leaseDurationSeconds": 16, "leaseTransitions": 3}
    await stored("POST", "", {"metadata": {}, "spec": spec})
    assert not await leads(replica(), NEW, stored)
    assert await leads(replica(), OLD, stored)
    assert (spec | {"leaseDurationSeconds": GATE_SECONDS}).items() <= stored.lease["spec"].items()
    assert not await leads(replica(), EDITED, stored)


async def test_those_who_are_refused_share_reads_and_hold_up_no_renewal(stored, clock):
    gate, answer = replica(), asyncio.Event()
    assert await leads(gate, OLD, stored)
    clock.now += 2

    async def slowly(*request):
        reply = await stored(*request)
        await answer.wait()
        return reply

    stored.reads = 0
    renewals = asyncio.gather(*(leads(gate, NEW, slowly) for _ in range(300)))
    writes = asyncio.gather(*(leader(gate, NEW, slowly) for _ in range(300)))
    while stored.reads < 2:
        await asyncio.sleep(0)
    assert await leads(gate, OLD, stored)
    answer.set()
    assert (set(await renewals), set(await writes)) == ({False}, {OLD})
    assert stored.reads == 3
    clock.now += GATE_SECONDS - 1
    assert gate.is_held_by(OLD), "the late answers did not replace what the renewal saw"


async def test_the_gate_outlasts_the_longest_lease_and_then_shrinks(stored, clock):
    gate = replica()
    assert await leads(gate, OLD, stored, seconds=137)
    durations = []
    for _ in range(20):
        clock.now += 10
        assert await leads(gate, OLD, stored)
        durations.append(stored.lease["spec"]["leaseDurationSeconds"])
    assert durations == [142] * 12 + [GATE_SECONDS] * 8


@pytest.mark.parametrize(("holder", "freed"), [(OLD.identity, True), ("unsharded", False)])
async def test_only_a_gate_of_ours_is_cut_down_to_the_limit(stored, clock, holder, freed):
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 86_401}
    await stored("POST", "", {"metadata": {}, "spec": spec})
    gate = replica()
    for seconds, expected in ((0, False), (MAX_LEASE_SECONDS, False), (6, freed)):
        clock.now += seconds
        assert await leads(gate, NEW, stored) is expected


@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize("shards", [1, 3, 32])
@pytest.mark.parametrize(
    ("read_seconds", "write_seconds"), [(0.01, 2), (0.01, 3), (0.01, 4.5), (2.5, 2.5), (3, 3)]
)
def test_a_renewal_waits_for_one_slow_write_and_is_covered(
    replicas, shards, read_seconds, write_seconds, monkeypatch
):
    """client-go renews 2 s after its last renewal, and waits 5 s for it."""
    stored, slow, chance = StoredLease(), False, random.Random(0)
    waits, gate_ends = [], 0

    async def write():
        await asyncio.sleep(write_seconds if slow else 0.01)

    async def request(method, *rest):
        nonlocal gate_ends
        await (asyncio.sleep(read_seconds if slow else 0.01) if method == "GET" else write())
        lease = await stored(method, *rest)
        if method != "GET":
            gate_ends = now() + lease["spec"]["leaseDurationSeconds"]
        return lease

    async def shard(gates):
        await asyncio.sleep(chance.uniform(0, 2))
        if read_seconds > 1:  # A replica that has not seen the gate lately must read it first.
            gates = [chance.choice(gates)]
        while now() < 200:
            if shards == 1 and now() > 100 and read_seconds < 1:
                gates = [replica()]  # One that has just started.
            asked = now()
            assert await leads(chance.choice(gates), OLD, request, shards_write=write)
            assert gate_ends >= asked + SECONDS
            waits.append(now() - asked)
            await asyncio.sleep(chance.uniform(2, 2.4))

    async def run():
        nonlocal slow
        gates = [replica() for _ in range(replicas)]
        running = asyncio.gather(*(shard(gates) for _ in range(shards)))
        await asyncio.sleep(20)
        slow = True
        await running

    def now():
        return asyncio.get_running_loop().time()

    monkeypatch.setattr(gate_module, "time", SimpleNamespace(monotonic=now))
    run_in_virtual_time(run())
    # When reads are slow too, the first renewals wait for the gate's margin to grow.
    assert write_seconds <= max(waits) < (write_seconds + 0.1 if read_seconds < 1 else 5)
    assert max(waits[len(waits) // 2 :]) < write_seconds + 0.1


async def test_a_gate_is_still_taken_for_a_candidate_that_gave_up(stored):
    gate, answer = replica(), asyncio.Event()

    async def slowly(method, *rest):
        if method != "GET":
            await answer.wait()
        return await stored(method, *rest)

    first_try = asyncio.create_task(gate.take(OLD, SECONDS, slowly))
    while not stored.reads:
        await asyncio.sleep(0)
    first_try.cancel()
    answer.set()
    assert await leads(gate, OLD, stored)
    assert (stored.reads, stored.writes) == (1, 1)


@pytest.mark.parametrize("rival_comes", [False, True])
async def test_a_renewal_that_lands_late_is_answered_only_under_the_gate(
    stored, clock, rival_comes
):
    gate, rival = replica(), replica()

    async def lands_late():
        await leads(rival, NEW, stored)
        clock.now += GATE_SECONDS + 1
        assert not rival_comes or await leads(rival, NEW, stored)

    assert await leads(gate, OLD, stored, shards_write=lands_late) is not rival_comes
    assert gate.is_held_by(OLD) is not rival_comes
