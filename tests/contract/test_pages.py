"""A continue token gives the same snapshot on each replica and at the API server."""

import asyncio
import base64
import itertools
import random
from functools import partial

import orjson
import pytest

from hashring import hash_name
from proxy.kube.media import JSON, PROTOBUF
from proxy.sandbox.api import in_parallel
from tests.support.client import name, version

HALF = {"shard": "0-of-2", "shardBy": "name"}
AS_MASTER = {"Impersonate-User": "a", "Impersonate-Group": "system:masters"}
NAMES = [f"thing-{number:02}" for number in range(14)]


@pytest.fixture
def mode():
    return "json"


@pytest.fixture
async def replicas(shared_replicas, connect):
    return [connect(each) for each in shared_replicas.values()]


def token_of(reply):
    return reply.body["metadata"].get("continue", "")


def paging_of(reply):
    """The API server writes a token's key with or without a slash before it."""
    token = base64.urlsafe_b64decode(token_of(reply) + "==").replace(b':"/', b':"')
    return token, reply.body["metadata"].get("remainingItemCount")


def not_older_than(rv):
    """A cache that has reached this RV answers. For a consistent LIST that is not certain, since
    any write to another type, even the API server's own, puts the cluster ahead of a quiet feed."""
    return {"resourceVersion": rv, "resourceVersionMatch": "NotOlderThan"}


async def read_pages(servers, path, *, start=(), **options):
    """Take each page from the next server in turn. `start` is for the first page only."""
    pages = []
    for server in itertools.cycle(servers):
        token = {"continue": token_of(pages[-1])} if pages else dict(start)
        pages.append(await server.ask(path, **token, **options))
        if not token_of(pages[-1]):
            return pages
    raise AssertionError


async def caught_up(replicas, path, rv, **options):
    for each in replicas:
        assert (await each.ask(path, resourceVersion=rv, **options)).route == "cache"


@pytest.mark.parametrize("mode", ["json", "protobuf"])
async def test_each_page_is_the_api_servers_with_its_token_and_count(things, direct, proxied):
    for number, each in enumerate(NAMES[:7]):
        rv = version(await things.create(each, {"odd": str(number % 2)}))
    await caught_up([proxied], things.path, rv)
    for options in ({}, {"labelSelector": "odd=0"}):
        start = not_older_than(rv)
        pages = await read_pages([proxied], things.path, start=start, limit=3, **options)
        assert {page.route for page in pages} == {"cache"}
        exact = {"resourceVersion": pages[0].rv, "resourceVersionMatch": "Exact"}
        assert len(pages) == (2 if options else 3)
        for ours, before in zip(pages, [None, *pages], strict=False):
            start = {"continue": token_of(before)} if before else exact
            theirs = await direct.ask(things.path, limit=3, **start, **options)
            assert (ours.rv, ours.items) == (theirs.rv, theirs.items)
            assert paging_of(ours) == paging_of(theirs)


async def test_pages_from_any_server_are_one_snapshot_under_writes(direct, replicas, config_maps):
    mark = {"test": config_maps.namespace}
    await direct.create_namespace(longer := f"{config_maps.namespace}-b")
    places = [config_maps, config_maps.within(longer)]
    for place in places:
        await in_parallel(lambda each, place=place: place.create(each, mark), NAMES)
    for each in replicas:
        await each.ask(config_maps.path, resourceVersion=0)
    stop = asyncio.Event()

    async def write():
        chance, absent = random.Random(0), set()
        while not stop.is_set():
            place, each = key = chance.choice(places), chance.choice(NAMES)
            if key in absent:
                absent.remove(key)
                await place.create(each, mark)
            elif chance.random() < 0.3:
                absent.add(key)
                await place.delete(each)
            else:
                await place.touch(each)

    writing = asyncio.create_task(write())
    routes, overtaken = [], 0
    labelled = {"labelSelector": f"test={config_maps.namespace}"}
    for path, options in ((config_maps.path, {}), (config_maps.everywhere, labelled)):
        turns = [(each, {}) for each in itertools.permutations([*replicas, direct])]
        for servers, filters in [*turns, (replicas, HALF), (replicas[::-1], HALF)]:
            pages = await read_pages(servers, path, limit=2, **options, **filters)
            [rv] = {page.rv for page in pages}
            whole = await direct.ask(
                path, resourceVersion=rv, resourceVersionMatch="Exact", **options
            )
            expected = [i for i in whole.items if not filters or hash_name(name(i)) < 2**63]
            assert [item for page in pages for item in page.items] == expected
            routes += [page.route for page in pages[1:] if page.route]
            overtaken += (await direct.ask(path, **options)).items != whole.items
    stop.set()
    await writing
    assert overtaken and routes.count("cache") > len(routes) / 2


