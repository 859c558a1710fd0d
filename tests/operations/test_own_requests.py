"""When a request in the proxy's own name fails, the client gets a relay or an error to retry."""

import orjson
import pytest
from aiohttp import web

from proxy.certificates import issue
from proxy.kube.media import JSON
from tests.support import objects
from tests.support.waiting import eventually

HALF = {"shard": "0-of-2", "shardBy": "name"}
DISCOVERY = r"^/api/v1$|^/apis/[^/]+/[^/]+$|/customresourcedefinitions/"
ACCESS_REVIEWS = "/subjectaccessreviews$"


@pytest.fixture
async def replica(start_replica, scripted):
    return await start_replica(server=scripted.url)


async def one_in_each_half(collection):
    await collection.create(objects.name_in_shard("theirs", 1, 2))
    await collection.create(mine := objects.name_in_shard("mine", 0, 2))
    return mine


async def status(client, path, **options):
    async with await client.open(path, **options) as reply:
        return reply.status


async def test_no_status_of_an_own_request_becomes_the_clients_answer(
    scripted, proxied, pods, widgets
):
    mine = {each: await one_in_each_half(each) for each in (pods, widgets)}
    for code in (400, 401, 403, 404, 410, 500):
        with scripted.answer(code, own=True) as rule:
            for things, name in mine.items():
                listed = await proxied.ask(things.path, resourceVersion=0, **HALF)
                assert (listed.route, listed.names) == ("relay", [name]), code
                assert listed.body["kind"] == things.template.get("kind", "Pod") + "List"
                assert await status(proxied, things.everywhere, **HALF) == 503, code
                for filters in (HALF, {"paused": "exclude"}):
                    assert await status(proxied, things.path, watch=1, **filters) == 429, code
            for watch in (0, 1):
                assert await status(proxied, "/api/v1/nothings", watch=watch, **HALF) == 404
            assert rule.hits


async def test_a_known_type_outlasts_a_failure_of_discovery(scripted, proxied, fresh_type):
    watch = await proxied.watch(fresh_type.path, paused="exclude")
    with scripted.answer(403, DISCOVERY, own=True) as rule:

        async def served_from_the_cache_after_a_refusal():
            assert (await proxied.ask(fresh_type.everywhere, **HALF)).route == "cache"
            return rule.hits >= 2

        await eventually(served_from_the_cache_after_a_refusal)
    await fresh_type.create("a")
    assert (await watch.count(1)).summary == [("ADDED", "a")]


async def test_a_refused_definition_is_asked_for_again(scripted, proxied, widgets):
    def watch():
        return status(proxied, widgets.path, watch=1, paused="exclude")

    with scripted.answer(403, "/customresourcedefinitions/", own=True):
        assert await watch() == 429
    await eventually(watch, equals=200)


async def test_a_narrow_read_works_where_the_whole_feed_cannot_load(scripted, proxied, pods):
    mine = await one_in_each_half(pods)
    rule = scripted.answer(500, "^/api/v1/pods$")
    assert len((await proxied.ask(pods.path, resourceVersion=0)).items) == 2
    assert (await proxied.ask(pods.path, resourceVersion=0, **HALF)).names == [mine]
    watch = await proxied.watch(pods.path, **HALF)
    assert ((await watch.count(1)).summary, watch.route) == ([("ADDED", mine)], "relay")
    assert rule.hits


async def test_a_token_that_only_a_gateway_knows_is_judged_behind_it(
    cluster, scripted, connect, replica, proxied, pods
):
    async def exchange(request):
        user = request.headers["Authorization"].removeprefix("Bearer gateway-")
        request.headers["Authorization"] = f"Bearer {cluster.tokens[user]}"

    scripted.script(exchange, when=lambda r: "gateway-" in r.headers.get("Authorization", ""))
    mine = await one_in_each_half(pods)
    await proxied.watch(pods.path)
    admin = connect(replica, "gateway-admin")
    whole, half = await admin.ask(pods.path), await admin.ask(pods.path, **HALF)
    assert (whole.route, whole.reason, len(whole.items)) == ("forward", "unknown_token", 2)
    assert (half.route, half.names) == ("relay", [mine])
    for token, expected in (("gateway-nobody", 403), ("wrong", 401)):
        for options in ({}, HALF, {"watch": 1, "paused": "exclude"}):
            assert await status(connect(replica, token), pods.path, **options) == expected

    scripted.answer(404, "/selfsubjectreviews$")
    nameless = connect(replica, "gateway-system:kube-scheduler")
    assert (await nameless.ask(pods.path, **HALF)).names == [mine]
    assert await status(connect(replica, "also-wrong"), pods.path, **HALF) == 401


