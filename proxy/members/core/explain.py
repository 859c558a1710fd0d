"""Saying, for `status`, whom each wait is for and what would end it."""

from dataclasses import dataclass, field

from hashring import HashRange, intersect, subtract
from proxy.members.core.draft import Draft, Timer
from proxy.members.core.population import Population, takes_part
from proxy.members.core.repair import remedy_for
from proxy.members.core.state import Cause, Ending, Member, Phase, Remedy

_CAUSES = {
    Cause.SHARES: "the shares change",
    Cause.VIEW: "its view has changed",
    Cause.SILENT: "it has been silent for too long",
    Cause.BLIND: "its watches hang on a replica of the proxy that has died",
    Cause.PREDATES_VIEW: "it holds objects from before it had a share",
}


@dataclass(frozen=True, slots=True)
class Note:
    text: str
    seconds: float = 0
    """How long the handover that it describes has taken. Zero if there is none."""
    blind: bool = False


@dataclass(frozen=True, slots=True)
class Wait:
    """Ranges that have no owner."""

    ranges: list[HashRange]
    member: str
    seconds: float
    text: str


@dataclass(frozen=True, slots=True)
class Explanation:
    notes: dict[str, Note] = field(default_factory=dict)
    waits: list[Wait] = field(default_factory=list)


def explain(draft: Draft, population: Population) -> Explanation:
    notes = {}
    for key, member in draft.members.items():
        hint = "" if member.phase is Phase.WORKING else draft.signs(key).hint
        if text := ", and ".join(filter(None, (_about(draft, key, member), hint))):
            moving = member.phase is Phase.LEAVING or (
                member.phase is Phase.WAITING and member.share
            )
            blind = member.active and draft.signs(key).blind
            notes[key] = Note(text, draft.in_phase(key) if moving else 0, blind)

    waits, unowned = [], draft.ring.unowned()
    idle = [(key, each) for key, each in draft.members.items() if not each.owns_share]
    for key, member in sorted(idle, key=lambda it: it[1].phase is Phase.GONE or it[1].sidelined):
        if ranges := intersect(member.share, unowned):
            unowned = subtract(unowned, ranges)
            text = f"{member.name}, which {notes[key].text}"
            if member.phase is Phase.GONE or member.sidelined:
                text = f"a successor to {text}; {_remedy(draft, population)}"
            if remedy_for(draft, tuple(ranges)) is Remedy.LEAVE:
                text += (
                    f"; {_hexadecimal(ranges)} has stopped two members in turn, and is not moved "
                    "again: look in their logs for an object that crashes whoever holds it"
                )
            waits.append(Wait(ranges, member.name, _unowned_for(draft, ranges), text))
    if unowned and draft.current:
        text = f"a new member; {_remedy(draft, population)}"
        waits.append(Wait(unowned, "", _unowned_for(draft, unowned), text))
    return Explanation(notes, waits)


def cause_of(member: Member) -> str:
    """Why the member is being ended."""
    if member.cause is Cause.SILENT and member.crashed:
        return "its container keeps crashing"
    return _CAUSES[member.cause or Cause.SHARES]


def _unowned_for(draft: Draft, ranges: list[HashRange]) -> float:
    return max(
        draft.lasted(Timer.UNOWNED, end) for each in ranges for end in (each.start, -each.end)
    )


def _about(draft: Draft, key: str, member: Member) -> str:
    """A sentence about the member, less its subject."""
    cause = f", as {cause_of(member)}" if member.cause else ""
    obstacle = f"cannot be evicted ({member.obstacle})" if member.obstacle else ""
    if draft.terminating(member):
        return f"is being deleted{cause}"
    if member.ending is Ending.EVICT:
        error = member.pod and draft.facts.eviction_errors.get(member.pod.uid)
        return f"is being evicted{cause}" + (
            f" (the last attempt failed: {error})" if error else ""
        )
    if member.ending is Ending.REFUSE:
        return f"is refused its Lease until it restarts{cause}" + (obstacle and f", and {obstacle}")
    if member.phase is Phase.GONE:
        return f"has gone{cause}" + (obstacle and f", and {obstacle}")
    if draft.signs(key).blind:
        return "has watches that hang on a replica of the proxy that has died"
    if member.phase is Phase.WAITING:
        return _about_waiting(draft, key, member)
    if member.stays:
        return f"does not exit without its Lease, and {obstacle or 'must be replaced'}"
    return obstacle


def _about_waiting(draft: Draft, key: str, member: Member) -> str:
    if member.sidelined:
        failure = "its container kept crashing" if member.crashed else "it did not start to work"
        return f"has lost its share, as {failure}; see its logs"
    if draft.restarting(key):
        return "keeps its share while its container restarts; see its logs"
    if member.pod and not takes_part(draft, member.pod.workload):
        return (
            "belongs to a second workload that has not asked for the Lease; if it never does, "
            "annotate its Pods with shardwatch.io/role: observer"
        )
    if not member.share:
        return "stands by for a share"
    if not draft.ready(key):
        return "has not asked for its Lease yet"
    blockers = [draft.members[other].name for other in draft.blockers(member, member.share)]
    if names := [*blockers, *draft.outsiders(member)]:
        return f"waits for the end of {_some(names)}"
    if member.draining:
        return "waits for its predecessor's last writes to land, through every replica of the proxy"
    if draft.signs(key).between_watches:
        return "has yet to open one of its watches again"
    return "is being sent the last writes in its share"


def _hexadecimal(ranges: list[HashRange]) -> str:
    return _some([f"the range 0x{each.start:016x} to 0x{each.end:016x}" for each in ranges])


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + " and others" * (len(names) > 3)


def _remedy(draft: Draft, population: Population) -> str:
    workloads = ", ".join(name.partition("/")[2] for name in sorted(draft.ring.workloads))
    joined = {member.pod.name for member in draft.members.values() if member.pod}
    pods = [name for each in draft.facts.workloads.values() for name in each.pods]
    late = _some([name for name in pods if name not in joined])
    if not population.present:
        return f"no Pod of {workloads} has joined" if workloads else "no member is running"
    if population.missing and population.counted:
        absent = f"{late} did not join yet" if late else f"{workloads} lacks Pods"
    elif population.changing:
        absent = f"{workloads} is still being rolled out or scaled down"
    else:
        absent = "the others are being given new shares" if population.counted else "none has come"
    if population.overdue:
        return f"{absent}, and the others take over only if they can be ended"
    delay = draft.current.delay if draft.current else 0
    return f"{absent}; if that lasts {delay:g}s, the others restart to take over"
