"""Opening a ring of format 1, as release 0.2.0 stored it."""

from collections.abc import Mapping

import msgspec

from proxy.members.core.state import (
    EVERYTHING,
    Cause,
    Ending,
    Member,
    Phase,
    Pod,
    Ring,
    Share,
    key_of,
)
from proxy.members.ring.definition import Defined
from proxy.members.ring.stored import RING_ANNOTATION, decode

OLD_COORDINATOR = "release-0-2"
"""A heartbeat in this name delays handovers until that replica has stopped admitting writes."""


class _Member(msgspec.Struct, rename="camel"):
    phase: Phase
    claim: Share = ()
    granted: Share = ()
    kept: Share = ()
    acknowledged: bool = True
    outdated: bool = False
    holders: dict[str, str] = {}
    lease_seconds: int = 0
    pod: Pod | None = None
    types: dict[str, object] = {}


class _Ring(msgspec.Struct):
    definition: str
    members: dict[str, _Member]


def migrated(annotations: Mapping[str, str], defined: Defined) -> Ring:
    """A member keeps the share that its informers hold. If that is in doubt, it is ended."""
    old = decode(annotations.get(RING_ANNOTATION, ""), _Ring)
    same_division = old.definition == defined.definition.division
    members = {}
    for name, was in old.members.items():
        member = Member(name, was.pod, defined.digest, epoch=1, lease_seconds=was.lease_seconds)
        steady = same_division and was.acknowledged and not was.outdated
        if steady and was.granted and was.granted == was.claim:
            # A member that had been told to restart may have missed renewals, and exit anyway.
            changes: dict[str, object] = {"phase": Phase.WORKING, "share": was.granted}
        elif steady and (share := was.claim or was.kept) and not was.granted:
            changes = {
                "share": share,
                "phase": Phase.GONE if was.phase is Phase.GONE else Phase.WAITING,
            }
        elif was.types or was.granted:
            changes = {"phase": Phase.LEAVING, "share": EVERYTHING, "cause": Cause.PREDATES_VIEW}
            changes["ending"] = Ending.REFUSE
        else:
            continue
        members[key_of(name, was.pod)] = msgspec.structs.replace(member, has_read=True, **changes)
    plan = sorted(each.share for each in members.values() if each.phase is Phase.WORKING)
    definitions = {defined.digest: defined.definition}
    return Ring(
        serial=1,
        definition=defined.digest,
        definitions=definitions,
        plan=tuple(plan),
        members=members,
    )
