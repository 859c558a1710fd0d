"""Live handover: a range moves by events on the members' open watches."""

from hashring import intersect, merge, subtract
from proxy.sharding.members.rules import handover
from proxy.sharding.members.rules.handover import LOSS_MEMORY_SECONDS, Step, lost_within
from proxy.sharding.members.rules.member import Member
from proxy.sharding.members.rules.planner import Plan, Planner
from proxy.sharding.members.rules.stored import Phase

_WARM_UP_SECONDS = 1
"""Informers start a moment after the Lease is taken, and members often start together."""
_SYNC_SECONDS = 10
"""Ranges would pause while a newcomer's first reads wait, so it gets this long to finish them."""
_SLOW_LOSER_SECONDS = 4
"""After this, a gainer takes what is free and does not wait to get it all in one delivery."""


class LivePlanner(Planner):
    _put_off_until: float | None = None
    """A plan was cut back to keep a range from returning, and is then to be made again."""

    def replan(self, now: float) -> None:
        names = self._owners(now)
        overdue = self._put_off_until is not None and now >= self._put_off_until
        if names and (overdue or names != self.target.keys()):
            plan = self._assign(names, now)
        else:
            plan = self._rebalanced(self._settings.delay, now) if names else {}
        if plan is not None:
            self.target = self._without_quick_returns(plan, now)

    def move(self, member: Member, now: float) -> Step | None:
        wanted = self.target.get(member.name, ()) if member.phase is Phase.WORKING else ()
        if member.phase is Phase.LEAVING:
            return Step.RESTARTING
        if step := handover.lose(member, wanted, now, patience=self._patience(member)):
            return step
        step = handover.gain(member, now, settle=self._settings.settle)
        if not step:
            whole = member.moving_since is None or now < member.moving_since + _SLOW_LOSER_SECONDS
            step = handover.reserve(member, wanted, self._roster, whole=whole)
            step = handover.gain(member, now, settle=self._settings.settle) or step
        self._pass_over_if_silent(member, step, now)
        return step

    def _owners(self, now: float) -> set[str]:
        """Who should have ranges. If no member is fit, one that is unfit is better than none."""
        running = [
            each
            for each in self._roster
            if each.phase is Phase.WORKING and (each.claim or self._is_ready(each, now))
        ]
        fit = [each for each in running if not each.terminating and now >= each.eligible_at]
        return {each.name for each in fit or running}

    def _is_ready(self, member: Member, now: float) -> bool:
        if member.name in self.target and member.watched_at is not None:
            return member.acknowledged or now >= member.eligible_at
        warm = now >= member.since + (_SYNC_SECONDS if member.syncing else _WARM_UP_SECONDS)
        return bool(member.watches) and member.acknowledged and warm

    def _without_quick_returns(self, plan: Plan, now: float) -> Plan:
        """Leave a range with its owner, if the plan would send it back where it has just been."""
        self._put_off_until = None
        for name in plan:
            recent = lost_within(self._roster.members[name], LOSS_MEMORY_SECONDS, now)
            returning = intersect(plan[name], (h for ranges, _ in recent for h in ranges))
            for other in plan.keys() - {name} if returning else ():
                if staying := intersect(returning, self.target.get(other, ())):
                    self._put_off_until = now + LOSS_MEMORY_SECONDS
                    plan[name] = tuple(subtract(plan[name], staying))
                    plan[other] = tuple(merge([*plan[other], *staying]))
        return plan
