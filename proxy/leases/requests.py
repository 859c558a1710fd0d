"""The requests for Leases that the proxy makes itself, in its own name or in a caller's."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp
import orjson
from multidict import CIMultiDict

from proxy.kube.media import JSON
from proxy.kube.status import unavailable
from proxy.routes.call import Call
from proxy.routes.forward import Forwarder, own_request_headers
from proxy.upstream.client import QUICK_SECONDS, Client, breaks_as_unreachable, failure

Document = dict[str, Any]
LeaseRequest = Callable[[str, str, Document | None], Awaitable[Document]]
"""Sends a method, a path and a body, returns the object, and raises ApiError on failure."""


def leases_path(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


def as_proxy(client: Client) -> LeaseRequest:
    headers = CIMultiDict({"Accept": JSON, "Content-Type": JSON, "User-Agent": "shardwatch"})
    return lambda method, path, lease: document_from(
        client.send(method, path, headers, lease and orjson.dumps(lease), as_proxy=True)
    )


def as_caller(forwarder: Forwarder, call: Call) -> LeaseRequest:
    return lambda method, path, lease: document_from(
        forwarder.send(call, method, path, own_request_headers(call), lease and orjson.dumps(lease))
    )


async def document_from(sending: Awaitable[aiohttp.ClientResponse]) -> Document:
    """Wait for a reply that holds one object or list, or raise ApiError."""
    with breaks_as_unreachable():
        async with asyncio.timeout(QUICK_SECONDS), await sending as reply:
            if reply.status >= 400:
                raise await failure(reply)
            body = await reply.read()
    try:
        match orjson.loads(body):
            case {"metadata": dict()} as document:
                return dict(document)
    except orjson.JSONDecodeError:
        pass
    raise unavailable("shardwatch could not read the API server's answer")
