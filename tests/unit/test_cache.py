"""The cache with a virtual clock, and lists in place of sockets."""

import json
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.cache.cache import Cache
from proxy.cache.group import Group, Traffic
from proxy.cache.history import History
from proxy.cache.pace import Pace
from proxy.cache.past import count_at, stretch_at
from proxy.cache.subscription import State, Subscription
from proxy.filters.jsonpath import JsonPath
from proxy.kube.media import JSON, Format, Shape
from proxy.kube.record import Change
from proxy.kube.record import EventType as Type
from proxy.routes.framing import unchunked
from proxy.wire.codec import WireError
from proxy.wire.formats import writer_for
from tests.unit.records import PODS, pod, selection


@dataclass
class Timer:
    due: float
    callback: object

    def cancel(self):
        self.callback = None


class Clock:
    def __init__(self):
        self.now, self.timers = 0, []

    def time(self):
        return self.now

    def call_later(self, delay, callback):
        self.timers.append(Timer(self.now + delay, callback))
        return self.timers[-1]

    def advance(self, seconds):
        self.now += seconds
        for timer in self.timers:
            if timer.callback and timer.due <= self.now:
                timer.callback()


class Socket:
    framing = staticmethod(unchunked)

    def __init__(self):
        self.writes, self.has_room = [], True

    def send(self, chunks, events=0):
        self.writes += chunks
        return self.has_room

    @property
    def events(self):
        lines = b"".join(self.writes).splitlines()
        found = [(event["type"], event["object"]["metadata"]) for event in map(json.loads, lines)]
        return [(kind, meta["name"], int(meta["resourceVersion"])) for kind, meta in found]


class Rig:
    def __init__(self, max_bytes=2**30):
        self.clock, self.pace = Clock(), Pace()
        history = History(max_bytes=max_bytes, max_age=600)
        self.cache = Cache(history=history, clock=self.clock, traffic=Traffic(), pace=self.pace)

    def watch(self, query="", namespace="", *, rv=None):
        writer = writer_for(PODS, Format(JSON, Shape.OBJECT))
        wanted = selection(query, namespace).filter
        watcher = Subscription(
            self.cache,
            wanted,
            writer,
            Socket(),
            rv=self.cache.rv if rv is None else rv,
            wake=lambda: None,
        )
        self.catch_up(watcher)
        return watcher

    def catch_up(self, watcher):
        while watcher.state in (State.INITIAL_EVENTS, State.LAGGING):
            watcher.advance()

    def apply(self, frames):
        list(self.cache.apply_in_steps(frames))

    def write(self, name, kind=Type.MODIFIED, **parts):
        self.apply([(kind, pod(name, self.cache.rv + 1, **parts))])


@pytest.fixture
def rig():
    return Rig()


def test_equal_watchers_are_sent_the_very_same_buffer(rig):
    one, other = rig.watch("labelSelector=a,b"), rig.watch("labelSelector=b,a")
    rig.write("x", labels={"a": "", "b": ""})
    assert one.sink.writes[0] is other.sink.writes[0]


def test_events_that_arrive_together_are_one_write_of_at_most_one_tls_record(rig):
    watcher = rig.watch()
    rig.apply([(Type.ADDED, pod(str(rv), rv)) for rv in range(1, 51)])
    assert (len(watcher.sink.writes), len(watcher.sink.events)) == (1, 50)
    rig.write("large", spec={"filler": "x" * 10**6})
    assert max(map(len, watcher.sink.writes)) <= 16 * 1024
    assert watcher.sink.events[-1] == ("ADDED", "large", 51)


@pytest.mark.parametrize(
    "query",
    ["fieldSelector=spec.nodeName%3Dv{}", "labelSelector=app%3Dv{}", "shard={}-of-256"],
)
def test_an_event_costs_nothing_for_groups_that_it_does_not_concern(rig, monkeypatch, query):
    watchers = [rig.watch(query.format(number)) for number in range(256)]
    offered, offer = [], Group.offer
    monkeypatch.setattr(Group, "offer", lambda *args: offered.append(args) or offer(*args))
    rig.write("x", labels={"app": "v7"}, spec={"nodeName": "v7"})
    assert len(offered) == sum(len(watcher.sink.events) for watcher in watchers) == 1


