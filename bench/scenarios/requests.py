"""Small requests: consistent LISTs with a narrow answer, and what is only passed on."""

import asyncio
import itertools
import time
from collections import defaultdict
from statistics import median

from bench.clients import feed_running
from bench.rig import TEAM_SIZE, Meter, Rig, in_background, namespace_of, path_of
from bench.table import Round, Row, Scenario
from proxy.kube.media import JSON
from proxy.sandbox.api import Api

_CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
_SMALL_READS = {
    "name": (f"/api/v1/namespaces/{namespace_of(0)}/pods?fieldSelector=metadata.name%3Dpod-0", 1),
    "label": ("/api/v1/pods?labelSelector=team%3D0", TEAM_SIZE),
}
_REQUESTS = {"GET": 600, "PATCH": 200}
_IN_A_ROW = 20


async def _keep_busy(rig: Rig) -> None:
    """Move the cluster's revision on, so that a cache of Pods is never known to be current."""
    made = await rig.writer.create(_CONFIG_MAPS, {"metadata": {"generateName": "busy-"}})
    path = f"{_CONFIG_MAPS}/{made['metadata']['name']}"
    for turn in itertools.count():
        await rig.writer.patch(path, {"data": {"turn": str(turn)}})
        await asyncio.sleep(0.02)


async def _small_reads(rig: Rig) -> Round:
    seconds = defaultdict[str, list[float]](list)
    with rig.proxy() as replica:
        async with (
            rig.client_of(replica.url) as proxied,
            feed_running(rig.cluster, replica.port, JSON),
            in_background(_keep_busy(rig)),
        ):
            sides = {"direct": rig.api, "proxied": proxied}
            for _, key, side in itertools.product(range(rig.scaled(15)), _SMALL_READS, sides):
                # Within 100 ms of another, a consistent read waits for the API server's timer.
                await asyncio.sleep(0.12)
                (path, count), started = _SMALL_READS[key], time.perf_counter()
                found = len((await sides[side].get(path))["items"])
                seconds[f"{side}, by {key}"].append(time.perf_counter() - started)
                if found != count:
                    raise RuntimeError(f"{path} gave {found} Pods of {count}")
    return {side: 1000 * median(each) for side, each in seconds.items()}


async def _timed(api: Api, method: str) -> float:
    change = {"metadata": {"annotations": {"turn": str(time.time())}}}
    started = time.perf_counter()
    await api.call(method, path_of(0), change if method == "PATCH" else None)
    return time.perf_counter() - started


async def _forwarding(rig: Rig) -> Round:
    cluster, figures = rig.cluster, {}
    seconds = defaultdict[str, list[float]](list)
    with (
        rig.proxy() as replica,
        rig.program("bare_proxy", cluster.url, cluster.ca_file) as (bare, port),
    ):
        async with (
            rig.client_of(replica.url) as proxied,
            rig.client_of(f"https://127.0.0.1:{port}") as barely_proxied,
        ):
            for method, count in _REQUESTS.items():
                sides = {"proxy": proxied, "bare": barely_proxied}
                sides |= {"direct": rig.api} if method == "GET" else {}
                for api in sides.values():
                    await _timed(api, method)  # The first request opens the connections.
                meter = Meter(replica.process, bare)
                for _, side in itertools.product(range(rig.scaled(count // _IN_A_ROW)), sides):
                    taken = [await _timed(sides[side], method) for _ in range(_IN_A_ROW)]
                    seconds[f"{side}, {method}"] += taken
                sent = len(seconds[f"proxy, {method}"])
                figures[f"proxy, {method}"] = 1e6 * meter[replica.process] / sent
                figures[f"bare, {method}"] = 1e6 * meter[bare] / sent
    return figures | {
        "proxied": 1000 * median(seconds["proxy, GET"]),
        "direct": 1000 * median(seconds["direct, GET"]),
    }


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
)
FORWARDING = Scenario(
    "get",
    _forwarding,
    [
        *(
            Row(
                f"A forwarded {method}: CPU over a bare aiohttp proxy's",
                *("µs", f"proxy, {method}", f"bare, {method}"),
                at_most=1.15,
            )
            for method in _REQUESTS
        ),
        Row("A forwarded GET: median latency", "ms", "proxied", "direct", at_most=1.5),
    ],
)
