"""Who is there: the changes of phase that members, and not the planner, bring about."""

from msgspec.structs import replace

from proxy.members.core import durations
from proxy.members.core.draft import Draft
from proxy.members.core.facts import AnnounceRefusal, Sighting
from proxy.members.core.state import (
    EVERYTHING,
    MAX_MEMBERS,
    Cause,
    Ending,
    Member,
    Phase,
    same_lease,
)


def admit_newcomers(draft: Draft) -> None:
    for heartbeat in draft.living:
        for key, sighting in heartbeat.sightings.items():
            if not (sighting.epoch or key in draft.members) and _may_join(draft, sighting):
                member = Member(sighting.name, sighting.pod, sighting.definition, draft.ring.serial)
                if not draft.terminating(member):
                    draft.members[key] = member


def _may_join(draft: Draft, sighting: Sighting) -> bool:
    ring = draft.ring
    in_force = ring.carried or sighting.definition == ring.definition
    return in_force and sighting.definition in ring.definitions and len(ring.members) < MAX_MEMBERS


def follow_members(draft: Draft) -> None:
    for key in list(draft.members):
        for rule in (
            _follow_pod,
            _follow_process,
            _follow_requests,
            _follow_eviction,
            _follow_life,
        ):
            if key in draft.members:
                rule(draft, key)


def end(draft: Draft, key: str, ending: Ending, cause: Cause) -> None:
    phase = Phase.LEAVING if draft.members[key].active else Phase.GONE
    draft.change(key, phase=phase, ending=ending, cause=cause, free_since=0)
    if ending is Ending.REFUSE:
        draft.effects.append(AnnounceRefusal(draft.members[key]))


def can_be_refused(draft: Draft, member: Member) -> bool:
    """A process that does not lead loses nothing with its Lease, and so does not exit."""
    return member.active and draft.ring.elects(member) and not member.stays


def _follow_pod(draft: Draft, key: str) -> None:
    member = draft.members[key]
    if not (member.pod and (pod := draft.pod(member))):
        return
    if pod.workload != member.pod.workload and not pod.removed:  # It was adopted or orphaned.
        draft.change(key, pod=replace(member.pod, workload=pod.workload))
    if not (pod.terminating or pod.ended):
        return
    # A Pod that was deleted by force works on, so its removal alone proves nothing.
    surely_dead = pod.removed and draft.lasted("removed", key) >= draft.ring.timeout(member)
    if pod.ended or surely_dead or (pod.removed and not member.active):
        del draft.members[key]
    else:
        draft.change(key, phase=Phase.LEAVING if member.active else Phase.GONE, free_since=0)


def _follow_process(draft: Draft, key: str) -> None:
    """Notice that the process has exited, and that another has its name or soon will."""
    member, signs = draft.members[key], draft.signs(key)
    if (pod := draft.pod(member)) and pod.terminating:
        return
    restarted = False
    if pod and pod.exits != member.exits:
        draft.change(key, exits=pod.exits)
        # Of several containers, the one that ended may be a sidecar.
        restarted = member.exits is not None and (pod.containers == 1 or not signs.watches)
    holder = signs.latest.holder if signs.latest else ""
    replaced = holder != member.holder and same_lease(holder, member.holder)
    refused = member.ending is Ending.REFUSE
    # Where no kubelet reports the exit, the end of all its watches must do.
    hung_up = refused and not pod and member.has_watched and not (signs.watches or signs.blind_for)
    hung_up = hung_up and draft.lasted("hung up", key, member.epoch) >= durations.HUNG_UP
    if not (restarted or replaced or hung_up):
        return
    fresh = Member(member.name, member.pod, member.definition, draft.ring.serial)
    exits = draft.members[key].exits
    ended = refused or member.phase is Phase.GONE
    # A process that reads before it asks for the Lease may have been given this share already.
    if member.stranger or (ended and not (replaced and signs.watches and not restarted)):
        draft.members[key] = fresh
        draft.change(key, exits=exits, obstacle=member.obstacle, lease_seconds=member.lease_seconds)
        return
    if ended or restarted:
        _wait_again(draft, key)
    draft.change(key, epoch=fresh.epoch, holder=holder if replaced else "")


