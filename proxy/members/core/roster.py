"""Who is there: following each member's Pod, process and signs of life."""

from itertools import product

from msgspec.structs import replace

from proxy.members.core import durations
from proxy.members.core.draft import Draft, Timer
from proxy.members.core.facts import Sighting
from proxy.members.core.phases import Change
from proxy.members.core.repair import should_replace_silent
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
    in_force = ring.from_annotation or sighting.definition == ring.definition
    return in_force and sighting.definition in ring.definitions and len(ring.members) < MAX_MEMBERS


def follow_members(draft: Draft) -> None:
    rules = _follow_pod, _follow_process, _follow_requests, _follow_eviction, _follow_silence
    for key, rule in product(list(draft.members), rules):
        if key in draft.members:
            rule(draft, key)


def _follow_pod(draft: Draft, key: str) -> None:
    member = draft.members[key]
    if not (member.pod and (pod := draft.pod(member))):
        return
    if pod.workload != member.pod.workload and not pod.removed:  # It was adopted or orphaned.
        draft.change(key, pod=replace(member.pod, workload=pod.workload))
    if pod.ended:
        draft.move(key, Change.POD_ENDED)
    elif pod.removed and not member.active:
        draft.move(key, Change.LEFT)
    elif pod.terminating:  # Even a removed Pod may still run, until its Lease has run out.
        draft.move(key, Change.MUST_END)


def _follow_process(draft: Draft, key: str) -> None:
    """Notice that the process has exited, and that another has its name or soon will."""
    member, signs = draft.members[key], draft.signs(key)
    if draft.terminating(member):
        return
    exited = _container_has_exited(draft, key)
    holder = signs.latest.holder if signs.latest else ""
    has_new_identity = holder != member.holder and same_lease(holder, member.holder)
    if not (exited or has_new_identity):
        return
    refused = member.ending is Ending.REFUSE
    was_ended = refused or member.phase is Phase.GONE
    # A process that reads before it asks for the Lease may have been given the old share already.
    has_old_share = has_new_identity and signs.watches and not exited
    # A frozen process beside a sidecar that exits looks the same as a process that has exited.
    has_sidecars = bool((pod := draft.pod(member)) and pod.containers > 1)
    may_be_frozen = has_sidecars and not (refused or has_new_identity)
    keeps_its_share = has_old_share or may_be_frozen or not (was_ended or member.sidelined)
    starts_afresh = member.predates_view or not keeps_its_share
    if was_ended or exited or starts_afresh:
        crashed = member.crashed or (exited and not refused)
        has_old_cache = member.has_watched and may_be_frozen
        draft.move(key, Change.RESTARTED, crashed=crashed, has_watched=has_old_cache)
    if starts_afresh:
        draft.change(key, share=(), has_read=False)
    holder = holder if has_new_identity and not starts_afresh else ""
    draft.change(key, epoch=draft.ring.serial, holder=holder, stays=False)


def _container_has_exited(draft: Draft, key: str) -> bool:
    member, signs = draft.members[key], draft.signs(key)
    if not (pod := draft.pod(member)) or pod.exits == member.exits:
        return False
    is_news = member.exits is not None
    if is_news and pod.containers > 1:
        # The container may be a sidecar. It was the controller's only if that has fallen silent.
        waited = draft.lasted(Timer.CONTAINER_EXITED, key, pod.exits) - durations.HUNG_UP
        is_news = not signs.watches and signs.quiet >= durations.HUNG_UP
        if waited < 0 or not (is_news or signs.watches or signs.heard < waited):
            return False
    draft.change(key, exits=pod.exits)
    return is_news


def _follow_requests(draft: Draft, key: str) -> None:
    member, signs = draft.members[key], draft.signs(key)
    if (asked := signs.latest) and asked.holder:
        seconds = max(member.lease_seconds, asked.lease_seconds)
        draft.change(key, holder=member.holder or asked.holder, lease_seconds=seconds)
    if signs.watches and not member.has_watched:
        draft.change(key, has_watched=True)
    if signs.resumes and not (member.has_read or member.predates_view):
        draft.move(key, Change.PREDATES_VIEW, share=EVERYTHING)
        draft.end(key, Ending.EVICT if member.evictable else Ending.REFUSE, Cause.PREDATES_VIEW)


