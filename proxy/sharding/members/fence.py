"""Finding the range that a member's write falls in, and refusing one that is not its own."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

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
from proxy.routes.call import Call
from proxy.routes.forward import Forwarder, own_request_headers
from proxy.sharding.members.rules.member import Member, Point, holds
from proxy.sharding.members.rules.stored import Phase
from proxy.upstream.client import QUICK_SECONDS, breaks_as_unreachable, failure
from proxy.upstream.discovery import Discovery
from proxy.wire.codec import WireError
from proxy.wire.formats import reader_for

FENCED_WRITES = metrics.counter(
    "fenced_writes", "Members' writes that were refused with 423.", "view"
)

_WRITES = ("create", "update", "patch", "delete", "deletecollection")
_REVIEW_GROUPS = ("authentication.k8s.io", "authorization.k8s.io")
_EVENTS = ("events", "events.events.k8s.io")
_STORING_NOTHING = ("token", "exec", "attach", "portforward", "proxy")


class Locked(ApiError):
    """423, since Python operators take 409 for "already exists", and client-go repeats a 429."""

    def __init__(
        self, name: str, writer: Member | None, point: Point, owner: Member | None
    ) -> None:
        if point is None:
            why = "the write does not show its range, and this member has none or is in a handover"
        elif not owner:
            why = "its range has no owner at the moment"
        elif owner is writer or not holds(owner.granted, point):
            why = f"its range is being handed over, and is reserved for the member {owner.name}"
        else:
            why = f"its range belongs to the member {owner.name}"
        if not writer or writer.phase is Phase.WAITING:
            why += (
                ". If every member must make this write before it is elected, set "
                "`sharedNamespaces` or `shardBy: none` for the resource"
            )
        super().__init__(423, "Locked", f"the member {name} may not write this: {why}")


def fencing_term(info: RequestInfo, view: View) -> ShardTerm | None:
    """The term that divides what a request writes, or None if every member may send it."""
    if info.verb not in _WRITES or info.subresource in _STORING_NOTHING:
        return None
    # Events are not retried, and kube-controller-manager makes its own accounts as it starts.
    makes_account = info.verb == "create" and info.resource == "serviceaccounts"
    if makes_account and info.namespace == "kube-system":
        return None
    if info.group in _REVIEW_GROUPS or info.resource in _EVENTS:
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

    async def point_of(self, call: Call, term: ShardTerm, is_own: Callable[[Point], bool]) -> Point:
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
        """None for a body that does not tell, such as a patch, or that cannot be read."""
        encoding = PROTOBUF if call.http.content_type == PROTOBUF else JSON
        whole_object = call.info.verb in ("create", "update") and not call.info.subresource
        if whole_object and _tells(term, resource, encoding):
            with suppress(WireError):
                new = reader_for(resource, encoding).single(await call.http.read())
                # The API server chooses a UID, completes a generateName, and binds a node later.
                given = {"uid": "", "owner": new.owner, "name": new.name, "node": new.node}
                return term.hash(new) if given.get(term.key, True) else None
        return None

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
