"""Finding the hash of the object that a member's write concerns."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

import orjson

from hashring import hash_name
from proxy.feeds.pool import Pool
from proxy.filters.shard import ShardTerm
from proxy.kube.media import JSON, PROTOBUF
from proxy.kube.record import Record, object_key
from proxy.kube.request import RequestInfo
from proxy.kube.resource import Resource
from proxy.kube.status import ApiError
from proxy.members.core.admission import Point
from proxy.routes.ask import dry_run
from proxy.routes.call import Call
from proxy.routes.forward import Forwarder, own_request_headers
from proxy.upstream.client import QUICK_SECONDS, breaks_as_unreachable, failure
from proxy.upstream.discovery import Discovery
from proxy.wire.codec import WireError
from proxy.wire.formats import reader_for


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
        # The member acts on what the cache sent it. But the cache may trail, so a write is refused
        # only after the API server has been asked.
        cached = self._cached(resource, info, term)
        if cached and is_own(point := _point(cached, term)):
            return point
        if found := await self._current(call, resource):
            return _point(found, term)
        return await self._point_of_new(call, resource, term)

    async def _point_of_new(self, call: Call, resource: Resource, term: ShardTerm) -> Point:
        """None if the API server picks the key: a UID, the end of a generateName, or a node."""
        info, content_type = call.info, call.http.content_type
        creates = info.verb in ("create", "update") or call.is_apply
        if not creates or info.subresource or term.key == "uid":
            return None
        new = None
        if content_type in (JSON, PROTOBUF) and _has_key(term, resource, content_type):
            with suppress(WireError):
                new = reader_for(resource, content_type).single(await call.http.read())
        new = new or await self._as_created(call, resource)
        given = {"owner": new.owner, "name": new.name, "node": new.node}
        return term.hash(new) if given.get(term.key, True) else None

    async def _as_created(self, call: Call, resource: Resource) -> Record:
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
            if feed.source.resource == resource and _has_key(term, resource, feed.source.encoding):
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


def _has_key(term: ShardTerm, resource: Resource, encoding: str) -> bool:
    """Whether a record in this encoding has the term's key. In protobuf, most lack the node."""
    return term.key != "node" or encoding == JSON or bool(resource.node_field.numbers)


def _point(record: Record, term: ShardTerm) -> Point:
    """An object that every member sees is in no range."""
    return None if term.shares(record) else term.hash(record)
