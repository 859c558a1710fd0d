"""Handover by restart: a process keeps the same ranges from when it leads until it exits.

Restarts are dear, since the kubelet backs off from repeated ones. So a newcomer first inherits
the ranges of a member that has gone, and a plan that needs restarts waits for the members to stay
the same.
"""

from collections.abc import KeysView

from hashring import merge, subtract
from proxy.sharding.members.rules import handover
from proxy.sharding.members.rules.handover import Step
from proxy.sharding.members.rules.member import NEVER, Member
from proxy.sharding.members.rules.planner import Plan, Planner
from proxy.sharding.members.rules.returns import Returns
from proxy.sharding.members.rules.roster import Roster
from proxy.sharding.members.rules.stored import Phase, Ranges

ASKING_SECONDS = 1
"""Ranges go only to a process that is asking for its Lease, and so is alive, at that moment."""

_GATHER_SECONDS = 3
"""While no one works, members that start within this time of each other share the first plan."""
_LEAST_HEIR_SECONDS, _MOST_HEIR_SECONDS = 5, 10
"""How long ranges with no owner wait for an heir. client-go asks for its Lease every 2 to 4.4 s."""
_NOTICES_A_LEASE = 6
_IMBALANCE_DELAYS = 10


class RestartPlanner(Planner):
    def __init__(self, roster: Roster, target: Plan) -> None:
        super().__init__(roster, target)
        self._line_up: set[str] = set()
        self._changed_at = NEVER
        self._vacant_since: dict[str, float] = {}
        self._returns = Returns(roster)
        self._gathering = False

    def replan(self, now: float) -> None:
        present = self._present(now)
        staying = {name for name in present if not self._is_terminating(name)}
        if staying != self._line_up:
            self._line_up, self._changed_at = staying, now
        self._inherit(present, now)
        self._vacant_since = {
            name: self._vacant_since.get(name, now) for name in self.target.keys() - present
        }
        nobody_works = not any(each.claim for each in self._roster) and not self._expected
        self._gathering = nobody_works and present != self.target.keys()
        if staying and (plan := self._next_plan(staying, now)):
            self.target, self._gathering = plan, False
        self._plan_what_is_kept(present)
        self._give_notice(now)

    def move(self, member: Member, now: float) -> Step | None:
        if member.phase is Phase.GONE:
            return handover.lose(member, (), now, patience=0)
        if member.phase is Phase.LEAVING:
            return Step.RESTARTING
        step = None
        wanted = self.target.get(member.name, ())
        if not member.claim and wanted and member.name in self._line_up and not self._gathering:
            step = Step.AWAITING
            if _is_asking(member, now) and handover.within(member.shown, wanted):
                step = handover.reserve(member, wanted, self._roster, whole=True)
            if member.claim and member.shown:
                member.show(member.shown, now)  # It must also have read what others wrote there.
        if not member.claim:
            return step
        # Only informers that it started before it leads have anything to acknowledge.
        settle = self._settings.settle if member.watched_at is not None else 0
        step = handover.gain(member, now, settle=settle) or step
        if member.granted and member.phase is Phase.WAITING:
            member.become(Phase.WORKING, now)
        self._pass_over_if_silent(member, step, now)
        return step

    @property
    def _expected(self) -> KeysView[str]:
        return self._returns.expected_until.keys()

    def _present(self, now: float) -> set[str]:
        """Those that have ranges, can be given some, or are on their way back from a restart."""
        self._returns.update(now)
        alive = [each for each in self._roster if each.holders and each.phase is not Phase.GONE]
        alive = [each for each in alive if not any(_is_ahead(other, each) for other in alive)]
        fit = [e for e in alive if e.claim or (e.heard_at >= e.eligible_at and not e.terminating)]
        return {each.name for each in fit} | self._expected or {e.name for e in alive}

    def _is_terminating(self, name: str) -> bool:
        return self._roster.members[name].terminating

    def _inherit(self, present: set[str], now: float) -> None:
        vacancies = sorted(self.target.keys() - present)
        members = (self._roster.members[name] for name in sorted(present - self.target.keys()))
        heirs = (each for each in members if not each.claim and _is_asking(each, now))
        for vacancy, heir in zip(vacancies, heirs, strict=False):
            self.target[heir.name] = self.target.pop(vacancy)

    def _next_plan(self, staying: set[str], now: float) -> Plan | None:
        delay, calm = self._settings.delay, now - self._changed_at
        spares = staying - self.target.keys()
        if self._gathering:
            due = calm >= min(delay, _GATHER_SECONDS)
            return self._assign(staying, now) if due else None
        if self._vacant_since:
            waited = now - min(self._vacant_since.values())
            patience = min(max(delay, _LEAST_HEIR_SECONDS), _MOST_HEIR_SECONDS)
            due = waited >= patience and len(spares) < len(self._vacant_since)
            return self._assign(staying, now, fewest=True) if due else None
        if calm < delay or self._expected or self._to_restart():
            return None
        if staying != self.target.keys():
            return self._assign(staying, now, fewest=True)
        return self._rebalanced(_IMBALANCE_DELAYS * delay, now, fewest=True)

    def _plan_what_is_kept(self, present: set[str]) -> None:
        """A process that lost its claim before it led can only start with all that it has seen."""
        for name in present & self.target.keys():
            member = self._roster.members[name]
            if _kept_by(member) and not handover.within(member.shown, self.target.get(name, ())):
                own = tuple(merge([*self.target.get(name, ()), *member.shown]))
                rest = {n: tuple(subtract(ranges, own)) for n, ranges in self.target.items()}
                self.target = {n: ranges for n, ranges in (rest | {name: own}).items() if ranges}

    def _to_restart(self) -> list[Member]:
        working = (each for each in self._roster if each.phase is Phase.WORKING)
        return [each for each in working if each.claim != self.target.get(each.name)]

    def _give_notice(self, now: float) -> None:
        """Restart one member at a time, but let their notices overlap.

        A process works on for most of a lease duration after its notice, and a newcomer cannot
        start until all who give to it have exited. Notices end to end would leave the first
        giver's ranges with no owner for that long for each further giver.
        """
        if not (queue := [each for each in self._to_restart() if each.surely_led]):
            return
        for name in self._expected:
            other = self._roster.members[name]
            spaced = now >= other.since + other.lease_seconds / _NOTICES_A_LEASE
            still_works = other.phase is Phase.LEAVING and other.watches and spaced
            waits_for_ranges = other.phase is Phase.WAITING and other.holders and not other.claim
            if not (still_works or (waits_for_ranges and self._is_blocked(other))):
                return
        min(queue, key=lambda each: each.name).become(Phase.LEAVING, now)
        self._present(now)

    def _is_blocked(self, member: Member) -> bool:
        wanted = self.target.get(member.name, ())
        return not wanted or any(handover.common(wanted, other.claim) for other in self._roster)


def _kept_by(member: Member) -> Ranges:
    return member.shown if member.phase is Phase.WAITING and not member.claim else ()


def _is_ahead(one: Member, other: Member) -> bool:
    """Two processes that have both seen a range must start one after the other."""
    return one.name < other.name and bool(handover.common(_kept_by(one), _kept_by(other)))


def _is_asking(member: Member, now: float) -> bool:
    return member.phase is Phase.WAITING and now - member.heard_at < ASKING_SECONDS
