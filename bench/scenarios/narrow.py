"""Reads that want little, and that a cache of every Pod could make dearer than asking directly."""

import asyncio
import itertools
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from statistics import mean, median

import orjson

from bench.clients import feed_running, synced, watching
from bench.clocks import Meter
from bench.connections import Connection, Dialer
from bench.pods import NAMESPACES, TEAM_SIZE, name_of, namespace_of, team_name
from bench.relay import Relay, relay_to
from bench.rig import Rig, in_background
from bench.table import Round, Row, Scenario
from proxy.kube.media import JSON
from proxy.load.watcher import PREFERS_PROTOBUF
from proxy.sandbox.replica import Replica

_CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
_BY_NAME = f"/api/v1/namespaces/{namespace_of(0)}/pods?fieldSelector=metadata.name%3D{name_of(0)}"
_BY_LABEL = f"/api/v1/pods?labelSelector=team%3D{team_name(0)}"
_READS = {"name": (_BY_NAME, 1), "label": (_BY_LABEL, TEAM_SIZE)}
_TURNS = 15
_MORE_THAN_A_PROBE_KB = 30
_WINDOWS = 7
_WINDOW_SECONDS = 1
_LISTS_A_WINDOW = 10
_MANY_NAMESPACES = 30
_SETTLING_SECONDS = 60


@asynccontextmanager
async def _counting_upstream_bytes(rig: Rig) -> AsyncIterator[tuple[Relay, Replica]]:
    """Yield a relay to the API server, and a proxy that goes through that relay."""
    async with relay_to(lambda: rig.cluster.port) as relay:
        with ExitStack() as stack:
            replica = Replica(rig.cluster, server=relay.url)
            # It becomes ready only if the relay, which runs in this thread, is not blocked.
            yield relay, await asyncio.to_thread(lambda: stack.enter_context(replica))


async def _read(connection: Connection, key: str) -> tuple[float, bool]:
    """Return the seconds that the LIST took, and whether its header credits the cache alone."""
    (path, count), started = _READS[key], time.perf_counter()
    reply = await connection.ask(path)
    seconds = time.perf_counter() - started
    if (found := len(orjson.loads(reply.body)["items"])) != count:
        raise RuntimeError(f"{path} gave {found} Pods of {count}")
    return seconds, reply.route == "cache; reason=cacheable"


async def _keep_the_cluster_busy(rig: Rig) -> None:
    """Move the cluster's revision on, so that a cache of Pods is never known to be current."""
    made = await rig.writer.create(_CONFIG_MAPS, {"metadata": {"generateName": "busy-"}})
    path = f"{_CONFIG_MAPS}/{made['metadata']['name']}"
    for turn in itertools.count():
        await rig.writer.patch(path, {"data": {"turn": str(turn)}})
        await asyncio.sleep(0.02)


async def _quiet_type(rig: Rig) -> Round:
    mislabelled = 0
    samples, dialer = defaultdict[str, list[float]](list), Dialer(rig.cluster)
    async with _counting_upstream_bytes(rig) as (relay, replica):
        with (
            closing(await dialer.connect(relay.port)) as direct,
            closing(await dialer.connect(replica.port)) as proxied,
        ):
            async with (
                feed_running(rig.cluster, replica.port, JSON),
                in_background(_keep_the_cluster_busy(rig)),
            ):
                sides = {"direct": direct, "proxied": proxied}
                for _, key, side in itertools.product(range(rig.scaled(_TURNS)), _READS, sides):
                    before = relay.bytes_from_servers
                    seconds, cached = await _read(sides[side], key)
                    samples[f"{side}, by {key}"].append(1000 * seconds)
                    # Within 100 ms of another, a consistent read waits for the API server's timer.
                    await asyncio.sleep(0.12)
                    sent = (relay.bytes_from_servers - before) / 1000
                    samples[f"{side}, by {key}, sent"].append(sent)
                    mislabelled += cached and sent > _MORE_THAN_A_PROBE_KB
    return {"mislabelled": mislabelled} | {
        name: mean(each) if name.endswith("sent") else median(each)
        for name, each in samples.items()
    }


async def _keep_pods_busy(rig: Rig) -> None:
    while True:
        await rig.churn()


