"""The members that were told to exit, and how long their ranges are kept for them.

One that comes back too late finds that the others are restarting to take its ranges. They are
likely to be as slow, and the kubelet doubles its pause with each restart, so with a fixed wait the
members would restart each other for ever. After a late return, the wait grows.
"""

from proxy.sharding.members.rules.member import NEVER, Member
from proxy.sharding.members.rules.roster import Roster
from proxy.sharding.members.rules.stored import Phase

_LONGEST_KUBELET_PAUSE = 300
_KUBELET_FORGETS_SECONDS = 600


class Returns:
    def __init__(self, roster: Roster) -> None:
        self.expected_until: dict[str, float] = {}
        self._roster = roster
        self._exited_at: dict[str, float] = {}
        """Those that have not asked for their Lease since, in time or not."""
        self._longest_absence, self._returned_at = 0.0, NEVER

    def update(self, now: float) -> None:
        if now > self._returned_at + _KUBELET_FORGETS_SECONDS:
            self._longest_absence = 0
        members = self._roster.members
        self._exited_at = {name: at for name, at in self._exited_at.items() if name in members}
        for each in self._roster:
            if each.phase is Phase.LEAVING:
                self._exited_at[each.name] = now
                self.expected_until[each.name] = now + self._usual_wait(each) + self._extra_wait
            elif each.name in self._exited_at and each.holders and each.phase is not Phase.GONE:
                self._note_return(each, now)
        self.expected_until = {
            name: until
            for name, until in self.expected_until.items()
            if now < until and name in members and members[name].phase is not Phase.WORKING
            if members[name].holders or members[name].phase is not Phase.GONE  # Its Pod has gone.
        }

    @property
    def _extra_wait(self) -> float:
        return min(2 * self._longest_absence, _LONGEST_KUBELET_PAUSE)

    def _usual_wait(self, member: Member) -> float:
        return self._roster.settings.delay + self._roster.timeout(member)

    def _note_return(self, member: Member, now: float) -> None:
        absence, usual = now - self._exited_at.pop(member.name), self._usual_wait(member)
        if absence > usual:
            self._longest_absence, self._returned_at = max(self._longest_absence, absence), now
        if until := self.expected_until.get(member.name):
            self.expected_until[member.name] = min(until, now + usual)
