"""The CPU that the servers use, and whether this process is too busy to time them."""

import asyncio
import time
from collections.abc import Sequence
from typing import Self

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from proxy.kube.status import ApiError
from proxy.upstream.client import QUICK_SECONDS, Client, breaks_as_unreachable

Reading = dict[float, float]
"""The CPU seconds of each process, by the time at which the process started."""

_TICK_SECONDS = 0.02
_SHORTEST_JUDGED_SECONDS = 0.5
_MOST_CPU = 0.8
_MOST_LATENESS = 0.5


async def read_api_server(client: Client) -> Reading:
    """Return nothing if the user may not read its metrics."""
    try:
        with breaks_as_unreachable():
            async with (
                asyncio.timeout(QUICK_SECONDS),
                client.open("/metrics", {}, accept="text/plain") as reply,
            ):
                return _parse(await reply.text())
    except (ApiError, ValueError):
        return {}


async def read_replicas(addresses: Sequence[URL]) -> Reading:
    """Return nothing unless every replica answers."""
    reading: Reading = {}
    try:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(QUICK_SECONDS)) as session:
            for address in addresses:
                async with session.get(address / "metrics", raise_for_status=True) as reply:
                    reading |= _parse(await reply.text())
    except (aiohttp.ClientError, TimeoutError, ValueError):
        return {}
    return reading


def _parse(metrics: str) -> Reading:
    lines = "\n".join(line for line in metrics.splitlines() if line.startswith("process_"))
    families = text_string_to_metric_families(lines)
    values = {sample.name: sample.value for family in families for sample in family.samples}
    if not {"process_start_time_seconds", "process_cpu_seconds_total"} <= values.keys():
        raise ValueError("these metrics do not give the process's CPU")
    return {values["process_start_time_seconds"]: values["process_cpu_seconds_total"]}


def cpu_between(before: Reading, after: Reading) -> float | None:
    """None if a reading failed or came from another process, as it can behind a load balancer."""
    if not before or before.keys() != after.keys():
        return None
    return sum(after.values()) - sum(before.values())


class OwnLoad:
    """Tells whether this process kept up during a block, or had no CPU to spare."""

    saturated = False

    async def __aenter__(self) -> Self:
        self._started, self._cpu = time.perf_counter(), time.process_time()
        self._ticks = 0
        self._ticker = asyncio.create_task(self._tick())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._ticker.cancel()
        seconds = time.perf_counter() - self._started
        cpu = (time.process_time() - self._cpu) / seconds
        # On a crowded machine a process can be behind all the time and yet get little CPU.
        lateness = 1 - self._ticks * _TICK_SECONDS / seconds
        busy = cpu > _MOST_CPU or lateness > _MOST_LATENESS
        self.saturated = busy and seconds > _SHORTEST_JUDGED_SECONDS

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._ticks += 1
