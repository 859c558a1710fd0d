import asyncio
import json
import re
import ssl

import pytest

from proxy.kube.media import JSON
from tests.support.client import STREAMING_LIST, ends_initial_events, metadata_only, version
from tests.support.objects import unique


@pytest.fixture
async def needs_streaming_lists(direct):
    async with await direct.open("/api/v1/namespaces", watch=1, **STREAMING_LIST) as reply:
        if reply.status == 422:
            pytest.skip("the API server has no streaming lists to compare with, or its etcd is old")


def legacy(things):
    return things.path.replace(things.root, f"{things.root}/watch")


async def test_events_after_a_version(things, both):
    start = await things.create("before")
    pair = await both.watches(things.path, watch=1, resourceVersion=version(start))
    await things.create("a")
    await things.touch("before")
    await things.delete("a")
    terminating = [("MODIFIED", "a")] if things.plural == "pods" else []
    rest = [("MODIFIED", "before"), *terminating, ("DELETED", "a")]
    await pair.agree_on(("ADDED", "a"), *rest)
    resumed = await both.watches(things.path, watch=1, resourceVersion=pair.ours.versions[0])
    await resumed.agree_on(*rest)
    assert resumed.ours.events == resumed.ours.changes, "bookmarks are opt-in"


async def test_a_watch_without_a_version_starts_with_a_snapshot(things, both):
    await things.create("b")
    last = await things.create("a")
    for client in (both.direct, both.proxied):
        await client.ask(things.path, resourceVersion=version(last))
    # After a write to another type, the API server's cache of this one is behind etcd.
    await both.direct.create_namespace(unique("another-type"))
    pairs = [await both.watches(things.path, watch=1, resourceVersion=rv) for rv in ("", "0")]
    for pair in pairs:
        await pair.theirs.count(2)
    await things.touch("b")
    for pair in pairs:
        await pair.ours.count(3)
        assert pair.ours.summary == [("ADDED", "a"), ("ADDED", "b"), ("MODIFIED", "b")]
        await pair.theirs.count(3)
        assert sorted(pair.ours.changes, key=str) == sorted(pair.theirs.changes, key=str)


async def test_entering_and_leaving_a_selector(things, both):
    start = version(await things.create("a", {"in": "no"}))
    pair = await both.watches(things.path, watch=1, resourceVersion=start, labelSelector="in=yes")
    await things.label("a", **{"in": "yes"})
    # A label that looks like the field which the proxy must rewrite.
    inside = await things.label("a", resourceVersion=str(int(await both.direct.revision()) + 1))
    left = await things.label("a", **{"in": "no"})
    await things.touch("a")
    await things.create("b", {"in": "yes"})
    await pair.agree_on(("ADDED", "a"), ("MODIFIED", "a"), ("DELETED", "a"), ("ADDED", "b"))
    gone = pair.ours.changes[2]["object"]
    assert (version(gone), gone["metadata"]["labels"]) == (
        version(left),
        inside["metadata"]["labels"],
    )


async def test_a_streaming_list_ends_with_its_bookmark_on_any_etcd(things, proxied):
    await things.create("b")
    last = version(await things.create("a"))
    for options in (
        STREAMING_LIST,
        STREAMING_LIST | {"resourceVersion": last},
        {"allowWatchBookmarks": 1},
    ):
        watch = await (await proxied.watch(things.path, **options)).synced()
        assert (watch.route, watch.summary) == ("cache", [("ADDED", "a"), ("ADDED", "b")])
        assert ends_initial_events(watch.events[2])
        assert version(watch.events[2]["object"]) >= last
        for key in ("kind", "apiVersion"):
            assert watch.events[2]["object"][key] == watch.events[0]["object"][key]


@pytest.mark.usefixtures("needs_streaming_lists")
async def test_initial_events_on_request(things, both):
    first = version(await things.create("a"))
    without = STREAMING_LIST | {"sendInitialEvents": "false"}
    streams = [
        await both.watches(things.path, watch=1, **options)
        for options in (
            STREAMING_LIST,
            STREAMING_LIST | {"resourceVersion": first},
            {"allowWatchBookmarks": 1},
        )
    ]
    silent = [
        await both.watches(things.path, watch=1, resourceVersion=rv, **without)
        for rv in ("", 0, first)
    ]
    unmarked = await both.watches(
        things.path, watch=1, **STREAMING_LIST | {"allowWatchBookmarks": 0}
    )
    await things.create("b")
    for pair in (*streams, unmarked):
        await pair.agree_on(("ADDED", "a"), ("ADDED", "b"))
        for watch in (pair.ours, pair.theirs):
            assert ends_initial_events(watch.events[1]) is (pair is not unmarked)
    for pair in silent:
        await pair.agree_on(("ADDED", "b"))


@pytest.mark.usefixtures("needs_streaming_lists")
async def test_forbidden_combinations_are_refused_in_the_same_words(things, both):
    for parameters in [
        {"sendInitialEvents": "true"},
        {"sendInitialEvents": "false", "resourceVersionMatch": "Exact"},
        {"resourceVersionMatch": "NotOlderThan"},
        STREAMING_LIST | {"continue": "x"},
    ]:
        ours, theirs = await both.refusal(things.path, 422, accept=JSON, watch=1, **parameters)
        assert ours.body == theirs.body
    await both.refusal(legacy(things), 422, **STREAMING_LIST)


async def test_a_malformed_version_gets_the_api_servers_own_answer(things, both):
    for malformed in ("abc", 2**64):
        theirs = await both.direct.ask(things.path, watch=1, resourceVersion=malformed)
        await both.refusal(things.path, theirs.status, watch=1, resourceVersion=malformed)