def test_a_full_socket_gets_nothing_more_until_it_reads_the_history(rig):
    slow, quick = rig.watch(), rig.watch()
    slow.sink.has_room = False
    for _ in range(1000):
        rig.write("x")
    assert (len(slow.sink.events), len(quick.sink.events)) == (1, 1000)
    assert rig.cache.lags() == [999, 0]
    slow.sink.has_room = True
    rig.catch_up(slow)
    rig.write("x")
    assert slow.sink.events == quick.sink.events


def test_the_history_is_bounded_in_bytes_and_in_age():
    rig = Rig(max_bytes=20_000)
    history = rig.cache.history
    for _ in range(100):
        rig.write("x")
    assert 10_000 < history.bytes <= 20_000
    assert [change.rv for change in history.after(history.floor, 999)][-1] == 100
    with pytest.raises(LookupError):
        history.after(history.floor - 1, 1)
    rig.clock.advance(601)
    rig.write("x")
    assert history.floor == 100


def test_coalescing_keeps_each_survivor_in_its_own_place(rig):
    rig.write("a")
    watcher = rig.watch("coalesce=1s")
    for name in "abab":
        rig.write(name)
    rig.write("a", Type.DELETED)
    rig.write("a")
    assert watcher.sink.events == []
    rig.clock.advance(1)
    expected = [("ADDED", "b", 3), ("MODIFIED", "b", 5), ("DELETED", "a", 6), ("ADDED", "a", 7)]
    assert (watcher.sink.events, len(watcher.sink.writes)) == (expected, 1)


def test_steady_churn_cannot_put_off_a_coalesced_delivery(rig):
    rig.write("a")
    watcher = rig.watch("coalesce=1s")
    for _ in range(12):
        rig.write("a")
        rig.clock.advance(0.25)
    assert [rv for _, _, rv in watcher.sink.events] == [5, 9, 13]


def test_a_position_is_never_ahead_of_a_held_event(rig):
    watcher = rig.watch("coalesce=1s")
    rig.write("a")
    assert watcher.rv == 0
    rig.cache.settle(watcher)
    assert (watcher.rv, watcher.sink.events) == (1, [("ADDED", "a", 1)])


def test_one_who_joins_during_a_batch_is_not_sent_it_twice(rig):
    early = rig.watch("coalesce=1s")
    rig.write("a")
    late = rig.watch("coalesce=1s", rv=0)
    rig.write("b")
    rig.clock.advance(1)
    assert late.sink.events == early.sink.events == [("ADDED", "a", 1), ("ADDED", "b", 2)]


def test_two_changes_under_one_version_are_an_error_and_not_a_skipped_event(rig):
    rig.apply([(Type.ADDED, pod("a", 1)), (Type.BOOKMARK, pod("", 1))])
    with pytest.raises(WireError):
        rig.apply([(Type.ADDED, pod("b", 1))])


def test_a_path_is_evaluated_once_an_event(rig, monkeypatch):
    rig.write("a")
    watchers = [rig.watch(f"onChange=status.phase&labelSelector=!x{i}") for i in range(20)]
    calls, values = [], JsonPath.values
    monkeypatch.setattr(JsonPath, "values", lambda *args: calls.append(args) or values(*args))
    rig.write("a", status={"phase": "Running"})
    assert all(watcher.sink.events == [("MODIFIED", "a", 2)] for watcher in watchers)
    assert len(calls) == 2, "once for the old state, and once for the new"


