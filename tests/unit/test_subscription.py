"""A subscription's states, with no socket and no sleep."""

import pytest

from proxy.cache.history import History
from proxy.cache.store import Store
from proxy.cache.subscription import TRANSITIONS, State, Subscription
from proxy.kube.media import JSON, Format, Shape
from proxy.kube.record import Change
from proxy.kube.status import expired
from proxy.wire.formats import writer_for
from tests.unit.records import PODS, pod, selection
from tests.unit.test_cache import Rig, Socket


@pytest.fixture
def rig():
    return Rig()


def subscribe(rig, query="", rv=None):
    states = []
    writer = writer_for(PODS, Format(JSON, Shape.OBJECT))
    made = Subscription(
        rig.cache,
        selection(query).filter,
        writer,
        Socket(),
        rv=rig.cache.rv if rv is None else rv,
        wake=lambda: states.append(made.state),
    )
    return made, states


def test_every_state_leads_to_the_end():
    reaching = {State.ENDED}
    for _ in State:
        reaching |= {state for state, later in TRANSITIONS.items() if later & reaching}
    assert reaching == set(State)


def test_a_snapshot_is_followed_by_what_happened_meanwhile(rig):
    rig.write("a")
    made, states = subscribe(rig)
    made.start_with(rig.cache.store.candidates(made.filter), end_bookmark=False)
    rig.write("b")
    rig.catch_up(made)
    rig.write("c")
    assert states == [State.INITIAL_EVENTS, State.LAGGING, State.LIVE]
    assert made.sink.events == [("ADDED", "a", 1), ("ADDED", "b", 2), ("ADDED", "c", 3)]


def test_an_end_during_the_initial_events_is_a_410(rig):
    made, _ = subscribe(rig)
    made.start_with([pod("a", 1)], end_bookmark=True)
    made.end()
    assert (made.state, made.error.code) == (State.ENDED, 410)


def test_a_retired_cache_lets_a_snapshot_and_the_history_be_read_to_their_end(rig):
    rig.write("a")
    live, (made, _) = rig.watch(), subscribe(rig)
    made.start_with(rig.cache.store.candidates(made.filter), end_bookmark=False)
    rig.write("b")
    rig.cache.retire()
    assert (live.ended, made.ended) == (True, False)
    rig.catch_up(made)
    assert (made.ended, made.error, made.rv) == (True, None, 2)
    assert made.sink.events == [("ADDED", "a", 1), ("ADDED", "b", 2)]


def test_from_before_the_history_it_replays_and_then_lags(rig):
    rig.cache.load(Store(), 10)
    made, states = subscribe(rig, rv=5)
    rig.catch_up(made)
    older = History(max_bytes=2**20, max_age=600)
    older.append(Change(7, None, pod("a", 7)), now=0)
    made.replay(older, up_to=7)
    assert made.state is State.REPLAYING
    made.replay(older, up_to=10)
    rig.catch_up(made)
    assert states == [State.REPLAYING, State.LAGGING, State.LIVE]
    assert made.sink.events == [("ADDED", "a", 7)]


def test_an_ended_subscription_gets_what_was_held_and_nothing_later(rig):
    made = rig.watch("coalesce=1s")
    rig.write("a")
    made.end(expired("gone"))
    rig.write("b")
    rig.clock.advance(1)
    made.advance()
    assert made.sink.events == [("ADDED", "a", 1)]
