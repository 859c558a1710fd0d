"""Sizes and rates beyond the sandbox's API server, with copies of one of its Pods."""

import asyncio
import http.client
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from statistics import quantiles

import msgspec
import orjson

from bench.clients import check_delivery, watching
from bench.rig import GROUPS, Meter, Rig, megabytes, path_of
from bench.scenarios.fan_out import by_label
from bench.scenarios.lists import list_pods, memory
from bench.table import Round, Row, Scenario, rounded
from proxy.kube.media import JSON
from proxy.sandbox.api import Api
from proxy.sandbox.replica import Replica

_CONFIG = "apiVersion: shardwatch/v1\ncache: {upstreamWatchTimeout: 1h}\n"
_FLAT_OUT = 1e9
_RATES = (100, 400, 800, 1600, 3200, 6400)
_SECONDS_A_RATE = 4
_CURVE = ("Deliveries a second", "% of a core", "µs a delivery", "p99 in ms", "Growth in MB")


class _Metadata(msgspec.Struct):
    name: str
    uid: str
    labels: dict[str, str]


class _Object(msgspec.Struct):
    metadata: _Metadata


class _Event(msgspec.Struct):
    object: _Object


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


async def _bare_loop(replay: Api, events: int) -> float:
    decode, unread, left = msgspec.json.Decoder(_Event).decode, b"", events
    async with await replay.open("/api/v1/pods", watch=1) as reply:
        churn = asyncio.create_task(
            replay.call("POST", "/churn", events=events, rate=int(_FLAT_OUT))
        )
        started = time.process_time()
        while left:
            *lines, unread = (unread + await reply.content.readany()).split(b"\n")
            left -= len([decode(line) for line in lines])
        await churn
        return events / (time.process_time() - started)


async def _ingest(rig: Rig) -> Round:
    events, figures = rig.scaled(100_000), {}
    for side in rig.in_turn(("bare loop", "proxy")):
        async with _replaying(rig, rig.pods) as (replay, replica):
            if side == "bare loop":
                figures[side] = await _bare_loop(replay, events)
                continue
            last = rig.pods + events
            wanted = {
                "resourceVersion": rig.pods,
                "fieldSelector": "metadata.name=pod-0000000",
                "shard": "0-of-1",
                "shardBy": "node",
            }
            async with watching(rig.cluster, [(replica.port, wanted)]) as watchers:
                meter = Meter(replica.process)
                await replay.call("POST", "/churn", events=events, rate=int(_FLAT_OUT))
                await check_delivery(watchers, [list(range(2 * rig.pods, last + 1, rig.pods))])
                figures[side] = events / meter[replica.process]
    return figures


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


async def _large(rig: Rig) -> Round:
    pods, stop = rig.scaled(100_000), threading.Event()
    async with _replaying(rig, pods) as (_, replica), rig.client_of(replica.url) as proxied:
        asking = asyncio.create_task(asyncio.to_thread(_longest_answer, replica, stop))
        try:
            await list_pods(proxied, pods, JSON)
        finally:
            stop.set()
        return await memory(rig, replica) | {"longest": 1000 * await asking}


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


INGEST = Scenario(
    "ingest",
    _ingest,
    [
        Row(
            "Ingest from a replayed stream",
            "events a CPU second",
            "proxy",
            "bare loop",
            at_least=0.5,
        )
    ],
    rounds=1,
)
LARGE = Scenario(
    "large",
    _large,
    [
        Row("Memory at 100,000 Pods", "MB", "resident", "allowed", at_most=1),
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
