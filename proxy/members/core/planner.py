"""Cutting the shares, dealing them out, and ending members in a chain to make room."""

from hashring import HashRange, imbalance, recut
from hashring.recutting import LIMIT
from proxy.members.core import durations
from proxy.members.core.draft import Draft, Timer
from proxy.members.core.facts import CountObjects
from proxy.members.core.population import Population
from proxy.members.core.state import Cause, Definition, Ending, Member, Phase, Share, holes, overlap

_MOST_ENDED_FOR_ONE = 5
_FEWEST_OBJECTS = 8
"""Below this many objects a member, no imbalance is worth a handover."""
_WORTHWHILE_GAIN = 0.9


class Planner:
    def __init__(self, draft: Draft, population: Population, definition: Definition) -> None:
        self.placed: set[str] = set()
        """The members whose share is in the plan. A bound member with another share is a misfit."""
        self.is_about_to_cut = False
        """The plan will change as soon as the objects have been counted."""
        self._draft, self._population, self._definition = draft, population, definition
        self._members = draft.members
        self._ended: list[str] = []

    def plan(self) -> None:
        self._deal()
        if (plan := self._next_plan()) != self._draft.ring.plan:
            self._draft.set(plan=plan)
            self._deal()
        if self._population.overdue or not self._population.missing:
            self._make_room()
        self._count_stalls()

    # Cutting

    def _next_plan(self) -> tuple[Share, ...]:
        population, plan = self._population, self._draft.ring.plan
        if not population.present:
            return plan if population.wanted else ()
        kept, fixed, useless = self._keepable()
        count = len(population.present) if population.overdue else population.wanted
        count = max(min(count, population.wanted) - useless, 1)
        if not plan:
            gathered = population.unchanged_for >= min(self._definition.delay, durations.GATHER)
            return self._cut(kept, fixed, count) if population.counted or gathered else plan
        unplaced = any(not self._members[key].share for key in population.present)
        if any((share,) not in plan for share in fixed):
            # (a) The plan needs the end of a member that turns out to be impossible to end.
            due = True
        elif holes(plan):
            # (b) Shares that could not be changed left a hole. Try again if anything can move.
            due = unplaced or count != len(plan) or len(fixed) < len(kept)
        elif count == len(plan):
            # (c) The number of shares is right, but they may have grown uneven.
            return self._rebalanced(kept, fixed)
        elif count > len(plan) and not population.counted:
            # (d) More members have come, and no workload says whether they will stay.
            due = population.unchanged_for >= self._definition.delay
        else:
            # (e) The number has changed. Wait for a rollout to end, and for a new Pod to join.
            steady = population.overdue or (population.counted and not population.changing)
            due = steady and (unplaced or count < len(plan))
        most = _MOST_ENDED_FOR_ONE * max(abs(count - len(plan)), 1)
        return self._cut(kept, fixed, count, most) if due else plan

    def _keepable(self) -> tuple[list[HashRange], list[HashRange], int]:
        """The shares that a cut may keep, those that it must keep, and a number of members.

        Those members cannot be ended, and their shares either cannot be kept or have gone to other
        members. So they do not count.
        """
        bound = {k: m for k in sorted(self._population.present) if (m := self._members[k]).bound}
        fixed = {key for key in bound if not self._ways_to_end(key)}
        kept: dict[str, HashRange] = {}
        for key in sorted(bound, key=lambda key: (key not in fixed, not bound[key].active)):
            share = bound[key].share
            fits = self._fits(bound[key])
            # A member that waits under an earlier view never gets ahead of one under the new view.
            is_shut_out = not (fits or bound[key].active) and self._population.overdue
            usable = (key in fixed and not is_shut_out) or (fits and not bound[key].ending)
            if usable and len(share) == 1 and not overlap(share, tuple(kept.values())):
                kept[key] = share[0]
        # An heir in a rollout has the same share as its predecessor, so it is not useless.
        taken = self._taken_shares()
        spare = {key for key in fixed if not bound[key].active and bound[key].share in taken}
        useless = len(((fixed - kept.keys()) | spare) - self.placed)
        return list(kept.values()), [kept[key] for key in fixed & kept.keys()], useless

    def _cut(
        self, kept: list[HashRange], fixed: list[HashRange], count: int, most: int | None = None
    ) -> tuple[Share, ...]:
        facts = self._draft.facts
        if facts.weights_age > durations.FRESH_COUNT:
            self._draft.effects.append(CountObjects())
            self.is_about_to_cut = True
            return self._draft.ring.plan
        ranges = recut(kept, count, facts.weights, fixed=fixed, most_changes=most)
        return tuple((each,) for each in ranges)

    def _rebalanced(self, kept: list[HashRange], fixed: list[HashRange]) -> tuple[Share, ...]:
        draft, plan, weights = self._draft, self._draft.ring.plan, self._draft.facts.weights

        def unevenness(shares: tuple[Share, ...]) -> float:
            return imbalance({str(n): share for n, share in enumerate(shares)}, weights)

        enough = sum(weights.values()) >= _FEWEST_OBJECTS * len(plan)
        if not (enough and self._at_rest() and unevenness(plan) > LIMIT):
            return plan
        if draft.lasted(Timer.UNEVEN) < self._definition.delay * durations.DELAYS_TO_REBALANCE:
            return plan
        better = self._cut(kept, fixed, len(plan))
        if draft.facts.weights_age <= durations.FRESH_COUNT:
            del draft.since[Timer.UNEVEN,]
        return better if unevenness(better) <= _WORTHWHILE_GAIN * unevenness(plan) else plan

    # Dealing

    def _deal(self) -> None:
        """Give a provisional share to each member that is not bound. Each step does that anew."""
        draft, members = self._draft, self._members
        takers: dict[Share, list[Member]] = {share: [] for share in draft.ring.plan}

        def has_room(share: Share, member: Member) -> bool:
            """In a rollout, a new Pod is the heir to an old one's share."""
            inherits = not draft.outdated(member) and all(map(draft.outdated, takers[share]))
            return not takers[share] or (inherits and len(takers[share]) == 1)

        def precedence(key: str) -> tuple[object, ...]:
            each = members[key]
            idle = not each.active, not each.bound, draft.outdated(each), not draft.ready(key)
            return *idle, not each.share, each.epoch, key

        self.placed = set()
        for key in sorted(members, key=precedence):
            member = members[key]
            eligible = key in self._population.present and self._fits(member) and not member.ending
            if not member.bound:
                choices = [share for share in takers if eligible and has_room(share, member)]
                if (best := self._soonest(member, choices)) != member.share:
                    draft.change(key, share=best, free_since=0, draining=False)
            share = members[key].share
            if eligible and share in takers and has_room(share, member):
                takers[share].append(member)
                self.placed.add(key)

    def _taken_shares(self) -> set[Share]:
        return {self._members[key].share for key in self.placed}

    def _soonest(self, member: Member, choices: list[Share]) -> Share:
        """The share that needs the fewest others to be ended, and has work waiting."""
        unowned = tuple(self._draft.ring.unowned()) if choices else ()

        def cost(share: Share) -> tuple[object, ...]:
            phases = [self._members[key].phase for key in self._draft.blockers(member, share)]
            idle = not overlap(share, unowned)
            return phases.count(Phase.WORKING), idle, bool(phases), share != member.share

        return min(choices, key=cost, default=())

    def _fits(self, member: Member) -> bool:
        if self._draft.ring.from_annotation:  # Its successor would carry the same view.
            return self._draft.definition_of(member).division == self._definition.division
        return member.definition == self._draft.ring.definition

    # Ending

    def _make_room(self) -> None:
        draft, members = self._draft, self._members
        waiting = sorted(key for key in self.placed if members[key].phase is Phase.WAITING)
        for key, member in members.items():
            if draft.signs(key).blind_for >= durations.BLIND and member.has_read:
                self._end(key, Cause.BLIND)
        for key in (key for key in waiting if draft.ready(key)):
            for other in list(draft.blockers(members[key], members[key].share)):
                # A rollout removes the predecessor itself. But it never will if the heir
                # becomes Ready only by leading.
                patience = max(self._definition.delay, durations.LEAST_PATIENCE)
                if (
                    other not in self.placed
                    or draft.lasted(Timer.HEIR_WAITS, key, other) >= patience
                ):
                    self._end(other)
        if any(each.ending is Ending.REFUSE and each.active for each in members.values()):
            return
        for share in self._without_a_taker() if not self._ended else ():
            self._end_first(self._misfits(), in_the_way_of=share)
        expected = any(not draft.restarting(key) for key in waiting)
        if not (self._ended or expected or any(m.phase is Phase.LEAVING for m in members.values())):
            self._end_first(self._misfits())

    def _without_a_taker(self) -> list[Share]:
        taken = self._taken_shares()
        unowned = tuple(self._draft.ring.unowned())
        return [s for s in self._draft.ring.plan if s not in taken and overlap(s, unowned)]

    def _misfits(self) -> list[str]:
        """In the order in which to end them: first those that wait, as that pauses no work."""
        stay = (Phase.WAITING, Phase.WORKING)
        bound = [
            k for k, m in self._members.items() if m.bound and m.phase in stay and not m.sidelined
        ]
        misfits = (key for key in bound if key not in self.placed)
        return sorted(misfits, key=lambda k: (self._members[k].active, self._members[k].share))

    def _end_first(self, misfits: list[str], in_the_way_of: Share = ()) -> None:
        def far(key: str) -> bool:
            member = self._members[key]
            return member.active and not overlap(member.share, in_the_way_of)

        endable = (key for key in misfits if self._ways_to_end(key))
        if key := min(endable, key=far, default=None):
            self._end(key)

    def _end(self, key: str, cause: Cause | None = None) -> None:
        member = self._members[key]
        ways = self._ways_to_end(key)
        if not ways or member.phase in (Phase.LEAVING, Phase.GONE):
            return
        # If the last member were evicted and no Pod could start, none would be left to take over.
        last = member.active and not self._population.present - {key, *self._ended}
        if last and self._ended and not cause:
            return
        # Pods that always start too late would have members evicted and refused in turn for ever.
        way = ways[-1] if last or self._draft.ring.stalls > 1 else ways[0]
        if way is Ending.REFUSE and not self._draft.has_led(key):
            return
        if way is Ending.EVICT and not cause and self._is_last_ready_pod(key):
            return
        self._draft.end(key, way, cause or (Cause.SHARES if self._fits(member) else Cause.VIEW))
        if way is Ending.EVICT:
            self._ended.append(key)

    def _is_last_ready_pod(self, key: str) -> bool:
        """Whether to wait for another Pod to be Ready, so that the workload's webhooks stay up."""
        draft, pod = self._draft, self._members[key].pod
        if not (pod and (workload := draft.facts.workloads.get(pod.workload))):
            return False
        doomed = {m.pod.name for m in self._members.values() if m.pod and m.ending is Ending.EVICT}
        is_last = set(workload.ready) - doomed == {pod.name}
        another_may_come = max(workload.desired, len(workload.pods)) > 1
        if not (is_last and another_may_come):
            return False
        return draft.lasted(Timer.LAST_READY, key) < self._definition.delay

    def _ways_to_end(self, key: str) -> list[Ending]:
        """While new Pods do not come, only one that has lost its share may be evicted.

        A crashing Pod is left to `repair`.
        """
        member = self._members[key]
        in_vain = self._population.missing and self._population.overdue and not member.sidelined
        evictable = member.evictable and not (in_vain or self._draft.restarting(key))
        return [Ending.EVICT] * evictable + [Ending.REFUSE] * self._draft.can_be_refused(member)

    def _at_rest(self) -> bool:
        working = all(self._members[key].phase is Phase.WORKING for key in self.placed)
        whole = len(self.placed) == len(self._draft.ring.plan)
        return working and whole and not (self._population.missing or self._misfits())

    def _count_stalls(self) -> None:
        draft, population = self._draft, self._population
        if population.missing and population.overdue and population.counted:
            draft.set(stalls=draft.ring.stalls + (draft.lasted(Timer.STALLED) == 0))
        elif self._at_rest() and len(self.placed) == population.wanted:
            draft.set(stalls=0)
