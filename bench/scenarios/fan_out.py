"""The same writes under the same watchers, served by the API server or by the proxy."""

import asyncio
import re
import ssl
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from bench.clients import DroppedByApiServer, Request, check_delivery, feed_running, watching
from bench.clocks import Meter, megabytes
from bench.pods import GROUPS, NODES, group_name, name_of, node_name, node_of, path_of
from bench.rig import EVENTS_A_SECOND, Rig
from bench.table import Round, Row, Scenario
from proxy.config.model import Limits
from proxy.kube.media import JSON
from proxy.load.checks import percentile
from proxy.load.watcher import PREFERS_PROTOBUF
from proxy.sandbox.process import Process
from proxy.sandbox.replica import Replica

Wish = tuple[dict[str, Any], Callable[[int], bool]]
"""A watcher's parameters, and whether it should see the Pod with a given number."""

_ONE_USER_MAY_HAVE_ALL = (
    f"apiVersion: shardwatch/v1\nlimits: {{watchersPerUser: {Limits().watchers}}}"
)
_LARGE_EVENT_BYTES = 100_000
_REPEATS = 2
_WATCH_SECONDS = 300
"""client-go opens each watch again after 5 to 10 minutes."""
_GROUP = re.compile(rb'"group":"group-(\d+)"')


@dataclass(frozen=True)
class Run:
    """CPU is in seconds."""

    opening_cpu: float
    """Of all servers until the watches were open: handshakes, reviews, and loading a feed."""
    api_server_cpu: float
    proxy_cpu: float
    events: int
    deliveries: int
    p99_ms: float

    def micros_a_delivery(self, cpu: float) -> float:
        return 1e6 * cpu / self.deliveries


def _micros_in_all(measured: Run, unwatched: Run) -> float:
    """What watchers add to the CPU of the servers, with their part of the cost of opening."""
    # Noise must never make the API server's part a credit to the proxy.
    upstream = max(measured.api_server_cpu - unwatched.api_server_cpu, 0)
    opening = measured.opening_cpu * measured.events / EVENTS_A_SECOND / _WATCH_SECONDS
    return measured.micros_a_delivery(upstream + measured.proxy_cpu + opening)


async def _run(rig: Rig, wishes: Sequence[Wish], port: int, *proxy: Process, **options: Any) -> Run:
    """`options` are those of `watching`."""
    start = {"resourceVersion": await rig.api.revision()}
    requests: list[Request] = [(port, parameters | start) for parameters, _ in wishes]
    opening = Meter(rig.cluster.api_server, *proxy)
    async with watching(rig.cluster, requests, **options) as watchers:
        opening_cpu = opening.total
        await rig.collect_garbage()
        meters = Meter(rig.cluster.api_server), Meter(*proxy)
        writes = await rig.churn()
        seen = {sees: [w.rv for w in writes if sees(w.pod)] for sees in {s for _, s in wishes}}
        deliveries = await check_delivery(watchers, [seen[sees] for _, sees in wishes])
        api_server_cpu, proxy_cpu = (each.total for each in meters)
    sent_at = {each.rv: each.sent_at for each in writes}
    delays = [
        at - sent_at[rv] for w in watchers for rv, at in zip(w.versions, w.times, strict=True)
    ]
    p99 = 1000 * percentile(delays, 99)
    return Run(opening_cpu, api_server_cpu, proxy_cpu, len(writes), deliveries, p99)


async def _directly(rig: Rig, wishes: Sequence[Wish], **options: Any) -> Run:
    """Only this side can be dropped, and repeating it costs less than repeating its round."""
    run = partial(_run, rig, wishes, rig.cluster.port, http2=True, **options)
    for _ in range(_REPEATS):
        with suppress(DroppedByApiServer):
            return await run()
        rig.mishaps.append(
            f"In round {rig.round + 1}, a run of {len(wishes):,} direct watchers was repeated: "
            "the API server closed a slow watch."
        )
    return await run()


async def _through_proxy(rig: Rig, wishes: Sequence[Wish], **options: Any) -> Run:
    with Replica(rig.cluster, config=_ONE_USER_MAY_HAVE_ALL) as replica:
        return await _run(rig, wishes, replica.port, replica.process, **options)


async def _through_floor(rig: Rig, wishes: Sequence[Wish]) -> Run:
    with rig.program("floor") as (process, port):
        tls = ssl.create_default_context(cafile=rig.cluster.ca_file)
        _, feed = await asyncio.open_connection("127.0.0.1", port, ssl=tls)

        def pass_on(event: bytes) -> None:
            if group := _GROUP.search(event):
                feed.write(b"%b %b" % (group[1], event))

        request = rig.cluster.port, {"resourceVersion": await rig.api.revision()}
        with closing(feed):
            async with watching(rig.cluster, [request], pass_on):
                return await _run(rig, wishes, port, process)


