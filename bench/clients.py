"""Opening many watches of Pods, and checking what they got."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlencode

from bench.connections import Connection, Dialer
from bench.rig import PATIENCE_SECONDS
from proxy.kube.media import JSON
from proxy.load.checks import Faults, compare
from proxy.load.watcher import Watcher
from proxy.sandbox.api import in_parallel
from proxy.sandbox.cluster import Cluster

Request = tuple[int, dict[str, Any]]
"""A port on loopback, and the parameters of a watch of Pods. `namespace` goes into the path."""


class DroppedByApiServer(Exception):
    """The API server closes a watch that falls behind, as one may when the machine is busy."""


@asynccontextmanager
async def watching(
    cluster: Cluster,
    requests: Sequence[Request],
    on_event: Callable[[bytes], None] | None = None,
    *,
    accept: str = JSON,
    http2: bool = False,
    tokens: Sequence[str] = (),
    may_be_relayed: bool = False,
) -> AsyncIterator[list[Watcher]]:
    """Each watcher has a connection of its own, as each stands for a process."""
    dialer, unused_tokens = Dialer(cluster, http2=http2), iter(tokens)
    connections: list[Connection] = []

    async def connect(request: Request) -> Watcher:
        port, query = request[0], dict(request[1])
        within = f"/namespaces/{query.pop('namespace')}" if "namespace" in query else ""
        watcher = Watcher(on_event)
        connections.append(connection := await dialer.connect(port, next(unused_tokens, "")))
        connection.send(watcher, f"/api/v1{within}/pods?watch=1&{urlencode(query)}", accept)
        head = await asyncio.wait_for(watcher.head, PATIENCE_SECONDS)
        relayed = watcher.route and not watcher.route.startswith("cache")
        if head[":status"] != "200" or (relayed and not may_be_relayed):
            raise RuntimeError(f"a watch was not served as intended: {head}")
        return watcher

    try:
        yield await in_parallel(connect, requests, at_once=100)
    finally:
        for connection in connections:
            connection.close()


@asynccontextmanager
async def feed_running(cluster: Cluster, port: int, accept: str) -> AsyncIterator[None]:
    """Keep a proxy's feed of Pods running, as any informer behind it does."""
    async with watching(
        cluster, [(port, {"labelSelector": "absent", "resourceVersion": 0})], accept=accept
    ):
        yield


async def until(done: Callable[[Watcher], bool], watchers: Sequence[Watcher]) -> None:
    async with asyncio.timeout(PATIENCE_SECONDS):
        for watcher in watchers:
            while not done(watcher):
                if watcher.ended.done() and watcher.route:
                    raise RuntimeError(f"the proxy ended a watch early. {watcher.error}")
                if watcher.ended.done():
                    raise DroppedByApiServer
                await asyncio.sleep(0.01)


async def synced(watchers: Sequence[Watcher], counts: Sequence[int]) -> list[list[int]]:
    """Wait until each watcher has its number of Pods, and return the versions of those Pods."""
    due = dict(zip(watchers, counts, strict=True))
    await until(lambda each: len(each.versions) >= due[each], watchers)
    return [each.versions[: due[each]] for each in watchers]


async def check_delivery(
    watchers: Sequence[Watcher],
    updates: Sequence[Sequence[int]],
    initial: Sequence[Collection[int]] = (),
) -> int:
    """Wait until each has exactly its versions, in order, and return the number of updates."""
    due = dict(zip(watchers, updates, strict=True))
    await until(lambda each: not due[each] or due[each][-1] in each.versions, watchers)
    received = (each.versions for each in watchers)
    if faults := sum(map(compare, received, initial or [()] * len(due), updates), Faults()):
        raise RuntimeError(f"the watchers' events were wrong: {faults}")
    return sum(map(len, updates))
