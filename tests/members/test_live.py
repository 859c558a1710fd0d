"""Live handover, with reference members against the real API server."""

import asyncio

import pytest

from tests.members.reference import key_of
from tests.support import objects
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("needs_new_etcd")

LIVE = {"handover": "live", "settle": "100ms"}


def by(key):
    return {"shardBy": key}


@pytest.mark.parametrize(
    ("key", "mode", "streaming"),
    [
        ("namespace", "protobuf", True),
        ("uid", "json", False),
        ("name", "json", True),
        ("owner", "protobuf", False),
        ("node", "protobuf", False),
        ("label:tenant", "json", False),
    ],
)
async def test_a_join_moves_a_fair_share_by_events_and_a_release_moves_it_back(
    stage, pods, key, mode, streaming
):
    owners = {"metadata": lambda index: objects.owned_by(objects.unique("owner"))}
    await stage.fill(pods, 12, namespaces=12, spec=lambda i: {"nodeName": f"node-{i}"}, **owners)
    await stage.start({"pods": by(key)}, *["--protobuf"] * (mode == "protobuf"), **LIVE)
    first = stage.join("first", pods, streaming=streaming)
    await stage.divided_among(first)
    second = stage.join("second", pods, streaming=streaming)
    await stage.divided_among(first, second)

    [staying], [joining] = first.informers, second.informers
    assert 5 <= len(second.keys) <= 7
    assert sorted(staying.told("DELETED")) == sorted(joining.told("ADDED")) == sorted(second.keys)
    assert (staying.lists, joining.lists, staying.told("MODIFIED")) == (1, 1, [])
    await stage.check_fence(first, second)
    assert "belongs to the member second" in (await stage.touch(first, min(second.keys))).message

    await first.release()
    await stage.divided_among(second)
    await eventually(stage.leases.names, equals=["leader", "leader-second"])


async def test_dependents_arrive_before_their_owners_and_leave_after_them(
    stage, config_maps, widgets, namespace
):
    """The Widgets own Secrets, which are relayed, and the ConfigMaps own the Widgets."""
    secrets = objects.secrets_in(stage.direct, namespace)
    await stage.fill(config_maps, 8, namespaces=8)
    for collection, first in ((widgets, 0), (secrets, 8)):
        uids = [item["metadata"]["uid"] for _, item in stage.items[first:]]
        await stage.fill(
            collection, 8, namespaces=8, metadata=lambda i, u=uids: objects.owned_by(u[i])
        )
    names = ("configmaps", "widgets.example.com", "secrets")
    await stage.start(dict.fromkeys(names, by("namespace")), **LIVE)
    loser = stage.join("loser", config_maps, widgets, secrets)
    await stage.divided_among(loser)
    gainer = stage.join("gainer", config_maps, widgets, secrets)
    await stage.divided_among(loser, gainer)

    def order(process, event_type):
        times = [
            [t for t, kind, _ in each.events if kind == event_type] for each in process.informers
        ]
        return [
            name
            for _, name in sorted((t, n) for n, ts in zip(names, times, strict=True) for t in ts)
        ]

    moved = len(gainer.keys) // 3
    assert order(loser, "DELETED") == [name for name in names for _ in range(moved)]
    assert order(gainer, "ADDED") == [name for name in names[::-1] for _ in range(moved)]
    assert [each.lists for each in loser.informers + gainer.informers] == [1] * 6
    assert (
        max(t for e in loser.informers for t, _, _ in e.events) < gainer.informers[2].events[0][0]
    )


async def test_the_fence_stays_shut_until_the_gainer_has_acknowledged_and_it_is_then_reminded(
    stage, config_maps
):
    await stage.fill(config_maps, 8)
    await stage.start({"configmaps": by("name")}, **LIVE)
    gainer = stage.join("gainer", config_maps)
    [informer] = gainer.informers
    await eventually(lambda: informer.watch)
    informer.may_watch.clear()
    await eventually(lambda: len(gainer.keys) == 8 and informer.watch.ended)
    refused = await stage.touch(gainer, key := min(gainer.keys))
    assert (refused.status, "Retry-After" in refused.headers) == (423, False)
    informer.may_watch.set()
    await eventually(lambda: informer.told("MODIFIED"), equals=[key])
    assert (await stage.touch(gainer, key)).status == 200


async def test_a_gainer_that_never_acknowledges_is_passed_over(stage, config_maps):
    await stage.fill(config_maps, 8)
    await stage.start({"configmaps": by("name")}, **LIVE)
    steady = stage.join("steady", config_maps)
    await stage.divided_among(steady)
    deaf = stage.join("deaf", config_maps)
    await eventually(lambda: deaf.informers[0].watch)
    deaf.informers[0].may_watch.clear()
    offered = await eventually(lambda: deaf.keys)
    await stage.divided_among(steady)
    assert {(await stage.touch(deaf, key)).status for key in offered} == {423}


