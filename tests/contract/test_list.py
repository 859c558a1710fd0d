import asyncio
from secrets import token_hex

import pytest

from proxy.kube.media import JSON, PROTOBUF
from tests.support import objects
from tests.support.client import metadata_only, version

NOT_OLDER = {"resourceVersionMatch": "NotOlderThan"}
EXACT = {"resourceVersionMatch": "Exact"}


@pytest.fixture
async def written(things, both):
    """Five objects, which both servers' caches have, and the RV of each."""
    versions = [version(await things.create(name, {"n": name})) for name in "edcba"]
    for client in (both.direct, both.proxied):
        assert len((await client.ask(things.path, resourceVersion=versions[-1])).items) == 5
    return versions


async def test_an_empty_list_has_empty_items(things, both):
    assert (await both.list(things.path)).items == []


async def test_every_row_of_the_version_and_paging_table(things, both, written):
    second, last = written[1], written[-1]
    for parameters, route, names in [
        ({}, "cache", "abcde"),
        ({"resourceVersion": ""}, "cache", "abcde"),
        ({"resourceVersion": 0}, "cache", "abcde"),
        ({"resourceVersion": second}, "cache", "abcde"),
        ({"resourceVersion": 0, "limit": 2}, "cache", "abcde"),
        ({"limit": 5}, "cache", "abcde"),
        ({"limit": -1}, "cache", "abcde"),
        ({"limit": 2}, "cache", "ab"),
        ({"resourceVersion": second, "limit": 9}, "forward", "de"),
        ({"resourceVersion": 0, "limit": 2, **NOT_OLDER}, "cache", "abcde"),
        ({"resourceVersion": second, **NOT_OLDER}, "cache", "abcde"),
        ({"resourceVersion": last, "limit": 9, **NOT_OLDER}, "cache", "abcde"),
        ({"resourceVersion": last, "limit": 2, **NOT_OLDER}, "cache", "ab"),
        ({"resourceVersion": second, **EXACT}, "forward", "de"),
    ]:
        reply = await both.list(things.path, route=route, **parameters)
        assert "".join(reply.names) == names, parameters
        assert reply.rv >= (last if "a" in names else second)


async def test_pages_come_from_one_snapshot(things, both, written):
    first = await both.list(things.path, limit=3)
    await things.delete("e")
    token = {"continue": first.body["metadata"]["continue"]}
    for rv in ("", "0"):
        rest = await both.list(things.path, limit=3, resourceVersion=rv, **token)
        assert (rest.names, rest.rv) == (["d", "e"], first.rv)
    await both.refusal(things.path, 400, resourceVersion=first.rv, **token)


async def test_forbidden_combinations_are_refused_in_the_same_words(things, both):
    for parameters in [
        NOT_OLDER,
        EXACT,
        {"resourceVersion": 0, **EXACT},
        {"resourceVersion": 1, "resourceVersionMatch": "Newest"},
        {"resourceVersion": 1, "continue": "x", **NOT_OLDER},
        {"continue": "x", **EXACT},
        {"sendInitialEvents": "false"},
        {"resourceVersion": 1, "sendInitialEvents": "true", **NOT_OLDER},
    ]:
        ours, theirs = await both.refusal(things.path, 422, accept=JSON, **parameters)
        assert ours.body == theirs.body


async def test_malformed_parameters_are_400(things, both):
    for malformed in ("abc", "-1"):  # Kubernetes 1.31 answers these with 500.
        theirs = await both.direct.ask(things.path, resourceVersion=malformed)
        assert theirs.status in (400, 500)
        await both.refusal(things.path, theirs.status, resourceVersion=malformed)
    for name, value in [
        ("continue", "not-a-token"),
        ("limit", "ten"),
        ("limit", ""),
        ("limit", "1_0"),
        ("limit", "9" * 20),
        ("timeoutSeconds", "1.5"),
        ("labelSelector", "a in b"),
        ("fieldSelector", "metadata.name"),
        ("fieldSelector", "spec.nothing=1"),
    ]:
        await both.refusal(things.path, 400, **{name: value})


