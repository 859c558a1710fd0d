"""Large clusters, up to Kubernetes' limit of 150,000 Pods, in a real etcd and API server."""

import asyncio
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from bench.clients import check_delivery, feed_running, synced, watching
from bench.clocks import Meter, megabytes
from bench.filling import fill
from bench.rig import Rig
from bench.scenarios.fan_out import by_node
from bench.scenarios.informers import by_shard
from bench.scenarios.lists import ACCEPTS, PAGE, list_pods
from bench.table import Round, Row, Scenario
from proxy.sandbox.api import Api
from proxy.sandbox.cluster import Cluster
from proxy.sandbox.replica import Replica

_API_SERVER_BYTES_A_POD = 60_000
_LARGEST_CLUSTER_NODES = 5000
_MEGABYTES_A_GIBIBYTE = 2**30 / 1e6


def large_cluster(directory: Path) -> Cluster:
    """Its API server reads Pods from etcd, since a watch cache would double its memory."""
    flags = "--watch-cache-sizes=pods#0", "--etcd-compaction-interval=0"
    cluster = Cluster(directory, flags=flags)
    cluster.etcd.command.append(f"--quota-backend-bytes={8 * 2**30}")
    cluster.api_server.command[:0] = ["env", "GOGC=40"]
    return cluster


@asynccontextmanager
async def _filled(main: Rig, pods: int) -> AsyncIterator[Rig]:
    with tempfile.TemporaryDirectory() as scratch, large_cluster(Path(scratch)) as cluster:
        async with Api(cluster.url, cluster.ca_file, cluster.tokens["admin"]) as api:
            rig = Rig(cluster, api, api, main.bar, pods=pods, short=False)
            rig.bar.begin(f"Creating {rig.pods:,} Pods", rig.pods)
            rig.uids = await fill(cluster, api, rig.pods, rig.bar.advance)
            yield rig


@asynccontextmanager
async def _timing_stalls(replica: Replica, figures: Round) -> AsyncIterator[None]:
    address, pipe = replica.metrics_url.removeprefix("http://"), asyncio.subprocess.PIPE
    command = sys.executable, "-m", "bench.programs.stalls", address, str(replica.process.pid)
    timer = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
    assert timer.stdin and timer.stdout
    try:
        await timer.stdout.readline()
        yield
    finally:
        timer.stdin.close()
        printed, _ = await timer.communicate()
    figures["stall"], figures["stall in CPU"] = (1000 * float(each) for each in printed.split())


async def _serve(rig: Rig, accept: str) -> Round:
    """A cold proxy loads the Pods. Then 16 shards sync and follow updates, and a client lists."""
    figures: Round = {}
    wishes = by_shard(rig.uids)
    counts = [sum(map(sees, range(rig.pods))) for _, sees in wishes]
    with Replica(rig.cluster) as replica:
        # Without a watch cache the API server sends no bookmarks, which consistent reads wait for.
        from_the_cache = rig.from_the_start | {"resourceVersion": "0"}
        requests = [(replica.port, wish | from_the_cache) for wish, _ in wishes]
        figures["empty"] = megabytes(replica.process)
        async with (
            _timing_stalls(replica, figures),
            feed_running(rig.cluster, replica.port, accept),
        ):
            meter = Meter(replica.process)
            figures["loaded"] = megabytes(replica.process)
            async with watching(rig.cluster, requests, accept=accept) as watchers:
                initial = await synced(watchers, counts)
                figures["to sync"] = meter.total
                writes = await rig.churn()
                updates = [[w.rv for w in writes if sees(w.pod)] for _, sees in wishes]
                await check_delivery(watchers, updates, initial)
                meter = Meter(replica.process)
                fresh: dict[str, Any] = {
                    "resourceVersion": writes[-1].rv,
                    "resourceVersionMatch": "NotOlderThan",
                }
                listed = await list_pods(rig, replica.port, rig.pods, accept, limit=PAGE, **fresh)
                figures |= {"to list": meter.total, "size": listed.size / 1e6}
        figures["peak"] = megabytes(replica.process, peak=True)
        start = {"resourceVersion": writes[-1].rv}
        agents = [(replica.port, w | start) for w, _ in by_node(rig.scaled(_LARGEST_CLUSTER_NODES))]
        async with watching(rig.cluster, agents, accept=accept):
            figures["with agents"] = megabytes(replica.process)
    return figures


async def serve_in_both_encodings(rig: Rig) -> Round:
    return {
        f"{figure}, {name}": value
        for name, accept in ACCEPTS.items()
        for figure, value in (await _serve(rig, accept)).items()
    }


async def _measure(pods: int, main: Rig) -> Round:
    if main.short:  # Starting a second sandbox would take most of its time.
        return await serve_in_both_encodings(main)
    async with _filled(main, pods) as rig:
        return await serve_in_both_encodings(rig)


def _needs_memory(pods: int, rig: Rig) -> str:
    needed = rig.scaled(pods) * _API_SERVER_BYTES_A_POD
    enough = psutil.virtual_memory().available >= needed
    return "" if enough else f"it needs {needed / 1e9:.0f} GB of free memory"


def _rows(pods: int, name: str, *, of_json: float | None, most: float | None) -> list[Row]:
    def row(title: str, unit: str, figure: str, at_most: float | None = None) -> Row:
        return Row(f"The same: {title}", unit, f"{figure}, {name}", at_most=at_most)

    return [
        Row(
            f"{pods:,} Pods, for {name} clients: the proxy's peak memory over the Pods' JSON",
            *("MB", f"peak, {name}", "size, JSON"),
            at_most=of_json,
        ),
        row("peak memory", "MB", "peak", most),
        row("memory once 5,000 node agents watch", "MB", "with agents"),
        row("the longest wait for the proxy's event loop", "ms", "stall", 50),
        row("the most CPU that the proxy used in one such wait", "ms", "stall in CPU", 50),
        row("memory once the Pods are loaded", "MB", "loaded"),
        row("the proxy's CPU to sync 16 shards", "s", "to sync"),
        row("the proxy's CPU for a paged LIST", "s", "to list"),
    ]


LARGE = Scenario(
    "large",
    partial(_measure, 40_000),
    [row for name in ACCEPTS for row in _rows(40_000, name, of_json=0.4, most=None)],
    rounds=1,
    obstacle=partial(_needs_memory, 40_000),
)
LARGEST = Scenario(
    "largest",
    partial(_measure, 150_000),
    [r for name in ACCEPTS for r in _rows(150_000, name, of_json=None, most=_MEGABYTES_A_GIBIBYTE)],
    rounds=1,
    in_short_run=False,
    obstacle=partial(_needs_memory, 150_000),
)
