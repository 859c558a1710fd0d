"""The same writes under the same watchers, served by the API server or by the proxy."""

import asyncio
import json
import ssl
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import quantiles
from typing import Any

from bench.clients import Request, check_delivery, watching
from bench.rig import GROUPS, NODES, Meter, Rig, megabytes
from bench.table import Round, Row, Scenario
from proxy.sandbox.process import Process
from proxy.sandbox.replica import Replica

Wish = tuple[dict[str, Any], Callable[[int], bool]]
"""A watcher's parameters, and whether it should see the Pod with a given number."""

EVERYTHING: Wish = ({}, lambda _: True)


@dataclass(frozen=True)
class Run:
    cpu: dict[Process, float]
    own_cpu: float
    """Of this process, which is the writer and the watchers."""
    events: int
    deliveries: int
    p99_ms: float
    server_megabytes: float

    def micros_a_delivery(self, server: Process, less: "Run | None" = None) -> float:
        return 1e6 * (self.cpu[server] - (less.cpu[server] if less else 0)) / self.deliveries


async def run(
    rig: Rig,
    wishes: Sequence[Wish],
    servers: Sequence[tuple[Process, int]] = (),
    *,
    on_write: Callable[[int, Any], None] | None = None,
    on_event: Callable[[bytes], None] | None = None,
) -> Run:
    """Spread watchers over servers and their ports, or else attach them to the API server."""
    api_server = rig.cluster.api_server
    ports = [port for _, port in servers] or [rig.cluster.port]
    start = {"resourceVersion": await rig.api.revision()}
    requests: list[Request] = [
        (ports[number * len(ports) // len(wishes)], parameters | start)
        for number, (parameters, _) in enumerate(wishes)
    ]
    async with watching(rig.cluster, requests, on_event) as watchers:
        await rig.collect_garbage()
        processes = [api_server, *(process for process, _ in servers)]
        meter, own_start = Meter(*processes), time.process_time()
        writes = await rig.churn(on_write)
        await asyncio.sleep(0.2)  # Most often all has arrived by then, and checking is not counted.
        own_cpu = time.process_time() - own_start
        expected = [[each.rv for each in writes if sees(each.pod)] for _, sees in wishes]
        deliveries = await check_delivery(watchers, expected)
        cpu = {process: meter[process] for process in processes}
        resident = megabytes(processes[-1])
    sent_at = {each.rv: each.sent_at for each in writes}
    delays = [
        at - sent_at[rv] for w in watchers for rv, at in zip(w.versions, w.times, strict=True)
    ]
    p99 = 1000 * quantiles(delays, n=100)[-1] if len(delays) > 1 else 0
    return Run(cpu, own_cpu, len(writes), deliveries, p99, resident)


async def through_proxy(rig: Rig, wishes: Sequence[Wish], **options: Any) -> tuple[Run, Process]:
    with Replica(rig.cluster) as replica:
        return await run(rig, wishes, [(replica.process, replica.port)], **options), replica.process


def by_label(count: int) -> list[Wish]:
    def wish(group: int) -> Wish:
        return {"labelSelector": f"group={group}"}, lambda pod: pod % GROUPS == group

    return [wish(number % GROUPS) for number in range(count)]


async def _floor(rig: Rig, wishes: Sequence[Wish]) -> float:
    with rig.program("floor") as (process, port):
        tls = ssl.create_default_context(cafile=rig.cluster.ca_file)
        _, feed = await asyncio.open_connection("127.0.0.1", port, ssl=tls)

        def pass_on(pod: int, written: Any) -> None:
            event = json.dumps({"type": "MODIFIED", "object": written}, separators=(",", ":"))
            feed.write(f"{pod % GROUPS} {event}\n".encode())

        measured = await run(rig, wishes, [(process, port)], on_write=pass_on)
        feed.close()
    return measured.micros_a_delivery(process)


async def _labels(rig: Rig) -> Round:
    wishes, api_server, figures = by_label(rig.scaled(1000)), rig.cluster.api_server, {}
    for side in rig.in_turn(("API server", "proxy", "floor", "each of two")):
        if side == "API server":
            idle = await run(rig, [])
            figures[side] = (await run(rig, wishes)).micros_a_delivery(api_server, less=idle)
        elif side == "proxy":
            measured, proxy = await through_proxy(rig, wishes)
            figures[side] = measured.micros_a_delivery(proxy)
        elif side == "floor":
            figures[side] = await _floor(rig, wishes)
        else:
            with Replica(rig.cluster) as one, Replica(rig.cluster) as other:
                measured = await run(rig, wishes, [(r.process, r.port) for r in (one, other)])
            figures[side] = max(measured.micros_a_delivery(r.process) for r in (one, other))
    return figures


async def _unfiltered(rig: Rig) -> Round:
    count, api_server, figures = rig.scaled(200), rig.cluster.api_server, {}
    for side in rig.in_turn(("API server", "proxy", "coalescing", "one watcher")):
        if side == "API server":
            idle, measured = await run(rig, []), await run(rig, [EVERYTHING] * count)
            figures[side] = measured.micros_a_delivery(api_server, less=idle)
            figures["direct"] = measured.p99_ms
        elif side == "one watcher":
            figures[side] = (await run(rig, [EVERYTHING])).cpu[api_server]
        else:
            parameters = {"coalesce": "100ms"} if side == "coalescing" else {}
            measured, proxy = await through_proxy(rig, [(parameters, EVERYTHING[1])] * count)
            figures[side] = measured.micros_a_delivery(proxy)
            if side == "proxy":
                figures |= {
                    "proxied": measured.p99_ms,
                    "behind the proxy": measured.cpu[api_server],
                }
    return figures


async def _nodes(rig: Rig) -> Round:
    def wish(node: int) -> Wish:
        return {"fieldSelector": f"spec.nodeName=node-{node}"}, lambda pod: pod % NODES == node

    figures = {}
    for count in rig.in_turn((NODES, 10 * NODES)):
        measured, proxy = await through_proxy(rig, list(map(wish, range(rig.scaled(count)))))
        figures[f"{count:,} watchers"] = 1e6 * measured.cpu[proxy] / measured.events
        figures[f"with {count:,}"] = measured.server_megabytes
    return figures


LABELS = Scenario(
    "labels",
    _labels,
    [
        Row(
            "1,000 watchers on 16 label selectors: CPU a delivery",
            *("µs", "API server", "proxy"),
            at_least=2.5,
            charted_as="1,000 watchers by label: CPU",
        ),
        Row("The same, against the floor", "µs", "proxy", "floor", at_most=1.15),
        Row("The same, shared by two replicas: the busier one", "µs", "each of two", "proxy"),
    ],
)
UNFILTERED = Scenario(
    "unfiltered",
    _unfiltered,
    [
        Row(
            "200 unfiltered watchers: CPU a delivery",
            *("µs", "API server", "proxy"),
            at_least=1,
            charted_as="200 unfiltered watchers: CPU",
        ),
        Row("The same, with `coalesce=100ms`", "µs", "API server", "coalescing", at_least=2),
        Row("The same: p99 from write to delivery", "ms", "proxied", "direct", at_most=1.5),
        Row(
            "The same: the API server's own CPU",
            "s",
            "behind the proxy",
            "one watcher",
            at_most=1.1,
        ),
    ],
)
BY_NODE = Scenario(
    "nodes",
    _nodes,
    [
        Row(
            "Watchers by `spec.nodeName`: CPU an event",
            "µs",
            "5,000 watchers",
            "500 watchers",
            at_most=1.3,
        ),
        Row("The same: memory", "MB", "with 5,000", "with 500"),
    ],
)
