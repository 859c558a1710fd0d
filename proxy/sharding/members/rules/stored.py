"""What a coordinator keeps in the cluster, so that its successor has nothing to move.

It is JSON, compressed and in base64, in an annotation of the coordinator's own Lease. So the one
compare-and-swap that stores it also proves that its writer still coordinates.
"""

import base64
import zlib
from enum import StrEnum

import msgspec

from hashring import HashRange

Ranges = tuple[HashRange, ...]
"""Always merged and in order, so that equal sets of hashes compare equal."""

FORMAT = 1
ANNOTATION = "shardwatch.io/ring"
COORDINATES_LABEL = "shardwatch.io/coordinates"

_MOST_BYTES = 16 * 2**20


class Phase(StrEnum):
    WAITING = "waiting"
    """It has not been given its Lease."""
    WORKING = "working"
    LEAVING = "leaving"
    """Its renewals are refused, so that it exits. It works until then."""
    GONE = "gone"
    """It has exited, or it has been silent for too long. If it is only frozen, it is fenced."""


class Pod(msgspec.Struct, frozen=True):
    namespace: str
    name: str
    uid: str


class WatchedType(msgspec.Struct, frozen=True, array_like=True):
    floor: int
    """A watch from before this RV may have been listed under other ranges."""
    informers: int


class StoredMember(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    phase: Phase
    claim: Ranges = ()
    granted: Ranges = ()
    kept: Ranges = ()
    """What its informers still hold, if it has no claim. By restart, that cannot be taken back."""
    acknowledged: bool = True
    led: bool = False
    outdated: bool = False
    holders: dict[str, str] = {}
    lease_seconds: int = 0
    pod: Pod | None = None
    floor: int = 0
    types: dict[str, WatchedType] = {}

    @property
    def in_handover(self) -> bool:
        return self.claim != self.granted or not self.acknowledged


class StoredRing(msgspec.Struct, frozen=True, rename="camel"):
    format: int = FORMAT
    definition: str = ""
    """The view's `ownership_digest` when these ranges were given out."""
    handover: str = ""
    members: dict[str, StoredMember] = {}
    target: dict[str, Ranges] = {}

    @property
    def has_owners(self) -> bool:
        return any(each.claim for each in self.members.values())

    def may_renew(self, name: str, lease: str, holder: str) -> bool:
        member = self.members.get(name)
        working = member is not None and member.phase is Phase.WORKING
        return bool(member and working and member.holders.get(lease) == holder)

    def encode(self) -> str:
        return base64.b64encode(zlib.compress(msgspec.json.encode(self))).decode()

    @staticmethod
    def decode(text: str) -> "StoredRing":
        """Raise ValueError for what this release cannot read."""
        try:
            document = zlib.decompressobj().decompress(base64.b64decode(text), _MOST_BYTES)
            ring = msgspec.json.decode(document, type=StoredRing)
        except (zlib.error, msgspec.DecodeError) as problem:
            raise ValueError(problem) from None
        if ring.format != FORMAT:
            raise ValueError(f"it has format {ring.format}, and this release reads {FORMAT}")
        return ring


def state_lease_name(view_name: str) -> str:
    return f"shardwatch-members-{view_name}"
