"""The gate that lets only one set of shards lead at a time.

The gate is the Lease that the controller asked for, held as `shardwatch/VIEW/of-N` on behalf of
all N shards. Replicas agree on it by compare-and-swap, and what they remember only saves requests.

No clock is compared with another. A foreign holder has expired when this replica has itself seen
the Lease unchanged for its whole duration. That duration is a shard's own plus a margin, so an
earlier write of the gate covers a shard's renewal, and the next one runs beside it. A shard thus
waits for one write, as it would without the proxy. While the API server is slow, a renewal of the
gate takes several slow requests, and so the margin grows.
"""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

from proxy.kube.status import ApiError, conflict
from proxy.upstream.client import Document, Request
from proxy.upstream.records import leases_path
from proxy.waiting import FreshAnswer, Pulse, shared_task

OWNERSHIP_ANNOTATION = "shardwatch.io/ownership"
"""The holder's identity and ownership digest. Other writers leave it in place, so it may be old."""
HOLDER_PREFIX = "shardwatch/"

MAX_LEASE_SECONDS = 600
"""A limit is needed, since a client that vanishes keeps every other set out for this long."""
_MAX_MARGIN_SECONDS = 5
_REUSE_SECONDS = 1
"""Shards that renew within this time of each other share one write of the gate."""
_REFUSAL_REUSE = 1 / 20
"""A read that found a rival is reused for this part of its duration, up to _REUSE_SECONDS."""
_LONGEST_KEPT = 512
"""Anyone who may write the Lease chooses its holder's name. The proxy's own names are shorter."""
_ATTEMPTS = 8
_SLOW_SECONDS = 1
_SLOW_REQUESTS_COVERED = 6
"""Two renewals, each of which reads, loses to another replica's write, and reads again."""


def _margin(seconds: int) -> int:
    """How long client-go waits for one write: 5 s, for its usual Lease of 15 s."""
    return min(math.ceil(seconds / 3), _MAX_MARGIN_SECONDS)


class Holder(NamedTuple):
    identity: str
    ownership: str = ""
    """A digest of the rules by which the shards divide objects. Release 0.1.0 wrote none."""

    def is_same_set(self, other: "Holder") -> bool:
        return self.identity == other.identity and not self.divides_differently(other)

    def divides_differently(self, other: "Holder") -> bool:
        return bool(self.ownership and other.ownership) and self.ownership != other.ownership


@dataclass(frozen=True, slots=True)
class _Sighting:
    """The last version of the gate that this replica has seen."""

    version: int
    """Zero once the Lease has been deleted."""
    holder: Holder
    seconds: int
    first_seen: float
    written_after: float
    """This version was written no earlier than this, if that is known."""

    @property
    def most_seconds_left(self) -> float:
        return self.first_seen + self.seconds - time.monotonic()

    @property
    def expired(self) -> bool:
        return not self.holder.identity or self.most_seconds_left < 0


class OtherSetLeads(ApiError):
    def __init__(self, gate: "Gate", holder: Holder, advice: str = "") -> None:
        rival = gate.leader
        if rival and rival.identity == holder.identity:
            cause = "shards under another definition of the view hold"
            remedy = "they stop once every replica of shardwatch has the same config"
        else:
            cause = "another holds"
            remedy = "stop the old set of shards, or the unsharded controller"
        super().__init__(
            409,
            "Conflict",
            f"{holder.identity} cannot lead while {cause} the Lease {gate}; {remedy}{advice}",
        )


