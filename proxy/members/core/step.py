"""One step: from the ring and the facts to the next ring and its effects."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from proxy.members.core import durations
from proxy.members.core.definitions import drop_unused, expel, follow_definition, learn_definitions
from proxy.members.core.draft import Draft, Since, Timer
from proxy.members.core.explain import Explanation, explain
from proxy.members.core.facts import DeleteCopy, DeleteRing, Effect, Evict, Facts, ForgetReplica
from proxy.members.core.handover import let_read, let_work
from proxy.members.core.planner import Planner
from proxy.members.core.population import take_stock
from proxy.members.core.repair import repair
from proxy.members.core.roster import admit_newcomers, follow_members
from proxy.members.core.state import Cause, Ending, Ring


@dataclass(frozen=True, slots=True)
class State:
    ring: Ring = field(default_factory=Ring)
    since: Since = field(default_factory=dict)
    """The timers. Each replica has its own, and they are not stored."""
    explanation: Explanation = field(default_factory=Explanation)


def step(state: State, facts: Facts, now: float) -> tuple[State, list[Effect]]:
    draft = Draft(state.ring, state.since, facts, now)
    draft.lasted(Timer.HEARING)
    learn_definitions(draft)
    follow_definition(draft)
    admit_newcomers(draft)
    follow_members(draft)
    expel(draft)
    patience = max(draft.current.delay if draft.current else 0, durations.LEAST_PATIENCE)
    repair(draft, patience)
    population = take_stock(draft, patience)
    if draft.current:
        planner = Planner(draft, population, draft.current)
        planner.plan()
        let_work(draft, planner.placed)
        # A newcomer that read a share of the outgoing plan would have to be ended at once.
        let_read(draft, set() if planner.is_about_to_cut else planner.placed, draft.current)
    _evict(draft)
    _tidy(draft)
    explanation = explain(draft, population)
    drop_unused(draft)
    unchanged = replace(draft.ring, serial=state.ring.serial) == state.ring
    return State(state.ring if unchanged else draft.ring, draft.since, explanation), draft.effects


def _evict(draft: Draft) -> None:
    for member in draft.members.values():
        if draft.terminating(member):
            continue
        if member.ending is Ending.EVICT:
            grace = durations.SILENT_GRACE if member.cause is Cause.SILENT else None
            draft.effects.append(Evict(member, grace))
        elif member.obstacle:
            draft.effects.append(Evict(member, dry_run=True))


def _tidy(draft: Draft) -> None:
    ring, facts = draft.ring, draft.facts
    active = {member.name for member in ring.members.values() if member.active}
    late = [copy for key in ring.members for copy in draft.late_copies(key)]
    left_over = (it for it in facts.copies if it.member not in active and it not in late)
    draft.effects += map(DeleteCopy, left_over)
    longest = max([durations.FORGET, *map(ring.timeout, ring.members.values())])
    for name, peer in facts.peers.items():
        blinded = (key for key in peer.heartbeat.sightings if key in ring.members)
        needless = peer.age > longest and not any(draft.signs(k).blind for k in blinded)
        if not peer.living and (needless or not ring.members):
            draft.effects.append(ForgetReplica(name))
    # The ring of a view in the config file outlives its members, so that `status` can miss them.
    expected = not ring.from_annotation and (facts.planner or facts.from_config == ring.definition)
    if not (ring.members or (ring.definition and (ring.workloads or expected))):
        draft.effects.append(DeleteRing())
