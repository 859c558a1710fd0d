"""What both kinds of handover share: the plan of who should own what, and when to make one."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from hashring import assign, imbalance
from proxy.sharding.members.rules.handover import Step
from proxy.sharding.members.rules.member import NEVER, Member
from proxy.sharding.members.rules.roster import Roster
from proxy.sharding.members.rules.stored import Ranges

Plan = dict[str, Ranges]

_TOLERATED_IMBALANCE = 1.25
_WORTHWHILE_GAIN = 0.9
_FEWEST_OBJECTS = 8
"""Below this many objects a member, no imbalance is worth a move."""
_FRESH_SECONDS = 1
_LEAST_PATIENCE, _RELIST_SECONDS = 5, 3


class Planner(ABC):
    def __init__(self, roster: Roster, target: Plan) -> None:
        self.target = target
        self.weights: dict[int, int] = {}
        """How many objects hash to each point."""
        self.wants_weights = False
        self._roster = roster
        self._settings = roster.settings
        self._weighed_at = NEVER
        self._unbalanced_since: float | None = None

    @abstractmethod
    def replan(self, now: float) -> None:
        """Change `target`, if the members or their objects call for it."""

    @abstractmethod
    def move(self, member: Member, now: float) -> Step | None:
        """Take a member's next step towards `target`, and return the step that it waits in."""

    def weigh(self, weights: dict[int, int], now: float, *, for_a_plan: bool) -> None:
        self.weights = weights
        if for_a_plan:
            self._weighed_at, self.wants_weights = now, False
        enough = sum(weights.values()) >= _FEWEST_OBJECTS * len(self.target) > 0
        if not (enough and imbalance(self.target, weights) > _TOLERATED_IMBALANCE):
            self._unbalanced_since = None
        elif self._unbalanced_since is None:
            self._unbalanced_since = now

    def informer_patience(self, member: Member) -> float:
        """How long an informer may be away before it is taken to have stopped for good."""
        return max(self._roster.timeout(member), _LEAST_PATIENCE)

    def _patience(self, member: Member) -> float:
        """How long a member has to acknowledge a change."""
        return self.informer_patience(member) + _RELIST_SECONDS

    def _pass_over_if_silent(self, member: Member, step: Step | None, now: float) -> None:
        due = max(member.silent_since, member.excused_until) + self._patience(member)
        overdue = not member.acknowledged and now > due
        if step and overdue and now >= member.eligible_at:
            self._roster.pass_over(member, now)

    def _assign(self, names: Iterable[str], now: float, *, fewest: bool = False) -> Plan | None:
        """Return None until the objects have been counted again."""
        if now > self._weighed_at + _FRESH_SECONDS:
            self.wants_weights = True
            return None
        self._unbalanced_since = None
        assigned = assign(sorted(names), self.target, self.weights, fewest_members=fewest)
        return {name: tuple(ranges) for name, ranges in assigned.items()}

    def _rebalanced(self, lasted: float, now: float, *, fewest: bool = False) -> Plan | None:
        """A better plan for the same members, once the imbalance is large and has lasted."""
        if self._unbalanced_since is None or now < self._unbalanced_since + lasted:
            return None
        plan = self._assign(self.target, now, fewest=fewest)
        worthwhile = _WORTHWHILE_GAIN * imbalance(self.target, self.weights)
        better = plan and imbalance(plan, self.weights) <= max(worthwhile, _TOLERATED_IMBALANCE)
        return plan if better else None
