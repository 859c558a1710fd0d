"""A view is edited under its clients: by a restart, by a rollout, and by a reload."""

import asyncio

import pytest

from tests.sharding.candidates import Candidate
from tests.sharding.edits import outcome, rewrite, selecting
from tests.support import objects
from tests.support.client import STREAMING_LIST, TABLE
from tests.support.commands import log_lines
from tests.support.waiting import eventually

OWN_LEASE = "/leases(/shardwatch-view-|$)"


NARROW = {"v": selecting("colour=blue"), "same": selecting("colour")}
WIDE = NARROW | {"v": selecting("colour")}


@pytest.fixture
def through(connect):
    return lambda replica, view="v", **options: connect(replica, prefix=f"/views/{view}", **options)


async def test_after_a_restart_only_the_edited_view_is_listed_again(
    start_replica, through, coloured, direct
):
    secrets = objects.secrets_in(direct, coloured.namespace)
    old = await start_replica(views=NARROW)
    before = await through(old).ask(coloured.path)
    assert before.names == ["blue"]
    await coloured.create("navy", {"colour": "blue"})
    first_page = (await through(old).ask(coloured.path, limit=1)).body["metadata"]
    await coloured.delete("navy")
    old.process.kill()

    new = await start_replica(views=WIDE)
    assert await outcome(through(new, "same"), coloured, before.rv) is None
    for collection in (coloured, secrets):
        assert await outcome(through(new), collection, before.rv) == 410
        # An informer's first list, and its relist, accept an answer from a cache that is behind.
        for rv in (0, before.rv):
            after = await through(new).ask(collection.path, resourceVersion=rv)
            assert await outcome(through(new), collection, after.rv) is None
        assert await outcome(through(new), collection, before.rv) == 410
    for since in ({"resourceVersion": 0}, {"resourceVersion": before.rv, **STREAMING_LIST}):
        assert (await (await through(new).watch(coloured.path, **since)).count(2)).summary == [
            ("ADDED", "blue"),
            ("ADDED", "red"),
        ]
    next_page = {"limit": 1, "continue": first_page["continue"]}
    assert (await through(new).ask(coloured.path, **next_page)).status == 410
    relisted = await through(new).ask(coloured.path, resourceVersion=0)
    assert (relisted.names, relisted.route) == (["blue", "red"], "cache")

    another = await start_replica(views=WIDE)
    assert await outcome(through(another), coloured, relisted.rv) is None
    assert await outcome(through(another), coloured, before.rv) == 410


async def test_noticing_edits_changes_nothing_else_about_a_read(replica, through, coloured, direct):
    blue = through(replica, "blue")
    leases = objects.leases(direct, coloured.namespace)
    assert (await blue.ask(leases.path, accept=TABLE)).route == "forward"
    table = await blue.watch(coloured.path, accept=TABLE)
    await coloured.touch("red")
    await coloured.delete("blue")
    await table.until(lambda: len(table.events) == 2)
    assert [event["type"] for event in table.events] == ["ADDED", "DELETED"]


async def test_while_replicas_disagree_no_watch_crosses_from_one_to_the_other(
    start_replica, through, coloured
):
    old, new = [through(await start_replica(views=views)) for views in (NARROW, WIDE)]
    open_on_old = await (await old.inform(coloured.path)).synced()
    assert await outcome(new, coloured, open_on_old.rv) == 410

    open_on_new = await (await new.inform(coloured.path)).synced()
    assert (await open_on_old.end()).error["code"] == 410
    assert await outcome(new, coloured, open_on_old.rv) == 410
    assert await outcome(old, coloured, open_on_new.rv) == 410

    listed_on_old = await old.ask(coloured.path)
    assert (await open_on_new.end()).error["code"] == 410
    assert await outcome(new, coloured, listed_on_old.rv) == 410
    assert await outcome(old, coloured, listed_on_old.rv) is None


async def test_a_replica_that_missed_a_change_makes_up_for_it(
    start_replica, scripted, through, coloured
):
    old = through(await start_replica(server=scripted.url, views=NARROW))
    new = through(await start_replica(views=WIDE))
    open_on_old = await (await old.inform(coloured.path)).synced()
    with scripted.answer(500, OWN_LEASE):
        assert scripted.cut(OWN_LEASE, watch=True)
        await new.ask(coloured.path)
        await open_on_old.reach(await coloured.touch("blue"))
        crossed = await new.follow(coloured.path, open_on_old.rv)
        await crossed.reach(await coloured.touch("blue"))
    assert (await crossed.end()).error["code"] == 410


async def test_trouble_with_its_own_lease_is_never_the_clients_answer(
    start_replica, scripted, through, coloured, metric
):
    with scripted.answer(500, OWN_LEASE):
        replica = await start_replica(server=scripted.url, views={"v": NARROW["v"]})
        listed, resumed = await asyncio.gather(
            through(replica).ask(coloured.path),
            through(replica).ask(coloured.path, watch=1, resourceVersion=1),
        )
        assert (listed.status, resumed.status) == (503, 429)

    with scripted.answer(403, OWN_LEASE):
        await eventually(lambda: metric(replica, "view_unrecorded", view="v"), equals=1)
        listed = await through(replica).ask(coloured.path)
        watch = await through(replica).follow(coloured.path, listed.rv)
    await eventually(lambda: metric(replica, "view_unrecorded", view="v"), equals=0)
    warnings = [line for line in log_lines(replica) if line["level"] == "warning"]
    assert [line["view"] for line in warnings if "--namespace" in line["message"]] == ["v"]

    with scripted.answer(429, OWN_LEASE) as refusal:
        scripted.cut(OWN_LEASE, watch=True)
        await eventually(lambda: refusal.hits)
        assert await outcome(through(replica), coloured, listed.rv) is None
    await watch.reach(await coloured.touch("blue"))
    assert not watch.error


