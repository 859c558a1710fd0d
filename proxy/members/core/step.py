"""One step: from the ring and the facts to the next ring and its effects."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from proxy.members.core import durations
from proxy.members.core.definitions import drop_unused, expel, follow_definition, learn_definitions
from proxy.members.core.draft import Draft, Since
from proxy.members.core.explain import Explanation, explain
from proxy.members.core.facts import DeleteCopy, DeleteRing, Effect, Evict, Facts, ForgetReplica
from proxy.members.core.planner import Planner
from proxy.members.core.population import take_stock
from proxy.members.core.roster import admit_newcomers, follow_members
from proxy.members.core.state import Cause, Definition, Ending, Phase, Ring


@dataclass(frozen=True, slots=True)
class State:
    ring: Ring = field(default_factory=Ring)
    since: Since = field(default_factory=dict)
    """A replica's own, and dropped when it has been deaf: no one is blamed for that time."""
    explanation: Explanation = field(default_factory=Explanation)


def step(state: State, facts: Facts, now: float) -> tuple[State, list[Effect]]:
    draft = Draft(state.ring, state.since, facts, now)
    draft.lasted("hearing")
    learn_definitions(draft)
    follow_definition(draft)
    admit_newcomers(draft)
    follow_members(draft)
    expel(draft)
    population = take_stock(draft, draft.current.delay if draft.current else 0)
    if draft.current:
        planner = Planner(draft, population, draft.current)
        planner.plan()
        _let_work(draft, planner.placed)
        _let_read(draft, planner.placed, draft.current)
    _evict(draft)
    _tidy(draft)
    explanation = explain(draft, population)
    drop_unused(draft)
    unchanged = replace(draft.ring, serial=state.ring.serial) == state.ring
    return State(state.ring if unchanged else draft.ring, draft.since, explanation), draft.effects


def _let_work(draft: Draft, placed: set[str]) -> None:
    members = draft.members
    waiting = [key for key, each in members.items() if each.phase is Phase.WAITING and each.share]
    for key in sorted(waiting, key=lambda key: (key not in placed, draft.outdated(members[key]))):
        member = members[key]
        # A misfit that cannot be ended may as well work, unless it would be in another's way.
        heirs = (members[other] for other in waiting if other in placed and key not in placed)
        blocked = (
            any(draft.blockers(member, member.share))
            or any(draft.clash(member, member.share, heir) for heir in heirs)
            or draft.outsiders(member)
            or draft.signs(key).blind_for
        )
        if blocked or not member.free_since:
            draft.change(key, free_since=0 if blocked else draft.ring.serial)
        elif all(heartbeat.cleared.get(key) == member.free_since for heartbeat in draft.living):
            settled = draft.lasted("cleared", key, member.free_since)
            if settled >= draft.definition_of(member).settle and draft.ready(member):
                draft.change(key, phase=Phase.WORKING, free_since=0)


def _let_read(draft: Draft, placed: set[str], current: Definition) -> None:
    if not draft.ring.carried and draft.lasted("audience", current.audience) < durations.NOTICE:
        return
    for key, member in draft.members.items():
        # One that elects no leader would act on what it read, so it reads only once it may work.
        may_read = member.active or (draft.ring.elects(member) and key in placed)
        if may_read and draft.signs(key).lists and not (member.has_read or member.stranger):
            draft.change(key, has_read=True)


def _evict(draft: Draft) -> None:
    for member in draft.members.values():
        if draft.terminating(member) or draft.restarting(member):
            continue
        if member.ending is Ending.EVICT:
            grace = durations.SILENT_GRACE if member.cause is Cause.SILENT else None
            draft.effects.append(Evict(member, grace))
        elif member.obstacle:
            draft.effects.append(Evict(member, dry_run=True))


def _tidy(draft: Draft) -> None:
    ring, facts = draft.ring, draft.facts
    active = {member.name for member in ring.members.values() if member.active}
    draft.effects += [DeleteCopy(copy) for copy in facts.copies if copy.member not in active]
    longest = max([durations.FORGET, *map(ring.timeout, ring.members.values())])
    for name, replica in facts.replicas.items():
        blinded = (key for key in replica.heartbeat.sightings if key in ring.members)
        needless = replica.age > longest and not any(draft.signs(k).blind_for for k in blinded)
        if not replica.living and (needless or not ring.members):
            draft.effects.append(ForgetReplica(name))
    # A view in the file that has lost its members is at fault, unless it has been edited since.
    expected = not ring.carried and (facts.planner or facts.filed == ring.definition)
    if not (ring.members or (ring.definition and (ring.workloads or expected))):
        draft.effects.append(DeleteRing())