async def test_versions_of_19_digits_are_served_from_one_feed(fresh_type, proxied, replica, metric):
    start = version(await fresh_type.create("a"))
    assert len(str(start)) == 19
    filters = [{}, {"paused": "exclude"}, {"onChange": ".metadata.labels"}]
    filters += [{"shard": "0-of-1", "shardBy": "owner"}]
    watches = [await proxied.follow(fresh_type.path, start, **each) for each in filters]
    written = version(await fresh_type.label("a", colour="red"))
    for watch in watches:
        await watch.count(1)
        assert (watch.route, watch.versions) == ("cache", [written])
    assert (
        await metric(replica, "feed_loads_total", resource=f"{fresh_type.plural}.example.com") == 1
    )


async def test_a_version_older_than_any_history_is_410_inside_the_stream(fresh_type, both):
    pair = await both.watches(fresh_type.path, watch=1, resourceVersion=1)
    for watch in (pair.ours, pair.theirs):
        await watch.end()
        assert [event["type"] for event in watch.events] == ["ERROR"]
        assert (watch.error["code"], watch.error["reason"]) == (410, "Expired")
        assert re.fullmatch(r"too old resource version: 1 \(\d{19}\)", watch.error["message"])


async def test_a_future_version_suppresses_all_up_to_it(things, both):
    future = version(await things.create("a")) + 8
    pair = await both.watches(things.path, watch=1, resourceVersion=future, allowWatchBookmarks=1)
    written = [version(await things.touch("a")) for _ in range(12)]
    later = [rv for rv in written if rv > future]
    await pair.agree_on(*[("MODIFIED", "a")] * len(later))
    assert pair.ours.versions == later
    assert min(version(event["object"]) for event in pair.ours.events) >= future


@pytest.mark.usefixtures("needs_streaming_lists")
async def test_a_streaming_list_at_a_future_version_is_504_inside_the_stream(pods, both):
    options = STREAMING_LIST | {"resourceVersion": int(await both.direct.revision()) + 10**6}
    clients = (both.proxied, both.direct)
    for watch in await asyncio.gather(*(each.watch(pods.path, **options) for each in clients)):
        await watch.end()
        assert (watch.error["code"], watch.error["reason"]) == (504, "Timeout")
        assert watch.error["details"]["causes"][0]["reason"] == "ResourceVersionTooLarge"


async def test_a_timeout_is_a_clean_end_after_a_bookmark(pods, both):
    start = version(await pods.create("a"))
    options = {"resourceVersion": start, "allowWatchBookmarks": 1, "labelSelector": "none"}
    pair = await both.watches(pods.path, watch=1, timeoutSeconds=4, timeout="1s", **options)
    hidden = version(await pods.touch("a"))
    for watch in (pair.ours, pair.theirs):
        await watch.end()
        assert not (watch.cut_off or watch.changes or watch.error)
        assert watch.rv >= hidden


async def test_anything_but_zero_and_false_is_true(things, both):
    start = version(await things.create("a"))
    await things.touch("a")
    for query in ("watch", "watch=", "watch=no", "watch=True&watch=false"):
        pair = await both.watches(f"{things.path}?{query}&resourceVersion={start}")
        await pair.agree_on(("MODIFIED", "a"))


async def test_legacy_paths_always_watch(things, both):
    start = version(await things.create("a"))
    whole = await both.watches(legacy(things), resourceVersion=start, watch="false")
    one = await both.watches(f"{legacy(things)}/b", resourceVersion=start)
    await things.touch("a")
    await things.create("b")
    await whole.agree_on(("MODIFIED", "a"), ("ADDED", "b"))
    await one.agree_on(("ADDED", "b"))
    await both.refusal(f"{legacy(things)}/b", 400, fieldSelector="metadata.name=a")


async def test_watch_on_an_objects_url_is_a_plain_get(things, both):
    await things.create("a")
    ours, theirs = [
        await each.ask(f"{things.path}/a", watch=1) for each in (both.proxied, both.direct)
    ]
    assert (ours.route, ours.body) == ("forward", theirs.body)


async def test_metadata_only_watches_have_real_metadata_objects(things, both):
    encodings = JSON if things.plural == "widgets" else both.proxied.accept
    accept = metadata_only(encodings, "PartialObjectMetadata")
    start = version(await things.create("a"))
    options = {"resourceVersion": start, "allowWatchBookmarks": 1, "labelSelector": "!gone"}
    pair = await both.watches(things.path, accept=accept, watch=1, **options)
    await things.touch("a")
    await things.label("a", gone="yes")
    await pair.agree_on(("MODIFIED", "a"), ("DELETED", "a"))
    await pair.ours.until(lambda: pair.ours.events[-1]["type"] == "BOOKMARK")
    assert {event["object"]["kind"] for event in pair.ours.events} == {"PartialObjectMetadata"}


async def test_http_1_0_gets_a_stream_without_chunks(cluster, replica, pods):
    await pods.create("a")
    tls = ssl.create_default_context(cafile=cluster.ca_file)
    reader, writer = await asyncio.open_connection("127.0.0.1", replica.port, ssl=tls)
    request = f"GET {pods.path}?watch=1&timeoutSeconds=1 HTTP/1.0\r\n"
    writer.write(f"{request}Authorization: Bearer {cluster.tokens['admin']}\r\n\r\n".encode())
    head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    writer.close()
    assert b"Shardwatch-Route: cache" in head
    assert json.loads(body)["type"] == "ADDED"
