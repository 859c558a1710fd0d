"""The API's HTTP server. It has one handler, so it does without aiohttp's router and signals."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import HttpVersion11, web

from proxy import logs
from proxy.routes.call import ON_RESPONSE, Route
from proxy.routes.forward import seconds_allowed
from proxy.routes.watches import Watches
from proxy.server.access_log import CALL, AccessLog

_LARGEST_BODY_BYTES = 3 * 2**20
"""The API server's own limit. It applies to the bodies that the proxy must read whole."""
_LAST_REQUESTS_SECONDS = 2.5
"""On shutdown, requests other than watches get twice this long to finish."""
_SWEEP_SECONDS = 2


class Front:
    def __init__(
        self,
        handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
        access_log: AccessLog,
        watches: Watches,
    ) -> None:
        self._handle = handle
        self._access_log = access_log
        self._watches = watches
        self._loop = asyncio.get_running_loop()
        self._may_hang: dict[int, web.BaseRequest] = {}
        server = web.Server(self._answer, request_factory=self._request, handler_cancellation=True)
        self.runner = web.ServerRunner(server, shutdown_timeout=_LAST_REQUESTS_SECONDS)

    async def cut_off_overdue(self) -> None:
        """A load balancer can keep a connection open after the API server behind it has died.

        A timer for each forwarded request would add 7% to its cost.
        """
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            for key, request in list(self._may_hang.items()):
                call = request.get(CALL)
                if call and call.outcome.route is Route.FORWARD:
                    if time.monotonic() > call.arrived + seconds_allowed(call):
                        logs.warning("a forwarded request did not end", path=call.path[:1024])
                        call.abort()
                elif call and call.response:
                    del self._may_hang[key]

    def _request(
        self, message: Any, body: Any, protocol: Any, writer: Any, task: Any
    ) -> web.BaseRequest:
        state: dict[Any, Any] = {ON_RESPONSE: self._on_response}
        return web.BaseRequest(
            message,
            body,
            protocol,
            writer,
            task,
            self._loop,
            client_max_size=_LARGEST_BODY_BYTES,
            state=state,
        )

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        expects = request.headers.get("Expect")
        if expects and expects.lower() == "100-continue" and request.version == HttpVersion11:
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._may_hang[id(request)] = request
        response = None
        try:
            response = await self._handle(request)
        finally:
            self._may_hang.pop(id(request), None)
            self._access_log.on_end(request, response)
        if not response.prepared:
            self._on_response(request, response)
        request.pop(CALL, None)  # The two refer to each other, and would outlive their answer.
        return response

    def _on_response(self, request: web.BaseRequest, response: web.StreamResponse) -> None:
        self._access_log.on_response(request, response)
        if self._watches.draining and response.status != 101:
            response.force_close()
            response.headers["Connection"] = "close"
