"""Serves copies of a recorded Pod, in numbers and at rates that the sandbox cannot reach.

All but `/api/v1/pods` goes to the real API server. `POST /churn?events=N&rate=R` sends N updates
to each open watch, and answers with the first one's RV and the time at which it was due.
"""

import asyncio
import sys
import time
from pathlib import Path

import orjson
from aiohttp import web

from bench.pods import GROUPS
from bench.programs.serving import serve
from proxy.kube.media import JSON
from proxy.sandbox.api import Api

_BURST = 50


class Replay:
    def __init__(self, recorded: str, count: int, real: Api) -> None:
        pod = orjson.loads(recorded)
        del pod["kind"], pod["apiVersion"]
        pod["metadata"] |= {"name": "pod-~07d", "uid": "~036d", "resourceVersion": "~d"}
        pod["metadata"]["labels"]["group"] = "group-~02d"
        text = orjson.dumps(pod).decode()
        self._template = text.replace("%", "%%").replace("~", "%").encode()
        self._count = self._rv = count
        self._real = real
        self._watches: set[web.StreamResponse] = set()

    def _pod(self, rv: int) -> bytes:
        number = rv % self._count
        return self._template % (number, number, rv, rv % GROUPS)

    async def pods(self, request: web.Request) -> web.StreamResponse:
        if "watch" in request.query:
            response = web.StreamResponse(headers={"Content-Type": JSON})
            await response.prepare(request)
            self._watches.add(response)
            try:
                await asyncio.Event().wait()
            finally:
                self._watches.remove(response)
        start = int(request.query.get("continue", 0))
        end = min(start + int(request.query["limit"]), self._count)
        metadata = {"resourceVersion": str(self._rv), "continue": str(end) * (end < self._count)}
        items = b",".join(map(self._pod, range(start, end)))
        body = b'{"metadata":%b,"items":[%b]}' % (orjson.dumps(metadata), items)
        return web.Response(body=body, content_type=JSON)

    async def churn(self, request: web.Request) -> web.Response:
        events, rate = int(request.query["events"]), float(request.query["rate"])
        first, started, sent = self._rv + 1, time.perf_counter(), 0
        event = b'{"type":"MODIFIED","object":{"kind":"Pod","apiVersion":"v1",%b}\n'
        while sent < events:
            await asyncio.sleep(started + sent / rate - time.perf_counter())
            due = min(int((time.perf_counter() - started) * rate) + 1, sent + _BURST, events)
            data = b"".join(event % self._pod(first + each)[1:] for each in range(sent, due))
            sent, self._rv = due, first + due - 1
            for watch in list(self._watches):
                await watch.write(data)
        return web.json_response([first, started])

    async def pass_on(self, request: web.Request) -> web.Response:
        body, headers = await request.read() or None, {"Content-Type": JSON}
        reply = await self._real.open(
            request.path, method=request.method, body=body, headers=headers
        )
        return web.Response(status=reply.status, body=await reply.read(), content_type=JSON)


async def application(
    recorded: str, count: str, url: str, ca_file: str, token: str
) -> web.Application:
    replay = Replay(Path(recorded).read_text(), int(count), Api(url, Path(ca_file), token))
    app = web.Application()
    app.router.add_get("/api/v1/pods", replay.pods)
    app.router.add_get("/api/v1/namespaces/shardwatch-probe/pods", replay.pods)
    app.router.add_post("/churn", replay.churn)
    app.router.add_route("*", "/{path:.*}", replay.pass_on)
    return app


serve(application(*sys.argv[4:]))
