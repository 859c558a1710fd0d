"""Work for the replication controller: a backlog, or probes that show where it is at work."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from functools import partial

import orjson
from yarl import URL

from bench.clients import DroppedByApiServer, until, watching
from bench.pods import NAMESPACES, namespace_of
from bench.rig import PATIENCE_SECONDS, Rig, in_background
from hashring import hash_name
from proxy.sandbox.api import in_parallel, lines
from proxy.sandbox.pods import sample_pod

TENANTS = sorted(map(namespace_of, range(NAMESPACES)), key=hash_name)
"""In the order of their hashes, so that every Nth of them samples all ranges."""

_EVERYWHERE = "/api/v1/replicationcontrollers"
_REST_SECONDS = 0.3
_OURS = {"work": "sample"}
_MADE = "work=sample"


def _workload_in(namespace: str) -> str:
    return f"{_collection(namespace)}/sample"


def _collection(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/replicationcontrollers"


@asynccontextmanager
async def workloads(rig: Rig, namespaces: Collection[str]) -> AsyncIterator[None]:
    """Keep a ReplicationController of no Pods in each namespace. Any Pods go with it."""
    template = {"metadata": {"labels": _OURS}, "spec": sample_pod("sample")["spec"]}
    spec = {"replicas": 0, "selector": _OURS, "template": template}
    body = {"metadata": {"name": "sample"}, "spec": spec}
    await in_parallel(partial(rig.writer.create, body=body), map(_collection, namespaces))
    try:
        yield
    finally:
        # By default one would wait for the garbage collector to orphan its Pods.
        delete = partial(rig.writer.delete, propagationPolicy="Background")
        await in_parallel(delete, map(_workload_in, namespaces))
        pods = (f"/api/v1/namespaces/{each}/pods" for each in namespaces)
        await in_parallel(partial(rig.writer.delete, labelSelector=_MADE), pods)


async def all_observed(rig: Rig) -> None:
    """Wait until the controller has handled each workload as it is now."""
    async with asyncio.timeout(PATIENCE_SECONDS):
        while any(
            each["status"].get("observedGeneration") != each["metadata"]["generation"]
            for each in (await rig.writer.get(_EVERYWHERE))["items"]
        ):
            await asyncio.sleep(0.5)


async def scale_up(rig: Rig, namespaces: Collection[str], replicas: int) -> float:
    """Return the seconds until the last Pod has been made."""
    wanted, made = replicas * len(namespaces), []

    def note(line: bytes) -> None:
        if orjson.loads(line)["type"] == "ADDED":
            made.append(time.perf_counter())

    start = {"labelSelector": _MADE, "resourceVersion": await rig.writer.revision()}
    async with watching(rig.cluster, [(URL(rig.writer.url).port or 0, start)], note) as watchers:
        started, change = time.perf_counter(), {"spec": {"replicas": replicas}}
        paths = map(_workload_in, sorted(namespaces))
        await in_parallel(partial(rig.writer.patch, body=change), paths)
        await until(lambda _: len(made) >= wanted, watchers)
        await all_observed(rig)
    if len(made) != wanted:
        raise RuntimeError(f"the controller made {len(made)} Pods for {wanted}")
    return made[-1] - started


class Probes:
    """Each changes a workload, waits for its `observedGeneration`, rests, and starts again."""

    def __init__(self, rig: Rig, namespaces: Collection[str]) -> None:
        self._rig = rig
        self._answers: dict[str, list[float]] = {each: [] for each in namespaces}
        self._observed = {each: asyncio.Queue[int]() for each in namespaces}

    async def answered(self) -> None:
        """Wait until a change that is made after this call has been handled in each namespace."""
        due = [(times, len(times) + 2) for times in self._answers.values()]
        async with asyncio.timeout(PATIENCE_SECONDS):
            while any(len(times) < count for times, count in due):
                await asyncio.sleep(0.05)

    def pause(self, since: float) -> float:
        """The longest time between two answers. It is too long by up to one rest."""
        return max(
            later - earlier
            for times in self._answers.values()
            for earlier, later in itertools.pairwise(times)
            if later > since
        )

    async def probe(self, namespace: str) -> None:
        for turn in itertools.count(1):
            change = {"spec": {"minReadySeconds": turn}}
            changed = await self._rig.writer.patch(_workload_in(namespace), change)
            while await self._observed[namespace].get() < changed["metadata"]["generation"]:
                pass
            self._answers[namespace].append(time.perf_counter())
            await asyncio.sleep(_REST_SECONDS)

    async def listen(self) -> None:
        async with await self._rig.writer.open(_EVERYWHERE, watch=1) as reply:
            async for line in lines(reply):
                seen = orjson.loads(line)["object"]
                generation = seen["status"].get("observedGeneration", 0)
                self._observed[seen["metadata"]["namespace"]].put_nowait(generation)
        raise DroppedByApiServer


@asynccontextmanager
async def probing(rig: Rig) -> AsyncIterator[Probes]:
    probes = Probes(rig, namespaces := TENANTS[::7])
    async with (
        workloads(rig, namespaces),
        in_background(probes.listen(), *map(probes.probe, namespaces)),
    ):
        yield probes
