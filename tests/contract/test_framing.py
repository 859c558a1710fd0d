"""What surrounds the objects: HTTP chunks, gzip, and the end of a list."""

import asyncio
import gzip
import json

import pytest

from hashring import hash_name, shard_index
from proxy.kube.media import JSON
from proxy.sandbox.api import in_parallel
from tests.support import protobuf
from tests.support.client import STREAMING_LIST, ends_initial_events, metadata_only, name, version
from tests.support.waiting import PATIENCE

WHOLE = {"shard": "0-of-1"}
AS_ADMIN = {"Impersonate-User": "admin", "Impersonate-Group": "system:masters"}
ROUTES = {"cache": ({}, WHOLE), "relay": (AS_ADMIN, WHOLE), "forward": (AS_ADMIN, {})}
JAPANESE = "設定の値"


async def open_watch(client, path, route, headers=None, **parameters):
    as_whom, own = ROUTES[route]
    headers = {"Accept": client.accept} | as_whom | (headers or {})
    reply = await client.session.get(
        client.url + path,
        params={"watch": 1} | parameters | own,
        headers=headers,
        auto_decompress=False,
    )
    assert reply.headers["Shardwatch-Route"].startswith(route)
    return reply


async def chunks_until(reply, is_last):
    """Return each chunk's bytes and events. A chunk that cannot be read alone raises."""
    chunks, data = [], b""
    async with asyncio.timeout(PATIENCE):
        async for part, ends_chunk in reply.content.iter_chunks():
            data += part
            if ends_chunk and data:
                plain = gzip.decompress(data) if "Content-Encoding" in reply.headers else data
                chunks.append((data, events := whole_events(plain, reply.content_type)))
                if any(map(is_last, events)):
                    return chunks
                data = b""
    raise AssertionError("the watch ended")


def whole_events(data, content_type):
    if content_type == JSON:
        assert data.endswith(b"\n")
        return [*map(json.loads, data.splitlines())]
    events = []
    while data:
        end = 4 + int.from_bytes(data[:4])
        assert end <= len(data)
        events.append(protobuf.read_event(data[4:end]))
        data = data[end:]
    return events


def changes(chunks):
    return [event for _, events in chunks for event in events if event["type"] != "BOOKMARK"]


def is_named_last(event):
    return event["type"] == "ADDED" and name(event["object"]) == "last"


@pytest.mark.parametrize("route", ROUTES)
async def test_each_chunk_holds_whole_events(route, proxied, config_maps):
    sizes = {"a": 10, "b": 2000, "c": 30_000, "d": 100, "e": 100, "f": 100, "g": 1500}
    for each, size in sizes.items():
        written = await config_maps.create(each, data={"text": JAPANESE * size})
    await proxied.ask(config_maps.path, resourceVersion=version(written))
    async with await open_watch(proxied, config_maps.path, route) as reply:
        await config_maps.create("last", data={"text": JAPANESE * 20_000})
        chunks = await chunks_until(reply, is_named_last)
    assert sorted(name(event["object"]) for event in changes(chunks)) == [*sizes, "last"]


@pytest.mark.parametrize("route", ["cache", "relay"])
async def test_a_streaming_list_is_gzipped(route, proxied, config_maps, needs_new_etcd):
    for number in range(10):
        await config_maps.create(str(number), data={"text": JAPANESE * 10_000})
    replies = [
        await open_watch(proxied, config_maps.path, route, headers, **STREAMING_LIST)
        for headers in ({"Accept-Encoding": "deflate, gzip"}, {})
    ]
    assert [each.headers.get("Content-Encoding") for each in replies] == ["gzip", None]
    zipped, plain = [await chunks_until(each, ends_initial_events) for each in replies]
    assert sorted(changes(zipped), key=str) == sorted(changes(plain), key=str)
    assert sum(len(data) for data, _ in zipped) < sum(len(data) for data, _ in plain) / 10
    await config_maps.create("last")
    zipped, plain = [await chunks_until(each, is_named_last) for each in replies]
    assert changes(zipped) == changes(plain)


@pytest.mark.parametrize(
    ("coding", "parameters"),
    [
        ("gzip", {"allowWatchBookmarks": "true"}),
        ("gzip", STREAMING_LIST | {"allowWatchBookmarks": "false"}),
        ("gzip", STREAMING_LIST | {"sendInitialEvents": "false"}),
        ("identity", STREAMING_LIST),
    ],
)
async def test_no_other_watch_is_gzipped(proxied, config_maps, coding, parameters):
    headers = {"Accept-Encoding": coding}
    async with await open_watch(proxied, config_maps.path, "cache", headers, **parameters) as reply:
        assert "Content-Encoding" not in reply.headers


@pytest.mark.parametrize("route", ["cache", "relay"])
async def test_the_last_page_has_continue_only_where_the_api_server_has_it(
    route, things, direct, proxied
):
    await things.create("a")
    await things.create("b")
    as_whom, own = ROUTES[route]
    for accept in (JSON, metadata_only(JSON, "PartialObjectMetadataList")):
        ours = await proxied.ask(things.path, accept=accept, headers=as_whom, limit=5, **own)
        theirs = await direct.ask(things.path, accept=accept, limit=5)
        assert ours.body["metadata"].get("continue") == theirs.body["metadata"].get("continue")


async def test_relayed_pages_are_full_and_continue_from_the_middle_of_an_upstream_page(
    proxied, config_maps
):
    await in_parallel(lambda number: config_maps.create(f"n{number:02}"), range(40))
    shard = {"shard": "0-of-2", "shardBy": "name"}
    expected = [each for each in await config_maps.names() if shard_index(hash_name(each), 2) == 0]
    in_namespace = {"fieldSelector": f"metadata.namespace={config_maps.namespace}"}
    for path, selector in ((config_maps.path, {}), (config_maps.everywhere, in_namespace)):
        for limit in (2, 3, 7):
            pages, token = [], {}
            while token != {"continue": ""}:
                options = shard | selector | token
                page = await proxied.ask(path, headers=AS_ADMIN, limit=limit, **options)
                assert (page.route, "remainingItemCount" in page.body["metadata"]) == (
                    "relay",
                    False,
                )
                pages.append(page.names)
                token = {"continue": page.body["metadata"].get("continue", "")}
            assert [each for page in pages for each in page] == expected
            assert {*map(len, pages[:-1])} == {limit}
