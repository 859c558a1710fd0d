"""The least that forwarding with aiohttp can cost: no checks, no log and no metrics."""

import ssl
import sys

import aiohttp
from aiohttp import web

from bench.programs.serving import serve


async def application(upstream: str, ca_file: str) -> web.Application:
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=ca_file))
    session = aiohttp.ClientSession(connector=connector, skip_auto_headers=["Accept-Encoding"])

    async def forward(request: web.Request) -> web.StreamResponse:
        url, body = upstream + request.raw_path, await request.read() or None
        async with session.request(
            request.method, url, headers=request.headers, data=body
        ) as reply:
            headers = reply.headers.copy()
            headers.popall("Transfer-Encoding", None)
            if "watch" not in request.query:
                return web.Response(status=reply.status, headers=headers, body=await reply.read())
            await (stream := web.StreamResponse(headers=headers)).prepare(request)
            async for data in reply.content.iter_any():
                await stream.write(data)
            return stream

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", forward)
    return app


serve(application(*sys.argv[4:]))
