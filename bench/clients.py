"""Watchers that cost as little as Python allows, since they share the cores with the servers."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlencode

from bench.connections import Connection, Dialer, Reply
from bench.rig import PATIENCE_SECONDS
from proxy.kube.media import JSON
from proxy.sandbox.api import in_parallel
from proxy.sandbox.cluster import Cluster
from proxy.wire.messages import MAGIC, Envelope, Versioned, WatchEvent

Request = tuple[int, dict[str, Any]]
"""A port on loopback, and the parameters of a watch of all Pods."""

_VERSION = b'"resourceVersion":"'


class DroppedByApiServer(Exception):
    """It closes a watch that falls behind, as one may when the machine is busy."""


class Watcher(Reply):
    """Notes the RV of each event in a watch, and when it came."""

    def __init__(self, on_event: Callable[[bytes], None] | None) -> None:
        """`on_event` is given each line of a watch in JSON."""
        super().__init__()
        self.versions: list[int] = []
        self.times: list[float] = []
        self._on_event = on_event
        self._unread = b""

    def receive(self, data: bytes) -> None:
        read = self._read_frames if self.in_protobuf else self._read_lines
        self._unread = read(self._unread + data, time.perf_counter())

    def _read_lines(self, data: bytes, now: float) -> bytes:
        """Return the start of an event that is not whole yet."""
        start = 0
        while end := data.find(b"\n", start) + 1:
            if (at := data.find(_VERSION, start, end)) >= 0:
                at += len(_VERSION)
                self.versions.append(int(data[at : data.index(b'"', at)]))
                self.times.append(now)
                if self._on_event:
                    self._on_event(data[start:end])
            start = end
        return data[start:]

    def _read_frames(self, data: bytes, now: float) -> bytes:
        start = 0
        while (end := start + 4 + int.from_bytes(data[start : start + 4])) <= len(data):
            event, start = WatchEvent.FromString(data[start + 4 : end]), end
            if event.type != "ERROR":
                pod = Versioned.FromString(unwrap(event.object.raw))
                self.versions.append(int(pod.metadata.resourceVersion))
                self.times.append(now)
        return data[start:]


def unwrap(document: bytes) -> bytes:
    """Take a protobuf object or list out of Kubernetes' envelope."""
    return bytes(Envelope.FromString(document.removeprefix(MAGIC)).raw)


@asynccontextmanager
async def watching(
    cluster: Cluster,
    requests: Sequence[Request],
    on_event: Callable[[bytes], None] | None = None,
    *,
    accept: str = JSON,
    http2: bool = False,
    tokens: Sequence[str] = (),
) -> AsyncIterator[list[Watcher]]:
    """Each watcher has a connection of its own, as each stands for a process."""
    dialer, unused_tokens = Dialer(cluster, http2=http2), iter(tokens)
    connections: list[Connection] = []

    async def connect(request: Request) -> Watcher:
        port, parameters = request
        watcher = Watcher(on_event)
        connections.append(connection := await dialer.connect(port, next(unused_tokens, "")))
        connection.send(watcher, f"/api/v1/pods?watch=1&{urlencode(parameters)}", accept)
        head = await asyncio.wait_for(watcher.head, PATIENCE_SECONDS)
        cached = head.get("shardwatch-route", "cache").startswith("cache")
        if head[":status"] != "200" or not cached:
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
    async with watching(cluster, [(port, {"labelSelector": "absent"})], accept=accept):
        yield


async def until(done: Callable[[Watcher], bool], watchers: Sequence[Watcher]) -> None:
    async with asyncio.timeout(PATIENCE_SECONDS):
        for watcher in watchers:
            while not done(watcher):
                if watcher.ended.done() and "shardwatch-route" in watcher.head.result():
                    raise RuntimeError("the proxy ended a watch before it had all its events")
                if watcher.ended.done():
                    raise DroppedByApiServer
                await asyncio.sleep(0.01)


async def check_delivery(watchers: Sequence[Watcher], expected: Sequence[list[int]]) -> int:
    """Wait until each has exactly its versions, in order, and return the number of deliveries."""
    wanted = dict(zip(watchers, expected, strict=True))
    await until(lambda each: not wanted[each] or wanted[each][-1] in each.versions, watchers)
    if any(watcher.versions != wanted[watcher] for watcher in watchers):
        raise RuntimeError("a watcher lost, repeated or reordered an event")
    return sum(map(len, expected))
