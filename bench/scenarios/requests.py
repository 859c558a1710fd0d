"""Small requests: consistent LISTs with a narrow answer, and what is only passed on."""

import asyncio
import itertools
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from statistics import median

import orjson

from bench.clients import feed_running
from bench.connections import Connection, Dialer
from bench.pods import TEAM_SIZE, name_of, namespace_of, path_of, team_name
from bench.rig import Meter, Rig, in_background
from bench.table import Round, Row, Scenario
from bench.traefik import traefik_before
from proxy.kube.media import JSON
from proxy.sandbox.replica import Replica

_CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
_SMALL_READS = {
    "name": (
        f"/api/v1/namespaces/{namespace_of(0)}/pods?fieldSelector=metadata.name%3D{name_of(0)}",
        1,
    ),
    "label": (f"/api/v1/pods?labelSelector=team%3D{team_name(0)}", TEAM_SIZE),
}
_LOADS = {"GET": (1, 25), "PATCH": (1, 10), "GET, 32 at a time": (32, 3)}
"""The number of connections, and the turns that each side has."""
_IN_A_TURN = 20


async def _keep_busy(rig: Rig) -> None:
    """Move the cluster's revision on, so that a cache of Pods is never known to be current."""
    made = await rig.writer.create(_CONFIG_MAPS, {"metadata": {"generateName": "busy-"}})
    path = f"{_CONFIG_MAPS}/{made['metadata']['name']}"
    for turn in itertools.count():
        await rig.writer.patch(path, {"data": {"turn": str(turn)}})
        await asyncio.sleep(0.02)


async def _small_reads(rig: Rig) -> Round:
    seconds, dialer = defaultdict[str, list[float]](list), Dialer(rig.cluster)
    with (
        Replica(rig.cluster) as replica,
        closing(await dialer.connect(rig.cluster.port)) as direct,
        closing(await dialer.connect(replica.port)) as proxied,
    ):
        async with feed_running(rig.cluster, replica.port, JSON), in_background(_keep_busy(rig)):
            sides = {"direct": direct, "proxied": proxied}
            for _, key, side in itertools.product(range(rig.scaled(15)), _SMALL_READS, sides):
                # Within 100 ms of another, a consistent read waits for the API server's timer.
                await asyncio.sleep(0.12)
                (path, count), started = _SMALL_READS[key], time.perf_counter()
                reply = await sides[side].ask(path)
                seconds[f"{side}, by {key}"].append(time.perf_counter() - started)
                if (found := len(orjson.loads(reply.body)["items"])) != count:
                    raise RuntimeError(f"{path} gave {found} Pods of {count}")
    return {side: 1000 * median(each) for side, each in seconds.items()}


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


SMALL_READS = Scenario(
    "small-reads",
    _small_reads,
    [
        Row(
            f"A consistent LIST of {what} by {key}: median latency",
            *("ms", f"proxied, by {key}", f"direct, by {key}"),
            at_most=2,
        )
        for what, key in (("one Pod", "name"), (f"{TEAM_SIZE} Pods", "label"))
    ],
    rounds=1,
)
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
