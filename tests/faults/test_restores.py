"""After an outage a feed is checked, since etcd may have been restored meanwhile.

`test_control_plane.py` restores a real etcd. Here a feed is given a history that the API server
does not have by rewriting events on their way, which takes no restart.
"""

import pytest

from proxy.sandbox.api import in_parallel
from tests.support import objects
from tests.support.client import name, version

MORE_THAN_A_PAGE = 510


@pytest.fixture
async def replica(start_replica, scripted):
    return await start_replica(server=scripted.url)


@pytest.fixture
async def large(direct):
    things = await objects.define(direct, "Restored", "example.com", "default")
    if not await things.items(limit=1):
        await in_parallel(things.create, (f"n{n}" for n in range(MORE_THAN_A_PAGE)))
    return things


def whole_pages(request):
    return request.own and int(request.query.get("limit", 0)) > 1


async def test_an_intact_large_feed_is_checked_without_a_list(
    scripted, replica, proxied, large, metric
):
    await large.create("deleted")
    watch = await (await proxied.inform(large.everywhere)).synced()
    await large.touch("n0")
    await large.delete("deleted")
    await watch.count(MORE_THAN_A_PAGE + 3)
    scripted.requests.clear()
    assert scripted.cut(large.plural, own=True, watch=True) == 1
    await watch.reach(await large.touch("n1"))
    assert watch.summary[MORE_THAN_A_PAGE + 3 :] == [("MODIFIED", "n1")]
    assert scripted.count(large.plural, query={"resourceVersionMatch": "Exact", "limit": 1}) == 1
    assert scripted.count(large.plural, when=whole_pages) == 0
    assert await metric(replica, "feed_loads_total") == 1


def write_undone(event):
    """The feed's newest object is not the API server's."""
    is_newest = (event["type"], name(event["object"])) == ("MODIFIED", "n0")
    return objects.merged(event, {"object": {"metadata": {"uid": "other"}}} if is_newest else {})


def update_missed(event):
    """The API server has a later write, at an RV that the feed has passed."""
    return None if (event["type"], name(event["object"])) == ("MODIFIED", "n1") else event


def deletion_undone(event):
    """The feed saw a deletion that the API server's history does not hold."""
    if name(event["object"]) != "brief" or event["type"] == "DELETED":
        return event
    return objects.merged(event, {"type": "DELETED", "object": {"metadata": {"name": "n2"}}})


@pytest.mark.parametrize("other_history", [write_undone, update_missed, deletion_undone])
async def test_a_large_feed_that_differs_after_an_outage_is_loaded_again(
    other_history, scripted, proxied, large
):
    def rewrite(event):
        return event if event["type"] == "BOOKMARK" else other_history(event)

    with scripted.edit(rewrite, large.plural, own=True, watch=True):
        watch = await (await proxied.inform(large.everywhere)).synced()
    await large.touch("n0")
    if other_history is update_missed:
        await large.touch("n1")
    await large.create("brief")
    await large.delete("brief")
    await watch.until(lambda: ("DELETED", "brief") in watch.summary)
    scripted.cut(large.plural, own=True, watch=True)
    assert (await watch.end()).error["code"] == 410
    relisted = await proxied.ask(large.everywhere, resourceVersion=0)
    assert (relisted.route, relisted.items) == ("cache", await large.items())


async def test_a_load_that_spans_an_outage_is_checked_whole(scripted, proxied, large):
    def from_before_the_restore(page):
        page["items"][0]["metadata"]["resourceVersion"] = "1"
        return page

    scripted.edit(from_before_the_restore, large.plural, when=whole_pages, times=1)
    scripted.answer(503, large.plural, own=True, query={"continue": True}, times=1)
    reply = await proxied.ask(large.everywhere, resourceVersion=0)
    assert (reply.route, reply.items) == ("cache", await large.items())


async def test_one_reply_that_trails_the_watch_is_not_taken_for_a_restore(
    scripted, replica, proxied, fresh_type, metric
):
    watch = await (await proxied.inform(fresh_type.path)).synced()
    await watch.reach(written := await fresh_type.create("a"))

    def as_kine_may(page):
        return objects.merged(page, {"metadata": {"resourceVersion": str(version(written) - 1)}})

    rule = scripted.edit(as_kine_may, fresh_type.plural + "$", own=True, watch=False, times=1)
    assert ((await proxied.ask(fresh_type.path)).names, rule.hits) == (["a"], 1)
    await watch.reach(await fresh_type.touch("a"))
    assert (watch.error, await metric(replica, "feed_loads_total")) == (None, 1)