def _follow_requests(draft: Draft, key: str) -> None:
    member, signs = draft.members[key], draft.signs(key)
    if (asked := signs.latest) and asked.holder:
        draft.change(key, holder=member.holder or asked.holder)
        draft.change(key, lease_seconds=max(member.lease_seconds, asked.lease_seconds))
    if signs.watches and not member.has_watched:
        draft.change(key, has_watched=True)
    if signs.resumes and not (member.has_read or member.stranger):
        # It was running before the view was. Until it has ended, it may act on any object.
        draft.change(key, phase=Phase.LEAVING, share=EVERYTHING)
        end(draft, key, Ending.EVICT if member.evictable else Ending.REFUSE, Cause.STRANGER)


def _follow_eviction(draft: Draft, key: str) -> None:
    member = draft.members[key]
    if member.pod and member.pod.uid in draft.facts.obstacles:
        draft.change(key, obstacle=draft.facts.obstacles[member.pod.uid])
    member = draft.members[key]
    if member.stranger and member.evictable:
        draft.change(key, ending=Ending.EVICT)
    if member.evictable or member.ending is not Ending.EVICT or draft.terminating(member):
        return
    if member.cause and (member.stranger or can_be_refused(draft, member)):
        end(draft, key, Ending.REFUSE, member.cause)
    elif member.active:
        draft.change(key, phase=Phase.WORKING, ending=None, cause=None)
    elif member.cause is Cause.SILENT:
        draft.change(key, ending=None)
    else:
        _wait_again(draft, key)


def _follow_life(draft: Draft, key: str) -> None:
    member, signs, ring = draft.members[key], draft.signs(key), draft.ring
    in_phase, timeout = draft.in_phase(key), ring.timeout(member)
    copies = [copy for copy in draft.facts.copies if copy.member == member.name]
    # Silence counts only while this replica could have heard. A Pod that only polls is not asked.
    known_for = draft.lasted("known", key, member.epoch, member.active, member.exits)
    quiet = min(known_for, signs.quiet, *(copy.age for copy in copies if member.active))
    is_asked = ring.elects(member) or member.has_watched
    silent = quiet >= timeout and (is_asked or draft.terminating(member))
    refused = member.ending is Ending.REFUSE
    released = bool(copies) and not any(copy.held or copy.age > known_for for copy in copies)

    if not member.active:
        unwatched = draft.pod(member) is None and not signs.watches
        doomed = member.stranger or member.ending is Ending.EVICT or draft.terminating(member)
        gone = member.phase is Phase.GONE and not (member.stranger or refused)
        left = (
            gone and unwatched and draft.lasted("hung up", key, member.epoch) >= durations.HUNG_UP
        )
        if (
            left
            or (unwatched and not gone and quiet >= timeout)
            or (silent and draft.terminating(member))
        ):
            del draft.members[key]
        elif member.phase is Phase.GONE and signs.heard < in_phase and not doomed:
            _wait_again(draft, key)
    elif member.stranger:
        if in_phase >= timeout:
            draft.change(key, phase=Phase.GONE)
    elif silent and draft.restarting(member) and not (refused or draft.terminating(member)):
        _wait_again(draft, key)
    elif silent:
        draft.change(key, phase=Phase.GONE, cause=Cause.SILENT)
        if member.evictable and not draft.terminating(member):
            draft.change(key, ending=Ending.EVICT)
    elif released and _is_leaving_for_good(draft, member):
        draft.change(key, phase=Phase.GONE)
    elif refused and in_phase - signs.heard > member.lease_seconds:
        # It asks on after its Lease has run out. Keeping it idle would help no one.
        draft.change(key, phase=Phase.WORKING, ending=None, cause=None, stays=True)


def _is_leaving_for_good(draft: Draft, member: Member) -> bool:
    """Some controllers release a Lease that they have lost, and then ask for it again."""
    if member.ending is Ending.REFUSE:
        return not member.has_watched
    return member.phase is Phase.LEAVING or draft.pod(member) is None


def _wait_again(draft: Draft, key: str) -> None:
    draft.change(key, phase=Phase.WAITING, ending=None, cause=None, free_since=0)
