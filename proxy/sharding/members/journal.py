"""The log lines and counters that tell what became of each member."""

from hashring import coverage
from proxy import logs, metrics
from proxy.kube.status import ApiError
from proxy.sharding.members.rules.member import Member
from proxy.sharding.members.rules.ring import Ring
from proxy.sharding.members.rules.stored import Phase, Ranges

HANDOVERS = metrics.counter(
    "handovers", "Times that a member began to write in new ranges.", "view"
)
RESTARTS = metrics.counter("member_restarts", "Members that were made to restart.", "view")

_MESSAGES = {
    Phase.WORKING: "member works",
    Phase.LEAVING: "member must restart",
    Phase.GONE: "member has gone",
}


class Journal:
    def __init__(self, view_name: str) -> None:
        self._view = view_name
        self._handovers, self._restarts = HANDOVERS.labels(view_name), RESTARTS.labels(view_name)
        self._known: dict[Member, tuple[Phase, Ranges]] = {}
        self._last_warning = ""

    def note(self, ring: Ring) -> list[Member]:
        """Record what has changed, and return the members that have just been told to restart."""
        restarting = []
        known, self._known = self._known, {m: (m.phase, m.granted) for m in ring.roster}
        for member in ring.roster:
            phase, granted = known.get(member, (member.stored.phase, member.stored.granted))
            if member.phase is not phase and member.phase in _MESSAGES:
                logs.info(_MESSAGES[member.phase], view=self._view, member=member.name)
                if member.phase is Phase.LEAVING:
                    self._restarts.inc()
                    restarting.append(member)
            if member.granted != granted:
                before, share = _share(granted), _share(member.granted)
                logs.info("ranges changed", view=self._view, member=member.name, share=share)
                self._handovers.inc(share > before)
        return restarting

    def warn(self, message: str, error: ApiError) -> None:
        """Log a failure that is retried many times a second, but not each time."""
        if self._last_warning != (warning := f"{message}: {error.code}"):
            self._last_warning = warning
            logs.warning(message, view=self._view, error=error.message)


def _share(ranges: Ranges) -> float:
    return round(coverage(ranges), 4)
