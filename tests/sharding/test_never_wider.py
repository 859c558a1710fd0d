"""A request with a filter gets a filtered result or an error, whoever answers it."""

import pytest

from hashring import hash_name
from proxy.sandbox.api import in_parallel
from tests.support import objects
from tests.support.client import TABLE, metadata_only, name, version

NAMES = sorted(f"thing-{number}" for number in range(20))
MINE = [each for each in NAMES if hash_name(each) < 2**63]
OTHERS = [each for each in NAMES if each not in MINE]
HALF = {"shard": "0-of-2", "shardBy": "name"}


@pytest.fixture
async def rv(config_maps):
    return max(map(version, await in_parallel(config_maps.create, NAMES)))


async def test_each_kind_of_relayed_list_is_filtered(config_maps, proxied, rv):
    for reason, options in [
        ("exact_version", {"resourceVersion": rv, "resourceVersionMatch": "Exact"}),
        (
            "impersonation",
            {"headers": {"Impersonate-User": "a", "Impersonate-Group": "system:masters"}},
        ),
    ]:
        for accept in (None, metadata_only(proxied.accept, "PartialObjectMetadataList")):
            reply = await proxied.ask(config_maps.path, accept=accept, **HALF, **options)
            assert (reply.route, reply.reason, reply.names) == ("relay", reason, MINE)


async def test_a_limit_counts_matches_and_pages_share_a_snapshot(config_maps, proxied, rv):
    pages, token = [], ""
    while token or not pages:
        reply = await proxied.ask(config_maps.path, limit=3, **HALF, **{"continue": token})
        assert "remainingItemCount" not in reply.body["metadata"]
        pages.append(reply.names)
        token = reply.body["metadata"].get("continue", "")
        await config_maps.create(objects.name_in_shard("written-later", 0, 2))
    assert [each for page in pages for each in page] == MINE
    assert {len(page) for page in pages[:-1]} == {3}


@pytest.mark.parametrize("include", ["", "None", "Metadata", "Object"])
async def test_a_table_has_the_api_servers_rows_for_the_shard(
    config_maps, direct, proxied, rv, include
):
    ours = await proxied.ask(config_maps.path, accept=TABLE, includeObject=include, **HALF)
    theirs = await direct.ask(config_maps.path, accept=TABLE, includeObject=include)
    assert (ours.route, ours.body["kind"]) == ("relay", "Table")
    assert ours.body["columnDefinitions"] == theirs.body["columnDefinitions"]
    rows = [[(r["cells"][0], r["object"]) for r in each.body["rows"]] for each in (ours, theirs)]
    assert rows[0] == [row for row in rows[1] if row[0] in MINE]


async def test_a_table_watch_has_columns_though_its_first_event_is_dropped(
    config_maps, proxied, rv
):
    watch = await proxied.watch(config_maps.path, accept=TABLE, resourceVersion=rv, **HALF)
    for each in (OTHERS[0], MINE[0], OTHERS[1], MINE[1]):
        await config_maps.touch(each)
    tables = [event["object"] for event in (await watch.count(2)).changes]
    assert [table["rows"][0]["cells"][0] for table in tables] == MINE[:2]
    assert [bool(table["columnDefinitions"]) for table in tables] == [True, False]


async def test_secrets_are_relayed_and_never_held(direct, namespace, replica, proxied, metric):
    secrets = objects.secrets_in(direct, namespace)
    start = await direct.revision()
    watch = await proxied.follow(secrets.path, start, coalesce="10ms", **HALF)
    await in_parallel(secrets.create, OTHERS + MINE, at_once=1)
    assert (await watch.count(len(MINE))).summary == [("ADDED", each) for each in MINE]
    assert (watch.route, watch.reason) == ("relay", "not_permitted")
    assert (await proxied.ask(secrets.path, resourceVersion=0)).route == "forward"
    assert await metric(replica, "feed_ready", resource="secrets") == 0
    refused = await proxied.ask(secrets.path, watch=1, paused="exclude")
    assert (refused.status, "config does not let it cache" in refused.message) == (400, True)


async def test_a_format_that_cannot_be_filtered_is_refused(config_maps, proxied, rv):
    for accept in ("application/yaml", "application/cbor"):
        assert (await proxied.ask(config_maps.path, accept=accept, **HALF)).status == 406
    only_protobuf = "application/vnd.kubernetes.protobuf"
    assert (await proxied.ask(config_maps.path, accept=only_protobuf, **HALF)).names == MINE
    fallback = await proxied.ask(config_maps.path, accept="application/yaml, */*", **HALF)
    assert fallback.names == MINE


async def test_a_filter_on_any_other_request_is_refused_and_nothing_is_done(
    config_maps, proxied, rv
):
    path, one = config_maps.path, f"{config_maps.path}/{OTHERS[0]}"
    for method, target in [
        ("DELETE", f"{path}?shard=0-of-2"),
        ("DELETE", f"{path}?sh%61rd=0-of-2"),
        ("DELETE", f"{path}?shard=0-of-2;a=b"),
        ("DELETE", f"{path}?paused=only%zz"),
        ("DELETE", f"{path}?shardSelector=&shardSelector=x"),
        ("DELETE", f"{one}?shard=0-of-2"),
        ("POST", f"{path}?paused=only"),
        ("GET", f"{one}?shard=0-of-2"),
        ("GET", f"/{path}?shard=0-of-2"),
        ("GET", f"{path}/../configmaps?shard=0-of-2"),
        ("GET", f"{path}?shard=0-of-2;"),
    ]:
        assert (await proxied.ask(target, method=method)).status == 400, (method, target)
    assert [name(each) for each in await config_maps.items()] == NAMES