async def test_a_gainer_that_was_sent_410_is_given_time_for_its_backoff(stage, config_maps):
    await stage.fill(config_maps, 9)
    await stage.start({"configmaps": by("name")}, **LIVE)
    steady = stage.join("steady", config_maps)
    await stage.divided_among(steady)

    async def is_offered_ranges(name):
        return bool((await stage.ring()).members[name].claim)

    async def join_and_go_silent(name, **options):
        process = stage.join(name, config_maps, **options)
        await eventually(lambda: process.informers[0].watch)
        process.informers[0].may_watch.clear()
        await eventually(lambda: is_offered_ranges(name))
        return process

    backing_off = await join_and_go_silent("backing-off", bookmarks=False)
    await join_and_go_silent("deaf")
    await eventually(lambda: is_offered_ranges("deaf"), equals=False)
    assert await is_offered_ranges("backing-off")
    backing_off.informers[0].may_watch.set()
    await stage.divided_among(steady, backing_off)


async def test_an_informer_in_backoff_relists_and_one_that_has_stopped_is_not_waited_for(
    stage, config_maps, pods
):
    await stage.fill(config_maps, 8)
    await stage.start({"configmaps": by("name"), "pods": by("name")}, **LIVE)
    first = stage.join("first", config_maps, pods)
    await stage.divided_among(first)
    for informer in first.informers:
        informer.may_watch.clear()
        await eventually(lambda each=informer: each.watch and not each.watch.ended)
        await informer.watch.close()
    second = stage.join("second", config_maps)

    async def losing():
        return (await stage.ring()).members["first"].acknowledged is False

    await eventually(losing)
    await eventually(lambda: first.informers[0].may_watch.set() or True)
    await stage.divided_among(first, second)
    await stage.check_fence(first, second)


async def test_without_leases_or_bookmarks_a_frozen_member_is_found_and_fenced(stage, fresh_type):
    await stage.fill(fresh_type, 9)
    rules = {f"{fresh_type.plural}.example.com": by("uid")}
    await stage.start(rules, leases=False, timeout="3s", **LIVE)
    frozen, *others = [stage.join(name, fresh_type, bookmarks=False) for name in "abc"]
    await stage.divided_among(frozen, *others)
    frozen.informers[0].may_watch.clear()
    await stage.divided_among(*others)
    assert {(await stage.touch(frozen, key)).status for key in frozen.keys} == {423}
    frozen.informers[0].may_watch.set()
    await stage.divided_among(frozen, *others)
    await stage.check_fence(frozen, *others)


async def test_ranges_that_stay_lose_no_event_and_no_write_in_a_handover(stage, config_maps):
    await stage.fill(config_maps, 12)
    await stage.start({"configmaps": by("name")}, replicas=2, **LIVE)
    first = stage.join("first", config_maps)
    await stage.divided_among(first)
    written = {key_of(item): [] for _, item in stage.items}

    async def keep_writing():
        while not done.is_set():
            for key, statuses in written.items():
                first.name = objects.unique("write")
                statuses.append((await stage.touch(first, key)).status)

    done = asyncio.Event()
    writing = asyncio.create_task(keep_writing())
    second = stage.join("second", config_maps)
    await stage.divided_among(first, second)
    done.set()
    await writing
    [informer] = first.informers
    for key in first.keys:
        assert set(written[key]) == {200}
        await eventually(lambda k=key: informer.told("MODIFIED").count(k), equals=len(written[key]))
    assert informer.lists == 1
    assert all(written[key][-1] == 423 for key in second.keys)


async def test_a_gainer_is_given_the_losers_last_writes_though_the_feed_trails(
    stage, config_maps, scripted
):
    stage.server, feeds_watch = scripted.url, {"own": True, "watch": True}
    await stage.fill(config_maps, 8)
    await stage.start({"configmaps": by("name")}, cache={"bookmarkInterval": "10m"}, **LIVE)
    loser, gainer = [stage.join(name, config_maps) for name in ("loser", "gainer")]
    await stage.divided_among(loser, gainer)
    # The feed gets ahead of what the gainer was sent, so only the writes are a reason to wait.
    [no_member] = stage.clients("")
    await (await no_member.inform(config_maps.path)).reach(await config_maps.create("unrelated"))

    async def being_given():
        return not (await stage.ring()).members["gainer"].acknowledged

    with scripted.hold("/configmaps$", **feeds_watch):
        scripted.cut("/configmaps$", **feeds_watch)
        for key in (moving := loser.keys):
            assert (await stage.touch(loser, key)).status == 200
        await loser.release()
        await eventually(being_given)
    await stage.divided_among(gainer)
    [informer] = gainer.informers
    assert {informer.store[key]["metadata"]["annotations"]["by"] for key in moving} == {"loser"}
    assert informer.told("MODIFIED") == []
