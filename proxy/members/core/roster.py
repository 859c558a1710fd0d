"""Who is there: the changes of phase that members, and not the planner, bring about."""

from itertools import product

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
                draft.members[key] = member


def _may_join(draft: Draft, sighting: Sighting) -> bool:
    ring, facts, pod = draft.ring, draft.facts, sighting.pod
    # A sighting can outlast its Pod. If the watch only trails, the Pod joins when it shows up.
    if pod and pod.namespace in facts.watched_namespaces:
        known = facts.pods.get(pod.uid)
        if not known or known.terminating:
            return False
    in_force = ring.carried or sighting.definition == ring.definition
    return in_force and sighting.definition in ring.definitions and len(ring.members) < MAX_MEMBERS


def follow_members(draft: Draft) -> None:
    rules = _follow_pod, _follow_process, _follow_requests, _follow_eviction, _follow_silence
    for key, rule in product(list(draft.members), rules):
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
    if not (restarted or replaced):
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
    draft.change(key, epoch=fresh.epoch, holder=holder if replaced else "", stays=False)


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


def _follow_silence(draft: Draft, key: str) -> None:
    member, signs = draft.members[key], draft.signs(key)
    # Silence counts only while this replica could have heard.
    known_for = draft.lasted("known", key, member.epoch, member.active, member.exits)
    copies = [copy for copy in draft.facts.copies if member.active and copy.member == member.name]
    quiet = min(known_for, signs.quiet, *(copy.age for copy in copies))
    # A Pod that neither elects nor watches has no way to show life, and is left to its kubelet.
    is_asked = draft.ring.elects(member) or member.has_watched or not draft.pod(member)
    silent = quiet >= draft.ring.timeout(member) and (is_asked or draft.terminating(member))
    if member.active:
        released = bool(copies) and not any(copy.held or copy.age > known_for for copy in copies)
        _follow_active(draft, key, silent=silent, released=released)
    else:
        _follow_idle(draft, key, silent=silent)


def _follow_active(draft: Draft, key: str, *, silent: bool, released: bool) -> None:
    member, in_phase = draft.members[key], draft.in_phase(key)
    refused, terminating = member.ending is Ending.REFUSE, draft.terminating(member)
    # Some controllers release a Lease that they have lost, and then ask for it again.
    for_good = not member.has_watched if refused else terminating or not draft.pod(member)
    if member.stranger:
        if in_phase >= draft.ring.timeout(member):
            draft.change(key, phase=Phase.GONE)
    elif silent and draft.restarting(member) and not refused:
        _wait_again(draft, key)
    elif silent:
        ending = Ending.EVICT if member.evictable and not terminating else member.ending
        draft.change(key, phase=Phase.GONE, cause=Cause.SILENT, ending=ending)
    elif (released and for_good) or (refused and member.has_watched and _has_hung_up(draft, key)):
        draft.change(key, phase=Phase.GONE)
    elif refused and in_phase - draft.signs(key).heard > member.lease_seconds:
        # It asks on after its Lease has run out. Keeping it idle would help no one.
        draft.change(key, phase=Phase.WORKING, ending=None, cause=None, stays=True)


def _follow_idle(draft: Draft, key: str, *, silent: bool) -> None:
    member, in_phase = draft.members[key], draft.in_phase(key)
    gone, terminating = member.phase is Phase.GONE, draft.terminating(member)
    # One that waits, or was told to restart, is expected to ask again.
    expected = not gone or member.stranger or member.ending is Ending.REFUSE
    unwatched = not (draft.pod(member) or draft.signs(key).watches)
    left = unwatched and (silent if expected else _has_hung_up(draft, key))
    doomed = member.stranger or member.ending is Ending.EVICT or terminating
    if left or (silent and terminating):
        del draft.members[key]
    elif gone and draft.signs(key).heard < in_phase and not doomed:
        _wait_again(draft, key)


def _has_hung_up(draft: Draft, key: str) -> bool:
    """Where no kubelet reports an exit, this frees the share. It proves no new process."""
    member, signs = draft.members[key], draft.signs(key)
    if draft.pod(member) or signs.watches or signs.blind_for:
        return False
    return min(draft.lasted("hung up", key, member.epoch), signs.quiet) >= durations.HUNG_UP


def _wait_again(draft: Draft, key: str) -> None:
    draft.change(key, phase=Phase.WAITING, ending=None, cause=None, free_since=0)
