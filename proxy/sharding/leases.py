"""A leader for each shard: renaming a view's Leases, and stopping a set that does not lead."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
from aiohttp import web
from cachetools import LRUCache, TTLCache

from proxy import logs, metrics
from proxy.auth.reviews import CannotReview, Reviewer
from proxy.filters.shard import Shard
from proxy.filters.views import View, shard_lease_name
from proxy.kube.status import ApiError, bad_request
from proxy.reasons import Reason
from proxy.routes.call import Call, Route
from proxy.routes.forward import Forwarder, caller_headers, own_request_headers
from proxy.sharding.gate import Gate, OtherSetLeads
from proxy.upstream.client import QUICK_SECONDS, Client, breaks_as_unreachable, failure
from proxy.wire.lease import read_lease

_LEASES = "leases.coordination.k8s.io"
_WRITES = ("create", "update", "patch", "delete", "deletecollection")
_OPEN_TO_CANDIDATES = ("authentication.k8s.io", "authorization.k8s.io")
_UNFENCED_SECONDS = 30


class Leases:
    def __init__(self, forwarder: Forwarder, reviewer: Reviewer, client: Client) -> None:
        self._forwarder = forwarder
        self._reviewer = reviewer
        self._client = client
        self._gates: dict[tuple[str, str], Gate] = {}
        self._unreadable: TTLCache[Gate, bool] = TTLCache(1024, _UNFENCED_SECONDS)
        self._first_asker: LRUCache[tuple[str, str, str], Shard | None] = LRUCache(4096)

    async def forward(self, call: Call, view: View, shard: Shard) -> web.StreamResponse:
        """Forward a request that came through one shard of a view."""
        try:
            if call.info.resource == _LEASES:
                return await self._forward_lease(call, view, shard)
            if call.info.verb in _WRITES and call.info.group not in _OPEN_TO_CANDIDATES:
                await self._fence(call, view, shard)
        except OtherSetLeads:
            metrics.LEASE_REFUSALS.labels(view.name).inc()
            raise
        return await self._forwarder.forward(call)

    async def _forward_lease(self, call: Call, view: View, shard: Shard) -> web.StreamResponse:
        info = call.info
        originals = {
            alias: name
            for namespace, name in view.leases
            if namespace == info.namespace
            for alias in (name, shard_lease_name(name, shard))
        }
        if original := originals.get(info.name):
            call.note_route(Route.FORWARD, Reason.LEASE)
            collection = call.path.rstrip("/").rpartition("/")[0]
            call = replace(call, path=f"{collection}/{shard_lease_name(original, shard)}")
        if original and info.verb == "patch":
            raise bad_request("a Lease that this view renames must be written whole, not patched")
        if (original and info.verb == "update") or (originals and info.verb == "create"):
            return await self._write(call, view, shard, originals)
        response = await self._forwarder.forward(call)
        if info.name and not original and response.status in (200, 404):
            self._warn_if_shared(view, shard, info.namespace, info.name)
        return response

    async def _write(
        self, call: Call, view: View, shard: Shard, originals: dict[str, str]
    ) -> web.StreamResponse:
        content_type = call.http.content_type if "Content-Type" in call.http.headers else None
        lease = read_lease(await call.http.read(), content_type or "application/json")
        body, hold = lease.body, None
        if original := originals.get(lease.name):
            call.note_route(Route.FORWARD, Reason.LEASE)
            body = lease.renamed(shard_lease_name(original, shard))
            # A leader that steps down leaves the gate alone: the other shards still lead.
            if lease.holder and "dryRun" not in call.query:
                gate = self._gate(call.info.namespace, original)
                as_caller = partial(self._request_as_caller, call)
                hold = partial(gate.hold, _holder(view, shard), max(lease.seconds, 1), as_caller)
        if hold:
            await hold()
        headers = caller_headers(call, {"Content-Length": None})
        async with await self._forwarder.send(
            call, call.http.method, call.target, headers, body
        ) as reply:
            if hold and reply.ok:
                await hold()  # The claim starts when it is confirmed, however slow the write was.
            return await self._forwarder.pass_on(call, reply)

    async def _fence(self, call: Call, view: View, shard: Shard) -> None:
        """A leader that was frozen acts on for some seconds after it thaws. Refuse its writes."""
        holder = _holder(view, shard)
        gates = [self._gate(*lease) for lease in sorted(view.leases)]
        if not gates or any(gate.is_held_by(holder) for gate in gates):
            return
        with suppress(CannotReview):
            call.outcome.user = await self._reviewer.authenticate(call.caller)
        standings = {gate: await self._standing(gate, holder) for gate in gates}
        if True not in standings.values():
            for gate, standing in standings.items():
                if standing is False:
                    raise OtherSetLeads(gate, holder)

    async def _standing(self, gate: Gate, holder: str) -> bool | None:
        if gate in self._unreadable:
            return None
        try:
            # As the proxy, since a controller often writes under another identity than it elects.
            return await gate.standing(holder, lambda _, path, __: self._client.fetch(path, dict))
        except ApiError as error:
            if error.code != 403:
                raise
        self._unreadable[gate] = True
        logs.warning(
            "the proxy may not get this Lease, so it cannot refuse a deposed leader's writes",
            lease=f"{gate.namespace}/{gate.name}",
        )
        return None

    async def _request_as_caller(
        self, call: Call, method: str, path: str, lease: dict[str, Any] | None
    ) -> dict[str, Any]:
        headers, body = own_request_headers(call), lease and msgspec.json.encode(lease)
        with breaks_as_unreachable():
            async with (
                asyncio.timeout(QUICK_SECONDS),
                await self._forwarder.send(call, method, path, headers, body) as reply,
            ):
                if not reply.ok:
                    raise await failure(reply)
                return msgspec.json.decode(await reply.read(), type=dict[str, Any])

    def _gate(self, namespace: str, name: str) -> Gate:
        if (namespace, name) not in self._gates:
            self._gates[namespace, name] = Gate(namespace, name)
        return self._gates[namespace, name]

    def _warn_if_shared(self, view: View, shard: Shard, namespace: str, name: str) -> None:
        key = view.name, namespace, name
        if self._first_asker.setdefault(key, shard) not in (shard, None):
            self._first_asker[key] = None
            metrics.UNLISTED_LEASES.labels(view.name).inc()
            logs.warning(
                "different shards ask for one Lease; if they elect a leader with it, only one "
                "shard will work: add it to the view's leases",
                view=view.name,
                lease=f"{namespace}/{name}",
            )


def _holder(view: View, shard: Shard) -> str:
    return f"shardwatch/{view.name}/of-{shard.count}"