async def test_a_proxy_that_may_not_write_serves_an_edited_view_as_before(
    start_replica, scripted, through, coloured
):
    before = await through(await start_replica(views=NARROW)).ask(coloured.path)
    scripted.answer(403, OWN_LEASE, method="PUT")
    new = through(await start_replica(server=scripted.url, views=WIDE))
    after = await new.ask(coloured.path)
    assert (before.names, after.names) == (["blue"], ["blue", "red"])
    assert await outcome(new, coloured, after.rv) is None


async def test_the_old_leaders_stop_before_objects_are_divided_anew(
    start_replica, through, coloured, leases
):
    def divided_by(key):
        rules = {"configmaps": {"shardBy": key}}
        return {"v": {"leases": [f"{leases.namespace}/leader"], "resources": rules}}

    replicas = [await start_replica(views=divided_by(key)) for key in ("uid", "name")]
    old, new = (through(replica, "v/shards/0-of-1") for replica in replicas)
    old_leader, new_leader = Candidate(old, leases, seconds=4), Candidate(new, leases)
    informer = await (await old.inform(coloured.path)).synced()
    assert await old_leader.leads()

    listing = asyncio.create_task(new.ask(coloured.path))
    while not listing.done():
        assert await old_leader.leads()
        assert "another definition of the view" in (await new_leader.claim()).message
        await asyncio.wait([listing], timeout=0.2)
    assert (listing.result().status, informer.ended) == (503, False)
    assert (await new.ask(f"{coloured.path}/red", method="DELETE")).status == 409

    async def relisted():
        return (await new.ask(coloured.path)).status == 200

    relisting = asyncio.create_task(eventually(relisted))
    await eventually(new_leader.leads)
    assert relisting.done(), "a standby's informers relist before it is elected"
    assert informer.error["code"] == 410
    assert not await old_leader.leads()


async def test_a_reload_applies_an_edit_and_survives_a_mistake(
    start_replica, through, coloured, metric
):
    replica = await start_replica(views=NARROW | {"removed": selecting("colour")})
    edited, same, removed = [
        await (await through(replica, view).inform(coloured.path)).synced()
        for view in ("v", "same", "removed")
    ]
    rewrite(replica, views={"v": {"resource": {}}})
    await eventually(lambda: metric(replica, "config_reloads_total", result="failed"), equals=1)
    assert await metric(replica, "config_last_reload_successful") == 0
    assert any("did you mean 'resources'" in line.get("error", "") for line in log_lines(replica))
    assert (await through(replica).ask(coloured.path)).names == ["blue"]

    rewrite(replica, views=WIDE | {"added": selecting("colour=red")}, limits={"selectorTerms": 1})
    assert [(await each.end()).error["code"] for each in (edited, removed)] == [410, 410]
    assert await metric(replica, "config_last_reload_successful") == 1
    assert (await through(replica).ask(coloured.path)).names == ["blue", "red"]
    assert await outcome(through(replica), coloured, edited.rv) == 410
    assert (await through(replica, "added").ask(coloured.path)).names == ["red"]
    for path, status in [("/blue", 503), ("", 503), ("?watch=1", 429)]:
        refusal = await through(replica, "removed").ask(coloured.path + path)
        assert (refusal.status, refusal.headers["Retry-After"]) == (status, "1")
        assert "'removed'" in refusal.message
    assert (await through(replica).ask(coloured.path, labelSelector="a,b")).status == 400
    await same.reach(await coloured.touch("red"))
    assert not same.error


async def test_a_reload_applies_the_limit_on_watches(start_replica, connect, coloured, metric):
    client = connect(replica := await start_replica())
    await (await client.inform(coloured.path)).synced()
    rewrite(replica, limits={"watchers": 1})
    await eventually(lambda: metric(replica, "config_reloads_total", result="applied"), equals=1)
    refused = await client.ask(coloured.path, watch=1, timeoutSeconds=1)
    assert (refused.status, "limits.watchers" in refused.message) == (429, True)


async def test_an_edit_of_the_pause_rules_makes_informers_that_use_them_list_again(
    start_replica, connect, coloured
):
    replica = await start_replica()
    by_query = connect(replica)
    by_url = connect(replica, prefix="/filter/resources=configmaps&paused=exclude/-")
    informers = [
        await (await by_query.inform(coloured.path, paused="exclude")).synced(),
        await (await by_url.inform(coloured.path)).synced(),
    ]
    unaffected = await (await by_query.inform(coloured.path)).synced()
    rewrite(replica, pauseRules=[{"label": "colour=red"}])
    assert [(await each.end()).error["code"] for each in informers] == [410, 410]
    assert await outcome(by_url, coloured, informers[1].rv) == 410
    # A program may list everything, and then watch with the filter.
    assert await outcome(by_url, coloured, (await by_query.ask(coloured.path)).rv) is None
    assert (await by_url.ask(coloured.path, resourceVersion=0)).names == ["blue"]
    await unaffected.reach(await coloured.touch("red"))
    assert not unaffected.error