@pytest.mark.parametrize(
    ("query", "change", "passes"),
    [
        ("onChange=status.phase", {"spec": {"paused": True, "other": 1}}, False),
        ("onChange=status.phase", {"metadata": {"generation": 2}}, False),
        ("onChange=status.phase", {"metadata": {"finalizers": ["a"]}}, True),
        ("onChange=status.phase", {"metadata": {"deletionTimestamp": "now"}}, True),
        ("onChange=status.phase", {"metadata": {"ownerReferences": [{"uid": "u"}]}}, True),
        ("paused=mute", {"status": {"phase": "Running"}}, False),
        ("paused=mute", {"metadata": {"generation": 2}}, True),
        ("paused=mute", {"metadata": {"finalizers": ["a"]}}, True),
        ("paused=mute", {"spec": {"paused": False}}, True),
    ],
)
def test_which_updates_a_quiet_watch_lets_through(query, change, passes):
    paused = {"spec": {"paused": True}}
    update = Change(2, pod("a", 1, **paused), pod("a", 2, **paused | change))
    assert bool(selection(query).filter.event(update)) is passes


words = st.sampled_from(["a", "b", "a-b"])
queries = st.lists(
    st.one_of(
        words.map("labelSelector=app%3D{}".format),
        words.map("labelSelector=app notin ({})".format),
        st.sampled_from(["spec.nodeName%3Da", "spec.nodeName%3D", "metadata.name%3Db"]).map(
            "fieldSelector={}".format
        ),
        st.builds(
            "shard={}-of-3&shardBy={}".format,
            st.integers(0, 2),
            st.sampled_from(["uid", "owner", "namespace", "name", "node", "label:app"]),
        ),
    ),
    max_size=2,
).map("&".join)


@given(
    st.lists(st.tuples(queries, st.one_of(st.just(""), words)), min_size=1, max_size=8),
    st.lists(st.tuples(words, words, words, st.one_of(st.just(""), words)), max_size=25),
)
def test_the_indexes_never_hide_a_match(wishes, writes):
    rig, state = Rig(), {}
    watchers = [rig.watch(*wish) for wish in wishes]
    rig.watch(*wishes[0]).close()
    for name, namespace, app, node in writes:
        parts = {"namespace": namespace, "labels": {"app": app}, "spec": {"nodeName": node}}
        rig.write(name, **parts)
        state[f"{namespace}/{name}"] = pod(name, rig.cache.rv, **parts)
    changes = rig.cache.history.after(0, len(writes))
    for watcher in watchers:
        wanted = watcher.filter
        events = filter(None, map(wanted.event, changes))
        assert watcher.sink.events == [(e.type, e.record.name, e.rv) for e in events]
        listed = wanted.select(rig.cache.store.candidates(wanted))
        assert [r.key for r in listed] == sorted(k for k, r in state.items() if wanted.matches(r))


@given(
    queries,
    st.one_of(st.just(""), words),
    st.one_of(st.just(""), st.builds("{}/{}".format, words, words)),
    st.lists(st.tuples(words, words, words, st.booleans()), max_size=25),
    st.integers(1, 10),
)
def test_any_recent_snapshot_is_rebuilt_exactly(query, namespace, after_key, writes, size):
    rig, wanted, snapshots = Rig(), selection(query, namespace).filter, {0: []}
    for name, within, value, deletes in writes:
        kind = Type.DELETED if deletes and rig.cache.store.get(f"{within}/{name}") else Type.ADDED
        rig.write(name, kind, namespace=within, labels={"app": value}, spec={"nodeName": value})
        snapshots[rig.cache.rv] = wanted.select(rig.cache.store.candidates(wanted))
    for rv, records in snapshots.items():
        rebuilt, key = [], after_key
        while key is not None:
            stretch = stretch_at(rig.cache, rv, wanted, key, size)
            rebuilt, key = rebuilt + wanted.select(stretch.candidates), stretch.last_key
        assert rebuilt == [record for record in records if record.key > after_key]
        assert query or count_at(rig.cache, rv, namespace, after_key) == len(rebuilt)


def test_no_snapshot_is_given_from_outside_the_history():
    rig, everything = Rig(max_bytes=5000), selection("").filter
    for _ in range(20):
        rig.write("x")
    floor = rig.cache.history.floor
    before, oldest, ahead = [
        stretch_at(rig.cache, rv, everything, "", 10) for rv in (floor - 1, floor, 21)
    ]
    assert (before, ahead) == (None, None)
    assert [each.version for each in oldest.candidates] == [str(floor)]
