"""The same writes under the same watchers, served by the API server or by the proxy."""

import asyncio
import re
import resource
import ssl
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from statistics import quantiles
from typing import Any

from bench.clients import DroppedByApiServer, Request, check_delivery, watching
from bench.rig import EVENTS_A_SECOND, GROUPS, NODES, Meter, Rig, megabytes
from bench.table import Round, Row, Scenario
from proxy.config.model import Limits
from proxy.kube.media import JSON, PROTOBUF
from proxy.sandbox.process import Process

Wish = tuple[dict[str, Any], Callable[[int], bool]]
"""A watcher's parameters, and whether it should see the Pod with a given number."""

EVERYTHING: Wish = ({}, lambda _: True)

_MOST_WATCHERS = Limits().watchers
_ONE_USER_MAY_HAVE_ALL = f"apiVersion: shardwatch/v1\nlimits: {{watchersPerUser: {_MOST_WATCHERS}}}"
_SPARE_FILES = 300
"""For the connections that carry reviews and writes."""
_REPEATS = 2
_WATCH_SECONDS = 300
"""client-go opens each watch again after 5 to 10 minutes."""
_GROUP = re.compile(rb'"group":"(\d+)"')


@dataclass(frozen=True)
class Run:
    """CPU is in seconds."""

    opening_cpu: float
    """Of all servers until the watches were open: handshakes, reviews, and loading a feed."""
    api_server_cpu: float
    proxy_cpu: list[float]
    events: int
    deliveries: int
    p99_ms: float
    server_megabytes: float

    def micros_a_delivery(self, cpu: float) -> float:
        return 1e6 * cpu / self.deliveries


_unwatched: dict[int, Run] = {}
"""For each round, a run with no watchers."""


async def _micros_in_all(rig: Rig, measured: Run) -> float:
    """What watchers add to the CPU of the servers, with their part of the cost of opening."""
    if rig.round not in _unwatched:
        _unwatched[rig.round] = await run(rig, [])
    # Noise must never make the API server's part a credit to the proxy.
    upstream = max(measured.api_server_cpu - _unwatched[rig.round].api_server_cpu, 0)
    opening = measured.opening_cpu * measured.events / EVENTS_A_SECOND / _WATCH_SECONDS
    return measured.micros_a_delivery(upstream + sum(measured.proxy_cpu) + opening)