async def test_a_snapshot_from_before_the_history_is_read_upstream(direct, proxied, fresh_type):
    await in_parallel(fresh_type.create, NAMES)
    token = {"continue": token_of(await direct.ask(fresh_type.path, limit=4))}
    await fresh_type.delete(NAMES[-1])
    mine = [each for each in NAMES[4:] if hash_name(each) < 2**63]
    for _ in ("with no feed", "with a feed that started later"):
        whole = await proxied.ask(fresh_type.path, **token)
        half = await proxied.ask(fresh_type.path, **token, **HALF)
        assert (whole.route, whole.reason, whole.names) == ("forward", "continue", NAMES[4:])
        assert (half.route, half.names) == ("relay", mine)
        await caught_up([proxied], fresh_type.path, await direct.revision())


async def test_a_namespace_chosen_by_a_field_is_paged_whole(config_maps, direct, proxied):
    """The API server's own first token for this is wrong, and would end the list early."""
    rv = max(map(version, await in_parallel(config_maps.create, NAMES)))
    await caught_up([proxied], config_maps.path, rv)
    here = {"fieldSelector": f"metadata.namespace={config_maps.namespace}", "limit": 5}
    for options, route in (
        ({"start": not_older_than(rv)}, "cache"),
        ({"headers": AS_MASTER}, "relay"),
        ({"headers": AS_MASTER, "shard": "0-of-1"}, "relay"),
    ):
        for servers in ([proxied], [proxied, direct]):
            pages = await read_pages(servers, config_maps.everywhere, **here, **options)
            assert [each for page in pages for each in page.names] == NAMES
            assert pages[0].route == route
    await direct.create_namespace(f"{config_maps.namespace}-b")
    ahead_of_the_feed = await read_pages([proxied], config_maps.everywhere, **here)
    assert [each for page in ahead_of_the_feed for each in page.names] == NAMES


async def test_an_unusual_token_gets_the_api_servers_answer(config_maps, direct, proxied):
    rv = max(map(version, await in_parallel(config_maps.create, NAMES[:3])))
    await caught_up([proxied], config_maps.path, rv)
    usual = {"v": "meta.k8s.io/v1", "rv": rv, "start": "thing-00\0"}
    changes = [{"v": "v2"}, {"rv": 0}, {"rv": -1}, {"rv": "1"}, {"rv": True}, {"start": ""}]
    changes += [{"start": each} for each in ("thing-01", "../default/a\0", "//a\0", "a//b\0", 7)]
    for document in (usual, *(usual | each for each in changes), [], None):
        token = {"continue": base64.urlsafe_b64encode(orjson.dumps(document)).rstrip(b"=").decode()}
        ours, theirs = [await each.ask(config_maps.path, **token) for each in (proxied, direct)]
        assert ours.route == ("cache" if document is usual else "forward"), document
        assert (ours.status, ours.body.get("items")) == (theirs.status, theirs.body.get("items"))


async def test_a_client_that_takes_only_protobuf_gets_one_answer_cold_and_warm(
    start_replica, connect, direct, config_maps
):
    rv = max(map(version, await in_parallel(config_maps.create, NAMES)))
    client = connect(await start_replica())
    read = partial(read_pages, [client], config_maps.path, accept=PROTOBUF, limit=3, **HALF)
    cold = await read()
    await caught_up([client], config_maps.path, rv, accept=PROTOBUF)
    warm = await read(start=not_older_than(rv))
    await direct.create_namespace(f"{config_maps.namespace}-b")
    ahead_of_the_feed = await read()
    assert [{page.route for page in pages} for pages in (cold, warm)] == [{"relay"}, {"cache"}]
    items = [item for page in cold for item in page.items]
    assert [*map(name, items)] == [n for n in NAMES if hash_name(n) < 2**63]
    for pages in (cold, warm, ahead_of_the_feed):
        assert {page.headers["Content-Type"] for page in pages} == {PROTOBUF}
        assert [item for page in pages for item in page.items] == items
    refused = await client.ask(
        config_maps.path, accept=PROTOBUF, resourceVersion=rv, fieldSelector="spec.x=1", **HALF
    )
    assert (refused.status, refused.headers["Content-Type"]) == (400, JSON)
    assert "spec.x" in refused.message


async def test_writes_in_another_namespace_do_not_change_the_count(config_maps, direct, proxied):
    await direct.create_namespace(later := f"{config_maps.namespace}z")
    elsewhere = config_maps.within(later)
    await elsewhere.create("a")
    rv = max(map(version, await in_parallel(config_maps.create, NAMES)))
    await caught_up([proxied], config_maps.path, rv)
    first = await proxied.ask(config_maps.path, limit=2, **not_older_than(rv))
    token = {"continue": token_of(first)}
    await caught_up([proxied], config_maps.path, version(await elsewhere.touch("a")))
    second = await proxied.ask(config_maps.path, limit=2, **token)
    assert (second.route, paging_of(second)[1]) == ("cache", len(NAMES) - 4)
