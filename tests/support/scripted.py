"""An HTTPS server that passes requests on to the API server, but for those that a test scripts.

    replica = await start_replica(server=scripted.url)
    refusal = scripted.answer(429, "/pods$", own=True, watch=False, every=4)
    ...
    assert refusal.hits and scripted.count("/pods$", watch=True) == 1

A request is chosen by a regular expression that is searched for in its path, and by keywords:
`method`, `watch`, `own` (whether shardwatch asks in its own name), `query` (parameters that it
must have, where True stands for any value) and `when` (a function of the Request). A rule lets the
first `after` of those pass, then acts on each `every`th, `times` times or until `rule.remove()`.

Tokens pass through. Client certificates and upgraded connections do not.
"""

import asyncio
import math
import re
import ssl
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

import aiohttp
import orjson
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from yarl import URL

from proxy.kube.media import JSON

_HOP_BY_HOP = {"host", "connection", "transfer-encoding", "content-length"}
_REASONS = {410: "Expired", 500: "InternalError", 504: "Timeout"}


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes
    transport: asyncio.Transport

    @property
    def watch(self):
        return self.query.get("watch") in ("1", "true") or "/watch/" in self.path

    @property
    def own(self):
        return self.headers.get("User-Agent", "").startswith("shardwatch")

    def matches(self, path="", *, query=None, when=None, **attributes):
        return bool(
            re.search(path, self.path)
            and all(getattr(self, name) == value for name, value in attributes.items())
            and all(
                name in self.query if value is True else self.query.get(name) == str(value)
                for name, value in (query or {}).items()
            )
            and (not when or when(self))
        )


class Rule:
    def __init__(self, act, path, *, after=0, every=1, times=math.inf, **choice):
        self.act = act
        self.hits = 0
        """How many requests it has acted on."""
        self.removed = asyncio.Event()
        self._choice = {"path": path, **choice}
        self._matched, self._every, self._times = -after, every, times

    def remove(self):
        self.removed.set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.remove()

    def takes(self, request):
        if self.hits >= self._times or not request.matches(**self._choice):
            return False
        self._matched += 1
        taken = self._matched > 0 and self._matched % self._every == 0
        self.hits += taken
        return taken


class ScriptedServer:
    def __init__(self, cluster, *, remember=None):
        self.requests = deque(maxlen=remember)
        """Each request that has come, scripted or not. A test may clear it."""
        self.url = ""
        self._cluster = cluster
        self._rules = []
        self._open = {}
        self._flowing = asyncio.Event()
        self._flowing.set()

    async def __aenter__(self):
        serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        serving.load_cert_chain(self._cluster.serving.certificate, self._cluster.serving.key)
        trusting = ssl.create_default_context(cafile=self._cluster.ca_file)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=trusting),
            timeout=aiohttp.ClientTimeout(total=None),
            skip_auto_headers=["Accept", "Accept-Encoding", "Content-Type", "User-Agent"],
            auto_decompress=False,
        )
        self._server = RawTestServer(self._handle)
        await self._server.start_server(ssl=serving, access_log=None, max_line_size=2**20)
        self.url = f"https://127.0.0.1:{self._server.port}"
        return self

    async def __aexit__(self, *_):
        self.cut()
        self.close_idle_connections()
        await self._server.close()
        await self._session.close()

    def script(self, act, path="", **choice):
        """Await `act(request)` first. It returns an aiohttp Response, or None to pass it on."""
        self._rules.append(Rule(act, path, **choice))
        return self._rules[-1]

    def answer(self, status, path="", *, body=None, headers=None, **choice):
        """Answer with a JSON body or bytes, or else with a Status as the API server would."""
        if body is None:
            reason = _REASONS.get(status, HTTPStatus(status).phrase.replace(" ", ""))
            body = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
            body |= {"message": "a scripted failure", "reason": reason, "code": status}
        content = body if isinstance(body, bytes) else orjson.dumps(body)
        usual = {"Content-Type": JSON} | ({"Retry-After": "1"} if status == 429 else {})

        async def act(_):
            return web.Response(status=status, body=content, headers=usual | (headers or {}))

        return self.script(act, path, **choice)

    def delay(self, seconds, path="", **choice):
        return self.script(lambda _: asyncio.sleep(seconds), path, **choice)

    def hold(self, path="", **choice):
        """Keep requests waiting until the rule is removed, and then pass them on."""

        async def act(_):
            await rule.removed.wait()

        return (rule := self.script(act, path, **choice))

    def drop(self, path="", **choice):
        """Break the connection of each new request, with no answer."""

        async def act(request):
            request.transport.abort()
            return web.Response()

        return self.script(act, path, **choice)

    def edit(self, change, path="", **choice):
        """Pass each line of a JSON reply through `change(document)`. None leaves the line out."""

        async def act(request):
            request.headers.popall("Accept-Encoding", None)
            return change

        return self.script(act, path, **choice)

    def cut(self, path="", **choice):
        """Break the connections of the requests that are open now, and return how many."""
        chosen = self.open_requests(path, **choice)
        for request in chosen:
            request.transport.abort()
        return len(chosen)

    def close_idle_connections(self):
        busy = {request.transport for request in self._open.values()}
        for connection in self._server.runner.server.connections:
            if connection.transport and connection.transport not in busy:
                connection.transport.abort()

    def pause(self):
        """Pass nothing on, in either direction, until `resume`. Nothing is lost."""
        self._flowing.clear()

    def resume(self):
        self._flowing.set()

    def count(self, path="", **choice):
        return sum(request.matches(path, **choice) for request in self.requests)

    def open_requests(self, path="", **choice):
        return [request for request in self._open.values() if request.matches(path, **choice)]

    async def _handle(self, incoming):
        body, query, headers = await incoming.content.read(), incoming.query, incoming.headers
        request = Request(
            incoming.method, incoming.path, dict(query), headers.copy(), body, incoming.transport
        )
        self.requests.append(request)
        self._open[id(request)] = request
        try:
            self._rules = [rule for rule in self._rules if not rule.removed.is_set()]
            change = None
            for rule in self._rules:
                outcome = await rule.act(request) if rule.takes(request) else None
                if isinstance(outcome, web.StreamResponse):
                    return outcome
                change = outcome or change
            with suppress(aiohttp.ClientError, ConnectionError):
                return await self._pass_on(incoming, request, change)
            request.transport.abort()
            return web.Response()
        finally:
            del self._open[id(request)]

    async def _pass_on(self, incoming, request, change):
        await self._flowing.wait()
        async with self._session.request(
            request.method,
            URL(self._cluster.url + incoming.raw_path, encoded=True),
            headers=_end_to_end(request.headers),
            data=request.body or None,
            allow_redirects=False,
        ) as reply:
            response = web.StreamResponse(status=reply.status, headers=_end_to_end(reply.headers))
            await response.prepare(incoming)
            async for data in _edited(reply, change) if change else reply.content.iter_any():
                await self._flowing.wait()
                await response.write(data)
            return response


def _end_to_end(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in _HOP_BY_HOP]


async def _edited(reply, change):
    while line := await reply.content.readline(max_line_length=2**28):
        if (document := change(orjson.loads(line))) is not None:
            yield orjson.dumps(document) + b"\n"
