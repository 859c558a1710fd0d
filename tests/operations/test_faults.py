"""`status --check` and the alerts report the same faults of members and of declared sets."""

import asyncio
import json
from types import SimpleNamespace

import msgspec
import pytest
from aiohttp import web
from msgspec.structs import replace
from prometheus_client import generate_latest

from hashring import coverage, equal_ranges, gaps
from proxy.members.core.durations import STUCK
from proxy.members.ring.report import MemberReport, RingReport, Span, WaitReport
from proxy.observe.advice.evidence import Evidence, TypeEvidence
from proxy.observe.faults import find_faults
from proxy.observe.gauges import sharding_metrics
from proxy.observe.report import DeclaredSetReport, Report
from tests.operations.in_process import shardwatch_here
from tests.support import objects
from tests.support.commands import shardwatch
from tests.support.waiting import eventually

QUARTERS = equal_ranges(4)


def member(name, owned, planned=None, step="", seconds=0):
    owned, planned = ([Span.of(QUARTERS[i]) for i in each] for each in (owned, planned or owned))
    return MemberReport(name, "working", owned, planned, 1200, 3, step, seconds)


def coordinating(*members):
    unowned = gaps(span.hashes for each in members for span in each.ranges)
    spans = [*map(Span.of, unowned)]
    waits = [WaitReport(spans, "", 12, "a new member")] if unowned else []
    ring = RingReport("v", "restart", list(members), spans, coverage(unowned), waits)
    return replica(rings=[ring], member_views=["v"])


def replica(**parts):
    return Report(draining=False, feeds=[], watchers=[], shard_sets=[], **parts)


def declaring(watching, leading):
    return replica(declared_sets=[DeclaredSetReport("v", 2, watching, leading)])


def handing_over(beyond):
    waiting = member("b", [], [3], "waits for the end of a", STUCK + beyond)
    return [coordinating(member("a", range(4), range(3)), waiting)]


def straying(writes):
    pods = TypeEvidence(
        resource="pods", namespaced=True, custom=False, key="namespace", writes_outside=writes
    )
    return replica(conduct=[Evidence(view="v", sharded=True, types={"pods": pods})])


def scraped(report):
    collector = SimpleNamespace(collect=lambda: sharding_metrics(report))
    return generate_latest(collector).decode() + "shardwatch_feeds 0\n"


@pytest.mark.parametrize(
    ("reports", "alerts"),
    [
        ([coordinating(member("a", [0, 1]), member("b", [2, 3])), replica(member_views=["v"])], []),
        ([coordinating(member("a", [0, 1, 2]))], ["RangeUnowned"]),
        ([coordinating()], ["RangeUnowned"]),
        ([replica(member_views=["v"])] * 2, ["NoCoordinator"]),
        ([coordinating(replace(member("a", range(4)), blind=True))], ["HandoverStuck"]),
        (handing_over(0), []),
        (handing_over(1), ["HandoverStuck"]),
        ([declaring([0], [0, 1]), declaring([0, 1], [1])], []),
        ([declaring([0, 1], None)], []),
        ([straying(0), straying(1)], ["HarmSeen"]),
        ([declaring([0], [0]), declaring([0, 1], [0])], ["LeaderMissing"]),
        ([declaring([], [])] * 2, ["ShardMissing", "LeaderMissing"]),
    ],
)
async def test_the_check_and_the_alerts_agree(expect_alerts, reports, alerts):
    alerts = [f"Shardwatch{name}" for name in alerts]
    assert [fault.alert for fault in find_faults(reports)] == alerts
    await expect_alerts(map(scraped, reports), alerts)


async def test_trouble_in_a_replica_raises_its_alerts(expect_alerts):
    def samples(resident, loaded):
        return f"""shardwatch_feeds 1
shardwatch_feed_mismatches_total{{resource="pods"}} 3
shardwatch_view_changes_total{{view="v"}} 9
process_resident_memory_bytes {resident}
shardwatch_memory_limit_bytes 100
shardwatch_config_last_reload_successful {loaded}
"""

    await expect_alerts([samples(79, 1), samples(79, 1).replace("bytes 100", "bytes 0")], [])
    names = ("FeedMismatch", "ViewsDisagree", "MemoryLow", "ConfigNotLoaded")
    counters = ("shardwatch_feed_mismatches_total", "shardwatch_view_changes_total")
    await expect_alerts([samples(81, 0)], [f"Shardwatch{n}" for n in names], growing=counters)


async def test_status_draws_the_ring_and_its_handovers(aiohttp_server):
    moving = member("web-b", [2], [2, 3], "is being evicted", 375)
    body = msgspec.json.encode(coordinating(member("web-a", [0, 1]), moving))

    async def statusz(_):
        return web.Response(body=body)

    app = web.Application()
    app.router.add_get("/statusz", statusz)
    result = await shardwatch("status", "--check", f"127.0.0.1:{(await aiohttp_server(app)).port}")
    lines = [" ".join(line.split()) for line in result.out.splitlines()]
    assert result.code == 1
    assert f"{'A' * 32}{'B' * 16}{'·' * 16} now: 25% unowned" in lines
    assert f"{'A' * 32}{'B' * 32} planned" in lines
    assert "B web-b working 1 25% 1,200 3 is being evicted (375s)" in lines
    assert "stuck handover: in view v, web-b is being evicted" in lines
    assert "gap: in view v, no member owns 25%. 25% has waited 12s for a new member" in lines


async def test_a_declared_shard_must_watch_and_lead(
    start_replica, connect, direct, pods, namespace
):
    views = {"v": {"extends": "by-uid", "leases": [f"{namespace}/leader"], "shards": 2}}
    replicas = await asyncio.gather(start_replica(views=views), start_replica(views=views))
    leases = objects.leases(direct, namespace)

    def shard(index, on):
        return connect(replicas[on], prefix=f"/views/v/shards/{index}-of-2")

    async def faults():
        result = await shardwatch_here(
            "status", "--check", "--json", *(r.metrics_url for r in replicas)
        )
        found = [fault["message"] for fault in json.loads(result.out)["faults"]]
        assert result.code == bool(found)
        return found

    assert await faults() == [
        "missing shard: in view v, nothing watches as 0-of-2, 1-of-2",
        "missing leader: in view v, no one leads 0-of-2, 1-of-2",
    ]
    for index in range(2):
        await shard(index, index).watch(pods.path)
        gaps = [each for each in await faults() if each.startswith("gap: no one watches 50%")]
        assert len(gaps) == 1 - index
        spec = {"holderIdentity": "me", "leaseDurationSeconds": 300}
        held = await shard(index, 1 - index).create(
            leases.path, {"metadata": {"name": "leader"}, "spec": spec}
        )
    assert await faults() == []
    brief = held | {"spec": spec | {"leaseDurationSeconds": 1}}
    assert (await shard(1, 0).ask(f"{leases.path}/leader", method="PUT", body=brief)).status == 200
    await eventually(faults, equals=["missing leader: in view v, no one leads 1-of-2"])
