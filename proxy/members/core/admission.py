"""What a member may do, by the ring alone."""

from proxy.members.core.state import Ending, Member, Phase, Ring, holds

Point = int | None
"""The hash that a write concerns, or None where the write does not show it."""


def may_lead(member: Member) -> bool:
    return member.active and member.ending is not Ending.REFUSE and not member.stranger


def may_watch(ring: Ring, member: Member) -> bool:
    """One that elects no leader acts on whatever it is sent."""
    return member.has_read and not member.stranger and (member.active or ring.elects(member))


def may_list(ring: Ring, member: Member) -> bool:
    """After a refusal or a silence, a list may come from the next process, with the next share."""
    ended = member.phase is Phase.GONE or member.ending is Ending.REFUSE
    return may_watch(ring, member) and not ended


def may_write(member: Member, point: Point) -> bool:
    """A write that shows no hash is made for an object that it sees, and those are its own."""
    return member.active and not member.stranger and (point is None or holds(member.share, point))