async def _busy_type(rig: Rig) -> Round:
    """What the servers spend on the updates alone, in as long a time, is taken off."""
    cached = defaultdict[str, list[bool]](list)
    windows, dialer = defaultdict[str, list[tuple[float, float]]](list), Dialer(rig.cluster)
    with (
        Replica(rig.cluster) as replica,
        closing(await dialer.connect(rig.cluster.port)) as direct,
        closing(await dialer.connect(replica.port)) as proxied,
    ):
        async with (
            feed_running(rig.cluster, replica.port, JSON),
            in_background(_keep_pods_busy(rig)),
        ):
            sides = {"idle": None, "direct": direct, "proxied": proxied}
            for _, side in itertools.product(range(rig.scaled(_WINDOWS)), sides):
                meter = Meter(rig.cluster.api_server, replica.process)
                started = time.perf_counter()
                if connection := sides[side]:
                    for _ in range(_LISTS_A_WINDOW):
                        cached[side].append((await _read(connection, "label"))[1])
                await asyncio.sleep(started + _WINDOW_SECONDS - time.perf_counter())
                windows[side].append((meter.total, time.perf_counter() - started))
    idle = median(cpu / seconds for cpu, seconds in windows.pop("idle"))
    return {"cached": 100 * mean(cached["proxied"])} | {
        side: 1000 * median(cpu - idle * seconds for cpu, seconds in each) / _LISTS_A_WINDOW
        for side, each in windows.items()
    }


async def _one_namespace(rig: Rig) -> Round:
    figures, wish = {}, {"namespace": namespace_of(0)} | rig.from_the_start
    count = len(range(0, rig.pods, NAMESPACES))
    async with _counting_upstream_bytes(rig) as (relay, replica):
        others = await rig.api.open_watches("pods")
        await rig.collect_garbage()
        for side, port in rig.in_turn([("direct", relay.port), ("proxied", replica.port)]):
            meter, before = Meter(rig.cluster.api_server, replica.process), relay.bytes_from_servers
            async with watching(
                rig.cluster, [(port, wish)], accept=PREFERS_PROTOBUF, may_be_relayed=True
            ) as watchers:
                await synced(watchers, [count])
                figures[side] = 1000 * meter.total
                await asyncio.sleep(0.5)  # A feed that began to load behind it would show.
                figures[f"{side}, sent"] = (relay.bytes_from_servers - before) / 1000
        figures["watches"] = await _upstream_watches_for_many(rig, replica) - others
    return figures


async def _upstream_watches_for_many(rig: Rig, replica: Replica) -> int:
    """The first few watches are forwarded, and join the feed only when they are opened again.

    client-go does that after 5 to 10 minutes, and these informers after a few seconds.
    """

    async def inform(namespace: str) -> None:
        request = replica.port, {"namespace": namespace, "timeoutSeconds": 4} | rig.from_the_start
        while True:
            async with watching(
                rig.cluster, [request], accept=PREFERS_PROTOBUF, may_be_relayed=True
            ) as [watcher]:
                routes[namespace] = watcher.route
                await watcher.ended

    routes: dict[str, str] = {}
    deadline = time.monotonic() + _SETTLING_SECONDS
    async with in_background(*(inform(namespace_of(n)) for n in range(_MANY_NAMESPACES))):
        while time.monotonic() < deadline:
            await asyncio.sleep(0.5)
            if sum(each.startswith("cache") for each in routes.values()) == _MANY_NAMESPACES:
                break
        return await rig.api.open_watches("pods")


QUIET_TYPE = Scenario(
    "quiet-type",
    _quiet_type,
    [
        Row(
            f"A consistent LIST of {TEAM_SIZE} Pods by label, while no Pod changes: "
            "bytes from the API server",
            *("KB", "proxied, by label, sent", "direct, by label, sent"),
            at_most=1.5,
        ),
        Row("The same: replies wrongly labelled as cached", "", "mislabelled", at_most=0),
        Row("The same: median latency", "ms", "proxied, by label", "direct, by label", at_most=2),
        Row("The same for one Pod by name", "ms", "proxied, by name", "direct, by name", at_most=2),
    ],
    rounds=1,
)
BUSY_TYPE = Scenario(
    "busy-type",
    _busy_type,
    [
        Row(
            f"A consistent LIST of {TEAM_SIZE} Pods by label, while Pods change: the servers' CPU",
            *("ms", "proxied", "direct"),
            at_most=0.5,
            charted_as="A small consistent LIST of a busy type",
        ),
        Row("The same: LISTs that the cache answered", "%", "cached"),
    ],
    rounds=1,
)
ONE_NAMESPACE = Scenario(
    "one-namespace",
    _one_namespace,
    [
        Row(
            "One informer of one namespace, on a cold proxy: the servers' CPU",
            *("ms", "proxied", "direct"),
            at_most=3,
        ),
        Row(
            "The same: bytes from the API server, allowing 5% for discovery and reviews",
            *("KB", "proxied, sent", "direct, sent"),
            at_most=1.05,
        ),
        Row(
            f"{_MANY_NAMESPACES} such informers, once each has renewed its watch: upstream watches",
            "",
            "watches",
            at_most=1,
        ),
    ],
)