async def run(
    rig: Rig,
    wishes: Sequence[Wish],
    proxies: Sequence[tuple[Process, int]] = (),
    **options: Any,
) -> Run:
    """Spread watchers over proxies and their ports, or else attach them to the API server.

    `options` are those of `watching`.
    """
    processes = [rig.cluster.api_server, *(process for process, _ in proxies)]
    ports = [port for _, port in proxies] or [rig.cluster.port]
    start = {"resourceVersion": await rig.api.revision()}
    requests: list[Request] = [
        (ports[number * len(ports) // len(wishes)], parameters | start)
        for number, (parameters, _) in enumerate(wishes)
    ]
    opening = Meter(*processes)
    async with watching(rig.cluster, requests, **options) as watchers:
        opening_cpu = opening.total
        await rig.collect_garbage()
        meter = Meter(*processes)
        writes = await rig.churn()
        seen = {sees: [w.rv for w in writes if sees(w.pod)] for sees in {s for _, s in wishes}}
        deliveries = await check_delivery(watchers, [seen[sees] for _, sees in wishes])
        api_server_cpu, *proxy_cpu = (meter[process] for process in processes)
        resident = megabytes(processes[-1])
    sent_at = {each.rv: each.sent_at for each in writes}
    delays = [
        at - sent_at[rv] for w in watchers for rv, at in zip(w.versions, w.times, strict=True)
    ]
    p99 = 1000 * quantiles(delays, n=100)[-1] if len(delays) > 1 else 0
    return Run(opening_cpu, api_server_cpu, proxy_cpu, len(writes), deliveries, p99, resident)


async def directly(rig: Rig, wishes: Sequence[Wish], **options: Any) -> Run:
    """Only this side can be dropped, and repeating it costs less than repeating its round."""
    for _ in range(_REPEATS):
        with suppress(DroppedByApiServer):
            return await run(rig, wishes, **options)
        rig.mishaps.append(
            f"In round {rig.round + 1}, a run of {len(wishes):,} direct watchers was repeated: "
            "the API server closed a slow watch."
        )
    return await run(rig, wishes, **options)


async def through_proxy(
    rig: Rig, wishes: Sequence[Wish], *, encoding: str = JSON, **options: Any
) -> Run:
    with rig.proxy(encoding, _ONE_USER_MAY_HAVE_ALL) as replica:
        proxies = [(replica.process, replica.port)]
        return await run(rig, wishes, proxies, encoding=encoding, **options)


def by_label(count: int) -> list[Wish]:
    def wish(group: int) -> Wish:
        return {"labelSelector": f"group={group}"}, lambda pod: pod % GROUPS == group

    return _repeated([*map(wish, range(GROUPS))], count)


def _by_node(nodes: int) -> list[Wish]:
    """One watcher for each node. Only the first `NODES` have Pods."""

    def wish(node: int) -> Wish:
        return {"fieldSelector": f"spec.nodeName=node-{node}"}, lambda pod: pod % NODES == node

    return [*map(wish, range(nodes))]


def _repeated(wishes: list[Wish], count: int) -> list[Wish]:
    return [wishes[number % len(wishes)] for number in range(count)]


async def _floor(rig: Rig, wishes: Sequence[Wish]) -> Run:
    with rig.program("floor") as (process, port):
        tls = ssl.create_default_context(cafile=rig.cluster.ca_file)
        _, feed = await asyncio.open_connection("127.0.0.1", port, ssl=tls)

        def pass_on(event: bytes) -> None:
            if group := _GROUP.search(event):
                feed.write(b"%b %b" % (group[1], event))

        request = rig.cluster.port, {"resourceVersion": await rig.api.revision()}
        with closing(feed):
            async with watching(rig.cluster, [request], pass_on):
                return await run(rig, wishes, [(process, port)])


async def _two_replicas(rig: Rig, wishes: Sequence[Wish]) -> Run:
    with rig.proxy() as one, rig.proxy() as other:
        return await run(rig, wishes, [(each.process, each.port) for each in (one, other)])


async def _labels(rig: Rig) -> Round:
    wishes, figures = by_label(rig.scaled(1000)), {}
    direct = partial(directly, rig, wishes, tokens=await rig.agent_tokens(len(wishes)))
    proxied = partial(through_proxy, rig, wishes, **direct.keywords)
    sides = {
        "direct, HTTP/2": partial(direct, encoding=PROTOBUF, http2=True),
        "proxied, protobuf": partial(proxied, encoding=PROTOBUF),
        "direct": direct,
        "proxied": proxied,
    }
    for side in rig.in_turn(list(sides)):
        measured = await sides[side]()
        figures[side] = await _micros_in_all(rig, measured)
        figures[f"{side}, to open"] = 1000 * measured.opening_cpu / len(wishes)
    return figures


async def _own_cost(rig: Rig) -> Round:
    wishes = by_label(rig.scaled(1000))
    sides: dict[str, Callable[[Rig, Sequence[Wish]], Awaitable[Run]]]
    sides = {"floor": _floor, "proxy": through_proxy, "each of two": _two_replicas}
    runs = {side: await sides[side](rig, wishes) for side in rig.in_turn(list(sides))}
    return {side: each.micros_a_delivery(max(each.proxy_cpu)) for side, each in runs.items()}


async def _unfiltered(rig: Rig) -> Round:
    count, figures = rig.scaled(200), {}
    for side in rig.in_turn(("direct", "proxied", "coalescing", "one watcher")):
        if side == "one watcher":
            figures[side] = (await run(rig, [EVERYTHING])).api_server_cpu
            continue
        parameters = {"coalesce": "100ms"} if side == "coalescing" else {}
        wishes = [(parameters, EVERYTHING[1])] * count
        measured = await (directly if side == "direct" else through_proxy)(rig, wishes)
        figures |= {side: await _micros_in_all(rig, measured), f"{side} p99": measured.p99_ms}
        if side == "proxied":
            figures["behind the proxy"] = measured.api_server_cpu
    return figures


async def _nodes(rig: Rig) -> Round:
    open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = min(rig.scaled(_MOST_WATCHERS), open_files - _SPARE_FILES)
    few, many, crowd = [
        await through_proxy(rig, wishes)
        for wishes in (
            _by_node(rig.scaled(NODES)),
            _by_node(rig.scaled(10 * NODES)),
            _repeated(_by_node(NODES), most),
        )
    ]
    return {
        "500 watchers": 1e6 * sum(few.proxy_cpu) / few.events,
        "5,000 watchers": 1e6 * sum(many.proxy_cpu) / many.events,
        "watchers": most,
        "memory": crowd.server_megabytes,
        "each": 1000 * (crowd.server_megabytes - few.server_megabytes) / (most - rig.scaled(NODES)),
        "p99": crowd.p99_ms,
    }


LABELS = Scenario(
    "labels",
    _labels,
    [
        Row(
            "1,000 watchers on 16 label selectors, protobuf: CPU a delivery",
            *("µs", "direct, HTTP/2", "proxied, protobuf"),
            at_least=3.2,
            charted_as="1,000 watchers, HTTP/2 and protobuf: CPU",
        ),
        Row(
            "The same in JSON",
            *("µs", "direct", "proxied"),
            at_least=3.2,
            charted_as="1,000 watchers, HTTP/1.1 and JSON: CPU",
        ),
        Row("The same: CPU to open one watch", "ms", "direct, to open", "proxied, to open"),
    ],
)
OWN_COST = Scenario(
    "floor",
    _own_cost,
    [
        Row("1,000 watchers, JSON: the proxy's own CPU", "µs", "proxy", "floor", at_most=1.15),
        Row("The same, shared by two replicas: the busier one", "µs", "each of two", "proxy"),
    ],
    rounds=1,
)
UNFILTERED = Scenario(
    "unfiltered",
    _unfiltered,
    [
        Row("200 unfiltered watchers, JSON: CPU a delivery", "µs", "direct", "proxied", at_least=1),
        Row("The same, with `coalesce=100ms`", "µs", "direct", "coalescing", at_least=2),
        Row("The same: p99 from write to delivery", "ms", "proxied p99", "direct p99", at_most=1.5),
        Row("The same: the API server's CPU", "s", "behind the proxy", "one watcher", at_most=1.1),
    ],
    rounds=1,
)
BY_NODE = Scenario(
    "nodes",
    _nodes,
    [
        Row(
            "Watchers by `spec.nodeName`, 500 nodes with Pods: the proxy's CPU an event",
            *("µs", "5,000 watchers", "500 watchers"),
            at_most=1.3,
        ),
        Row("Watchers on one replica, every event checked", "", "watchers", at_least=20_000),
        Row("The same: the replica's memory", "MB", "memory"),
        Row("The same: memory for each watcher", "KB", "each"),
        Row("The same: p99 from write to delivery", "ms", "p99"),
    ],
    rounds=1,
)
