"""Reading the API server's collections: a LIST page by page, and a WATCH event by event."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import aiohttp

from proxy.upstream.client import Parameters

T = TypeVar("T")

PAGE_SIZE = 500
BOOKMARK_SECONDS = 3
"""The API server sends a bookmark 2 s before a watch times out, so this gets one soonest."""

_LONG_READ_BYTES = 2**18


def exactly(rv: int) -> dict[str, str | int]:
    """The parameters that ask for the snapshot at one resourceVersion."""
    return {"resourceVersion": rv, "resourceVersionMatch": "Exact"}


def next_page(parameters: Parameters, token: str) -> dict[str, str | int]:
    """The parameters for a LIST's next page. Its token names the snapshot, so nothing else may."""
    kept = {k: v for k, v in parameters.items() if not k.startswith("resourceVersion")}
    return kept | {"continue": token}


async def batches(
    reply: aiohttp.ClientResponse, split: Callable[[bytes], tuple[list[T], bytes]]
) -> AsyncIterator[list[T]]:
    """Yield a watch's events, all that have arrived at once, so that batches grow with load.

    `split` returns the whole events in some bytes, and the bytes that are left after them.
    """
    unread = b""
    while data := await reply.content.readany():
        events, unread = split(unread + data)
        if events:
            yield events
        if len(data) > _LONG_READ_BYTES:
            await asyncio.sleep(0)  # Reading what is already buffered never yields to the loop.
