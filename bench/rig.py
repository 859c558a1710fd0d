"""The sandbox with its Pods, the writes that make events, and the reading of CPU clocks."""

import asyncio
import itertools
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import uvloop

from bench.filling import fill, stored_pods
from bench.pods import ACCOUNT, NAMESPACES, name_of, namespace_of
from proxy.load.progress import ProgressBar
from proxy.sandbox.api import Api, in_parallel
from proxy.sandbox.binaries import control_plane, etcd_reports_progress
from proxy.sandbox.cluster import Cluster
from proxy.sandbox.process import Process, answers, free_port
from proxy.sandbox.rights import EVERYWHERE, Right

T = TypeVar("T")

PATIENCE_SECONDS = 900
EVENTS_A_SECOND = 80
PODS = 10_000

NATIVE_SHARDING = "--feature-gates=ShardedListAndWatch=true"

_STREAMING_LIST = {
    "sendInitialEvents": "true",
    "resourceVersionMatch": "NotOlderThan",
    "allowWatchBookmarks": "true",
}
_CHURN_EVENTS = 500
_NAMESPACES_OF_CALLERS = 10


@dataclass(frozen=True)
class Write:
    pod: int
    rv: int
    sent_at: float


def flags_for_native_sharding() -> list[str]:
    """Turn on KEP-5866 if this API server has it."""
    described = subprocess.check_output([control_plane() / "kube-apiserver", "--help"], text=True)
    return [NATIVE_SHARDING] if "ShardedListAndWatch" in described else []


@contextmanager
def another_api_server(cluster: Cluster) -> Iterator[tuple[Process, str]]:
    """Run one more API server on the cluster's etcd, and yield it with its URL."""
    port = free_port()
    command = [
        f"--secure-port={port}" if part.startswith("--secure-port=") else part
        for part in cluster.api_server.command
    ]

    def ready() -> bool:
        return answers(port, "/readyz", ca_file=cluster.ca_file, token=cluster.tokens["admin"])

    log = cluster.directory / f"kube-apiserver-{port}.log"
    with running(Process(command, log, ready=ready)) as process:
        yield process, f"https://127.0.0.1:{port}"


@contextmanager
def running(process: Process) -> Iterator[Process]:
    try:
        process.start()
        yield process
    finally:
        process.kill()


@asynccontextmanager
async def in_background(*work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run endless work beside a block. If any of it fails, so does the block."""
    async with asyncio.TaskGroup() as group:
        tasks = [*map(group.create_task, work)]
        yield
        for task in tasks:
            task.cancel()


class Rig:
    def __init__(
        self, cluster: Cluster, api: Api, writer: Api, bar: ProgressBar, *, pods: int, short: bool
    ) -> None:
        """`api` is a client of the API server that is measured, and `writer` of the second one.

        A write costs an API server a hundred times what a delivery does. If one server did both,
        the cost of its watches would be a small difference between two large and noisy figures.
        """
        self.cluster = cluster
        self.api = api
        self.writer = writer
        self.bar = bar
        self.short = short
        self.round = 0
        self.pods = self.scaled(pods)
        self.uids: list[str] = []
        self.mishaps: list[str] = []
        """A sentence for each measurement that was repeated or dropped."""
        self.shards_natively = NATIVE_SHARDING in cluster.api_server.command
        self.streams_lists = etcd_reports_progress()
        self.from_the_start = _STREAMING_LIST if self.streams_lists else {"resourceVersion": "0"}
        """The parameters of a watch that begins with every object, as an informer's does."""
        self._turns = itertools.count()

    def scaled(self, count: int) -> int:
        """A short run only proves that the benchmark works."""
        return max(count // 25, 1) if self.short else count

    def in_turn(self, sides: Sequence[T]) -> Sequence[T]:
        """Reverse the order every other round, so that no side always goes first."""
        return sides[::-1] if self.round % 2 else sides

    async def populate(self) -> None:
        self.bar.begin(f"Creating {self.pods:,} Pods", self.pods)
        self.uids = await fill(self.cluster, self.writer, self.pods, self.bar.advance)
        for namespace in map(namespace_of, range(_NAMESPACES_OF_CALLERS)):
            user, _ = self.cluster.service_account(namespace, ACCOUNT)
            self.cluster.grant(user, {EVERYWHERE: [Right("", "pods", "get watch patch")]})

    async def pod_tokens(self, count: int) -> list[str]:
        """Each is new, and bound to a Pod, so it needs reviews of its own."""

        async def issue(pod: int) -> str:
            path = f"/api/v1/namespaces/{namespace_of(pod)}/serviceaccounts/{ACCOUNT}/token"
            bound = {"apiVersion": "v1", "kind": "Pod", "name": name_of(pod)}
            issued = await self.writer.create(path, {"spec": {"boundObjectRef": bound}})
            return str(issued["status"]["token"])

        callers = (pod for pod in range(self.pods) if pod % NAMESPACES < _NAMESPACES_OF_CALLERS)
        return await in_parallel(issue, itertools.islice(itertools.cycle(callers), count))

    async def churn(self, events: int = _CHURN_EVENTS) -> list[Write]:
        """Update Pods in etcd at a steady rate, and return the writes in the order of their RVs."""
        started = time.perf_counter()

        async def write(pod: int) -> Write:
            sent_at = time.perf_counter()
            return Write(pod, await etcd.update(pod), sent_at)

        async with stored_pods(self.cluster) as etcd, asyncio.TaskGroup() as group:
            writes = []
            for number in range(self.scaled(events)):
                await asyncio.sleep(started + number / EVENTS_A_SECOND - time.perf_counter())
                writes.append(group.create_task(write(next(self._turns) % self.pods)))
        return sorted((each.result() for each in writes), key=lambda each: each.rv)

    async def churn_in_a_thread(self, events: int) -> list[Write]:
        """Then the CPU of the caller's thread is that of its watchers alone."""
        return await asyncio.to_thread(uvloop.run, self.churn(events))

    async def collect_garbage(self) -> None:
        """One collection of the API server's heap costs as much as thousands of deliveries."""
        await (await self.api.open("/debug/pprof/heap", gc=1)).read()

    @contextmanager
    def program(self, name: str, *arguments: object) -> Iterator[tuple[Process, int]]:
        """Run one of `bench.programs`, which serves TLS on the port that it is given."""
        port, serving = free_port(), self.cluster.serving
        given = map(str, (port, serving.certificate, serving.key, *arguments))
        command = [sys.executable, "-m", f"bench.programs.{name}", *given]
        log = self.cluster.directory / f"{name}.log"
        with running(Process(command, log, ready=lambda: _listens(port))) as process:
            yield process, port


def _listens(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
