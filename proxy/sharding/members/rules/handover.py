"""The steps by which a member loses and gains ranges.

There is no handover object. Each member is moved towards the ranges that it should have, one step
whenever that step's condition holds, so plans can change and coordinators can die at any point.

    Step       It waits for                                      Then
    FENCING    its writes in flight, and the stored state        `shown` shrinks
    TAKING     its acknowledgement, or its time to run out       `claim` shrinks
    AWAITING   the other members' claims to shrink               `claim` grows
    RESERVING  the stored state                                  `shown` grows
    GIVING     its acknowledgement                               it settles
    SETTLING   its listers to catch up with its watches          `granted` grows
"""

from collections.abc import Iterable
from enum import StrEnum

from hashring import merge, subtract
from hashring.ranges import clip
from proxy.sharding.members.rules.member import Member
from proxy.sharding.members.rules.stored import Phase, Ranges

LOSS_MEMORY_SECONDS = 30
"""Handlers trail an informer by many seconds, so no plan gives a range back within this time."""
_RETURN_SECONDS = 4
"""And a range that no one else can have waits at least this long."""


class Step(StrEnum):
    FENCING = "fencing"
    TAKING = "taking"
    AWAITING = "awaiting"
    RESERVING = "reserving"
    GIVING = "giving"
    SETTLING = "settling"
    RESTARTING = "restarting"
    """By restart, a process gives up its ranges by exiting."""


def common(one: Ranges, other: Ranges) -> Ranges:
    """Quicker than `intersect`, as both are merged already, and are mostly equal."""
    return one if one == other else tuple(clip(one, other))


def within(part: Ranges, whole: Ranges) -> bool:
    return common(part, whole) == part


def lose(member: Member, wanted: Ranges, now: float, *, patience: float) -> Step | None:
    """Take from a member what it claims beyond `wanted`. Return the step that this waits in."""
    kept = common(member.claim, wanted)
    if kept == member.claim:
        return None
    member.granted = common(member.granted, kept)
    if not within(member.stored.granted, kept):
        return Step.FENCING
    if member.phase is not Phase.GONE:
        if not within(member.shown, kept):
            hidden = tuple(subtract(member.shown, kept))
            member.lost = [*lost_within(member, LOSS_MEMORY_SECONDS, now), (hidden, now)]
            member.show(common(member.shown, kept), now)
        # It is fenced, so this wait only protects what it does outside the cluster.
        if not member.acknowledged and now < member.silent_since + patience:
            return Step.TAKING
    member.claim = kept
    return None


def reserve(
    member: Member, wanted: Ranges, others: Iterable[Member], *, whole: bool
) -> Step | None:
    """Claim what is free of `wanted`, or with `whole`, all of it or nothing."""
    if within(wanted, member.claim):
        return None
    taken = [
        hashes for each in others if each is not member for hashes in common(wanted, each.claim)
    ]
    if not member.acknowledged or (taken and whole):
        return Step.AWAITING
    member.claim = tuple(merge([*member.claim, *subtract(wanted, taken)]))
    return Step.AWAITING if taken else None


def gain(member: Member, now: float, *, settle: float) -> Step | None:
    """Bring a member to write in all that it claims. Return the step that this waits in."""
    if member.shown != member.claim:
        just_lost = lost_within(member, _RETURN_SECONDS, now)
        returning = any(common(member.claim, ranges) for ranges, _ in just_lost)
        if returning or not within(member.claim, member.stored.claim):
            return Step.RESERVING
        if member.acknowledged:
            member.show(member.claim, now)
    if member.granted == member.claim:
        return None
    if member.acknowledged_at is None:
        return Step.GIVING
    if now < member.acknowledged_at + settle:
        return Step.SETTLING
    member.granted = member.claim
    return None


def lost_within(member: Member, seconds: float, now: float) -> list[tuple[Ranges, float]]:
    return [(ranges, when) for ranges, when in member.lost if now - when < seconds]
