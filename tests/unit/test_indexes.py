"""The indexes that spare a read or an event from visiting every object or every watcher."""

import asyncio
import random

from proxy.cache.group import Group
from proxy.feeds.label_index import LabelIndexes
from proxy.kube.record import EventType
from tests.unit.records import selection
from tests.unit.test_cache import Rig

OBJECTS = 600


def test_an_event_is_offered_only_to_the_selectors_whose_key_it_has_or_had(monkeypatch):
    rig = Rig()
    watchers = [rig.watch(f"labelSelector=key{number}") for number in range(100)]
    above, absent = rig.watch("labelSelector=key7>1"), rig.watch("labelSelector=!key7")
    offered, offer = [], Group.offer
    monkeypatch.setattr(Group, "offer", lambda *args: offered.append(args) or offer(*args))
    rig.write("x", labels={"key7": "2"})
    rig.write("x", labels={})
    assert watchers[7].sink.events == above.sink.events == [("ADDED", "x", 1), ("DELETED", "x", 2)]
    assert (absent.sink.events, len(offered)) == ([("ADDED", "x", 2)], 6)


async def test_a_label_index_names_few_objects_and_never_hides_a_match():
    rig, chance, narrowed = Rig(max_bytes=100_000), random.Random(5866), 0
    indexes = LabelIndexes(rig.cache)

    def write(number):
        labels = {"app": f"v{chance.randrange(20)}"} if chance.random() < 0.9 else {}
        kind = EventType.DELETED if chance.random() < 0.05 else EventType.MODIFIED
        rig.write(str(number), kind, labels=labels)

    for number in range(OBJECTS):
        write(number)
    for turn in range(60):
        for _ in range(150 if turn % 10 == 9 else 20):  # The larger is more than the history holds.
            write(chance.randrange(OBJECTS))
        wanted = selection(f"labelSelector=app in (v{chance.randrange(20)},v3)").filter
        candidates = indexes.candidates(wanted)
        assert wanted.select(candidates) == wanted.select(rig.cache.store.candidates(wanted))
        narrowed += len(candidates) < OBJECTS / 3
        await asyncio.sleep(0.001)
    assert narrowed > 40
