"""Which definition of the view newcomers get, and what becomes of members that have another."""

from proxy.members.core.draft import Draft
from proxy.members.core.phases import Change
from proxy.members.core.state import MAX_DEFINITIONS, Cause, Ending, Phase


def learn_definitions(draft: Draft) -> None:
    known = dict(draft.ring.definitions)
    for heartbeat in draft.living:
        for digest, definition in heartbeat.definitions.items():
            # With the same digest, only settings differ. They change once all files agree.
            agreed = all(each.definitions.get(digest) == definition for each in draft.living)
            if agreed if digest in known else len(known) < MAX_DEFINITIONS:
                known[digest] = definition
    draft.set(definitions=known)


def follow_definition(draft: Draft) -> None:
    """While the replicas' files differ, the stored definition stays in force on all of them."""
    ring = draft.ring
    if ring.from_annotation:
        newcomers = [s for each in draft.living for s in each.sightings.values() if not s.epoch]
        newest = [m.definition for m in ring.members.values() if not draft.outdated(m)]
        digests = newest or [each.definition for each in ring.members.values()]
        digests = digests or [each.definition for each in newcomers]
        wanted = {ring.definition} if ring.definition in digests else set(digests[:1])
    else:
        wanted = {heartbeat.definition for heartbeat in draft.living}
        if not ring.definitions.get(ring.definition) and not ring.members and any(wanted):
            wanted = {max(wanted)}
    if len(wanted) == 1 and (digest := wanted.pop()) in (*ring.definitions, ""):
        draft.set(definition=digest, plan=ring.plan if digest else ())


def expel(draft: Draft) -> None:
    """End at once the members of a view whose users or Leases have changed.

    Others are ended when an heir needs their share. But these Pods' successors may not be members.
    """
    if draft.ring.from_annotation:
        return
    for key, member in list(draft.members.items()):
        if member.definition == draft.ring.definition:
            continue
        audience = draft.current.audience if draft.current else None
        if not member.bound:
            draft.move(key, Change.LEFT)  # It joins again, if the view still admits it.
        elif draft.definition_of(member).audience != audience and not member.ending:
            if member.phase is Phase.GONE or draft.terminating(member):
                continue
            if member.evictable:
                draft.end(key, Ending.EVICT, Cause.VIEW)
            elif draft.can_be_refused(member):
                draft.end(key, Ending.REFUSE, Cause.VIEW)


def drop_unused(draft: Draft) -> None:
    ring = draft.ring
    used = {ring.definition, *(member.definition for member in ring.members.values())}
    draft.set(definitions={k: v for k, v in ring.definitions.items() if k in used})
