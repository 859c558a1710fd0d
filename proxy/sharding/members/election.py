"""The Lease that elects a view's coordinator, says where it is, and holds its state."""

import secrets
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from proxy.filters.placement import PLACEMENT_ANNOTATION
from proxy.kube.status import ApiError, unavailable
from proxy.leases.requests import Document, LeaseRequest, leases_path
from proxy.sharding.members.rules.stored import (
    ANNOTATION,
    COORDINATES_LABEL,
    StoredRing,
    state_lease_name,
)
from proxy.sharding.members.rules.tenure import LEASE_SECONDS, Tenure

_ADDRESS = "shardwatch.io/address"
_FINGERPRINT = "shardwatch.io/certificate-sha256"


class Deposed(Exception):
    """Another replica has the Lease."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Where a replica serves, and the certificate by which to know it."""

    address: str
    fingerprint: str


class Election:
    def __init__(self, request: LeaseRequest, namespace: str, view_name: str) -> None:
        self.tenure = Tenure()
        self.stored = StoredRing()
        self.holder = ""
        self.endpoint = Endpoint("", "")
        """The holder's."""
        self.placement = ""
        """The view's rules, which are published for `shardwatch owner`."""
        self.exists = False
        self.identity = f"shardwatch-{secrets.token_hex(8)}"
        self.name = f"{namespace}/{state_lease_name(view_name)}"
        self._request = request
        self._collection = leases_path(namespace)
        self._metadata: Document = {
            "name": state_lease_name(view_name),
            "labels": {COORDINATES_LABEL: view_name},
        }
        self._path = f"{self._collection}/{state_lease_name(view_name)}"
        self._version = ""
        self._encoded = ""

    async def look(self) -> None:
        try:
            lease = await self._request("GET", self._path, None)
        except ApiError as error:
            if error.code != 404:
                raise
            # Deleting the Lease ends no tenure. Its holder makes it again, from what it knows.
            self._version, self.exists = "", False
            self.tenure.note_sighting("", held=bool(self.holder), now=time.monotonic())
            return
        annotations = lease["metadata"].get("annotations", {})
        if (encoded := annotations.get(ANNOTATION, "")) != self._encoded:
            try:
                self.stored = StoredRing.decode(encoded) if encoded else StoredRing()
            except ValueError as problem:
                raise unavailable(f"cannot read the Lease {self.name}: {problem}") from None
        self._encoded, self._version, self.exists = (
            encoded,
            lease["metadata"]["resourceVersion"],
            True,
        )
        self.holder = lease.get("spec", {}).get("holderIdentity", "")
        self.endpoint = Endpoint(annotations.get(_ADDRESS, ""), annotations.get(_FINGERPRINT, ""))
        rival = self.holder not in ("", self.identity)
        self.tenure.note_sighting(self._version, held=rival, now=time.monotonic())

    async def write(self, ring: StoredRing, endpoint: Endpoint | None) -> int:
        """Take or renew the Lease, or with no endpoint release it. Return the RV of that write.

        After an ApiError the write may or may not have happened, and it can be tried again.
        """
        try:
            return await self._write(ring, endpoint)
        except ApiError as error:
            if error.code not in (404, 409):
                raise
            held_before = self.holder == self.identity
            await self.look()
            if self.holder != self.identity and (self.exists or held_before):
                raise Deposed from None
        return await self._write(ring, endpoint)

    async def _write(self, ring: StoredRing, endpoint: Endpoint | None) -> int:
        encoded = self._encoded if self._encoded and ring == self.stored else ring.encode()
        annotations = {ANNOTATION: encoded, PLACEMENT_ANNOTATION: self.placement}
        if endpoint:
            annotations |= {_ADDRESS: endpoint.address, _FINGERPRINT: endpoint.fingerprint}
        holder = self.identity if endpoint else ""
        lease = {
            "metadata": self._metadata | {"annotations": annotations},
            "spec": {
                "holderIdentity": holder,
                "leaseDurationSeconds": LEASE_SECONDS,
                "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            },
        }
        sent_at = time.monotonic()
        if self._version:
            lease["metadata"]["resourceVersion"] = self._version
            written = await self._request("PUT", self._path, lease)
        else:
            written = await self._request("POST", self._collection, lease)
        self._version, self.exists = written["metadata"]["resourceVersion"], True
        self.stored, self._encoded, self.holder = ring, encoded, holder
        if endpoint:
            self.tenure.note_renewal(sent_at)
        return int(self._version)
