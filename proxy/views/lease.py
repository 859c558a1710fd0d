"""The Lease in the proxy's namespace that records which definition of a view is in force."""

import asyncio
import math
import time

import msgspec
from prometheus_client import Gauge

from proxy import logs, metrics
from proxy.kube.status import ApiError, unavailable
from proxy.leases.requests import Document, LeaseRequest, leases_path
from proxy.waiting import shared_task

TERM_ANNOTATION = "shardwatch.io/definition"
_DEFINES_LABEL = "shardwatch.io/defines"
"""Not the label of the shards' Leases, so that cleaning those up leaves this one alone."""

_UNRECORDED = Gauge(
    "shardwatch_view_unrecorded",
    "1 while the proxy may not record a view's definition, so that an edit would go unnoticed.",
    ["view"],
    registry=metrics.REGISTRY,
)


class Term(msgspec.Struct, frozen=True):
    """The time for which one definition is in force."""

    definition: str = ""
    ownership: str = ""
    change: str = ""
    """A random name for the change that began this term. Without one, the term needs no floors."""
    begun: bool = True
    """False while the other replicas are given time to notice the change."""
    floors: dict[str, int] = {}
    """By resource, an RV that is above all those of earlier terms."""
    uid: str = ""
    """The Lease's. In a copy that was restored into another cluster, the floors mean nothing."""
    users: tuple[str, ...] = ()
    """The view's `users` in this term and in earlier ones, the latest first."""

    def enforces(self, definition: str) -> bool:
        return self.begun and self.definition == definition

    def floor(self, resource: str) -> int | None:
        """None until the resource has been listed in this term."""
        return self.floors.get(resource) if self.change else 0


class Denied(Exception):
    """The proxy may not keep this Lease."""


class ViewLease:
    def __init__(self, view_name: str, namespace: str, request: LeaseRequest) -> None:
        self.term: Term | None = None
        self.ever_existed = False
        self.read_at = -math.inf
        self.changed_at = -math.inf
        """When this replica saw the term be announced or begin."""
        self.divided_at = -math.inf
        """When it saw a term begin that divides objects differently from the one before."""
        self.denied_at: float | None = None
        """Stays set until a write succeeds."""
        self._view_name = view_name
        self._namespace = namespace
        self._name = f"shardwatch-view-{view_name}"
        self._path = f"{leases_path(namespace)}/{self._name}"
        self._request = request
        self._ownership: str | None = None
        self._stored: Document | None = None
        self._one_request_at_a_time = asyncio.Lock()
        self._next_read: asyncio.Task[None] | None = None

    @property
    def version(self) -> int:
        return int(self._stored["metadata"]["resourceVersion"]) if self._stored else 0

    async def read(self, *, max_age: float = 0) -> Term | None:
        """All who wait share one request, which is sent after they asked."""
        if time.monotonic() - self.read_at >= max_age:
            if not self._next_read:
                self._next_read = shared_task(self._read())
            await asyncio.shield(self._next_read)
        return self.term

    async def replace(self, expected: Term | None, term: Term) -> bool:
        """Compare and swap. If another writer came first, read what it wrote, and return False."""
        async with self._one_request_at_a_time:
            if self.term != expected:
                return False
            if await self._write(term):
                self.denied_at = None
                _UNRECORDED.labels(self._view_name).set(0)
                return True
        await self.read()
        return False

    async def _read(self) -> None:
        async with self._one_request_at_a_time:
            self._next_read, asked = None, time.monotonic()
            try:
                stored = await self._request("GET", self._path, None)
            except ApiError as error:
                if error.code != 404:
                    raise self._failure(error) from error
                stored = None
            self._note(stored, asked)

    async def _write(self, term: Term) -> bool:
        stored, asked = self._stored, time.monotonic()
        fresh = {"name": self._name, "labels": {_DEFINES_LABEL: self._view_name}}
        metadata: Document = dict(stored["metadata"] if stored else fresh)
        encoded = msgspec.json.encode(msgspec.structs.replace(term, uid=metadata.get("uid", "")))
        annotations = metadata.get("annotations", {})
        metadata["annotations"] = annotations | {TERM_ANNOTATION: encoded.decode()}
        method, path = ("PUT", self._path) if stored else ("POST", leases_path(self._namespace))
        try:
            self._note(await self._request(method, path, {"metadata": metadata}), asked)
        except ApiError as error:
            if error.code == 409 or (stored and error.code == 404):
                return False
            raise self._failure(error) from error
        return True

    def _note(self, stored: Document | None, asked: float) -> None:
        before, term = self.term, _term_of(stored) if stored else None
        same = before and term and (before.change, before.begun) == (term.change, term.begun)
        if term and not same and (before or not term.begun):
            self.changed_at = time.monotonic()
        if term and term.begun:
            if self._ownership not in (None, term.ownership):
                self.divided_at = time.monotonic()
            self._ownership = term.ownership
        self._stored, self.term, self.read_at = stored, term, asked
        self.ever_existed |= bool(stored)

    def _failure(self, error: ApiError) -> Exception:
        lease = f"{self._namespace}/{self._name}"
        if is_transient(error):
            return unavailable(f"shardwatch could not reach its Lease {lease}")
        if self.denied_at is None:
            _UNRECORDED.labels(self._view_name).set(1)
            logs.warning(
                "the proxy may not get, create and update this Lease, so after an edit of the "
                "view its clients must be restarted; grant that, or set --namespace",
                view=self._view_name,
                lease=lease,
                error=error.message,
            )
        self.denied_at = time.monotonic()
        return Denied()


async def recorded_terms(request: LeaseRequest, namespace: str) -> dict[str, Term]:
    """By the view's name, also for views that are no longer configured."""
    listed = await request("GET", f"{leases_path(namespace)}?labelSelector={_DEFINES_LABEL}", None)
    return {each["metadata"]["labels"][_DEFINES_LABEL]: _term_of(each) for each in listed["items"]}


def is_transient(error: ApiError) -> bool:
    return error.code in (401, 408, 429) or error.code >= 500


def _term_of(lease: Document) -> Term:
    metadata = lease["metadata"]
    try:
        term = msgspec.json.decode(metadata["annotations"][TERM_ANNOTATION], type=Term)
    except (KeyError, msgspec.DecodeError):
        return Term()  # No view has this definition, so the next list replaces it.
    return term if term.uid == metadata.get("uid") else msgspec.structs.replace(term, floors={})
