"""A large store keeps its objects compressed, and nothing that reads them can tell."""

import gzip
import random
import tracemalloc
from dataclasses import replace
from operator import attrgetter
from types import SimpleNamespace

import pytest

from proxy.cache.group import Group, Traffic
from proxy.cache.store import LARGE_BYTES, Store
from proxy.feeds.listing import Load
from proxy.filters.filter import Filter
from proxy.kube.media import JSON, Format, Shape
from proxy.kube.record import Event, EventType
from proxy.routes.framing import gzipped_unchunked
from proxy.wire.formats import writer_for
from tests.unit.records import PODS, pod

WORDS = [random.Random(seed).randbytes(8).hex() for seed in range(600)]
ENOUGH = 4 * LARGE_BYTES // 12_000


def large_pod(number, rv=1):
    return pod(f"pod-{number:05}", rv, spec={"words": WORDS, "own": f"{number} {rv}"})


def filled(store, records):
    for record in records:
        store.put(record)
        for _ in store.compress_in_steps():
            pass
    return store


def test_a_large_store_takes_a_fraction_of_its_objects_size_and_knows_how_much():
    tracemalloc.start()
    store = filled(Store(compresses=True), map(large_pod, range(ENOUGH)))
    taken, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert taken < 0.45 * store.bytes
    assert store.memory == pytest.approx(taken, rel=0.5)
    bodies = [each.body for each in store.candidates(Filter())]
    assert bodies == [large_pod(number).body for number in range(ENOUGH)]
    assert store.bytes == sum(map(len, bodies))


def test_the_newest_state_stays_plain_and_removal_gives_all_memory_back():
    store = filled(Store(compresses=True), map(large_pod, range(ENOUGH // 2)))
    old = store.get("default/pod-00000")
    filled(store, [large_pod(number, rv=2) for number in (0, 1, ENOUGH // 2 - 1)])
    assert old.decompress and old.body == large_pod(0).body
    assert not store.get("default/pod-00000").decompress
    for record in store.candidates(Filter()):
        store.remove(record.key)
    assert (store.bytes, store.memory) == (0, 0)


@pytest.mark.parametrize(("compresses", "count"), [(True, ENOUGH // 5), (False, ENOUGH // 2)])
def test_a_small_or_confidential_store_is_not_compressed(compresses, count):
    store = filled(Store(compresses=compresses), map(large_pod, range(count)))
    assert not any(each.decompress for each in store.candidates(Filter()))


def test_a_few_huge_objects_need_no_dictionary():
    huge = [pod(str(number), 1, spec={"text": "x" * 3_000_000}) for number in range(5)]
    bodies = [each.body for each in huge]
    filled(Store(compresses=True), huge)
    assert huge[0].decompress and [each.body for each in huge] == bodies


def test_records_share_their_strings_and_keep_their_values():
    def labelled(number):
        labels = {"app": "web", "pair": str(number // 2)}
        spec = {"words": WORDS, "nodeName": f"node-{number % 2}", "hostNetwork": True}
        return pod(f"pod-{number:05}", 1, labels=labels, spec=spec)

    held = filled(Store(compresses=True), map(labelled, range(ENOUGH // 2))).candidates(Filter())
    values = attrgetter("namespace", "labels", "owner", "fields")
    assert [*map(values, held)] == [values(labelled(number)) for number in range(len(held))]
    assert held[0].labels is held[1].labels and held[0].node is held[2].node


def test_a_shared_snapshot_never_outlives_a_change():
    store = filled(Store(), [pod("a", 1)])
    first = store.candidates(Filter())
    assert store.candidates(Filter()) is first
    store.put(newer := pod("a", 2))
    assert (first[0].version, store.candidates(Filter())) == ("1", [newer])
    store.remove(newer.key)
    assert store.candidates(Filter()) == []


@pytest.mark.parametrize(("plural", "compressed"), [("pods", True), ("secrets", False)])
async def test_a_load_compresses_every_type_but_secrets(plural, compressed):
    records = [*map(large_pod, range(ENOUGH // 2))]

    async def read_page():
        return records

    listing = SimpleNamespace(resource=replace(PODS, plural=plural), done=True, read_page=read_page)
    await Load(listing, similar=Store()).read_page()
    assert bool(records[0].decompress) is compressed
    assert (listing.bytes < sum(each.size for each in records)) is compressed


def test_a_group_of_gzipped_watchers_shares_its_bytes():
    sent, writer = [], writer_for(PODS, Format(JSON, Shape.OBJECT))
    group = Group(Filter(), writer, gzipped_unchunked, traffic := Traffic())

    class Watcher:
        rv, sink = 0, SimpleNamespace(send=lambda framed, _: sent.append(framed))

    group.members = dict.fromkeys([Watcher(), Watcher()])
    group.send([event := Event(EventType.ADDED, large_pod(1), 1)])
    assert sent[0] is sent[1]
    assert gzip.decompress(b"".join(sent[0])) == writer.event(event)
    assert traffic.bytes_out == 2 * len(writer.event(event))
