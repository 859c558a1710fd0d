"""Noting what the clients of each view read and write.

A write costs its request only an append to a list. A sample of the replies is read later.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import msgspec
from aiohttp import web
from cachetools import LRUCache

from proxy.feeds.pool import Pool
from proxy.filters.filter import Filter
from proxy.filters.shard import ShardTerm
from proxy.filters.views import View, Viewpoint
from proxy.kube.record import Record, object_key
from proxy.kube.request import RequestInfo
from proxy.kube.resource import Resource
from proxy.kube.status import ApiError
from proxy.leases.elections import needs_leadership
from proxy.observe.advice.evidence import LEASES
from proxy.observe.advice.memory import Account, TypeMemory, ViewMemory, digest
from proxy.reasons import Reason
from proxy.routes.call import Call
from proxy.routes.read import Read
from proxy.upstream.discovery import Discovery
from proxy.wire.codec import WireError
from proxy.wire.formats import reader_for

NO_VIEW = View("")
"""Stands for the requests that come through no view."""

WRITES_A_SECOND = 50
"""How many replies to writes are decoded at most, for each type in each view."""
_MAX_VIEWS = 1024
_BYTES_A_SECOND = 4 * 2**20
_LEAST_BYTES = 1024
_WHOLE_OBJECT_REPLIES = ("", "status", "finalize")


class _Write(NamedTuple):
    viewpoint: Viewpoint | None
    info: RequestInfo
    fenced: bool
    body: bytes
    encoding: str
    rv_before: int
    """The resourceVersion of the type's cache when the write arrived, or 0 if it is not cached."""


class Recorder:
    def __init__(self, discovery: Discovery, pool: Pool) -> None:
        self._discovery = discovery
        self._pool = pool
        self._definitions: LRUCache[object, ViewMemory] = LRUCache(_MAX_VIEWS)
        self._unread: list[_Write] = []
        self._reading = asyncio.Lock()
        self._sampled: Counter[tuple[str, str]] = Counter()
        self._sampled_bytes = 0

    def memory_of(self, view: View) -> ViewMemory:
        """Each definition of a view has its own memory, so editing a view clears its evidence."""
        key = view.name, view.ownership_digest, view.leases
        if key not in self._definitions:
            self._definitions[key] = ViewMemory(view)
        self._definitions[key].last_used = time.monotonic()
        return self._definitions[key]

    def memories(self) -> dict[str, ViewMemory]:
        """Map each view's name to the memory of its most recently used definition."""
        in_order = sorted(self._definitions.values(), key=lambda each: each.last_used)
        return {each.view.name: each for each in in_order}

    @contextmanager
    def watching(self, call: Call, read: Read) -> Iterator[None]:
        """Count a watch while it is open. A watch of one name is skipped, as views ignore it."""
        viewpoint = named_viewpoint(call)
        memory = self._memory_for(viewpoint)
        if read.options.name or not (watched := memory.of_type(read.resource)):
            yield
            return
        client, terms = _client(viewpoint), read.selection.filter.terms
        watched.selections.note(Filter(tuple(t for t in terms if not isinstance(t, ShardTerm))))
        watched.watched_everywhere |= not call.info.namespace
        if read.selection.filter.update_filters:
            watched.last_dropped_updates = time.monotonic()
        watched.open_watches += 1
        memory.watching[client] += 1
        try:
            yield
        finally:
            watched.open_watches -= 1
            watched.last_watched = time.monotonic()
            memory.clients.note(client)
            memory.watching -= Counter([client])

    def answered(self, call: Call, response: web.StreamResponse) -> None:
        info, viewpoint = call.info, named_viewpoint(call)
        if not (200 <= response.status < 300 or call.outcome.strayed) or info.plural == "events":
            return
        if call.outcome.selected:
            _note_read(call, *call.outcome.selected, self._memory_for(viewpoint))
        # A candidate that loses an election only ever reads the Lease.
        if not (needs_leadership(info) or (info.resource == LEASES and not info.reads_collection)):
            return
        sample = viewpoint.view.name if viewpoint else "", info.plural
        if self._sampled[sample] >= WRITES_A_SECOND or self._sampled_bytes >= _BYTES_A_SECOND:
            return
        if call.outcome.reason is Reason.LEASE or "dryRun" in call.query:
            return
        body = getattr(response, "body", None) or b""  # A long reply is streamed, and not kept.
        self._sampled[sample] += 1
        self._sampled_bytes += max(len(body), _LEAST_BYTES)
        feeds = (p.feed for p in self._pool if p.feed.source.resource.name == info.resource)
        rv = max((feed.cache.history.rv_at(call.arrived) for feed in feeds), default=0)
        fenced, encoding = call.outcome.strayed, response.content_type
        self._unread.append(_Write(viewpoint, info, fenced, body, encoding, rv))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(1)
            await self.catch_up()
            self._sampled.clear()
            self._sampled_bytes = 0

    async def catch_up(self) -> None:
        async with self._reading:  # An earlier call may still be decoding its batch.
            unread, self._unread = self._unread, []
            for index, write in enumerate(unread, 1):
                info, memory = write.info, self._memory_for(write.viewpoint)
                with suppress(ApiError):
                    resource = await self._discovery.find(info.group, info.version, info.plural)
                    if resource and (written := memory.of_type(resource)):
                        _note_write(write, memory, written)
                if index % WRITES_A_SECOND == 0:
                    await asyncio.sleep(0)

    def _memory_for(self, viewpoint: Viewpoint | None) -> ViewMemory:
        return self.memory_of(viewpoint.view if viewpoint else NO_VIEW)