def by_label(count: int) -> list[Wish]:
    def wish(group: int) -> Wish:
        return {"labelSelector": f"group={group_name(group)}"}, lambda pod: pod % GROUPS == group

    groups = [*map(wish, range(GROUPS))]
    return [groups[number % GROUPS] for number in range(count)]


def by_node(nodes: int) -> list[Wish]:
    """One watcher for each node. Only the first `NODES` have Pods."""

    def wish(node: int) -> Wish:
        return {
            "fieldSelector": f"spec.nodeName={node_name(node)}"
        }, lambda pod: node_of(pod) == node

    return [*map(wish, range(nodes))]


async def _labels(rig: Rig) -> Round:
    wishes, figures = by_label(rig.scaled(1000)), {}
    tokens, unwatched = await rig.pod_tokens(len(wishes)), await _directly(rig, [])
    for side, run in rig.in_turn([("direct", _directly), ("proxied", _through_proxy)]):
        measured = await run(rig, wishes, accept=PREFERS_PROTOBUF, tokens=tokens)
        figures[side] = _micros_in_all(measured, unwatched)
        figures[f"{side}, to open"] = 1000 * measured.opening_cpu / len(wishes)
        figures[f"{side}, p99"] = measured.p99_ms
    return figures


async def _own_cost(rig: Rig) -> Round:
    figures = {}
    for side in rig.in_turn(("floor", "proxy")):
        run = _through_floor if side == "floor" else _through_proxy
        measured = await run(rig, by_label(rig.scaled(1000)))
        figures[side] = measured.micros_a_delivery(measured.proxy_cpu)
    return figures


async def _nodes(rig: Rig) -> Round:
    figures = {}
    for count in rig.in_turn((NODES, 5000)):
        measured = await _through_proxy(rig, by_node(rig.scaled(count)))
        figures[f"{count:,} watchers"] = 1e6 * measured.proxy_cpu / measured.events
    return figures


async def _memory(rig: Rig) -> Round:
    """All watch one Pod, which gets a small update, then a large one, and is then as it was."""
    figures, versions = {}, []
    with Replica(rig.cluster, config=_ONE_USER_MAY_HAVE_ALL) as replica:
        async with feed_running(rig.cluster, replica.port, JSON):
            before, rv = megabytes(replica.process), await rig.api.revision()
            wish = {"fieldSelector": f"metadata.name={name_of(0)}", "resourceVersion": rv}
            async with watching(rig.cluster, [(replica.port, wish)] * rig.scaled(2000)) as watchers:
                for name, text in (("small", "x"), ("", "x" * _LARGE_EVENT_BYTES), ("large", None)):
                    change = {"metadata": {"annotations": {"ballast": text}}}
                    written = await rig.writer.patch(path_of(0), change)
                    versions.append(int(written["metadata"]["resourceVersion"]))
                    await check_delivery(watchers, [versions] * len(watchers))
                    if name:
                        figures[name] = 1000 * (megabytes(replica.process) - before) / len(watchers)
    return figures


LABELS = Scenario(
    "labels",
    _labels,
    [
        Row(
            "1,000 Go watchers on 16 label selectors: the servers' CPU a delivery",
            *("µs", "proxied", "direct"),
            charted_as="1,000 watchers on 16 label selectors",
        ),
        Row("The same: CPU to open one watch", "ms", "proxied, to open", "direct, to open"),
        Row("The same: p99 from write to delivery", "ms", "proxied, p99", "direct, p99"),
    ],
)
OWN_COST = Scenario(
    "floor",
    _own_cost,
    [
        Row(
            "1,000 watchers in JSON: the proxy's CPU a delivery, over a program that only writes",
            *("µs", "proxy", "floor"),
            at_most=1.4,
        )
    ],
)
BY_NODE = Scenario(
    "nodes",
    _nodes,
    [
        Row(
            "Watchers by node, of which 100 get events: the proxy's CPU an event",
            *("µs", "5,000 watchers", "100 watchers"),
            at_most=1.3,
        )
    ],
    rounds=1,
)
MEMORY = Scenario(
    "watcher-memory",
    _memory,
    [
        Row("Memory for each of 2,000 watchers", "KB", "small"),
        Row("The same, once each has had an event of 100 KB", "KB", "large", at_most=80),
    ],
    rounds=1,
)
