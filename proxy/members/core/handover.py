"""Letting a waiting member read, and letting it work once its handover is complete."""

from proxy.members.core import durations
from proxy.members.core.draft import Draft, Timer
from proxy.members.core.phases import Change
from proxy.members.core.state import Definition, Phase


def let_work(draft: Draft, placed: set[str]) -> None:
    """`placed` are the members whose share is the one that the plan has for them."""
    members = draft.members
    waiting = [key for key, each in members.items() if each.phase is Phase.WAITING and each.share]
    may_lead = [key for key in members if draft.late_copies(key)]
    for key in sorted(waiting, key=lambda key: (key not in placed, draft.outdated(members[key]))):
        member = members[key]
        # A member with an outdated share may as well work, unless it would be in an heir's way.
        heirs = [other for other in waiting if other in placed and key not in placed]
        rivals = (members[other] for other in (*heirs, *may_lead) if other != key)
        if (
            member.sidelined
            or any(draft.blockers(member, member.share))
            or any(draft.clash(member, member.share, rival) for rival in rivals)
            or draft.outsiders(member)
        ):
            draft.change(key, free_since=0, draining=False)
        else:
            _hand_over(draft, key)


def _hand_over(draft: Draft, key: str) -> None:
    """No active member overlaps this one. Go through the stages that `core` describes."""
    member = draft.members[key]
    if not member.free_since:
        draft.change(key, free_since=draft.ring.serial, draining=True)
    elif not _all_replicas_cleared(draft, key):
        return
    elif member.draining:
        # Watches that were current before the last write landed must be checked anew.
        again = draft.ring.serial if member.has_read else member.free_since
        draft.change(key, free_since=again, draining=False)
    elif _is_watching(draft, key):
        settled = draft.lasted(Timer.CLEARED, key, member.free_since)
        if settled >= draft.definition_of(member).settle and draft.ready(key):
            draft.move(key, Change.HANDED_OVER)


def _is_watching(draft: Draft, key: str) -> bool:
    """A process with no Lease to wait for would act at once on a cache from before its silence."""
    member, signs = draft.members[key], draft.signs(key)
    has_old_cache = member.has_watched and not draft.ring.elects(member)
    lacks_a_watch = signs.between_watches or signs.blind
    return not lacks_a_watch and (signs.watches or not has_old_cache)


def _all_replicas_cleared(draft: Draft, key: str) -> bool:
    free_since = draft.members[key].free_since
    return all(
        peer.heartbeat.cleared.get(key) == free_since
        for peer in draft.facts.peers.values()
        if peer.may_have_writes
    )


def let_read(draft: Draft, placed: set[str], current: Definition) -> None:
    is_new = draft.lasted(Timer.AUDIENCE, current.audience) < durations.NOTICE
    if is_new and not draft.ring.from_annotation:
        return
    for key, member in draft.members.items():
        # A member that elects no leader would act on what it read, so it must be active first.
        may_read = member.active or (draft.ring.elects(member) and key in placed)
        if may_read and draft.signs(key).lists and not (member.has_read or member.predates_view):
            draft.change(key, has_read=True)
