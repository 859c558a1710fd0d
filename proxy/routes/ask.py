"""A request that the proxy makes up, and sends with a caller's own credentials."""

import asyncio
from http import HTTPStatus

import aiohttp
import orjson

from proxy.kube.media import JSON
from proxy.routes.call import Call
from proxy.routes.forward import Forwarder, own_request_headers
from proxy.upstream.client import Document, Request, read_json


def as_caller(forwarder: Forwarder, call: Call, *, accept: str = JSON) -> Request:
    """Like `Client.request`, but the API server judges each request by the caller's rights."""

    async def request(method: str, target: str, body: Document | None) -> Document:
        headers, data = own_request_headers(call, accept), body and orjson.dumps(body)
        return await read_json(forwarder.send(call, method, target, headers, data), Document)

    return request


async def dry_run(forwarder: Forwarder, call: Call, body: bytes) -> Document:
    """Return the object as the caller's write would leave it, or raise the refusal it would get."""
    return await read_json(_send_dry_run(forwarder, call, body), Document)


async def object_to_be_created(forwarder: Forwarder, call: Call, body: bytes) -> Document | None:
    """Like `dry_run`, but None if the write would change an object that exists."""
    sending = asyncio.create_task(_send_dry_run(forwarder, call, body))
    stored = await read_json(sending, Document)
    return stored if sending.result().status == HTTPStatus.CREATED else None


async def _send_dry_run(forwarder: Forwarder, call: Call, body: bytes) -> aiohttp.ClientResponse:
    headers = own_request_headers(call)
    headers["Content-Type"] = call.http.headers.get("Content-Type", JSON)
    target = f"{call.path}?dryRun=All&{call.raw_query}"
    return await forwarder.send(call, call.http.method, target, headers, body)
