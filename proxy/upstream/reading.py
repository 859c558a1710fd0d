"""Reading the API server's collections: a LIST page by page, and a WATCH event by event."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import aiohttp
import msgspec

from proxy.kube.media import JSON
from proxy.kube.resource import Resource
from proxy.upstream.client import QUICK_SECONDS, Client, Parameters, breaks_as_unreachable

T = TypeVar("T")

PAGE_SIZE = 500
BOOKMARK_SECONDS = 3
"""The API server sends a bookmark 2 s before a watch times out, so this gets one soonest."""
AS_METADATA_LIST = ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

_LONG_READ_BYTES = 2**18


class _PageEnd(msgspec.Struct, rename="camel"):
    token: str = msgspec.field(default="", name="continue")
    remaining_item_count: int | None = None


class _Counted(msgspec.Struct):
    metadata: _PageEnd
    items: list[msgspec.Raw] | None = None


def exactly(rv: int) -> dict[str, str | int]:
    """The parameters that ask for the snapshot at one resourceVersion."""
    return {"resourceVersion": rv, "resourceVersionMatch": "Exact"}


def next_page(parameters: Parameters, token: str) -> dict[str, str | int]:
    """The parameters for a LIST's next page. Its token names the snapshot, so nothing else may."""
    kept = {k: v for k, v in parameters.items() if not k.startswith("resourceVersion")}
    return kept | {"continue": token}


async def count_objects(client: Client, resource: Resource, parameters: Parameters) -> int | None:
    """Count a type's objects by reading the metadata of one. None if the server does not say."""
    with breaks_as_unreachable():
        async with (
            asyncio.timeout(QUICK_SECONDS),
            client.open(
                resource.path(), {**parameters, "limit": 1}, accept=JSON + AS_METADATA_LIST
            ) as reply,
        ):
            body = await reply.read()
    try:
        page = msgspec.json.decode(body, type=_Counted)
    except msgspec.DecodeError:
        return None
    rest = page.metadata.remaining_item_count if page.metadata.token else 0
    return None if rest is None else len(page.items or ()) + rest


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
