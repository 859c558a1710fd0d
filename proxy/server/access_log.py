"""One line and one count for each request, as its answer begins.

Reads from the cache never reach the API server's audit log, so this one names the user. It leaves
out headers and the query, which may hold credentials or a command.
"""

import asyncio
import time
from collections.abc import Callable
from functools import cache

from aiohttp import web
from prometheus_client import Counter

from proxy import logs, metrics
from proxy.auth.identity import ANONYMOUS
from proxy.auth.reviews import Reviewer
from proxy.reasons import Reason
from proxy.routes.call import Call, Route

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
        if call and call.outcome.route:
            header, counters = _route_header_and_counters(call.outcome.route, call.outcome.reason)
            response.headers[ROUTE_HEADER] = header
            for counter in counters:
                counter.inc()
        else:
            metrics.REFUSALS.labels(response.status).inc()
        if call:
            self._observe(call, response)
        if not logs.logs_requests():
            return
        line = _line(request, response, call)
        if call and (user := self._known_name(call, response.status)) is None:
            # In a task, so that the review does not delay the answer.
            task = asyncio.create_task(self._name_and_write(call, line))
            self._naming.add(task)
            task.add_done_callback(self._naming.discard)
        else:
            logs.request(line | {"user": user} if call else line)

    def _known_name(self, call: Call, status: int) -> str | None:
        if known := call.outcome.user or call.caller.certified:
            return known.name
        if status == 401:
            return ""
        return ANONYMOUS.name if call.caller.anonymous else self._reviewer.known_name(call.caller)

    async def _name_and_write(self, call: Call, line: dict[str, object]) -> None:
        logs.request(line | {"user": await self._reviewer.name_for_log(call.caller)})


def _line(
    request: web.Request, response: web.StreamResponse, call: Call | None
) -> dict[str, object]:
    line: dict[str, object] = {
        "user": "",
        "method": request.method,
        "path": request.raw_path.partition("?")[0][:1024],
        "status": response.status,
        "route": "refused",
        "client": request.remote,
    }
    if call:
        if call.outcome.route:
            line["route"], line["reason"] = call.outcome.route, call.outcome.reason
        line["verb"] = call.info.verb
        line["seconds"] = round(time.monotonic() - call.arrived, 4)
        if call.caller.impersonating:
            line["as"] = request.headers.get("Impersonate-User", "")[:256]
    return line


@cache
def _route_header_and_counters(route: Route, reason: Reason) -> tuple[str, list[Counter]]:
    counters = [metrics.REQUESTS.labels(route), metrics.ROUTE_REASONS.labels(route, reason)]
    return f"{route}; reason={reason}", counters
