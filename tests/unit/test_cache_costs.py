"""What one client can make the cache hold or do, and how writes are paced."""

import asyncio
from contextlib import ExitStack

import pytest

from proxy.feeds.feed import Feed
from proxy.filters.path_budget import PATHS_PER_TYPE, PATHS_PER_USER, PathBudget
from proxy.kube.record import EventType
from proxy.kube.status import ApiError
from tests.unit.records import pod, selection
from tests.unit.test_cache import Rig

MB = 2**20


@pytest.fixture
def rig():
    return Rig()


def paths(start, count=32):
    return "&".join(f"onChange=spec.p{number}" for number in range(start, start + count))


def test_stalled_coalescing_watchers_pin_one_run_each_and_lose_nothing(rig):
    watcher = rig.watch("coalesce=1s")
    watcher.sink.has_room = False
    for number in range(100):
        rig.write(str(number), spec={"filler": "x" * 50_000})
    rig.clock.advance(1)
    assert 0 < sum(map(len, watcher.sink.writes)) < 0.3 * MB
    watcher.sink.has_room = True
    rig.catch_up(watcher)
    assert [rv for _, _, rv in watcher.sink.events] == list(range(1, 101))


def test_a_flush_sends_all_that_is_held_even_to_a_full_socket(rig):
    watcher = rig.watch("coalesce=1s")
    watcher.sink.has_room = False
    for number in range(20):
        rig.write(str(number), spec={"filler": "x" * 50_000})
    watcher.flush()
    assert (watcher.rv, len(watcher.sink.events)) == (20, 20)


def test_held_events_are_bounded_in_all_and_large_ones_are_encoded_once(rig):
    watchers = [rig.watch(f"coalesce={number}s") for number in range(10, 60)]
    for number in range(4):
        rig.write(str(number), spec={"filler": "x" * MB})
        assert rig.pace.held_bytes <= 64 * MB
    rig.clock.advance(60)
    assert rig.pace.held_bytes == 0
    assert all(len(watcher.sink.events) == 4 for watcher in watchers)
    buffers = {id(chunk): len(chunk) for watcher in watchers for chunk in watcher.sink.writes}
    assert sum(buffers.values()) < 5 * MB


def test_a_watcher_that_leaves_holds_nothing(rig):
    watcher = rig.watch("coalesce=1s")
    rig.write("a")
    assert rig.pace.held_bytes
    watcher.close()
    assert rig.pace.held_bytes == 0


def writes_for(rig, watcher, *, events, every):
    before = len(watcher.sink.writes)
    for _ in range(events):
        rig.write("a")
        rig.clock.advance(every)
    return len(watcher.sink.writes) - before


def test_writes_get_fewer_as_load_rises_and_an_idle_proxy_adds_no_delay(rig):
    watcher, *_ = [rig.watch() for _ in range(100)]
    assert writes_for(rig, watcher, events=20, every=0.1) == 20
    writes_for(rig, watcher, events=500, every=0.002)
    assert writes_for(rig, watcher, events=500, every=0.002) <= 90, "8,000 a second in all"
    rig.clock.advance(0.1)
    assert [rv for _, _, rv in watcher.sink.events] == list(range(1, 1021))
    rig.clock.advance(10)
    assert writes_for(rig, watcher, events=5, every=0) == 5


def test_the_history_does_not_grow_with_the_paths_that_were_asked_for(rig):
    rig.write("a")
    for start in range(0, 1000, 20):
        rig.watch(paths(start, 20))
    rig.write("a")
    assert len(rig.cache.history.after(1, 1)[0].differs) <= 8


def test_paths_are_limited_for_a_user_and_in_all_and_equal_sets_count_once():
    budget = PathBudget()

    def admit(user, start):
        return budget.admit(user, selection(paths(start)).filter)

    with ExitStack() as watches:
        for start in range(0, PATHS_PER_TYPE, 32):
            user = f"user-{start // PATHS_PER_USER}"
            watches.enter_context(admit(user, start))
            watches.enter_context(admit(user, start))
        with pytest.raises(ApiError, match=f"one user's .* {PATHS_PER_USER} onChange"):
            watches.enter_context(admit("user-0", 5000))
        with pytest.raises(ApiError, match=f"all watches .* {PATHS_PER_TYPE} onChange") as refusal:
            watches.enter_context(admit("late", 5000))
        assert refusal.value.code == 429
        watches.enter_context(admit("late", 0))
    with admit("user-0", 5000):
        pass


async def test_a_costly_batch_leaves_turns_for_other_types_and_is_never_left_half_sent(
    rig, monkeypatch
):
    watcher, feed = rig.watch(), Feed(None, rig.cache, None, None, watch_seconds=30)
    monkeypatch.setattr("proxy.feeds.feed._TURN_SECONDS", -1)
    events = [(EventType.ADDED, pod(str(rv), rv)) for rv in range(1, 101)]
    applying = asyncio.create_task(feed._apply(events))
    while not rig.cache.rv:
        await asyncio.sleep(0)
    assert rig.cache.rv < 100
    applying.cancel()
    await asyncio.wait([applying])
    assert len(watcher.sink.events) == 100