class Gate:
    def __init__(self, namespace: str, name: str) -> None:
        self.namespace = namespace
        self.name = name
        self._path = f"{leases_path(namespace)}/{name}"
        # Each set has a renewal of its own, so leaders never wait behind a set that is refused.
        self._renewals: dict[Holder, asyncio.Task[None]] = {}
        self._news = Pulse()
        self._looks = FreshAnswer[Document | None]()
        self._sighting: _Sighting | None = None
        self._last_asked = -math.inf
        self._slowness = 0.0
        """How long the last read took, if that was long."""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def leader(self) -> Holder | None:
        """Who held the gate when it was last seen, unless its time has run out."""
        return self._sighting.holder if self._sighting and not self._sighting.expired else None

    async def take(self, holder: Holder, seconds: int, request: Request) -> None:
        """Return once the gate is this holder's, or raise 409. Its renewal may still be running."""
        now, margin = time.monotonic(), _margin(seconds)

        def taken() -> bool:
            just_seen = self.leader == holder and self._last_asked >= now - margin
            return just_seen or self.is_held_by(holder)

        await self._renew_until(taken, holder, seconds, request)
        if not self._is_fresh(holder, seconds, now):
            self._start_renewal(holder, seconds, request)

    async def outlast(self, holder: Holder, seconds: int, request: Request, *, sent: float) -> None:
        """Return once the gate is held until the shard's own Lease runs out, or raise 409.

        The shard's Lease runs from when its write was `sent`. But the client counts from the
        answer, so a very late answer needs the gate for longer.
        """
        end = max(sent, time.monotonic() - _margin(seconds)) + seconds
        await self._renew_until(lambda: self._held_until(holder) >= end, holder, seconds, request)

    def is_held_by(self, holder: Holder) -> bool:
        """Whether this holder surely has the gate now, judging by what is remembered."""
        return self._held_until(holder) >= time.monotonic()

    def is_held_by_rival(self, holder: Holder) -> bool:
        return bool(self.leader and not self.leader.is_same_set(holder))

    def was_last_held_by(self, holder: Holder) -> bool:
        return bool(self._sighting and self._sighting.holder.is_same_set(holder))

    async def look(self, holder: Holder, request: Request) -> None:
        """Make `leader` current enough to judge this holder. All who wait share one read."""
        if not (self.is_held_by(holder) or self._just_saw_rival(holder)):
            await self._looks.get(lambda: self._read(request))

    async def _renew_until(
        self, enough: Callable[[], bool], holder: Holder, seconds: int, request: Request
    ) -> None:
        """Share a renewal that another caller began. If that one fails, begin another."""
        while not enough():
            if self._just_saw_rival(holder):
                raise OtherSetLeads(self, holder)
            own = self._start_renewal(holder, seconds, request)
            renewal = self._renewals[holder]
            await self._news.until(lambda: enough() or renewal.done())  # noqa: B023
            if own and not enough():
                return renewal.result()
        return None

    def _start_renewal(self, holder: Holder, seconds: int, request: Request) -> bool:
        """Return False if a renewal is running already. A renewal outlives its caller's request."""
        if holder in self._renewals:
            return False
        self._renewals[holder] = shared_task(self._renew(holder, seconds, request))
        return True

    async def _renew(self, holder: Holder, seconds: int, request: Request) -> None:
        began = time.monotonic()
        try:
            for _ in range(_ATTEMPTS):
                lease = await self._read(request)
                if self._is_fresh(holder, seconds, began):
                    return None  # Another replica has just renewed it.
                if self.is_held_by_rival(holder):
                    raise OtherSetLeads(self, holder)
                if self._slowness:
                    shared_task(self._read_beside_write(request))
                try:
                    return await self._write(lease, holder, self._duration(seconds), request)
                except ApiError as error:
                    changed_meanwhile = error.code == 409 or (lease and error.code == 404)
                    if not changed_meanwhile:
                        raise
            raise conflict(f"the Lease {self} kept changing; try again")
        finally:
            del self._renewals[holder]
            self._news.beat()

    async def _read_beside_write(self, request: Request) -> None:
        """If another replica's write wins, this shows it a whole slow request sooner."""
        await asyncio.sleep(_SLOW_SECONDS / 4)
        await self._read(request)

    def _duration(self, seconds: int) -> int:
        """For how long to hold the gate, for a shard's Lease of this many seconds."""
        margin = max(_margin(seconds), math.ceil(self._slowness * _SLOW_REQUESTS_COVERED))
        return min(seconds + margin, MAX_LEASE_SECONDS + _MAX_MARGIN_SECONDS)

    def _held_until(self, holder: Holder) -> float:
        seen = self._sighting
        return seen.written_after + seen.seconds if seen and seen.holder == holder else -math.inf

    def _is_fresh(self, holder: Holder, seconds: int, at: float) -> bool:
        """Whether the gate was renewed so lately that another renewal would gain nothing."""
        return self._held_until(holder) >= at - _REUSE_SECONDS + self._duration(seconds)

    def _just_saw_rival(self, holder: Holder) -> bool:
        """Whether the last read is recent enough to refuse this holder without another."""
        seconds = (
            min(self._sighting.seconds * _REFUSAL_REUSE, _REUSE_SECONDS) if self._sighting else 0
        )
        return self.is_held_by_rival(holder) and time.monotonic() < self._last_asked + seconds

    async def _read(self, request: Request) -> Document | None:
        asked = time.monotonic()
        try:
            lease = await request("GET", self._path, None)
        except ApiError as error:
            if error.code != 404:
                raise
            # The shards' own Leases still run, so a deleted gate counts as held for its duration.
            seen = self._sighting
            if seen and seen.version and not seen.expired and seen.first_seen <= asked:
                now = time.monotonic()
                self._sighting = replace(seen, version=0, first_seen=now, written_after=-math.inf)
            return None
        took = time.monotonic() - asked
        self._slowness = took if took > _SLOW_SECONDS else 0
        # A version that the last read did not see was written after that read was sent.
        self._note(lease, asked=asked, written_after=self._last_asked)
        return lease

    async def _write(
        self, lease: Document | None, holder: Holder, seconds: int, request: Request
    ) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        metadata: Document = lease["metadata"] if lease else {"name": self.name}
        spec = lease.get("spec", {}) if lease else {}
        if self._sighting and self.was_last_held_by(holder):
            # Another shard may have asked for longer.
            seconds = max(seconds, math.ceil(self._sighting.most_seconds_left))
        if not (lease and _holder_of(lease).is_same_set(holder)):
            spec["leaseTransitions"] = spec.get("leaseTransitions", 0) + 1 if lease else 0
            spec |= {"holderIdentity": holder.identity, "acquireTime": now}
        spec |= {"renewTime": now, "leaseDurationSeconds": seconds}
        metadata.setdefault("annotations", {})[OWNERSHIP_ANNOTATION] = " ".join(holder).strip()
        asked = time.monotonic()
        if lease:
            written = await request("PUT", self._path, lease | {"spec": spec})
        else:
            fresh = {"metadata": metadata, "spec": spec}
            written = await request("POST", leases_path(self.namespace), fresh)
        self._note(written, asked=asked, written_after=asked)

    def _note(self, lease: Document, *, asked: float, written_after: float) -> None:
        version, seen = int(lease["metadata"]["resourceVersion"]), self._sighting
        if seen and version < seen.version and asked <= seen.first_seen:
            return  # The answer to a later request overtook this one.
        if not seen or seen.version != version:
            holder, seconds = (
                _holder_of(lease),
                lease.get("spec", {}).get("leaseDurationSeconds", 0),
            )
            if holder.identity.startswith(HOLDER_PREFIX):  # Earlier releases had no limit.
                seconds = min(seconds, MAX_LEASE_SECONDS + _MAX_MARGIN_SECONDS)
            self._sighting = _Sighting(version, holder, seconds, time.monotonic(), written_after)
        self._last_asked = max(self._last_asked, asked)
        self._news.beat()


def _holder_of(lease: Document) -> Holder:
    identity = lease.get("spec", {}).get("holderIdentity", "")
    noted = lease["metadata"].get("annotations", {}).get(OWNERSHIP_ANNOTATION, "")
    noted_identity, _, ownership = noted.partition(" ")
    ownership = ownership if noted_identity == identity else ""
    return Holder(identity[:_LONGEST_KEPT], ownership[:_LONGEST_KEPT])
