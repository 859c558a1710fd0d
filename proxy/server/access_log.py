"""One line and one count for each request, as its answer begins.

Reads from the cache never reach the API server's audit log, so this one names the user. It leaves
out headers and the query, which may hold credentials or a command.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from aiohttp import web

from proxy import logs, metrics
from proxy.auth.identity import ANONYMOUS
from proxy.auth.reviews import Reviewer
from proxy.routes.call import Call

CALL = web.RequestKey("call", Call)
ROUTE_HEADER = "Shardwatch-Route"


class AccessLog:
    def __init__(
        self, reviewer: Reviewer, observe: Callable[[Call, web.StreamResponse], None]
    ) -> None:
        self._observe = observe
        self._reviewer = reviewer
        self._naming: set[asyncio.Task[None]] = set()

    async def on_response(self, request: web.Request, response: web.StreamResponse) -> None:
        call = request.get(CALL)
        line: dict[str, Any] = {
            "method": request.method,
            "path": request.raw_path.partition("?")[0][:1024],
            "status": response.status,
            "route": "refused",
            "client": request.remote,
        }
        if call and call.outcome.route:
            route, reason = call.outcome.route, call.outcome.reason
            line |= {"route": route, "reason": reason}
            response.headers[ROUTE_HEADER] = f"{route}; reason={reason}"
            metrics.REQUESTS.labels(route).inc()
            metrics.ROUTE_REASONS.labels(route, reason).inc()
        else:
            metrics.REFUSALS.labels(response.status).inc()
        if call:
            self._observe(call, response)
            line |= {"verb": call.info.verb, "seconds": round(time.monotonic() - call.arrived, 4)}
            if call.caller.impersonating:
                line["as"] = request.headers.get("Impersonate-User", "")[:256]
        # In a task, so that neither the review nor the write delays the answer.
        task = asyncio.create_task(self._write(call, line))
        self._naming.add(task)
        task.add_done_callback(self._naming.discard)

    async def _write(self, call: Call | None, line: dict[str, Any]) -> None:
        user = ""
        if call and (known := call.outcome.user or call.caller.certified):
            user = known.name
        elif call and line["status"] != 401:
            anonymous = call.caller.anonymous
            user = ANONYMOUS.name if anonymous else await self._reviewer.name_for_log(call.caller)
        logs.info("request", user=user, **line)
