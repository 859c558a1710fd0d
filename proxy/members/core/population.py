"""How many members there should be, and whether they are all there."""

from dataclasses import dataclass

from proxy.members.core import durations
from proxy.members.core.draft import Draft
from proxy.members.core.state import MAX_SHARES, Ending, Member, Phase


@dataclass(frozen=True, slots=True)
class Population:
    present: frozenset[str]
    """The members that should have a share, now or after a restart of their container."""
    wanted: int
    counted: bool
    """Workloads say how many are wanted. If not, that is how many there are."""
    missing: int
    changing: bool
    """A rollout is under way, or Pods that are no longer wanted have yet to be deleted."""
    unchanged_for: float
    overdue: bool
    """Whatever is missing or changing has been waited for long enough."""


def take_stock(draft: Draft, delay: float) -> Population:
    _follow_workloads(draft, delay)
    names = [name for name in draft.ring.workloads if takes_part(draft, name)]
    workloads = {name: known for name in names if (known := draft.facts.workloads.get(name))}
    present = {key: each for key, each in draft.members.items() if _is_present(draft, each)}
    loose = sum(not (each.pod and each.pod.workload in workloads) for each in present.values())
    counted = bool(workloads) and not loose
    desired = sum(each.desired for each in workloads.values())
    expected = loose + sum(max(each.desired, len(each.pods)) for each in workloads.values())
    expected = expected if counted else max(expected, len(draft.ring.plan))
    unchanged_for = draft.lasted("population", desired, frozenset(present))
    return Population(
        present=frozenset(present),
        wanted=min(desired + loose, MAX_SHARES),
        counted=counted,
        missing=max(min(expected, MAX_SHARES) - len(present), 0),
        changing=any(each.rolling or len(each.pods) > each.desired for each in workloads.values()),
        unchanged_for=unchanged_for,
        overdue=unchanged_for >= max(delay, durations.LEAST_PATIENCE),
    )


def takes_part(draft: Draft, workload: str) -> bool:
    """Beside one that asks for the Lease, a workload that does not only shares its account."""
    asked = draft.ring.workloads
    return asked.get(workload, True) or not any(asked.values())


def _is_present(draft: Draft, member: Member) -> bool:
    if member.pod and not takes_part(draft, member.pod.workload):
        return False
    if member.phase is Phase.LEAVING:
        return member.ending is Ending.REFUSE and not draft.terminating(member)
    return member.phase is not Phase.GONE


def _follow_workloads(draft: Draft, delay: float) -> None:
    asked: dict[str, bool] = {}
    for member in draft.members.values():
        if member.pod and (name := member.pod.workload):
            earlier = asked.get(name) or draft.ring.workloads.get(name, False)
            asked[name] = earlier or bool(member.holder)
    for name in draft.ring.workloads.keys() - asked.keys():
        # All its Pods may be replaced at once.
        wanted = (known := draft.facts.workloads.get(name)) and known.desired
        if wanted and draft.lasted("no members", name) < max(delay, durations.LEAST_PATIENCE):
            asked[name] = draft.ring.workloads[name]
    draft.set(workloads=asked)