async def test_a_future_version_is_too_large(pods, both):
    future = int(await both.direct.revision()) + 10**6
    replies = await asyncio.gather(
        *(each.ask(pods.path, resourceVersion=future) for each in (both.proxied, both.direct))
    )
    assert replies[0].route == "cache"
    for reply in replies:
        assert (reply.status, reply.body["reason"]) == (504, "Timeout")
        assert reply.headers["Retry-After"] == "1"
        assert reply.message.startswith(f"Timeout: Too large resource version: {future}, current: ")
        assert reply.body["details"]["causes"][0]["reason"] == "ResourceVersionTooLarge"


async def test_order_is_bytewise_on_namespace_and_name(direct, both, pods, namespace):
    await direct.create_namespace(longer := f"{namespace}-b")
    for where in (namespace, longer):
        last = await pods.within(where).create("x", {"test": namespace})
    await both.proxied.ask(pods.path, resourceVersion=0)
    reply = await both.list(
        pods.everywhere, labelSelector=f"test={namespace}", resourceVersion=version(last)
    )
    assert [item["metadata"]["namespace"] for item in reply.items] == [longer, namespace]
    assert len((await both.list(pods.path)).items) == 1


async def test_metadata_only_lists_come_from_the_cache(things, both, written):
    # The API server alone can make protobuf of a custom resource's metadata.
    encodings = JSON if things.plural == "widgets" else both.proxied.accept
    reply = await both.list(
        things.path, accept=metadata_only(encodings, "PartialObjectMetadataList")
    )
    assert (reply.body["kind"], len(reply.items)) == ("PartialObjectMetadataList", 5)


async def test_content_negotiation(things, both, written):
    await both.proxied.ask(things.path, accept=JSON, resourceVersion=0)
    for accept in ("*/*", f"text/html, {JSON}", f"application/yaml;q=0.5,{JSON}"):
        await both.list(things.path, accept=accept)
    await both.refusal(things.path, 406, accept="text/html")
    await both.refusal(things.path, 406, accept=metadata_only(JSON, "PartialObjectMetadata"))
    yaml = await both.proxied.ask(things.path, accept="application/yaml")
    assert (yaml.route, yaml.headers["Content-Type"]) == ("forward", "application/yaml")


async def test_the_query_is_read_as_go_reads_it(things, both, written):
    for query, names in [
        ("labelSelector=n%3Da&labelSelector=n%3Db", "a"),
        ("labelSelector=n+in+(a,b)", "ab"),
        ("labelSelector=n%3Da;x", "abcde"),
        ("labelSelector=n%3Da%zz", "abcde"),
        ("label%53elector=n%3Dc", "c"),
        ("watch=0&watch=1", "abcde"),
        ("watch=FALSE", "abcde"),
        ("shardSelector=&unknown=1", "abcde"),
    ]:
        reply = await both.list(f"{things.path}?resourceVersion={written[-1]}&{query}")
        assert "".join(reply.names) == names


async def test_paths_that_name_no_collection_are_left_to_the_api_server(both, namespace):
    await both.proxied.ask("/api/v1/nodes", resourceVersion=0)
    for path in (
        f"/api/v1/namespaces/{namespace}/nodes",
        "/api/v1/nothings",
        "/apis/nothing.example.com/v1/things",
        "/apis/apps/v0/deployments",
        "/api/v1/watch/pods/name-without-namespace",
    ):
        ours, _ = await both.refusal(path, 404, resourceVersion=0)
        assert ours.route == "forward"


async def test_large_objects_and_any_script_arrive_unchanged(both, namespace, widgets):
    text = 'naïve 名前 שלום 🚀 <&> \u2028 "quoted" \\ \n\x00'
    roles = objects.Collection(both.direct, objects.RBAC, "roles", namespace)
    watches = [
        await both.watches(each.path, watch=1, resourceVersion=0) for each in (widgets, roles)
    ]
    await widgets.create("large", spec={"colour": text, "filler": "x" * 1_500_000, text: [text]})
    await roles.create(odd := "роль:名前 ,=\\🚀", metadata={"annotations": {"a": text * 2000}})
    for pair, name in zip(watches, ("large", odd), strict=True):
        await pair.agree_on(("ADDED", name))
    await both.list(widgets.path)
    selector = "metadata.name=роль:名前 \\,\\=\\\\🚀"
    assert (await both.list(roles.path, fieldSelector=selector, resourceVersion=0)).names == [odd]
    await widgets.delete("large")


