"""Comparing a cache with the API server, both at the cache's resourceVersion.

After a restore of etcd, the same RVs name other writes than before. Once new writes have passed
the cache's RV, a watch resumes from it with no error, and only a comparison shows the restore.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from proxy.cache.cache import Cache
from proxy.feeds.listing import Listing
from proxy.feeds.memory import Memory
from proxy.feeds.source import Source, oldest_resumable
from proxy.filters.filter import Filter
from proxy.kube.record import EventType, Record
from proxy.kube.status import ApiError
from proxy.upstream.reading import BOOKMARK_SECONDS, PAGE_SIZE, exactly
from proxy.wire.codec import WireError

_RECORDS_A_TURN = 5000


@dataclass(slots=True)
class _Digest:
    """A sum over keys, UIDs and RVs, in any order. It has meaning only within this process."""

    objects: int = 0
    hashes: int = 0

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            self.objects += 1
            self.hashes += hash(f"{record.key} {record.uid} {record.version}")


class Comparison:
    """One comparison. If a request fails, calling again goes on from the page that failed."""

    def __init__(self, source: Source, cache: Cache, memory: Memory) -> None:
        self.rv = cache.rv
        self._source = source
        self._store = cache.store
        self._cached = cache.store.candidates(Filter())
        self._listing = Listing(source, memory, "", exactly(cache.rv), metadata_only=True)
        self._listed = _Digest()

    async def all_objects_match(self) -> bool:
        """List the metadata of every object. The cache may change meanwhile."""
        async for records in self._listing.pages():
            self._listed.add(records)
        if self._listing.rv != self.rv:
            raise WireError(f"a LIST at resource version {self.rv} came at {self._listing.rv}")
        cached = _Digest()
        for start in range(0, len(self._cached), _RECORDS_A_TURN):
            cached.add(self._cached[start : start + _RECORDS_A_TURN])
            await asyncio.sleep(0)
        return cached == self._listed

    async def survived_outage(self) -> bool:
        """As `all_objects_match`, but an intact large cache costs the API server two objects.

        The cache must be a state that the cluster once had, and must not change meanwhile.
        """
        is_large = len(self._cached) > PAGE_SIZE
        if is_large and not self._listing.rv and await self._newest_write_proves_it():
            return True
        return await self.all_objects_match()

    async def _newest_write_proves_it(self) -> bool:
        """False means only that there is no proof. The proof has three parts:

        (a) The API server's history holds the write of the cache's newest object. So any restore
            went back no further than that, and all older objects are right.
        (b) From there to the cache's RV, the history leaves no object that the cache lacks, and
            changes none that the cache holds.
        (c) The API server counts as many objects as the cache. So no deletion was undone.
        """
        newest = await self._newest()
        if (writes := await self._writes_from(int(newest.version))) is None:
            return False
        last_type, last = writes.pop(newest.key, (EventType.DELETED, newest))
        if last_type is EventType.DELETED or last.body != newest.body:
            return False
        for event_type, record in writes.values():
            if event_type is not EventType.DELETED or self._store.get(record.key):
                return False
        return await self._source.count(exactly(self.rv)) == len(self._cached)

    async def _newest(self) -> Record:
        newest = self._cached[0]
        for start in range(0, len(self._cached), _RECORDS_A_TURN):
            some = self._cached[start : start + _RECORDS_A_TURN]
            newest = max(newest, *some, key=lambda record: int(record.version))
            await asyncio.sleep(0)
        return newest

    async def _writes_from(self, first: int) -> dict[str, tuple[EventType, Record]] | None:
        """Return each object's last write up to the cache's RV, or None if some may be missing."""
        writes: dict[str, tuple[EventType, Record]] = {}
        try:
            watch = self._source.watch("", {}, after=first - 1, seconds=BOOKMARK_SECONDS)
            async with watch as batches:
                async for events in batches:
                    for event_type, record in events:
                        rv = int(record.version)
                        if event_type is not EventType.BOOKMARK and rv <= self.rv:
                            writes[record.key] = event_type, record
                        if rv >= self.rv:
                            return writes
                    if len(writes) > PAGE_SIZE:
                        break
        except ApiError as error:
            # A feed that cannot resume either must load again, so a LIST here would be wasted.
            if error.code != 410 or (oldest_resumable(error) or 0) > self.rv:
                raise
        return None
