"""Finding the range that a member's write falls in, and refusing one that is not its own."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

import orjson

from hashring import hash_name
from proxy import metrics
from proxy.feeds.pool import Pool
from proxy.filters.shard import ShardTerm
from proxy.filters.views import View
from proxy.kube.media import JSON, PROTOBUF
from proxy.kube.record import Record, object_key
from proxy.kube.request import RequestInfo
from proxy.kube.resource import Resource
from proxy.kube.status import ApiError
from proxy.leases.elections import needs_leadership
from proxy.members.core.admission import Point
from proxy.members.core.state import Member
from proxy.routes.ask import dry_run
from proxy.routes.call import Call
from proxy.routes.forward import Forwarder, own_request_headers
from proxy.upstream.client import QUICK_SECONDS, breaks_as_unreachable, failure
from proxy.upstream.discovery import Discovery
from proxy.wire.codec import WireError
from proxy.wire.formats import reader_for

FENCED_WRITES = metrics.counter(
    "fenced_writes", "Members' writes that were refused with 423.", "view"
)


class Locked(ApiError):
    """423, since Python operators take 409 for "already exists", and client-go repeats a 429."""

    def __init__(self, name: str, owner: Member | None, why_not_working: str) -> None:
        owned = (
            f"its range belongs to the member {owner.name}" if owner else "its range has no owner"
        )
        if why_not_working:
            owned = (
                f"{owned + ', and ' if owner else ''}this member does not work, as "
                f"{why_not_working}. If every member must make this write before it is elected, "
                "set `sharedNamespaces` or `shardBy: none` for the resource"
            )
        super().__init__(423, "Locked", f"the member {name} may not write this: {owned}")


def fencing_term(info: RequestInfo, view: View) -> ShardTerm | None:
    """The term that divides what a request writes, or None if every member may send it."""
    if not needs_leadership(info):
        return None
    namespaced = bool(info.namespace) and info.resource != "namespaces"
    named = Resource(info.group, info.version, info.plural, "", "", namespaced)
    term = view.shard_term(named, ())
    return None if term and namespaced and info.namespace in term.shared_namespaces else term


@dataclass(frozen=True, slots=True)
class Locator:
    pool: Pool
    discovery: Discovery
    forwarder: Forwarder

    async def point_of(
        self, call: Call, term: ShardTerm, is_own: Callable[[Point], object]
    ) -> Point:
        """An object that exists is judged as it is, and a new one by the body that creates it."""
        info = call.info
        if term.key == "namespace":
            return hash_name(info.namespace)
        if term.key == "name" and info.name:
            return hash_name(info.name)
        if not (resource := await self.discovery.find(info.group, info.version, info.plural)):
            return None
        if not info.name:
            return await self._point_of_new(call, resource, term)
        # The cache is what the member acts on. It may trail, so it never causes a refusal.
        cached = self._cached(resource, info, term)
        if cached and is_own(point := _point(cached, term)):
            return point
        if found := await self._current(call, resource):
            return _point(found, term)
        return await self._point_of_new(call, resource, term)

    async def _point_of_new(self, call: Call, resource: Resource, term: ShardTerm) -> Point:
        """None where the API server decides: a UID, the end of a generateName, or a node."""
        info, content_type = call.info, call.http.content_type
        creates = info.verb in ("create", "update") or call.is_apply
        if not creates or info.subresource or term.key == "uid":
            return None
        new = None
        if content_type in (JSON, PROTOBUF) and _tells(term, resource, content_type):
            with suppress(WireError):
                new = reader_for(resource, content_type).single(await call.http.read())
        new = new or await self._rehearsed(call, resource)
        given = {"owner": new.owner, "name": new.name, "node": new.node}
        return term.hash(new) if given.get(term.key, True) else None

    async def _rehearsed(self, call: Call, resource: Resource) -> Record:
        """Let the API server read a body in YAML, or in any other form that it takes."""
        body = await call.http.read()
        new = await dry_run(self.forwarder, call, body)
        metadata = new["metadata"]
        if "generateName" in metadata and metadata["name"].encode() not in body:
            metadata["name"] = ""  # The real request would get another.
        return reader_for(resource, JSON).single(orjson.dumps(new))

    def _cached(self, resource: Resource, info: RequestInfo, term: ShardTerm) -> Record | None:
        key = object_key(info.namespace if resource.namespaced else "", info.name)
        for feed in (pooled.feed for pooled in self.pool):
            if feed.source.resource == resource and _tells(term, resource, feed.source.encoding):
                return feed.cache.store.get(key)
        return None

    async def _current(self, call: Call, resource: Resource) -> Record | None:
        info = call.info
        collection = resource.path(quote(info.namespace) if resource.namespaced else "")
        path = f"{collection}/{quote(info.name)}"
        with breaks_as_unreachable():
            async with (
                asyncio.timeout(QUICK_SECONDS),
                await self.forwarder.send(call, "GET", path, own_request_headers(call)) as reply,
            ):
                if reply.status == 404:
                    return None
                if reply.status == 403:
                    error = await failure(reply)
                    hint = "shardwatch reads an object as the member, to find its range"
                    raise ApiError(403, error.reason, f"{error.message} ({hint})", error.details)
                if not reply.ok:
                    raise await failure(reply)
                return reader_for(resource, JSON).single(await reply.read())


def _tells(term: ShardTerm, resource: Resource, encoding: str) -> bool:
    """Of most types in protobuf, the node is not decoded."""
    return term.key != "node" or encoding == JSON or bool(resource.node_field.numbers)


def _point(record: Record, term: ShardTerm) -> Point:
    """An object that every member sees is in no range."""
    return None if term.shares(record) else term.hash(record)
