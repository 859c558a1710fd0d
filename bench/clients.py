"""Watchers that cost as little as Python allows, since they share the cores with the servers."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlencode

from proxy.sandbox.api import in_parallel
from proxy.sandbox.cluster import Cluster

Request = tuple[int, dict[str, Any]]
"""A port on loopback, and the parameters of a watch of all Pods."""

_VERSION = b'"resourceVersion":"'
_PATIENCE_SECONDS = 900


class DroppedByApiServer(Exception):
    """It closes a watch that falls behind, as one may when the machine is busy."""


class Watcher(asyncio.Protocol):
    def __init__(self, request: bytes, on_event: Callable[[bytes], None] | None) -> None:
        self.versions: list[int] = []
        self.times: list[float] = []
        self.bytes = 0
        self.synced = self.closed = False
        self.opened: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self._request = request
        self._on_event = on_event
        self._unread = self._half_line = b""

    def connection_made(self, transport: Any) -> None:
        transport.write(self._request)

    def connection_lost(self, _: Exception | None) -> None:
        self.closed = True

    def data_received(self, data: bytes) -> None:
        now, data, start = time.perf_counter(), self._unread + data, 0
        if not self.opened.done():
            if (start := data.find(b"\r\n\r\n") + 4) < 4:
                self._unread = data
                return
            self.opened.set_result(data[:start])
        while (size_end := data.find(b"\r\n", start)) >= 0:
            end = size_end + 2 + int(data[start:size_end], 16)
            if end + 2 > len(data):
                break
            self.closed = end == size_end + 2
            self._read_chunk(data, size_end + 2, end, now)
            start = end + 2
        self._unread = data[start:]

    def _read_chunk(self, data: bytes, start: int, end: int, now: float) -> None:
        self.bytes += end - start
        while line_end := data.find(b"\n", start, end) + 1:
            line, self._half_line, start = self._half_line + data[start:line_end], b"", line_end
            if line.startswith(b'{"type":"BOOKMARK"'):
                self.synced = True
            elif at := line.find(_VERSION) + 1:
                at += len(_VERSION) - 1
                self.versions.append(int(line[at : line.index(b'"', at)]))
                self.times.append(now)
                if self._on_event:
                    self._on_event(line)
        self._half_line += data[start:end]


@asynccontextmanager
async def watching(
    cluster: Cluster, requests: Sequence[Request], on_event: Callable[[bytes], None] | None = None
) -> AsyncIterator[list[Watcher]]:
    tls = ssl.create_default_context(cafile=cluster.ca_file)
    headers = f"Host: localhost\r\nAuthorization: Bearer {cluster.tokens['admin']}\r\n\r\n"
    transports = []

    async def connect(request: Request) -> Watcher:
        port, parameters = request
        text = f"GET /api/v1/pods?watch=1&{urlencode(parameters)} HTTP/1.1\r\n{headers}"
        transport, watcher = await asyncio.get_running_loop().create_connection(
            lambda: Watcher(text.encode(), on_event), "127.0.0.1", port, ssl=tls
        )
        transports.append(transport)
        head = await asyncio.wait_for(watcher.opened, _PATIENCE_SECONDS)
        if not head.startswith(b"HTTP/1.1 200") or b"Shardwatch-Route: forward" in head:
            raise RuntimeError(f"a watch was not served as intended: {head!r}")
        return watcher

    try:
        yield await in_parallel(connect, requests, at_once=100)
    finally:
        for transport in transports:
            transport.abort()


async def until(done: Callable[[Watcher], bool], watchers: Sequence[Watcher]) -> None:
    async with asyncio.timeout(_PATIENCE_SECONDS):
        for watcher in watchers:
            while not done(watcher):
                if watcher.closed and b"Shardwatch-Route" in watcher.opened.result():
                    raise RuntimeError("the proxy ended a watch before it had all its events")
                if watcher.closed:
                    raise DroppedByApiServer
                await asyncio.sleep(0.01)


async def check_delivery(watchers: Sequence[Watcher], expected: Sequence[list[int]]) -> int:
    """Wait until each has exactly its versions, in order, and return the number of deliveries."""
    wanted = dict(zip(watchers, expected, strict=True))
    await until(lambda each: each.versions[-1:] >= wanted[each][-1:], watchers)
    if any(watcher.versions != wanted[watcher] for watcher in watchers):
        raise RuntimeError("a watcher lost, repeated or reordered an event")
    return sum(map(len, expected))