async def test_a_spec_of_any_shape_or_depth_does_not_break_the_feed(both, fresh_type):
    watch = await both.proxied.watch(
        fresh_type.path, paused="exclude", shard="0-of-1", shardBy="node"
    )
    specs = ["text", 7, [1, {}], {"nodeName": {"a": 1}, "paused": [True]}]
    for number, spec in enumerate(specs):
        await fresh_type.create(f"odd-{number}", spec=spec)
    await watch.count(len(specs))
    await watch.close()
    head = '{"apiVersion":"example.com/v1","kind":"%s","metadata":{"name":"deep"},"spec":'
    body = head % fresh_type.template["kind"] + "[" * 5000 + "]" * 5000 + "}"
    headers = {"Content-Type": JSON}
    made = await both.direct.open(
        fresh_type.path, method="POST", body=body.encode(), headers=headers
    )
    assert made.status == 201
    listed = await both.proxied.open(fresh_type.path, paused="exclude")
    assert listed.headers["Shardwatch-Route"].startswith("cache")
    assert b"[" * 5000 in await listed.read()


async def test_a_deprecation_warning_is_passed_on(both, direct, namespace):
    definition = objects.definition("Relic", "example.com")
    definition["spec"]["versions"][0]["deprecated"] = True
    await direct.ask(objects.CRDS, method="POST", body=definition, accept=JSON)
    relics = await objects.define(direct, "Relic", "example.com", namespace)
    reply = await both.list(relics.path, resourceVersion=0)
    theirs = await direct.ask(relics.path)
    assert reply.headers.getall("Warning") == theirs.headers.getall("Warning")


@pytest.mark.parametrize("mode", ["json"])
async def test_an_aggregated_api_is_never_cached(scripted, start_replica, connect, mode):
    root = "/apis/aggregated.example.com/v1"
    listed = {"name": "things", "kind": "Thing", "namespaced": False, "verbs": ["list", "watch"]}
    things = {"kind": "ThingList", "apiVersion": "aggregated.example.com/v1"}
    things |= {"metadata": {"resourceVersion": "7"}, "items": [{"metadata": {"name": "a"}}]}
    scripted.answer(200, f"{root}$", body={"resources": [listed]})
    scripted.answer(200, f"{root}/things$", body=things)
    proxied = connect(await start_replica(server=scripted.url))
    for filters, route in (({}, "forward"), ({"shard": "0-of-1", "shardBy": "name"}, "relay")):
        reply = await proxied.ask(f"{root}/things", resourceVersion=0, **filters)
        assert (reply.route, reply.reason, reply.body) == (route, "aggregated", things)
    assert scripted.count(f"{root}/things$", own=True) == 0


@pytest.mark.parametrize("route", ["cache", "relay"])
async def test_a_list_is_gzipped_just_when_the_api_server_does_it(
    direct, proxied, namespace, route, mode
):
    things = (objects.config_maps if route == "cache" else objects.secrets_in)(direct, namespace)
    direct.accept = proxied.accept = PROTOBUF if mode == "protobuf" else JSON
    await proxied.ask(things.path, resourceVersion=0)
    whole = {"shard": "0-of-1", "shardBy": "name"}
    for name, size, long in (("a", 120_000, False), ("b", 20_000, True), ("c", 250_000, True)):
        made = await things.create(name, metadata={"annotations": {"a": token_hex(size // 2)}})
        for coding in ("gzip", "br , gzip", "identity", "gzip;q=1", "GZIP", "*"):
            options = {"headers": {"Accept-Encoding": coding}, "resourceVersion": version(made)}
            ours = await proxied.ask(things.path, **options, **whole)
            theirs = await direct.ask(things.path, **options)
            assert (ours.route, ours.items) == (route, theirs.items)
            gzipped = long and coding.endswith("gzip")
            for reply in (ours, theirs):
                said = reply.headers.get("Content-Encoding"), reply.headers.get("Vary")
                assert said == (("gzip", "Accept-Encoding") if gzipped else (None, None))
    watch = await proxied.watch(things.path, headers={"Accept-Encoding": "gzip"}, **whole)
    assert "Content-Encoding" not in (await watch.count(3)).headers
