"""A request that the proxy makes up, and sends with a caller's own credentials."""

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
    headers = own_request_headers(call)
    headers["Content-Type"] = call.http.headers.get("Content-Type", JSON)
    target = f"{call.path}?dryRun=All&{call.raw_query}"
    return await read_json(forwarder.send(call, call.http.method, target, headers, body), Document)
