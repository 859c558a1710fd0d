"""Reading one snapshot of a collection, a page at a time."""

import asyncio
from collections.abc import AsyncIterator

from proxy.cache.store import Store
from proxy.feeds.memory import Memory, NoRoom
from proxy.feeds.source import Source, own_pager
from proxy.feeds.states import THROTTLES_WAITED_OUT, throttle_delay
from proxy.kube.record import Record
from proxy.kube.status import ApiError
from proxy.upstream.client import Parameters
from proxy.upstream.reading import next_page

_HARMLESS_BYTES = 2**20
"""A page up to this size is read even when memory is short."""


class Listing:
    """A LIST in progress. After a failure it goes on from the page that failed."""

    def __init__(
        self,
        source: Source,
        memory: Memory,
        namespace: str,
        parameters: Parameters,
        *,
        metadata_only: bool = False,
    ) -> None:
        self.rv = 0
        """The snapshot's resourceVersion, once a page has been read."""
        self.done = False
        self.memory = memory
        self.bytes = 0
        """The memory that the caller has spent on earlier pages, which `NoRoom` reports."""
        self.resource = source.resource
        self._source = source
        self._namespace = namespace
        self._parameters = parameters
        self._metadata_only = metadata_only
        self._pager = own_pager()

    async def read_page(self) -> list[Record]:
        """Read the next page without stalling the event loop."""
        page = await self._source.page(
            self._namespace,
            self._parameters,
            self._pager,
            metadata_only=self._metadata_only,
            on_progress=self._check_size,
        )
        self.rv, self.done = int(page.meta.version), not page.meta.next_page
        self._parameters = next_page(self._parameters, page.meta.next_page)
        return page.records

    async def pages(self) -> AsyncIterator[list[Record]]:
        """Yield the remaining pages, and wait out brief throttling."""
        throttles = 0
        while not self.done:
            try:
                records, throttles = await self.read_page(), 0
            except ApiError as error:
                throttles += 1
                if error.code != 429 or throttles > THROTTLES_WAITED_OUT:
                    raise
                await asyncio.sleep(throttle_delay(error))
            else:
                yield records

    def _check_size(self, size: int) -> None:
        if size > _HARMLESS_BYTES and self.memory.near_limit:  # Many feeds may load at once.
            raise NoRoom(self.bytes + size)


class Load:
    """A listing that fills a store, for as long as there is memory for it."""

    def __init__(self, listing: Listing, *, similar: Store) -> None:
        """Objects that `similar` holds unchanged are shared with it, and take no more memory."""
        self.listing = listing
        self.store = Store(compresses=listing.resource.name != "secrets")  # See `Compressor`.
        self._similar = similar

    async def read_page(self) -> None:
        await self._keep(await self.listing.read_page())

    async def finish(self) -> Store:
        async for records in self.listing.pages():
            await self._keep(records)
        return self.store

    async def _keep(self, records: list[Record]) -> None:
        has_similar = bool(self._similar)
        for record in records:
            known = self._similar.get(record.key) if has_similar else None
            self.store.put(known if known and known.body == record.body else record)
        for _ in self.store.compress_in_steps():
            await asyncio.sleep(0)
        self.listing.bytes = self.store.memory
        if not self.listing.done:
            await self.listing.memory.make_room_to_load(loaded=self.listing.bytes)
