"""The sandbox with its Pods, the writes that make events, and the reading of CPU clocks."""

import asyncio
import itertools
import socket
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil

from proxy.sandbox.api import Api, in_parallel
from proxy.sandbox.cluster import Cluster
from proxy.sandbox.pods import sample_pod
from proxy.sandbox.process import Process, free_port

T = TypeVar("T")

EVENTS_A_SECOND = 80
GROUPS = 16
NODES = 500
NAMESPACES = 100


@dataclass(frozen=True)
class Write:
    pod: int
    rv: int
    sent_at: float


class Rig:
    def __init__(self, cluster: Cluster, api: Api, *, short: bool) -> None:
        self.cluster = cluster
        self.api = api
        self.short = short
        self.round = 0
        self.pods = self.scaled(10_000)
        self.uids: list[str] = []
        self._turns = itertools.count()

    def scaled(self, count: int) -> int:
        """A short run only proves that the benchmark works."""
        return max(count // 25, 1) if self.short else count

    def in_turn(self, sides: Sequence[T]) -> Sequence[T]:
        """Reverse the order every other round, so that no side always goes first."""
        return sides[::-1] if self.round % 2 else sides

    async def populate(self) -> None:
        await in_parallel(self.api.create_namespace, (f"tenant-{n}" for n in range(NAMESPACES)))

        async def create(pod: int) -> str:
            labels = {"group": str(pod % GROUPS)}
            body = sample_pod(f"pod-{pod}", labels=labels, node=f"node-{pod % NODES}")
            return str((await self.api.create(_collection(pod), body))["metadata"]["uid"])

        self.uids = await in_parallel(create, range(self.pods))

    async def churn(self, on_write: Callable[[int, Any], None] | None = None) -> list[Write]:
        """Update Pods in turn at a steady rate, and return the writes in the order of their RVs."""
        started = time.perf_counter()

        async def write(turn: int) -> Write:
            pod, sent_at = turn % self.pods, time.perf_counter()
            change = {"metadata": {"annotations": {"turn": str(turn)}}}
            written = await self.api.patch(f"{_collection(pod)}/pod-{pod}", change)
            if on_write:
                on_write(pod, written)
            return Write(pod, int(written["metadata"]["resourceVersion"]), sent_at)

        writes = []
        for number in range(self.scaled(10 * EVENTS_A_SECOND)):
            await asyncio.sleep(started + number / EVENTS_A_SECOND - time.perf_counter())
            writes.append(asyncio.create_task(write(next(self._turns))))
        return sorted(await asyncio.gather(*writes), key=lambda each: each.rv)

    async def collect_garbage(self) -> None:
        """One collection of the API server's heap costs as much as a second of these writes."""
        await (await self.api.open("/debug/pprof/heap", gc=1)).read()

    @contextmanager
    def program(self, name: str, *arguments: object) -> Iterator[tuple[Process, int]]:
        """Run one of `bench.programs`, which serves TLS on the port that it is given."""
        port, serving = free_port(), self.cluster.serving
        given = map(str, (port, serving.certificate, serving.key, *arguments))
        command = [sys.executable, "-m", f"bench.programs.{name}", *given]
        process = Process(
            command, self.cluster.directory / f"{name}.log", ready=lambda: _listens(port)
        )
        try:
            process.start()
            yield process, port
        finally:
            process.kill()


class Meter:
    """The CPU seconds, user and system, that processes have used since it was made."""

    def __init__(self, *processes: Process) -> None:
        self._started = {process: cpu_seconds(process) for process in processes}

    def __getitem__(self, process: Process) -> float:
        return cpu_seconds(process) - self._started[process]


def cpu_seconds(process: Process) -> float:
    # Linux's CPU clock of another process. The times in /proc come in steps of 10 ms.
    return time.clock_gettime(~process.pid << 3 | 2)


def megabytes(process: Process) -> float:
    return psutil.Process(process.pid).memory_info().rss / 1e6


def _collection(pod: int) -> str:
    return f"/api/v1/namespaces/tenant-{pod % NAMESPACES}/pods"


def _listens(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
