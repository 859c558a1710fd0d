"""One line and one count for each request as its answer begins, and a line when a watch ends.

Reads from the cache never reach the API server's audit log, so this one names the user. It leaves
out headers and the query, which may hold credentials or a command.
"""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from aiohttp import web

from proxy import logs, metrics
from proxy.auth.identity import ANONYMOUS, Caller
from proxy.auth.reviews import Reviewer
from proxy.routes.call import Call

CALL = web.RequestKey("call", Call)
ROUTE_HEADER = "Shardwatch-Route"

_BATCH_SECONDS = 0.1
"""Encoded and written one at a time, lines would cost a fifth of a forwarded request."""

_Line = dict[str, Any]


class AccessLog:
    def __init__(
        self,
        reviewer: Reviewer,
        observe: Callable[[Call, web.StreamResponse], None],
        count_read: Callable[[Call, int], None],
    ) -> None:
        self._observe = observe
        self._count_read = count_read
        self._reviewer = reviewer
        self._is_on = logs.logs_requests()
        self._unwritten: list[_Line] = []
        self._naming: set[asyncio.Task[None]] = set()

    def on_response(self, request: web.BaseRequest, response: web.StreamResponse) -> None:
        call, status = request.get(CALL), response.status
        route, reason = (call.outcome.route, call.outcome.reason) if call else (None, None)
        if route and reason:
            response.headers[ROUTE_HEADER] = route + "; reason=" + reason
            metrics.ROUTED[route, reason] += 1
        else:
            metrics.REFUSALS.labels(status).inc()
        if call:
            self._observe(call, response)
        if not self._is_on:
            return
        line = {
            "time": datetime.now(UTC),
            "level": "info",
            "message": "request",
            "user": "",
            "method": request.method,
            "path": request.raw_path.partition("?")[0][:1024],
            "status": status,
            "route": route or "refused",
            "client": request.remote,
        }
        if call and not self._describe(call, line):
            # In a task, so that the review does not delay the answer.
            task = asyncio.create_task(self._name_and_write(call.caller, line))
            self._naming.add(task)
            task.add_done_callback(self._naming.discard)
        else:
            self._write(line)

    def on_end(self, request: web.BaseRequest, response: web.StreamResponse | None) -> None:
        """`response` is None if the client hung up."""
        call = request.get(CALL)
        if not (call and call.info.reads_collection and call.outcome.route):
            return
        # aiohttp has yet to write a reply that is not streamed.
        sent_bytes = call.sent_bytes + len(getattr(response, "body", None) or b"")
        self._count_read(call, sent_bytes)
        if self._is_on and call.info.verb == "watch" and call.response:
            self._write(_end_of_watch(call, sent_bytes))

    def flush(self) -> None:
        logs.write_lines(self._unwritten)
        self._unwritten.clear()

    def _describe(self, call: Call, line: _Line) -> bool:
        """Return False if it takes a review to name the user."""
        caller, outcome = call.caller, call.outcome
        if outcome.reason:
            line["reason"] = outcome.reason
        line["verb"] = call.info.verb
        line["seconds"] = int((time.monotonic() - call.arrived) * 10_000) / 10_000
        if caller.impersonating:
            line["as"] = call.http.headers.get("Impersonate-User", "")[:256]
        user = outcome.user or caller.certified
        if not user and line["status"] != 401:
            user = self._reviewer.known_user(caller) if caller.token else ANONYMOUS
            if not user:
                return False
        line["user"] = user.name if user else ""
        return True

    def _write(self, line: _Line) -> None:
        if not self._unwritten:
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self.flush)
        self._unwritten.append(line)

    async def _name_and_write(self, caller: Caller, line: _Line) -> None:
        self._write(line | {"user": await self._reviewer.name_for_log(caller)})


def _end_of_watch(call: Call, sent_bytes: int) -> _Line:
    outcome = call.outcome
    return {
        "time": datetime.now(UTC),
        "level": "info",
        "message": "watch ended",
        "user": outcome.user.name if outcome.user else "",
        "program": call.program,
        "path": call.http.raw_path.partition("?")[0][:1024],
        "route": outcome.route,
        "client": call.http.remote,
        "seconds": round(time.monotonic() - call.arrived, 3),
        "events": outcome.streamed_events,
        "bytes": sent_bytes,
    }
