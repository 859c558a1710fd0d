"""Noting what the clients of each view watch and write.

A write costs its request only an append to a list. A sample of the replies is read later.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from aiohttp import web

from proxy.filters.filter import Filter
from proxy.filters.shard import ShardTerm
from proxy.filters.views import View, Viewpoint
from proxy.kube.record import Record
from proxy.kube.request import RequestInfo
from proxy.kube.status import ApiError
from proxy.observe.advice.evidence import LEASES
from proxy.observe.advice.memory import TypeMemory, ViewMemory, client_of
from proxy.observe.advice.metadata import read_object
from proxy.reasons import Reason
from proxy.routes.call import Call
from proxy.routes.read import Read
from proxy.upstream.discovery import Discovery

NO_VIEW = View("")
"""Stands for the requests that come through no view."""

WRITES_A_SECOND = 50
"""The most that are read for each type of each view."""
_BYTES_A_SECOND = 4 * 2**20
_LEAST_BYTES = 1024
_WRITES = frozenset(("create", "update", "patch", "delete"))
_NOT_STORED = frozenset(("authentication.k8s.io", "authorization.k8s.io"))
_WHOLE_OBJECT_REPLIES = ("", "status", "finalize")


class _Write(NamedTuple):
    viewpoint: Viewpoint | None
    info: RequestInfo
    fenced: bool
    body: bytes
    encoding: str


class Recorder:
    def __init__(self, discovery: Discovery) -> None:
        self._discovery = discovery
        self._views: dict[str, ViewMemory] = {}
        self._unread: list[_Write] = []
        self._reading = asyncio.Lock()
        self._sampled: Counter[tuple[str, str]] = Counter()
        self._sampled_bytes = 0

    def memory_of(self, view: View) -> ViewMemory:
        """What was seen under an earlier definition of a view says nothing about this one."""
        memory = self._views.get(view.name)
        if not memory or (memory.view is not view and _placement(memory.view) != _placement(view)):
            memory = self._views[view.name] = ViewMemory(view)
        return memory

    @contextmanager
    def watching(self, call: Call, read: Read) -> Iterator[None]:
        """Count an authorized watch while it is open. A view does not apply to one by name."""
        memory = self.memory_of(call.viewpoint.view if call.viewpoint else NO_VIEW)
        if read.options.name or not (watched := memory.of_type(read.resource)):
            yield
            return
        client, terms = client_of(call.viewpoint), read.selection.filter.terms
        watched.selections[Filter(tuple(t for t in terms if not isinstance(t, ShardTerm)))] = None
        watched.open_watches += 1
        memory.watching[client] += 1
        try:
            yield
        finally:
            watched.open_watches -= 1
            watched.last_watched = time.monotonic()
            memory.saw(client)
            memory.watching[client] -= 1
            if not memory.watching[client]:
                del memory.watching[client]

    def answered(self, call: Call, response: web.StreamResponse) -> None:
        info, status = call.info, response.status
        # A candidate that loses an election only ever reads the Lease.
        if info.verb not in _WRITES and not (info.plural == "leases" and info.verb == "get"):
            return
        # What was passed to a view's coordinator is noted there.
        if call.outcome.reason in (Reason.LEASE, Reason.COORDINATOR):
            return
        if not (200 <= status < 300 or call.outcome.strayed):
            return
        sample = call.viewpoint.view.name if call.viewpoint else "", info.plural
        if self._sampled[sample] >= WRITES_A_SECOND or self._sampled_bytes >= _BYTES_A_SECOND:
            return
        if _concerns_no_shard(info) or "dryRun" in call.query:
            return
        body = getattr(response, "body", None) or b""  # A long reply is streamed, and not kept.
        self._sampled[sample] += 1
        self._sampled_bytes += max(len(body), _LEAST_BYTES)
        self._unread.append(
            _Write(call.viewpoint, info, call.outcome.strayed, body, response.content_type)
        )

    async def run(self) -> None:
        while True:
            await asyncio.sleep(1)
            await self.catch_up()
            self._sampled.clear()
            self._sampled_bytes = 0

    async def catch_up(self) -> None:
        async with self._reading:  # What an earlier call has taken is not noted yet.
            unread, self._unread = self._unread, []
            await self._read(unread)

    async def _read(self, unread: list[_Write]) -> None:
        for index, write in enumerate(unread, 1):
            info = write.info
            with suppress(ApiError):
                if resource := await self._discovery.find(info.group, info.version, info.plural):
                    memory = self.memory_of(write.viewpoint.view if write.viewpoint else NO_VIEW)
                    if written := memory.of_type(resource):
                        _note(write, memory, written)
            if index % WRITES_A_SECOND == 0:
                await asyncio.sleep(0)


def _note(write: _Write, memory: ViewMemory, written: TypeMemory) -> None:
    info, resource, now = write.info, written.resource, time.monotonic()
    replied = read_object(write.body, write.encoding)
    record = replied.record(info.namespace if resource.namespaced else "", info.name)
    client = client_of(write.viewpoint)
    memory.saw(client)
    if info.verb != "get":
        written.writes[f"{info.verb}/{info.subresource}".rstrip("/")] = now
    if owner := replied.owner:
        written.dependents.append((now, record, owner))
    if resource.name == LEASES:
        memory.log_once("a client uses a Lease that its view does not list", LEASES, record.key)

    shard = write.viewpoint and write.viewpoint.shard
    # A Lease is taken by name, and is never fenced, whatever the view's rule for Leases says.
    ranges = [shard.range] if shard else []
    term = None if resource.name == LEASES else memory.view.shard_term(resource, ranges)
    if term and record.namespace in term.shared_namespaces:
        return
    whole_reply = bool(replied.metadata.uid) and info.subresource in _WHOLE_OBJECT_REPLIES
    # Nobody can choose a new object's UID, which matters only to a client that looks for it.
    by_chance = term and term.key == "uid" and info.verb == "create" and not written.open_watches
    misplaced = shard and term and _places(term, record, whole_reply) and not term.matches(record)
    refused = write.fenced and memory.keeps_being_refused(resource.name, record, client)
    if info.verb != "get" and (refused or (misplaced and not by_chance)):
        written.written_outside.append(now)
        memory.log_once("a client writes outside its range", resource.name, record.key)
    # Members take turns at a range, and the fence keeps them from writing it together.
    if not write.fenced and (record.uid or record.name) and (shard or not term):
        memory.note_writer(resource.name, record, client)


def _places(term: ShardTerm, record: Record, whole_reply: bool) -> bool:
    """Whether enough is known of an object to tell its shard."""
    known = {"namespace": record.namespace, "name": record.name, "uid": record.uid}
    return whole_reply or bool(known.get(term.key))


def _concerns_no_shard(info: RequestInfo) -> bool:
    """Every replica of a controller reports Events, and sets up its own credentials."""
    own_account = info.subresource == "token" or (info.verb, info.namespace) == (
        "create",
        "kube-system",
    )
    return (
        info.plural in ("", "events")
        or info.group in _NOT_STORED
        or (info.plural == "serviceaccounts" and own_account)
    )


def _placement(view: View) -> object:
    return view.ownership_digest, view.leases
