import secrets

import pytest

from proxy.kube.media import JSON
from tests.support import objects
from tests.support.client import PREFERS_PROTOBUF
from tests.support.waiting import eventually


async def test_watchers_are_limited_in_all_and_for_each_user(start_replica, connect, pods, metric):
    replica = await start_replica(limits={"watchers": 3, "watchersPerUser": 2})
    one, other = connect(replica), connect(replica, "shardwatch")
    first, _ = await one.watch(pods.path), await one.watch("/api/v1/secrets", resourceVersion=0)
    refusals = {"limits.watchersPerUser ": await one.ask(pods.path, watch=1)}
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    assert (await one.ask(pods.path, watch=1, headers=upgrade)).status == 429
    await other.watch(pods.path)
    refusals["limits.watchers "] = await other.ask(pods.path, watch=1)
    for setting, reply in refusals.items():
        assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
        assert setting in reply.message
    await first.close()
    await eventually(lambda: metric(replica, "watchers"), equals=2)
    assert (await one.watch(pods.path)).route == "cache"


async def test_selectors_are_limited_in_length_and_terms(pods, proxied):
    assert (await proxied.ask(pods.path, labelSelector=",".join(["a"] * 256))).status == 200
    for parameter, value, setting in [
        ("labelSelector", ",".join(["a"] * 257), "limits.selectorTerms"),
        ("fieldSelector", "metadata.name=" + "a" * 20_000, "limits.selectorLength"),
        ("shardSelector", "(" * 200_000, "limits.selectorLength"),
    ]:
        reply = await proxied.ask(pods.path, **{parameter: value})
        assert (reply.status, setting in reply.message) == (400, True)


async def test_past_the_feed_cap_requests_go_upstream(
    start_replica, connect, pods, config_maps, metric
):
    replica = await start_replica(limits={"feeds": 1})
    client = connect(replica)
    holder = await client.watch(pods.path)
    assert (await client.watch(config_maps.path, resourceVersion=0)).reason == "feed_limit"
    assert (
        await client.watch(config_maps.path, resourceVersion=0, shard="0-of-2")
    ).route == "relay"
    assert (await client.ask(config_maps.path, watch=1, paused="exclude")).status == 429
    await holder.close()
    await eventually(lambda: metric(replica, "watchers", route="cache"), equals=0)
    assert (await client.watch(config_maps.path)).route == "cache", "an idle feed makes room"
    assert await metric(replica, "feeds") == 1


async def test_the_config_allows_and_denies_resources(start_replica, connect):
    cache = {"allow": ["*.apps", "secrets"], "deny": ["daemonsets.apps"]}
    client = connect(await start_replica(cache=cache))
    routes = {
        "/apis/apps/v1/deployments": "cache",
        "/apis/apps/v1/daemonsets": "forward",
        "/api/v1/secrets": "cache",
        "/api/v1/pods": "forward",
    }
    assert {path: (await client.watch(path, resourceVersion=0)).route for path in routes} == routes


async def test_a_second_upstream_watch_lasts_while_both_kinds_of_client_watch(
    start_replica, connect, direct, metric
):
    replica = await start_replica("--protobuf", cache={"idleTimeout": "200ms"})
    templates = objects.Collection(direct, "/api/v1", "podtemplates")
    client = connect(replica)
    before = await direct.open_watches(templates.plural)
    watches = [await client.watch(templates.path, accept=each) for each in (JSON, PREFERS_PROTOBUF)]
    for remaining in (2, 1, 0):
        await eventually(lambda: metric(replica, "feeds"), equals=remaining)
        await eventually(lambda: direct.open_watches(templates.plural), equals=before + remaining)
        await watches[remaining - 1].close()


async def test_the_service_accounts_of_a_namespace_share_a_users_limits(
    start_replica, connect, direct, config_maps
):
    replica, namespace = await start_replica(limits={"watchersPerUser": 9}), config_maps.namespace
    group = f"system:serviceaccounts:{namespace}"
    await objects.grant(direct, group, (["watch"], ["configmaps"]), kind="Group")
    one, other = [
        connect(replica, (await objects.service_account(direct, namespace))[1]) for _ in "ab"
    ]

    def with_32_paths(number):
        paths = "&".join(f"onChange=data.key-{number}-{each}" for each in range(32))
        return f"{config_maps.path}?watch=1&{paths}"

    for number in range(8):
        await one.stream(with_32_paths(number))
    assert "256 onChange paths" in (await other.ask(with_32_paths(8))).message
    await other.watch(config_maps.path)
    assert "limits.watchersPerUser" in (await other.ask(config_maps.path, watch=1)).message
    assert (await connect(replica).stream(with_32_paths(8))).route == "cache"


@pytest.mark.e2e
async def test_long_tokens_paths_and_headers_are_not_kept(start_replica, connect, direct, pods):
    replica = await start_replica()

    async def memory():
        return await direct.metric("process_resident_memory_bytes", url=replica.metrics_url)

    async def send_long_texts(count):
        for _ in range(count):
            text = secrets.token_hex(450_000)
            # Each new client leaves its connection open.
            assert (await connect(replica, f"a.{text}.c").ask(pods.path)).status == 401
            await nobody.ask(f"/api/v1/namespaces/{text}/pods")
            await nobody.ask(f"/api/v1/watch/namespaces/default/pods/{text}")
            await admin.ask(f"/api/v1/{text}", paused="only")
            await admin.ask(pods.path, accept=f"{JSON};q={text}")

    nobody, admin = connect(replica, "nobody"), connect(replica)
    await send_long_texts(4)
    before = await memory()
    await send_long_texts(24)
    assert await memory() - before < 16 * 2**20, "each kind of text would add over 20 MB"
