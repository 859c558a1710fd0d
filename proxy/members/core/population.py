"""How many members there should be, and whether they are all there."""

from dataclasses import dataclass

from proxy.members.core.draft import Draft, Timer
from proxy.members.core.repair import longest_gap, remedy_for
from proxy.members.core.state import MAX_SHARES, Remedy


@dataclass(frozen=True, slots=True)
class Population:
    present: frozenset[str]
    """The members that should have a share, now or after a restart of their container."""
    wanted: int
    counted: bool
    """Workloads say how many are wanted. If none does, `wanted` is how many are present."""
    missing: int
    changing: bool
    """A rollout is under way, or Pods that are no longer wanted have yet to be deleted."""
    unchanged_for: float
    overdue: bool
    """Whatever is missing or changing has been waited for long enough."""


def take_stock(draft: Draft, patience: float) -> Population:
    _follow_workloads(draft, patience)
    names = [name for name in draft.ring.workloads if takes_part(draft, name)]
    workloads = {name: known for name in names if (known := draft.facts.workloads.get(name))}
    present = {key: each for key, each in draft.members.items() if _is_present(draft, key)}
    loose = sum(not (each.pod and each.pod.workload in workloads) for each in present.values())
    counted = bool(workloads) and not loose
    desired = sum(each.desired for each in workloads.values())
    expected = loose + sum(max(each.desired, len(each.pods)) for each in workloads.values())
    expected = expected if counted else max(expected, len(draft.ring.plan))
    unchanged_for = draft.lasted(Timer.POPULATION, desired, frozenset(present))
    missing = max(min(expected, MAX_SHARES) - len(present), 0)
    # A sidelined member has been waited for already, and so has the range that it failed in.
    sidelined = sum(each.sidelined for each in draft.members.values())
    must_move = any(remedy_for(draft, (each,)) is Remedy.MOVE for each in draft.ring.unowned())
    has_waited = bool(missing and sidelined) and (missing <= sidelined or must_move)
    # Pods that come and go must not put off the takeover of a range for ever.
    gap_is_overdue = longest_gap(draft) >= 2 * patience
    return Population(
        present=frozenset(present),
        wanted=min(desired + loose, MAX_SHARES),
        counted=counted,
        missing=missing,
        changing=any(each.rolling or len(each.pods) > each.desired for each in workloads.values()),
        unchanged_for=unchanged_for,
        overdue=unchanged_for >= patience or has_waited or gap_is_overdue,
    )


def takes_part(draft: Draft, workload: str) -> bool:
    """False for a workload that never asks for the Lease, beside another workload that does."""
    asked = draft.ring.workloads
    return asked.get(workload, True) or not any(asked.values())


def _is_present(draft: Draft, key: str) -> bool:
    member = draft.members[key]
    if member.sidelined or (member.pod and not takes_part(draft, member.pod.workload)):
        return False
    return draft.stays_in_ring(key)


def _follow_workloads(draft: Draft, patience: float) -> None:
    asked: dict[str, bool] = {}
    for member in draft.members.values():
        if member.pod and (name := member.pod.workload):
            earlier = asked.get(name) or draft.ring.workloads.get(name, False)
            asked[name] = earlier or bool(member.holder)
    for name in draft.ring.workloads.keys() - asked.keys():
        # All its Pods may be replaced at once.
        wanted = (known := draft.facts.workloads.get(name)) and known.desired
        if wanted and draft.lasted(Timer.WORKLOAD_EMPTY, name) < patience:
            asked[name] = draft.ring.workloads[name]
    draft.set(workloads=asked)
