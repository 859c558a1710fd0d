"""One client of the load. Like a controller's informer, it resumes its watch when that ends."""

import asyncio
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlencode

import aiohttp
from google.protobuf.message import DecodeError
from multidict import CIMultiDict

from proxy.load.watcher import PREFERS_PROTOBUF, Watcher
from proxy.load.workspace import LABEL, LABEL_VALUE
from proxy.upstream.client import LIST_SECONDS, Client, Unreachable, breaks_as_unreachable, failure

_HEADERS = {"Accept": PREFERS_PROTOBUF, "Accept-Encoding": "gzip", "User-Agent": "shardwatch-load"}

_RETRY_SECONDS = 0.5
_RETRIED_STATUSES = (429, 503)


class Informer:
    def __init__(
        self, client: Client, collection: str, shard: str, initial: frozenset[int], as_of: int
    ) -> None:
        """`initial` holds the resourceVersions of its objects at the revision `as_of`."""
        self.initial = initial
        self.watches: list[Watcher] = []
        self.synced_at: float | None = None
        self.problem = ""
        """Why it has stopped, or why its last watch could not be opened."""
        self._as_of = as_of
        self._client = client
        self._collection = collection
        self._query = {"watch": "1", "labelSelector": f"{LABEL}={LABEL_VALUE}"}
        self._query |= {"shard": shard} if shard else {}
        self._discarded_bytes = 0

    @property
    def events(self) -> Iterator[tuple[int, float]]:
        """The resourceVersion of each event, and when it came."""
        for watch in self.watches:
            yield from zip(watch.versions, watch.times, strict=True)

    @property
    def count(self) -> int:
        return sum(len(watch.versions) for watch in self.watches)

    @property
    def bytes(self) -> int:
        return self._discarded_bytes + sum(watch.bytes for watch in self.watches)

    def has(self, version: int) -> bool:
        return any(version in reversed(watch.versions) for watch in reversed(self.watches))

    async def run(self) -> None:
        """Watch until cancelled, or until a watch fails so that it cannot be resumed."""
        while True:
            version = max([self._as_of, *(version for version, _ in self.events)])
            if self.synced_at is None:  # Initial events are not in order, so none can be resumed.
                version, self._discarded_bytes, self.watches = 0, self.bytes, []
            try:
                await self._watch(version)
            except Unreachable as error:
                self.problem = error.cause
            except (ValueError, DecodeError, zlib.error) as problem:
                self.problem = f"an event could not be decoded: {problem}"
                return
            if self.watches and self.watches[-1].error:
                self.problem = self.watches[-1].error
                return
            await asyncio.sleep(_RETRY_SECONDS)

    async def _watch(self, version: int) -> None:
        target = f"{self._collection}?{urlencode(self._query | {'resourceVersion': version})}"
        with breaks_as_unreachable():
            async with asyncio.timeout(LIST_SECONDS):
                headers = CIMultiDict(_HEADERS)
                reply = await self._client.send("GET", target, headers, None, as_proxy=True)
                if reply.status != 200:
                    error = await failure(reply)
                    if reply.status not in _RETRIED_STATUSES:
                        raise error
                    self.problem = error.message
                    return
        self.problem = ""
        self.watches.append(watch := Watcher())
        watch.head.set_result({name.lower(): value for name, value in reply.headers.items()})
        try:
            self._note_if_synced(watch)
            with suppress(aiohttp.ClientError):
                async for data in reply.content.iter_any():
                    watch.receive(data)
                    self._note_if_synced(watch)
        finally:
            reply.close()

    def _note_if_synced(self, watch: Watcher) -> None:
        may_be = self.synced_at is None and len(watch.versions) >= len(self.initial)
        if may_be and self.initial.issubset(watch.versions):
            self.synced_at = time.perf_counter()