def _follow_eviction(draft: Draft, key: str) -> None:
    had_obstacle = draft.members[key].obstacle
    _note_obstacle(draft, key)
    member = draft.members[key]
    is_overdue = member.predates_view or (had_obstacle and member.cause is Cause.SILENT)
    if is_overdue and member.evictable:
        draft.change(key, ending=Ending.EVICT)
    if member.evictable or member.ending is not Ending.EVICT or draft.terminating(member):
        return
    if member.cause and (member.predates_view or draft.can_be_refused(member)):
        if member.predates_view or draft.has_led(key):
            draft.end(key, Ending.REFUSE, member.cause)
    elif member.cause is Cause.SILENT:
        draft.change(key, ending=None)
    else:
        draft.move(key, Change.CANNOT_END)


def _note_obstacle(draft: Draft, key: str) -> None:
    """An eviction that does not happen in time, for any reason, counts as refused."""
    member, facts = draft.members[key], draft.facts
    if not member.pod:
        return
    if member.pod.uid in facts.obstacles:
        draft.change(key, obstacle=facts.obstacles[member.pod.uid])
    error = facts.eviction_errors.get(member.pod.uid)
    still_runs = error or (draft.pod(member) and not draft.terminating(member))
    is_pending = member.ending is Ending.EVICT and still_runs
    if is_pending and draft.lasted(Timer.EVICTING, key) >= durations.EVICTION:
        draft.change(key, obstacle=error or "the API server has not carried out the eviction")


def _follow_silence(draft: Draft, key: str) -> None:
    member = draft.members[key]
    copies = draft.copies(member)
    quiet = min([draft.quiet(key), *(copy.age for copy in copies)])
    # A Pod that neither elects nor watches has no way to show life, and is left to its kubelet.
    is_asked = draft.ring.elects(member) or member.has_watched or not draft.pod(member)
    silent = quiet >= draft.ring.timeout(member) and (is_asked or draft.terminating(member))
    if member.active:
        known_for = draft.known_for(key)
        released = bool(copies) and not any(copy.held or copy.age > known_for for copy in copies)
        _follow_active(draft, key, silent=silent, released=released)
    else:
        _follow_idle(draft, key, silent=silent)


def _follow_active(draft: Draft, key: str, *, silent: bool, released: bool) -> None:
    member, in_phase = draft.members[key], draft.in_phase(key)
    refused, terminating = member.ending is Ending.REFUSE, draft.terminating(member)
    renewed_ago = min((copy.age for copy in draft.copies(member)), default=in_phase)
    # Some controllers release a Lease that they have lost, and then ask for it again.
    for_good = not member.has_watched if refused else terminating or not draft.pod(member)
    if member.predates_view:
        if in_phase >= draft.ring.timeout(member):  # It has been refused all this time.
            draft.move(key, Change.STOPPED)
    elif silent:
        replaced = not terminating and should_replace_silent(draft, key) and member.evictable
        ending = Ending.EVICT if replaced else member.ending
        draft.move(key, Change.STOPPED, cause=Cause.SILENT, ending=ending)
    elif (released and for_good) or (refused and member.has_watched and _has_hung_up(draft, key)):
        draft.move(key, Change.STOPPED)
    elif refused and min(in_phase, renewed_ago) - draft.signs(key).heard > member.lease_seconds:
        # It asks on after its Lease has run out. Keeping it idle would help no one.
        draft.move(key, Change.CANNOT_END, stays=True)


def _follow_idle(draft: Draft, key: str, *, silent: bool) -> None:
    member, in_phase = draft.members[key], draft.in_phase(key)
    gone, terminating = member.phase is Phase.GONE, draft.terminating(member)
    # A member that waits, or was told to restart, is expected to ask again.
    expected = not gone or member.predates_view or member.ending is Ending.REFUSE
    unwatched = not (draft.pod(member) or draft.signs(key).watches)
    left = unwatched and (silent if expected else _has_hung_up(draft, key))
    doomed = member.predates_view or member.ending is Ending.EVICT or terminating
    if left or (silent and terminating):
        draft.move(key, Change.LEFT)
    elif gone and draft.signs(key).heard < in_phase and not doomed:
        draft.move(key, Change.HEARD_AGAIN)


def _has_hung_up(draft: Draft, key: str) -> bool:
    """Whether a process outside a Pod, whose exit no kubelet reports, has closed its watches."""
    member, signs = draft.members[key], draft.signs(key)
    if draft.pod(member) or signs.watches or signs.blind:
        return False
    return min(draft.lasted(Timer.HUNG_UP, key, member.epoch), signs.quiet) >= durations.HUNG_UP
