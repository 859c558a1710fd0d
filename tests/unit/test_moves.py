"""The limits on how many objects relayed watches may remember."""

from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from proxy.kube.record import EventType
from proxy.kube.status import ApiError
from proxy.routes import moves
from tests.unit.records import pod, selection

ADDED, MODIFIED, DELETED = EventType.ADDED, EventType.MODIFIED, EventType.DELETED


@pytest.fixture
def watch_of(monkeypatch):
    """Open a watch that holds some Pods. A tenant's watches may hold 3 Pods, and all watches 5."""
    monkeypatch.setattr(moves, "OBJECTS_PER_TENANT", 3)
    monkeypatch.setattr(moves, "OBJECTS_IN_ALL", 5)
    wanted = selection("paused=exclude").filter
    relay = SimpleNamespace(filter=wanted, shows=wanted.matches)
    with ExitStack() as stack:

        def open_watch(tenant, names):
            watch = stack.enter_context(closing(moves.Moves(relay, tenant)))
            assert [watch.follow(ADDED, pod(name, 1)) for name in names] == [ADDED] * len(names)
            return watch

        yield open_watch


def assert_is_full(watch):
    with pytest.raises(ApiError, match="may follow 3 objects for one user") as refusal:
        watch.follow(ADDED, pod("one-more", 2))
    assert refusal.value.code == 429


def test_a_tenants_watches_are_counted_together_and_others_go_on(watch_of):
    first, second = watch_of("greedy", "ab"), watch_of("greedy", "a")
    assert_is_full(second)
    assert first.follow(MODIFIED, pod("a", 2)) is MODIFIED
    other = watch_of("modest", "ab")
    assert_is_full(other)


@pytest.mark.parametrize("event", [(DELETED, {}), (MODIFIED, {"spec": {"paused": True}})])
def test_an_object_that_leaves_makes_room(watch_of, event):
    watch, (event_type, parts) = watch_of("tenant", "abc"), event
    assert watch.follow(event_type, pod("a", 2, **parts)) is DELETED
    assert watch.follow(ADDED, pod("d", 3)) is ADDED
    assert_is_full(watch)


def test_a_watch_that_ends_makes_room(watch_of):
    watch_of("tenant", "abc").close()
    assert_is_full(watch_of("tenant", "abc"))