async def test_a_failed_authorizer_gives_500_and_is_asked_again(
    cluster, scripted, connect, replica, proxied, pods
):
    failed = {"status": {"allowed": False, "evaluationError": "the webhook timed out"}}
    with scripted.answer(201, ACCESS_REVIEWS, body=failed, times=1):
        reply = await proxied.ask(pods.path)
    assert (reply.status, "the webhook timed out" in reply.message) == (500, True)
    assert (await proxied.ask(pods.path)).status == 200
    # A review reports a selector that it cannot parse in the same place.
    for server in (replica, cluster):
        for selector in ("labelSelector", "fieldSelector"):
            assert await status(connect(server, "nobody"), pods.path, **{selector: "a b"}) == 403


async def test_a_missing_right_to_impersonate_is_not_the_callers_403(
    cluster, start_replica, connect, pods, tmp_path
):
    replica = await start_replica(
        f"--client-ca-file={cluster.ca_file}", kubeconfig=cluster.kubeconfig("nobody")
    )
    files = issue("a", organizations=["system:masters"], issuer=cluster.authority).write(tmp_path)
    for path in (pods.path, f"{pods.path}/a"):
        reply = await connect(replica, "", certificate=files).ask(path)
        assert (reply.status, "may not impersonate" in reply.message) == (503, True)


async def test_what_cannot_be_sharded_is_whole_or_refused_but_never_emptied(
    scripted, direct, connect, replica
):
    namespace = await objects.namespace_in_shard(direct, 0, 2)
    root = "/apis/external.metrics.k8s.io/v1beta1"
    head = {"apiVersion": "external.metrics.k8s.io/v1beta1", "metadata": {}}
    value = {"metricName": "queue", "metricLabels": {"queue": "a"}, "value": "40"}
    values = {"kind": "ExternalMetricValueList", **head, "items": [value]}
    usage = {"metadata": {"name": "a", "namespace": namespace}}
    usages = {"kind": "PodMetricsList", **head, "items": [usage]}
    listed = [
        {"name": "named", "kind": "ExternalMetricValueList", "namespaced": True, "verbs": ["get"]},
        {"name": "pods", "kind": "PodMetrics", "namespaced": True, "verbs": ["get", "list"]},
    ]
    scripted.answer(200, f"{root}$", body={"resources": listed})
    scripted.answer(200, f"{root}/.*named$", body=values)
    scripted.answer(200, f"{root}/.*/pods$", body=usages)
    scripted.answer(200, f"{root}/.*/odd$", body={"kind": "Reading", **head, "value": 1})

    def read(view, shard, metric, **options):
        client = connect(replica, prefix=f"/views/{view}/shards/{shard}-of-2")
        return client.ask(f"{root}/namespaces/{namespace}/{metric}", **options)

    for metric in ("named", "unnamed"):
        assert (await read("by-namespace", 0, metric, labelSelector="queue=a")).body == values
        refused = await read("by-namespace", 1, metric)
        assert (refused.status, "shardBy: none" in refused.message) == (400, True)
    assert [(await read("by-namespace", n, "pods")).items for n in (0, 1)] == [[usage], []]
    for metric in ("named", "pods"):
        assert [(await read("by-uid", n, metric)).status for n in (0, 1)] == [400, 400]
    assert (await read("by-namespace", 0, "odd")).status == 502


async def test_the_query_of_a_proxied_service_is_passed_on(scripted, connect, replica):
    async def echo(request):
        return web.Response(body=orjson.dumps(request.query), content_type=JSON)

    scripted.script(echo, "/proxy/q$")
    query = {"paused": "true", "shard": "eu"}
    for prefix in ("", "/views/by-namespace/shards/0-of-1"):
        for target in ("namespaces/a/services/b:80", "namespaces/a/pods/b", "nodes/b"):
            reply = await connect(replica, prefix=prefix).ask(f"/api/v1/{target}/proxy/q", **query)
            assert reply.body == query
