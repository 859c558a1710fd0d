"""What a member may do, judged by the ring alone."""

from proxy.members.core.state import Ending, Member, Phase, Ring, holds

Point = int | None
"""The hash of the object that a write concerns, or None if that cannot be known yet."""


def may_lead(member: Member) -> bool:
    return member.owns_share and member.ending is not Ending.REFUSE


def may_watch(ring: Ring, member: Member) -> bool:
    """A member that elects no leader acts on whatever it is sent, so it reads only when active."""
    if member.predates_view:
        return False
    # Unless it comes back from a silence to a share that is free: it must catch up before it works.
    catches_up = member.has_watched and bool(member.free_since) and not member.draining
    return member.has_read and (member.active or ring.elects(member) or catches_up)


def may_list(ring: Ring, member: Member) -> bool:
    """After a refusal or a silence, a LIST may come from the next process, with the next share."""
    ended = member.phase is Phase.GONE or member.ending is Ending.REFUSE
    return may_watch(ring, member) and not ended


def may_write(member: Member, point: Point) -> bool:
    """A write with no known hash is made for an object that the member sees, and so owns."""
    return member.owns_share and (point is None or holds(member.share, point))
