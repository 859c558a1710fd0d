"""Rates beyond the sandbox's API server, with copies of one of its Pods."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import orjson

from bench.clients import check_delivery, watching
from bench.clocks import Meter, megabytes
from bench.pods import GROUPS, path_of
from bench.rig import Rig
from bench.scenarios.fan_out import by_label
from bench.table import Round, Scenario, rounded
from proxy.load.checks import percentile
from proxy.sandbox.api import Api
from proxy.sandbox.replica import Replica

_CONFIG = "apiVersion: shardwatch/v1\ncache: {upstreamWatchTimeout: 1h}\n"
_RATES = (100, 400, 1600)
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
        p99 = 1000 * percentile(delays, 99)
        values = (deliveries / seconds, 100 * cpu / seconds, 1e6 * cpu / deliveries, p99, grown)
        figures |= {f"{name} at {rate}": each for name, each in zip(_CURVE, values, strict=True)}
    return figures


def _curve(medians: Round) -> list[str]:
    rows = [["Events a second", *_CURVE], ["---"] * (1 + len(_CURVE))]
    for rate in _RATES:
        rows.append([f"{rate:,}", *(rounded(medians[f"{name} at {rate}"]) for name in _CURVE)])
    return [f"| {' | '.join(row)} |" for row in rows]


SATURATION = Scenario("saturation", _saturation, [], rounds=1, appendix=_curve)
