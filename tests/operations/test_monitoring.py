import asyncio
import json
import re
from pathlib import Path

import pytest
import yaml

from tests.operations.conftest import ALERTS
from tests.operations.in_process import shardwatch_here
from tests.support import objects
from tests.support.commands import log_lines, run, shardwatch
from tests.support.waiting import eventually

DEPLOY = Path(__file__).parents[2] / "deploy"


def dashboard_queries():
    panels = json.loads((DEPLOY / "grafana-dashboard.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def alert_rules():
    return yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]


@pytest.fixture
async def spread_set(start_replica, connect, pods):
    """Three shards on two replicas, and the means to add a watcher to them."""
    replicas = await asyncio.gather(start_replica(), start_replica())

    def watch(shard, on):
        return connect(replicas[on], prefix=f"/views/by-uid/shards/{shard}").watch(pods.path)

    return replicas, watch, [await watch(f"{index}-of-3", index % 2) for index in range(3)]


async def test_traffic_is_counted(start_replica, connect, config_maps, metric):
    replica = await start_replica()
    client, start = connect(replica), await config_maps.create("first")
    watch = await client.watch(
        config_maps.path, resourceVersion=start["metadata"]["resourceVersion"], labelSelector="a"
    )
    await config_maps.create("hidden", data={"filler": "x" * 50_000})
    await watch.reach(await config_maps.create("shown", {"a": ""}))
    await client.ask("/api/v1/secrets", shard="0-of-2")
    await client.ask("/version")
    await client.ask(config_maps.path, shard="bad")
    for name, labels, expected in [
        ("feeds", {}, 1),
        ("watchers", {"resource": "configmaps", "route": "cache"}, 1),
        ("events_received_total", {"resource": "configmaps"}, 2),
        ("events_sent_total", {"resource": "configmaps"}, 1),
        ("sent_bytes_total", {}, pytest.approx(watch.bytes, abs=10)),
        ("filtered_bytes_total", {}, pytest.approx(50_000, abs=1000)),
        *(("requests_total", {"route": route}, 1) for route in ("cache", "relay", "forward")),
        ("route_reasons_total", {"reason": "not_permitted"}, 1),
        ("refusals_total", {"code": "400"}, 1),
        ("auth_cache_lookups_total", {"review": "token", "result": "miss"}, 1),
    ]:
        assert await metric(replica, name, **labels) == expected, name


async def test_filtered_bytes_cover_every_read_that_sent_bytes_cover(
    start_replica, connect, config_maps, metric
):
    replica = await start_replica()
    client = connect(replica)
    await client.watch(config_maps.path, labelSelector="none")  # This starts the feed's history.
    start = await config_maps.create("first")
    for name in ("a", "c", "e"):
        await config_maps.create(f"{name}-hidden", data={"filler": "x" * 50_000})
        last = await config_maps.create(f"{name}-shown", {"a": ""})
    newest = last["metadata"]["resourceVersion"]

    async def watch(**parameters):
        await (await client.watch(config_maps.path, labelSelector="a", **parameters)).reach(last)

    async def list_in_pages():
        token = {"resourceVersion": newest, "resourceVersionMatch": "NotOlderThan"}
        for _ in range(3):
            page = await client.get(config_maps.path, labelSelector="a", limit=1, **token)
            token = {"continue": page["metadata"].get("continue")}

    await client.get(config_maps.path, resourceVersion=newest)  # The feed has them all by now.
    for name, read in {
        "list": client.get(config_maps.path, labelSelector="a", resourceVersion=newest),
        "pages": list_in_pages(),
        "initial events": watch(resourceVersion="0"),
        "history": watch(resourceVersion=start["metadata"]["resourceVersion"]),
    }.items():
        before = await metric(replica, "filtered_bytes_total")
        await read
        filtered = await metric(replica, "filtered_bytes_total") - before
        assert filtered == pytest.approx(150_000, abs=3000), name


async def test_each_users_shards_are_a_set_of_their_own(
    start_replica, connect, direct, pods, scrape
):
    declared = {"extends": "by-uid", "shards": 2}
    replica = await start_replica(views={"declared": declared})
    await objects.grant(direct, "reader", (["watch"], ["pods"]), namespace=pods.namespace)
    watches = []
    for index, user in enumerate(("admin", "reader")):
        await connect(replica, user, prefix=f"/views/declared/shards/{index}-of-2").watch(pods.path)
        client = connect(replica, user)
        in_url = connect(replica, user, prefix="/filter/resources=pods&shard=0-of-2/-")
        watches += await in_url.watch(pods.path), await client.watch(pods.path, shard="1-of-2")
    assert (await shardwatch_here("status", "--check", replica.metrics_url)).ok
    assert "reader" not in await scrape(replica)

    kubectl = {"headers": {"User-Agent": "kubectl/v1.34.3"}, "shardBy": "name"}
    await (await connect(replica).watch(pods.path, shard="0-of-2", **kubectl)).close()

    async def exit_status():
        return (await shardwatch_here("status", "--check", replica.metrics_url)).code

    await eventually(exit_status, equals=0)

    await watches[-1].close()  # The other user's watch of this half must not hide the gap.
    [named] = [
        line for line in log_lines(replica) if line.get("user_digest") and line["user"] == "reader"
    ]

    async def gap_is_reported():
        printed = await shardwatch_here("status", "--check", replica.metrics_url)
        return f"no one watches 50% of pods by uid (user {named['user_digest']})" in printed.out

    await eventually(gap_is_reported)


async def test_status_is_right_for_a_set_that_is_spread_over_replicas(spread_set, metric):
    replicas, watch, watches = spread_set
    addresses = [each.metrics_url for each in replicas]

    async def ratios():
        [found] = json.loads((await shardwatch_here("status", "--json", *addresses)).ok)[
            "shardSets"
        ]
        assert (found["resource"], found["view"], found["key"]) == ("pods", "by-uid", "uid")
        return round(found["uncoveredRatio"], 6), round(found["overlapRatio"], 6)

    assert await ratios() == (0, 0)
    alone = [await metric(each, "shard_uncovered_ratio") for each in replicas]
    assert alone == pytest.approx([1 / 3, 2 / 3])
    await watches[2].close()
    await watch("0-of-4", 1)
    await eventually(ratios, equals=(0.333333, 0.25))
    printed = (await shardwatch_here("status", *addresses)).ok
    assert "pods by uid in view by-uid: 33.3% uncovered, 25% overlap" in printed
    assert "▒" * 16 + "█" * 26 + "·" * 22 in printed
    await watch("0-of-4", 0)
    assert await metric(replicas[0], "shard_overlap_ratio") == 0.25

    replicas[1].process.kill()
    partial = await shardwatch("status", *addresses)
    assert (partial.code, partial.out, "no status from" in partial.err) == (1, "", True)


async def test_the_alerts_and_the_check_agree_on_a_set_that_is_spread_over_replicas(
    spread_set, scrape, metric, expect_alerts
):
    replicas, watch, watches = spread_set

    async def check(firing):
        await expect_alerts([await scrape(each) for each in replicas], firing)
        checked = await shardwatch_here(
            "status", "--check", "--json", *(r.metrics_url for r in replicas)
        )
        assert [fault["alert"] for fault in json.loads(checked.out)["faults"]] == firing
        assert checked.code == len(firing)

    await check([])
    await watches[1].close()
    await eventually(lambda: metric(replicas[1], "watchers"), equals=0)
    await check(["ShardwatchRangeUnwatched"])
    await watch("1-of-3", 0)
    await watch("1-of-3", 1)
    await check(["ShardwatchRangeWatchedTwice"])


async def test_promtool_accepts_the_metrics_the_alerts_and_the_dashboard(
    promtool, scrape, replica, proxied, pods, tmp_path
):
    await proxied.watch(pods.path, shard="0-of-2")
    assert (await run(promtool, "check", "metrics", stdin=await scrape(replica))).ok == ""
    queries = [query.replace("$__rate_interval", "5m") for query in dashboard_queries()]
    rules = [{"record": f"panel:{number}", "expr": query} for number, query in enumerate(queries)]
    (file := tmp_path / "rules.yaml").write_text(
        yaml.safe_dump({"groups": [{"name": "a", "rules": rules}]})
    )
    assert (await run(promtool, "check", "rules", ALERTS, file)).ok.count("SUCCESS") == 2


async def test_queries_and_docs_name_only_metrics_that_exist(scrape, replica):
    families = re.findall(r"^# TYPE (\S+) (\S+)", await scrape(replica), re.MULTILINE)
    existing = {name for name, _ in families}
    existing |= {f"{name}_bucket" for name, kind in families if kind == "histogram"}
    queries = dashboard_queries() + [rule["expr"] for rule in alert_rules()]
    pages = [page.read_text() for page in DEPLOY.with_name("docs").glob("*.md")]
    named = set(re.findall(r"\b(?:shardwatch|process)_\w+", " ".join(queries + pages)))
    assert len(named) > 15
    assert named - existing == set()


async def test_a_resource_that_the_cluster_lacks_is_only_a_warning(start_replica):
    replica = await start_replica(views={"a": {"resources": {"deployments": {"paused": "only"}}}})
    [warning] = [line for line in log_lines(replica) if line["level"] == "warning"]
    assert warning["message"].endswith("did you mean 'deployments.apps'?")
