"""All that a coordinator knows of one view, and decides for it.

Its owner calls `step`, stores `to_store()` if that has changed, calls `note_stored`, and starts
again. It must not step while a store is under way or its outcome is unknown.
"""

from collections.abc import Iterable

from hashring import HashRange, gaps
from proxy.filters.views import Handover, MemberSettings
from proxy.sharding.members.rules.handover import Step, within
from proxy.sharding.members.rules.live import LivePlanner
from proxy.sharding.members.rules.member import Member, holds
from proxy.sharding.members.rules.restart import RestartPlanner
from proxy.sharding.members.rules.roster import LeaseCopy, Roster
from proxy.sharding.members.rules.stored import Phase, StoredRing

_PLANNERS = {Handover.LIVE: LivePlanner, Handover.RESTART: RestartPlanner}
_FORESIGHT_SECONDS = 3


class Ring:
    def __init__(
        self,
        settings: MemberSettings,
        stored: StoredRing,
        *,
        definition: str,
        has_leases: bool,
        rv: int,
        now: float,
    ) -> None:
        """`stored` is what the last coordinator left, and `rv` is that of taking over from it."""
        self.roster = Roster(settings, has_leases=has_leases)
        self.planner = _PLANNERS[settings.handover](self.roster, dict(stored.target))
        self.stored = stored
        self.barrier = rv
        """A snapshot from this RV on holds every write of the members that have lost a range."""
        self.revision = rv
        """That of the latest write of the state, which the cluster has surely reached."""
        self.steps: dict[str, Step] = {}
        self._definition = definition
        for name, each in stored.members.items():
            self.roster.members[name] = Member.restore(name, each, now)
        if stored.members and (stored.definition, stored.handover) != self._identity:
            self._start_over(now)

    @property
    def _identity(self) -> tuple[str, str]:
        return self._definition, self.roster.settings.handover

    def step(self, now: float) -> None:
        self.roster.expire(now)
        # The objects of an outdated process may now be in anyone's ranges, so it must exit first.
        if not any(each.outdated and each.phase is Phase.LEAVING for each in self.roster):
            self.planner.replan(now)
        self.steps = {}
        self._move(self.roster, now)
        # Again, since what one member has given up may let an earlier one go on.
        awaiting = (each for each in self.roster if self.steps.get(each.name) is Step.AWAITING)
        self._move(awaiting, now)

    def _move(self, members: Iterable[Member], now: float) -> None:
        for member in members:
            if step := self.planner.move(member, now):
                self.steps[member.name] = step
                member.moving_since = member.moving_since or now
            else:
                self.steps.pop(member.name, None)
                member.moving_since = None

    def to_store(self) -> StoredRing:
        return StoredRing(
            definition=self._definition,
            handover=self.roster.settings.handover,
            members={member.name: member.to_store() for member in self.roster},
            target=dict(self.planner.target),
        )

    def note_stored(self, stored: StoredRing, members: Iterable[Member], rv: int) -> None:
        """`members` are those that `stored` was made from. A name may have a new one by now."""
        self.stored, self.revision = stored, rv
        for member in members:
            before, member.stored = member.stored, stored.members[member.name]
            left = member.stored.phase is Phase.GONE and before.phase is not Phase.GONE
            if left or not within(before.granted, member.stored.granted):
                self.barrier = rv

    def adopt_strangers(self, copies: Iterable[LeaseCopy], now: float) -> None:
        """Members that work, but that the state does not know, must exit before anyone starts."""
        for copy in copies:
            if copy.holder and not self.stored.members:
                member = self.roster.members.setdefault(copy.member, Member(copy.member, now, now))
                member.phase, member.outdated = Phase.LEAVING, True
                member.holders[copy.lease], member.lease_seconds = copy.holder, copy.seconds

    def expects_a_move(self, now: float) -> bool:
        """A plan is being made, or a silent member is about to lose its ranges."""
        roster = self.roster
        timeouts = ((each.heard_at, roster.timeout(each)) for each in roster if each.claim)
        return self.planner.wants_weights or any(
            now > heard_at + seconds - min(_FORESIGHT_SECONDS, seconds / 4)
            for heard_at, seconds in timeouts
        )

    def owner_of(self, point: int) -> Member | None:
        return next((each for each in self.roster if holds(each.claim, point)), None)

    def unowned(self) -> list[HashRange]:
        """The ranges in which no member may write at the moment."""
        return gaps(hashes for each in self.roster for hashes in each.granted)

    def _start_over(self, now: float) -> None:
        """The view now divides objects differently, so the old ranges mean nothing."""
        both_live = self.stored.handover == self.roster.settings.handover == Handover.LIVE
        self.planner.target = {}
        for member in self.roster:
            member.granted = ()
            if both_live:
                member.show((), now)
            elif member.phase is not Phase.GONE and (member.claim or member.phase is Phase.WORKING):
                member.become(Phase.LEAVING, now)
                member.outdated = True
