"""The gate that lets only one set of shards lead at a time.

The gate is the Lease that the controller asked for, held as `shardwatch/VIEW/of-N` on behalf of
all N shards. Replicas agree on it by compare-and-swap, and what they remember only saves requests.

No clock is compared with another. A foreign holder has expired when this replica has itself seen
the Lease unchanged for its whole duration. That duration is the shards' own plus the time for
which a renewal is reused, so it outlasts every claim that was confirmed under it.
"""

import asyncio
import math
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple
from weakref import WeakValueDictionary

from proxy.kube.status import ApiError, conflict
from proxy.leases.requests import Document, LeaseRequest, leases_path
from proxy.waiting import shared_task

OWNERSHIP_ANNOTATION = "shardwatch.io/ownership"
"""A holder's identity and its digest. Other writers keep annotations, so it may be a past one's."""

REUSE_SECONDS = 1
"""Shards that renew within this time of each other share one write of the gate."""
_REFUSAL_REUSE = 1 / 20
"""For this part of a rival's duration, up to REUSE_SECONDS, one read serves every refusal."""
_ATTEMPTS = 8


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
    version: int
    """Zero once the Lease has been deleted."""
    holder: Holder
    seconds: int
    first_seen: float
    written_after: float
    """This version was written no earlier than this, if that is known."""

    @property
    def expired(self) -> bool:
        return not self.holder.identity or time.monotonic() > self.first_seen + self.seconds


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
        # Each set has a lock of its own, so the leaders never wait behind those who are refused.
        self._turns = WeakValueDictionary[Holder, asyncio.Lock]()
        self._one_look_at_a_time = asyncio.Lock()
        self._next_look: asyncio.Task[None] | None = None
        self._sighting: _Sighting | None = None
        self._last_asked = -math.inf

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def leader(self) -> Holder | None:
        """Who held the gate when it was last seen, unless that claim has run out."""
        return self._sighting.holder if self._sighting and not self._sighting.expired else None

    async def hold(self, holder: Holder, shard_seconds: int, request: LeaseRequest) -> None:
        """Return once no other holder can have the gate for `shard_seconds`, or raise 409."""
        if self.is_held_by(holder, for_another=shard_seconds):
            return None
        turn = self._turns.setdefault(holder, asyncio.Lock())
        async with turn:
            for _ in range(_ATTEMPTS):
                if self.is_held_by(holder, for_another=shard_seconds):
                    return None
                lease = None if self._just_saw_rival(holder) else await self._read(request)
                if self.is_held_by(holder, for_another=shard_seconds):
                    return None  # Another replica has just renewed it.
                if self.is_held_by_rival(holder):
                    raise OtherSetLeads(self, holder)
                try:
                    return await self._write(lease, holder, shard_seconds + REUSE_SECONDS, request)
                except ApiError as error:
                    changed_meanwhile = error.code == 409 or (lease and error.code == 404)
                    if not changed_meanwhile:
                        raise
        raise conflict(f"the Lease {self} kept changing; try again")

    def is_held_by(self, holder: Holder, *, for_another: float = 0) -> bool:
        """Whether that is certain without asking."""
        seen = self._sighting
        if not seen or seen.holder != holder:
            return False
        return seen.written_after + seen.seconds >= time.monotonic() + for_another

    def is_held_by_rival(self, holder: Holder) -> bool:
        return bool(self.leader and not self.leader.is_same_set(holder))

    async def look(self, holder: Holder, request: LeaseRequest) -> None:
        """Make `leader` current enough to judge this holder. All who wait share one read."""
        if self.is_held_by(holder) or self._just_saw_rival(holder):
            return
        if not self._next_look:
            self._next_look = shared_task(self._look(request))
        await asyncio.shield(self._next_look)

    async def _look(self, request: LeaseRequest) -> None:
        async with self._one_look_at_a_time:
            self._next_look = None
            await self._read(request)

    def _just_saw_rival(self, holder: Holder) -> bool:
        seconds = (
            min(self._sighting.seconds * _REFUSAL_REUSE, REUSE_SECONDS) if self._sighting else 0
        )
        return self.is_held_by_rival(holder) and time.monotonic() < self._last_asked + seconds

    async def _read(self, request: LeaseRequest) -> Document | None:
        asked = time.monotonic()
        try:
            lease = await request("GET", self._path, None)
        except ApiError as error:
            if error.code != 404:
                raise
            # Deleting the Lease does not end the claims that were confirmed under it.
            seen = self._sighting
            if seen and seen.version and not seen.expired and seen.first_seen <= asked:
                now = time.monotonic()
                self._sighting = replace(seen, version=0, first_seen=now, written_after=-math.inf)
            return None
        # A version that the last read did not see was written after that read was sent.
        self._note(lease, asked=asked, written_after=self._last_asked)
        return lease

    async def _write(
        self, lease: Document | None, holder: Holder, seconds: int, request: LeaseRequest
    ) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        metadata: Document = lease["metadata"] if lease else {"name": self.name}
        spec = lease.get("spec", {}) if lease else {}
        if lease and _holder_of(lease).is_same_set(holder):
            seconds = max(seconds, spec.get("leaseDurationSeconds", 0))
        else:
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
            seconds = lease.get("spec", {}).get("leaseDurationSeconds", 0)
            now = time.monotonic()
            self._sighting = _Sighting(version, _holder_of(lease), seconds, now, written_after)
        self._last_asked = max(self._last_asked, asked)


def _holder_of(lease: Document) -> Holder:
    identity = lease.get("spec", {}).get("holderIdentity", "")
    noted = lease["metadata"].get("annotations", {}).get(OWNERSHIP_ANNOTATION, "")
    noted_identity, _, ownership = noted.partition(" ")
    return Holder(identity, ownership if noted_identity == identity else "")
