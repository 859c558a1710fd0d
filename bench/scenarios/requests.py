"""Requests that the proxy only passes on, beside what other proxies spend on them."""

import asyncio
import itertools
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from statistics import median

from bench.clocks import Meter
from bench.connections import Connection, Dialer
from bench.pods import path_of
from bench.rig import Rig
from bench.table import Round, Row, Scenario
from bench.traefik import traefik_before
from proxy.sandbox.replica import Replica

_LOADS = {"GET": (1, 25), "PATCH": (1, 10), "GET, 32 at a time": (32, 3)}
"""The number of connections, and the turns that each side has."""
_IN_A_TURN = 20


async def take_turn(
    senders: Sequence[tuple[Connection, str]], *, patch: bool, count: int = _IN_A_TURN
) -> list[float]:
    """Each connection sends requests for its path, one after another. Return their seconds."""
    seconds = []

    async def send(connection: Connection, path: str) -> None:
        for _ in range(count):
            started = time.perf_counter()
            change = b'{"metadata":{"annotations":{"turn":"%f"}}}' % started
            await connection.ask(path, patch=change if patch else b"")
            seconds.append(time.perf_counter() - started)

    await asyncio.gather(*itertools.starmap(send, senders))
    return seconds


async def _forwarding(rig: Rig) -> Round:
    cluster, dialer = rig.cluster, Dialer(rig.cluster)
    figures: dict[str, float] = {}
    [token] = await rig.pod_tokens(1)
    with ExitStack() as stack:
        replica = stack.enter_context(Replica(cluster))
        sides = {
            "proxy": (replica.process, replica.port),
            "bare": stack.enter_context(rig.program("bare_proxy", cluster.url, cluster.ca_file)),
            "Traefik": stack.enter_context(traefik_before(cluster)),
            "direct": (cluster.api_server, cluster.port),
        }
        for load, (at_once, turns) in _LOADS.items():
            senders, seconds = defaultdict(list), defaultdict[str, list[float]](list)
            for side, pod in itertools.product(sides, range(at_once)):
                connection = stack.enter_context(
                    closing(await dialer.connect(sides[side][1], token))
                )
                senders[side].append((connection, path_of(pod)))
            for side in sides:  # The first requests open the connections to the API server.
                await take_turn(senders[side], patch=load == "PATCH", count=3)
            cpu = dict.fromkeys(sides, 0.0)
            for _, side in itertools.product(range(rig.scaled(turns)), sides):
                meter = Meter(sides[side][0])
                seconds[side] += await take_turn(senders[side], patch=load == "PATCH")
                cpu[side] += meter.total
            figures |= {f"{side}, {load}": 1e6 * cpu[side] / len(seconds[side]) for side in sides}
            if load == "GET":
                figures |= {side: 1000 * median(seconds[side]) for side in sides}
    return figures


FORWARDING = Scenario(
    "forwarding",
    _forwarding,
    [
        *(
            Row(
                f"A forwarded {load}: CPU over {title}",
                *("µs", f"proxy, {load}", f"{other}, {load}"),
                at_most=1.15 if other == "bare" else None,
            )
            for load in _LOADS
            for other, title in (("bare", "a bare aiohttp proxy's"), ("Traefik", "Traefik's"))
        ),
        Row("A forwarded GET: median latency", "ms", "proxy", "direct"),
    ],
)
