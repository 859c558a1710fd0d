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


async def test_a_format_that_cannot_be_filtered_is_refused(config_maps, proxied, rv):
    for accept in ("application/yaml", "application/cbor"):
        assert (await proxied.ask(config_maps.path, accept=accept, **HALF)).status == 406
    only_protobuf = "application/vnd.kubernetes.protobuf"
    assert (await proxied.ask(config_maps.path, accept=only_protobuf, **HALF)).names == MINE
    fallback = await proxied.ask(config_maps.path, accept="application/yaml, */*", **HALF)
    assert fallback.names == MINE


async def test_a_filter_that_the_api_server_would_drop_is_refused_and_nothing_is_done(
    config_maps, proxied, rv
):
    path = config_maps.path
    for method, target in [
        ("DELETE", f"{path}?shard=0-of-2"),
        ("DELETE", f"{path}?sh%61rd=0-of-2"),
        ("DELETE", f"{path}?shard=0-of-2;a=b"),
        ("DELETE", f"{path}?paused=only%zz"),
        ("DELETE", f"{path}?shardSelector=&shardSelector=x"),
        ("DELETE", f"{path}?shardRange=0x0-0x1"),
        ("GET", f"/{path}?shard=0-of-2"),
        ("GET", f"{path}/../configmaps?shard=0-of-2"),
        ("GET", f"{path}?shard=0-of-2;"),
    ]:
        assert (await proxied.ask(target, method=method)).status == 400, (method, target)
    assert [name(each) for each in await config_maps.items()] == NAMES


async def test_a_filter_is_ignored_where_it_could_widen_nothing(config_maps, direct, proxied, rv):
    """So a client can add its parameters to every request that it sends."""
    path, one = config_maps.path, f"{config_maps.path}/{OTHERS[0]}"
    for target in ("/version", "/api", "/api/v1", "/apis/apps/v1", one):
        ours, theirs = await proxied.ask(target, **HALF, paused="only"), await direct.ask(target)
        assert (ours.status, ours.body) == (200, theirs.body), target
    new = {"metadata": {"name": "new"}}
    assert (await proxied.ask(path, method="POST", body=new, **HALF)).status == 201
    assert (await proxied.ask(one, method="DELETE", **HALF)).status == 200
    assert set(await config_maps.names()) == {*NAMES, "new"} - {OTHERS[0]}


async def test_ranges_select_the_hashes_from_their_start_up_to_their_end(config_maps, proxied, rv):
    in_order = sorted(NAMES, key=hash_name)
    bounds = [f"{hash_name(each):#x}" for each in in_order]
    ranges = f"shardRange={bounds[2]}-{bounds[5]}&shardRange={bounds[18]}-0x10000000000000000"
    for route in ("resourceVersion=0", f"resourceVersion={rv}&resourceVersionMatch=Exact"):
        reply = await proxied.ask(f"{config_maps.path}?shardBy=name&{ranges}&{route}")
        assert reply.names == sorted(in_order[2:5] + in_order[18:])
    for wrong in (
        "0x2-0x1",
        "0x1-0x1",
        "1-2",
        "0x0-0x10000000000000001",
        "",
        "0x0-0x1&shard=0-of-2",
    ):
        refusal = await proxied.ask(f"{config_maps.path}?shardRange={wrong}")
        assert (refusal.status, "shardRange" in refusal.message) == (400, True), wrong
