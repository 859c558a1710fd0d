"""Getting a worker back for a range whose member fails, whatever the cause.

Each failure in a range takes the next of these steps, until a member works there steadily:

(a) The Pod is replaced, once.
(b) The member is *sidelined*: it loses its share, and the healthy members take the range over.
(c) If one of those healthy members now fails too, an object in the range is the likely cause. That
    member's Pod is replaced, and the range is not moved again, as it would stop each taker in turn.
"""

from msgspec.structs import replace

from hashring import intersect, subtract
from proxy.members.core import durations
from proxy.members.core.draft import Draft, Timer
from proxy.members.core.state import (
    Cause,
    Ending,
    Member,
    Phase,
    Remedy,
    Repair,
    Share,
    holes,
    overlap,
)


def repair(draft: Draft, patience: float) -> None:
    _note_who_works(draft)
    failing = [key for key in list(draft.members) if _is_failing(draft, key, patience)]
    has_takers = _has_takers(draft, besides=failing)
    unowned, gap_is_overdue = tuple(draft.ring.unowned()), longest_gap(draft) >= patience
    for key in failing:
        member = draft.members[key]
        if ranges := tuple(intersect(member.share, unowned)):
            remedy = _take_next_step(draft, member, ranges, has_takers=has_takers)
        else:  # It holds up no range itself, but no range can be given to it either.
            remedy = Remedy.MOVE if gap_is_overdue and has_takers else None
        if remedy is Remedy.MOVE:
            draft.change(key, sidelined=True, proven=False)
        elif remedy and member.evictable:
            draft.end(key, Ending.EVICT, Cause.SILENT)
    _take_back_sidelined(draft, patience)


def should_replace_silent(draft: Draft, key: str) -> bool:
    """For an active member that fell silent. If it is not replaced, the others take over."""
    member = draft.members[key]
    has_takers = _has_takers(draft, besides=[key])
    return _take_next_step(draft, member, member.share, has_takers=has_takers) is not Remedy.MOVE


def longest_gap(draft: Draft) -> float:
    """Seconds for which a range has had no owner, since the last step that was taken for it."""
    remedies = ((each, remedy_for(draft, (each,))) for each in draft.ring.unowned())
    waits = (
        draft.lasted(Timer.GAP, edge, remedy)
        for hashes, remedy in remedies
        for edge in (hashes.start, -hashes.end)
        if remedy is not Remedy.LEAVE
    )
    return max(waits, default=0)


def remedy_for(draft: Draft, ranges: Share) -> Remedy | None:
    """The furthest step that has been taken for any part of these ranges."""
    taken = (each.remedy for each in draft.ring.repairs if overlap(each.ranges, ranges))
    return max(taken, key=list(Remedy).index, default=None)


def _take_next_step(
    draft: Draft, member: Member, ranges: Share, *, has_takers: bool
) -> Remedy | None:
    """Record the step for this failure, and return it. None if there is nothing left to try."""
    earlier = remedy_for(draft, ranges)
    if earlier is Remedy.LEAVE:
        return None
    if earlier is Remedy.MOVE and member.proven:
        remedy = Remedy.LEAVE
    elif not earlier and member.evictable:
        remedy = Remedy.REPLACE
    elif has_takers:
        remedy = Remedy.MOVE
    else:
        return None
    _forget_repairs(draft, ranges)
    draft.set(repairs=(*draft.ring.repairs, Repair(ranges, remedy)))
    return remedy


def _note_who_works(draft: Draft) -> None:
    for key, member in list(draft.members.items()):
        if not member.owns_share:
            continue
        worked_for = draft.lasted(Timer.ACTIVE, key, member.epoch) - draft.signs(key).heard
        if worked_for >= durations.STEADY:
            _forget_repairs(draft, member.share)
            if member.crashed or not member.proven:
                draft.change(key, proven=True, crashed=False)
        else:
            draft.lasted(Timer.NOT_STEADY, key)  # Working for a moment does not reset this timer.


def _forget_repairs(draft: Draft, ranges: Share) -> None:
    if draft.ring.repairs:
        rest = (replace(it, ranges=tuple(subtract(it.ranges, ranges))) for it in draft.ring.repairs)
        draft.set(repairs=tuple(each for each in rest if each.ranges))


def _is_failing(draft: Draft, key: str, patience: float) -> bool:
    member, signs = draft.members[key], draft.signs(key)
    if member.active or member.sidelined or not member.share:
        return False
    if member.phase is Phase.GONE:  # If its eviction was refused, it would return with its share.
        return member.crashed and bool(member.obstacle) and not draft.terminating(member)
    waited = draft.lasted(Timer.NOT_STEADY, key)
    if draft.restarting(key) and not member.crashed:
        return waited >= durations.SLOW_START  # The proxy ended it, and the kubelet backs off.
    if not _shows_life(draft, key):
        return waited >= patience
    # A fault in the view or at the gate keeps out every member, and any replacement too.
    is_not_its_fault = signs.hint and not any(each.active for each in draft.members.values())
    is_slow = not draft.ready(key) or (member.free_since and not member.draining)
    if not is_slow or is_not_its_fault:
        return False
    return draft.lasted(Timer.STARTING, key) >= durations.SLOW_START


def _shows_life(draft: Draft, key: str) -> bool:
    if draft.restarting(key) or draft.signs(key).blind_for >= durations.BLIND:
        return False
    return draft.quiet(key) < draft.ring.timeout(draft.members[key])


def _has_takers(draft: Draft, *, besides: list[str]) -> bool:
    """Whether some healthy member could be given another share without a new Pod."""
    return any(
        not each.bound or (draft.ring.elects(each) and not each.stays)
        for key, each in draft.members.items()
        if key not in besides and not (each.crashed or each.sidelined) and draft.stays_in_ring(key)
    )


def _take_back_sidelined(draft: Draft, patience: float) -> None:
    for key in [key for key, each in draft.members.items() if each.sidelined]:
        member, plan_has_holes = draft.members[key], holes(draft.ring.plan)
        # A process with no share cannot fill its cache, and so may never ask for its Lease.
        has_started = draft.ready(key) or not member.bound
        if not (member.phase is Phase.WAITING and _shows_life(draft, key) and has_started):
            continue
        probation = patience * durations.DELAYS_OF_PROBATION if member.crashed else 0
        if plan_has_holes or not _has_takers(draft, besides=[]):
            draft.change(key, sidelined=False)  # An unreliable worker is better than none.
        elif draft.lasted(Timer.PROBATION, key, member.epoch) >= probation:
            draft.change(key, sidelined=False, crashed=False)
