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
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from proxy.kube.status import ApiError, conflict

LeaseRequest = Callable[[str, str, dict[str, Any] | None], Awaitable[dict[str, Any]]]
"""Sends a method, a path and a body, returns the Lease, and raises ApiError on failure."""

REUSE_SECONDS = 1
"""Shards that renew within this time of each other share one write of the gate."""
_ATTEMPTS = 8


@dataclass(frozen=True, slots=True)
class _Sighting:
    version: str
    holder: str
    seconds: int
    first_seen: float
    written_after: float
    """This version was written no earlier than this, if that is known."""

    @property
    def expired(self) -> bool:
        return not self.holder or time.monotonic() > self.first_seen + self.seconds


class OtherSetLeads(ApiError):
    def __init__(self, gate: "Gate", holder: str) -> None:
        super().__init__(
            409,
            "Conflict",
            f"{holder} cannot lead while another holds the Lease {gate.namespace}/{gate.name}; "
            "stop the old set of shards, or the unsharded controller",
        )


class Gate:
    def __init__(self, namespace: str, name: str) -> None:
        self.namespace = namespace
        self.name = name
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._path = f"{self._collection}/{name}"
        self._lock = asyncio.Lock()
        self._sighting: _Sighting | None = None
        self._last_asked = -math.inf

    async def hold(self, holder: str, shard_seconds: int, request: LeaseRequest) -> None:
        """Return once no other holder can have the gate for `shard_seconds`, or raise 409."""
        seconds = shard_seconds + REUSE_SECONDS
        if self.is_held_by(holder, for_another=shard_seconds):
            return None
        async with self._lock:
            for _ in range(_ATTEMPTS):
                if self.is_held_by(holder, for_another=shard_seconds):
                    return None
                lease = await self._read(request)
                if self.is_held_by(holder, for_another=shard_seconds):
                    return None  # Another replica has just renewed it.
                if self._is_foreign(holder):
                    raise OtherSetLeads(self, holder)
                try:
                    return await self._write(lease, holder, seconds, request)
                except ApiError as error:
                    if error.code != 409:
                        raise
        raise conflict(f"the Lease {self.namespace}/{self.name} kept changing; try again")

    def is_held_by(self, holder: str, *, for_another: float = 0) -> bool:
        seen = self._sighting
        if not seen or seen.holder != holder:
            return False
        return seen.written_after + seen.seconds >= time.monotonic() + for_another

    async def standing(self, holder: str, request: LeaseRequest) -> bool | None:
        """Tell whether the gate is this holder's or a live rival's. None if it is neither."""
        async with self._lock:
            if not self.is_held_by(holder):
                await self._read(request)
            seen = self._sighting
            return None if not seen or seen.expired else seen.holder == holder

    def _is_foreign(self, holder: str) -> bool:
        seen = self._sighting
        return bool(seen and seen.holder != holder and not seen.expired)

    async def _read(self, request: LeaseRequest) -> dict[str, Any] | None:
        asked = time.monotonic()
        try:
            lease = await request("GET", self._path, None)
        except ApiError as error:
            if error.code != 404:
                raise
            # Deleting the Lease does not end the claims that were confirmed under it.
            if (seen := self._sighting) and seen.version and not seen.expired:
                self._sighting = _Sighting(
                    "", seen.holder, seen.seconds, time.monotonic(), -math.inf
                )
            return None
        # A version that the last read did not see was written after that read was sent.
        self._note(lease, written_after=self._last_asked)
        self._last_asked = asked
        return lease

    async def _write(
        self, lease: dict[str, Any] | None, holder: str, seconds: int, request: LeaseRequest
    ) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = lease.get("spec", {}) if lease else {}
        if spec.get("holderIdentity") == holder:
            seconds = max(seconds, spec.get("leaseDurationSeconds", 0))
        else:
            transitions = spec.get("leaseTransitions", 0) + 1 if lease else 0
            spec |= {"holderIdentity": holder, "acquireTime": now, "leaseTransitions": transitions}
        spec |= {"renewTime": now, "leaseDurationSeconds": seconds}
        asked = time.monotonic()
        if lease:
            written = await request("PUT", self._path, lease | {"spec": spec})
        else:
            fresh = {"metadata": {"name": self.name}, "spec": spec}
            written = await request("POST", self._collection, fresh)
        self._note(written, written_after=asked)
        self._last_asked = asked

    def _note(self, lease: dict[str, Any], *, written_after: float) -> None:
        version, spec = lease["metadata"]["resourceVersion"], lease.get("spec", {})
        if not self._sighting or self._sighting.version != version:
            holder, seconds = spec.get("holderIdentity", ""), spec.get("leaseDurationSeconds", 0)
            self._sighting = _Sighting(version, holder, seconds, time.monotonic(), written_after)