def named_viewpoint(call: Call) -> Viewpoint | None:
    """A filter in the URL counts as no view: unrelated clients would otherwise be judged as one."""
    return None if call.viewpoint and call.viewpoint.in_url else call.viewpoint


def _note_read(call: Call, resource: Resource, selection: Filter, memory: ViewMemory) -> None:
    user, namespace = call.outcome.user, call.info.namespace
    match user.name.split(":") if user else ():
        case ["system", "serviceaccount", home, name] if user:
            pods = dict(user.extra).get("authentication.kubernetes.io/pod-name") or ("",)
            memory.accounts.note(Account(home, name, pods[0]))
            memory.homes.note(home)
        case _:
            for home, _ in memory.view.leases:
                memory.homes.note(home)
    if not namespace or call.info.name or not (of_type := memory.of_type(resource)):
        return
    _note_visit(namespace, memory, of_type)
    terms = (t for t in selection.terms if isinstance(t, ShardTerm) and t.ranges)
    hidden = any(t.key == "namespace" and not t.covers_namespace(namespace) for t in terms)
    if hidden and namespace in memory.homes:
        of_type.hidden_at_home = time.monotonic()


def _note_visit(namespace: str, memory: ViewMemory, of_type: TypeMemory) -> bool:
    """Return whether the type is divided in this namespace."""
    if divided := bool(of_type.term and namespace not in of_type.term.shared_namespaces):
        memory.visits.note((of_type.resource.name, namespace))
    return divided


def _note_write(write: _Write, memory: ViewMemory, written: TypeMemory) -> None:
    info, name, term = write.info, written.resource.name, written.term
    record, client = _record(write, written.resource), _client(write.viewpoint)
    memory.clients.note(client)
    if info.verb != "get":
        written.writes.note(f"{info.verb}/{info.subresource}".rstrip("/"))
    if name == LEASES:
        memory.log_once("a client uses a Lease that its view does not list", name, record.key)
        memory.changes.note((name, record.key, client, client))
        if not memory.homes:
            memory.homes.note(record.namespace)
        return
    if record.owner:
        written.dependents.note(record)
    divided = _note_visit(record.namespace, memory, written)
    would_be_shared = not memory.view.sharded and record.namespace in memory.homes
    # A write that changes nothing is answered with the version that the object already had.
    old = record.version.isdecimal() and int(record.version) <= write.rv_before
    unchanged = old and info.verb != "delete"
    if (would_be_shared or not divided) and info.verb != "create" and not unchanged:
        memory.log_once("a client changes what every shard sees", name, record.key)
        memory.changes.note((name, record.key, record.version or client, client))

    misplaced = False
    if term and write.viewpoint and (shard := write.viewpoint.shard):
        known = record.uid or (term.key in ("namespace", "name") and getattr(record, term.key))
        # A new object's UID is random, so it may land in any shard. That harms only a watcher.
        by_chance = term.key == "uid" and info.verb == "create" and not written.open_watches
        own = replace(term, ranges=(shard.range,))
        misplaced = bool(known) and not by_chance and not own.matches(record)
    if write.fenced or misplaced:
        written.written_outside.note(record.key)
        memory.log_once("a client writes outside its range", name, record.key)


def _record(write: _Write, resource: Resource) -> Record:
    """Return the written object's metadata: from the reply if possible, else from the path."""
    info = write.info
    if info.subresource in _WHOLE_OBJECT_REPLIES and not write.fenced:
        with suppress(WireError):
            if (record := reader_for(resource, write.encoding).single(write.body)).uid:
                return msgspec.structs.replace(record, stored=b"", size=0)
    namespace = info.namespace if resource.namespaced else ""
    return Record(object_key(namespace, info.name), namespace, info.name, "", "", {}, "", (), b"")


def _client(viewpoint: Viewpoint | None) -> str:
    if viewpoint and viewpoint.member:
        return f"member-{digest(viewpoint.member)}"
    return str(viewpoint.shard) if viewpoint and viewpoint.shard else "unsharded"
