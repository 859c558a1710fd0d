"""Reading one page of a LIST. A page is held in memory whole, so its `limit` adapts to its size."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from itertools import islice

from aiohttp import ClientResponse

from proxy.kube.record import Record
from proxy.upstream.client import LIST_SECONDS, Parameters, breaks_as_unreachable
from proxy.upstream.reading import PAGE_SIZE, next_page
from proxy.wire.codec import ListMeta, Page

_RECORDS_A_TURN = 50

Ask = Callable[[Parameters], AbstractAsyncContextManager[ClientResponse]]


@dataclass(frozen=True, slots=True)
class WholePage:
    meta: ListMeta
    records: list[Record]
    warnings: list[str]


class Pager:
    def __init__(
        self, *, usual_bytes: int, first_size: int, pause: Callable[[], Awaitable[None]]
    ) -> None:
        """`pause` lets the event loop run while a page is decoded."""
        self._usual_bytes = usual_bytes
        self._size = first_size
        self._pause = pause

    async def read(
        self,
        ask: Ask,
        decode: Callable[[bytes], Page],
        parameters: Parameters,
        *,
        most: int = PAGE_SIZE,
        seconds: float = LIST_SECONDS,
        on_progress: Callable[[int], None] = lambda _: None,
    ) -> WholePage:
        """`on_progress` gets the bytes read so far, and may raise to give up."""
        size = min(self._size, most)
        while True:
            # The API server's cache ignores `limit` at RV 0.
            ignores_limit = parameters.get("resourceVersion") == "0"
            largest = 3 * self._usual_bytes if size > 1 or ignores_limit else None
            with breaks_as_unreachable():
                async with asyncio.timeout(seconds), ask({**parameters, "limit": size}) as reply:
                    body = await _body(reply, largest, on_progress)
            if body is not None:
                break
            if ignores_limit:  # The latest snapshot will do too.
                parameters = next_page(parameters, str(parameters.get("continue", "")))
            else:
                size = self._size = max(size // 8, 1)
        page = decode(body)
        records: list[Record] = []
        while decoded := [*islice(page.records, _RECORDS_A_TURN)]:
            records += decoded
            if len(decoded) == _RECORDS_A_TURN:
                await self._pause()
        if records:
            self._size = min(self._usual_bytes * len(records) // len(body) + 1, PAGE_SIZE)
        return WholePage(page.meta, records, reply.headers.getall("Warning", []))


async def _body(
    reply: ClientResponse, largest: int | None, on_progress: Callable[[int], None]
) -> bytes | None:
    """Read a reply's body. Return None as soon as it is longer than `largest`."""
    chunks, length = [], 0
    async for chunk in reply.content.iter_any():
        chunks.append(chunk)
        length += len(chunk)
        if largest and length > largest:
            return None
        on_progress(length)
    return b"".join(chunks)
