"""Sizes and rates beyond the sandbox's API server, with copies of one of its Pods."""

import asyncio
import http.client
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from statistics import quantiles

import orjson

from bench.clients import check_delivery, feed_running, watching
from bench.pods import GROUPS, path_of
from bench.rig import PODS, Meter, Rig, megabytes
from bench.scenarios.fan_out import by_label
from bench.scenarios.lists import PAGE, list_pods, memory
from bench.table import Round, Row, Scenario, rounded
from proxy.kube.media import JSON
from proxy.sandbox.api import Api
from proxy.sandbox.replica import Replica

_CONFIG = "apiVersion: shardwatch/v1\ncache: {upstreamWatchTimeout: 1h}\n"
_RATES = (100, 400, 1600, 6400)
_SECONDS_A_RATE = 4
_CURVE = ("Deliveries a second", "% of a core", "µs a delivery", "p99 in ms", "Growth in MB")


@asynccontextmanager
async def _replaying(rig: Rig, pods: int) -> AsyncIterator[tuple[Api, Replica]]:
    """Yield a client of the replay server, and a proxy in front of that server."""
    cluster, token = rig.cluster, rig.cluster.tokens["admin"]
    recorded = cluster.directory / "recorded.json"
    recorded.write_bytes(orjson.dumps(await rig.api.get(path_of(0))))
    with rig.program("replay", recorded, pods, cluster.url, cluster.ca_file, token) as (_, port):
        url = f"https://127.0.0.1:{port}"
        with Replica(cluster, config=_CONFIG, kubeconfig=cluster.kubeconfig(server=url)) as replica:
            async with Api(url, cluster.ca_file) as replay:
                yield replay, replica


def _longest_answer(replica: Replica, stop: threading.Event) -> float:
    """Ask /livez without a pause. No stall of the event loop is longer than the longest answer."""
    longest = 0.0
    with closing(
        http.client.HTTPConnection(replica.metrics_url.removeprefix("http://"))
    ) as connection:
        while not stop.wait(0.002):
            started = time.perf_counter()
            connection.request("GET", "/livez")
            connection.getresponse().read()
            longest = max(longest, time.perf_counter() - started)
    return longest


async def _paging_micros(rig: Rig, replica: Replica, pods: int, lists: int) -> float:
    meter = Meter(replica.process)
    for _ in range(lists):
        await list_pods(rig, replica.port, pods, limit=rig.scaled(PAGE))
    return 1e6 * meter.total / (lists * pods)


async def _large(rig: Rig) -> Round:
    few, many, stop = rig.scaled(PODS), rig.scaled(10 * PODS), threading.Event()
    async with _replaying(rig, few) as (_, small), _replaying(rig, many) as (_, large):
        asking = asyncio.create_task(asyncio.to_thread(_longest_answer, large, stop))
        try:
            await list_pods(rig, large.port, many, resourceVersion=0)
        finally:
            stop.set()
        figures = await memory(rig, large) | {"longest": 1000 * await asking}
        async with (
            feed_running(rig.cluster, small.port, JSON),
            feed_running(rig.cluster, large.port, JSON),
        ):
            return figures | {
                "10,000": await _paging_micros(rig, small, few, lists=10),
                "100,000": await _paging_micros(rig, large, many, lists=1),
            }


async def _saturation(rig: Rig) -> Round:
    wishes = by_label(rig.scaled(1000))
    figures: Round = {}
    for rate in _RATES:
        events = rig.scaled(rate * _SECONDS_A_RATE)
        async with _replaying(rig, rig.pods) as (replay, replica):
            requests = [(replica.port, each | {"resourceVersion": rig.pods}) for each, _ in wishes]
            async with watching(rig.cluster, requests) as watchers:
                meter, before = Meter(replica.process), megabytes(replica.process)
                first, started = await replay.call("POST", "/churn", events=events, rate=rate)
                groups = [
                    [rv for rv in range(first, first + events) if rv % GROUPS == g]
                    for g in range(GROUPS)
                ]
                deliveries = await check_delivery(
                    watchers, [groups[n % GROUPS] for n in range(len(wishes))]
                )
                cpu, grown = meter[replica.process], megabytes(replica.process) - before
        delays = [
            at - started - (rv - first) / rate
            for w in watchers
            for rv, at in zip(w.versions, w.times, strict=True)
        ]
        seconds = max(each.times[-1] for each in watchers if each.times) - started
        p99 = 1000 * quantiles(delays, n=100)[-1]
        values = (deliveries / seconds, 100 * cpu / seconds, 1e6 * cpu / deliveries, p99, grown)
        figures |= {f"{name} at {rate}": each for name, each in zip(_CURVE, values, strict=True)}
    return figures


def _curve(medians: Round) -> list[str]:
    rows = [["Events a second", *_CURVE], ["---"] * (1 + len(_CURVE))]
    for rate in _RATES:
        rows.append([f"{rate:,}", *(rounded(medians[f"{name} at {rate}"]) for name in _CURVE)])
    return [f"| {' | '.join(row)} |" for row in rows]


LARGE = Scenario(
    "large",
    _large,
    [
        Row(
            "A paged LIST of 100,000 Pods: the proxy's CPU an object, over that at 10,000",
            *("µs", "100,000", "10,000"),
            at_most=1.2,
        ),
        Row("Memory at 100,000 Pods", "MB", "resident", "their JSON", at_most=1.7),
        Row(
            "A load and a LIST of 100,000 Pods: stall of the event loop",
            "ms",
            "longest",
            at_most=50,
        ),
    ],
    rounds=1,
)
SATURATION = Scenario("saturation", _saturation, [], rounds=1, appendix=_curve)
