"""Who is a member: joining, signs of life, and telling one process from the next of its name."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from proxy.filters.views import Handover, MemberSettings
from proxy.sharding.members.rules.member import NEVER, Member
from proxy.sharding.members.rules.stored import Phase, Pod

MAX_MEMBERS = 64
DEFAULT_TIMEOUT = 15

_REMEMBER_SECONDS = 600
"""How long a process that has gone is remembered, and how long its crashes count."""
_QUIET_SECONDS = 4
"""A process whose watches have all been closed for this long has exited."""
_LONGEST_BACKOFF = 60
_FIRST_PROBATION, _LONGEST_PROBATION = 5, 300


class NotNow(Exception):
    """The request cannot be served yet. The message says what it waits for."""


class Dismissed(NotNow):
    """And waiting would not help this process."""


@dataclass(frozen=True, slots=True)
class LeaseCopy:
    """A member's own copy of one of the view's Leases, as the API server has it."""

    member: str
    lease: str
    holder: str
    seconds: int
    version: str


class Roster:
    def __init__(self, settings: MemberSettings, *, has_leases: bool) -> None:
        self.members: dict[str, Member] = {}
        self.settings = settings
        self.has_leases = has_leases
        self._by_restart = settings.handover is Handover.RESTART
        self._leases_seen_at = NEVER
        self._crashes: dict[str, tuple[int, float]] = {}

    def __iter__(self) -> Iterator[Member]:
        return iter(list(self.members.values()))

    def timeout(self, member: Member) -> float:
        return self.settings.timeout or member.lease_seconds or DEFAULT_TIMEOUT

    def reader(self, name: str, pod: Pod | None, *, resumes: bool, now: float) -> Member:
        """Return the member whose ranges a LIST or WATCH gets.

        A read names no process. By restart, it must never give one process the ranges of another,
        so it waits wherever it could come from either.
        """
        member = self._of_this_pod(name, pod, now) or self._join(name, pod, now)
        if member.phase is Phase.GONE:
            exited = not (
                resumes or member.must_keep_shown or member.watched_within(_QUIET_SECONDS, now)
            )
            if exited or not self._by_restart:
                member = self._join(name, pod, now)
        if member.outdated and resumes:
            member.watched_at = now + _LONGEST_BACKOFF  # Silence until then is no sign of an exit.
        if member.outdated or (self._by_restart and not resumes and not self._is_there(member)):
            raise NotNow(f"the last process of the member {name} may still be running")
        if self._by_restart and not (resumes or member.watches):
            member.informers_started_at = now
        return member

    def candidate(self, pod: Pod | None, asked: LeaseCopy, now: float) -> Member:
        """Return the member that asks for a Lease. It may have it once it is WORKING."""
        name = asked.member
        member = self._of_this_pod(name, pod, now) or self._join(name, pod, now)
        same_identity = member.holders.get(asked.lease, asked.holder) == asked.holder
        if not same_identity and member.phase is not Phase.GONE:
            exited = member.phase is Phase.LEAVING and not member.watches
            silence = min(self.timeout(member), member.lease_seconds)
            if not exited and self._leases_seen_at < member.heard_at + silence:
                raise NotNow(f"another process is the member {name}; give each a name of its own")
            self._end_process(member, now)
        if member.phase is Phase.GONE:
            member = self._after_the_end(member, pod, same_identity=same_identity, now=now)
        member.proved_at = now
        if member.phase is Phase.LEAVING:
            raise Dismissed(f"the ranges of the member {name} change, so this process must exit")
        if not member.holders:
            member.eligible_at = now + self._probation(name)
        member.holders[asked.lease] = asked.holder
        member.lease_seconds = max(member.lease_seconds, asked.seconds)
        member.heard_at = now
        if not self._by_restart and member.phase is Phase.WAITING:
            member.become(Phase.WORKING, now)
        return member

    def see_leases(
        self, copies: Iterable[LeaseCopy], asked_at: float, now: float
    ) -> list[LeaseCopy]:
        """Take renewals as signs of life, and return the copies that are to be deleted.

        Without its predecessor's copy, a new process does not wait for that to run out.
        """
        last_look, self._leases_seen_at = self._leases_seen_at, asked_at
        stale = []
        for copy in copies:
            member = self.members.get(copy.member)
            own = member is not None and member.holders.get(copy.lease) == copy.holder
            if member and own and member.lease_versions.get(copy.lease) != copy.version:
                member.lease_versions[copy.lease], member.heard_at = copy.version, now
                member.led, member.proved_at = True, max(member.proved_at, last_look)
            elif member and not copy.holder and member.lease_versions.get(copy.lease):
                member.lease_versions[copy.lease] = ""
                if not any(member.lease_versions.values()):  # It has released its last Lease.
                    self._end_process(member, now)
            if (
                not member
                or member.phase in (Phase.LEAVING, Phase.GONE)
                or (copy.holder and not own)
            ):
                stale.append(copy)
        return stale

    def note_pod_gone(self, member: Member, now: float) -> None:
        self._crashes.pop(member.name, None)
        member.holders.clear()
        self._retire(member, now)
        member.watched_at, member.pod, member.since = None, None, NEVER  # Nothing to remember.

    def pass_over(self, member: Member, now: float) -> None:
        """Keep ranges from a member that did not acknowledge them."""
        self._count_crash(member.name, now)
        if self._by_restart:
            self._retire(member, now)
        else:
            member.eligible_at = now + max(self._probation(member.name), _FIRST_PROBATION)

    def expire(self, now: float) -> None:
        # Silence counts only up to the last look at the Leases, where renewals show.
        known_until = self._leases_seen_at if self.has_leases else now
        for member in self:
            silence = known_until - member.heard_at
            if member.idle:
                if now - max(member.since, member.watched_at or NEVER) > _REMEMBER_SECONDS:
                    del self.members[member.name]
            elif member.phase is Phase.WAITING:
                if member.holders and silence > max(self.timeout(member), member.lease_seconds):
                    self._end_process(member, now)
            elif member.phase is Phase.LEAVING:
                if silence > member.lease_seconds:
                    self._end_process(member, now)
            elif member.phase is Phase.WORKING and silence > self.timeout(member):
                self._end_process(member, now)
        horizon = now - _REMEMBER_SECONDS
        self._crashes = {name: each for name, each in self._crashes.items() if each[1] > horizon}

    def forgive_silence(self, now: float) -> None:
        """For when it was the coordinator that could not listen."""
        for member in self:
            member.heard_at = now

    def watch_opened(self, member: Member, now: float) -> None:
        member.note_watch(+1, now)
        if not self.has_leases and member.phase is not Phase.GONE:
            member.heard_at = now
            if member.phase is Phase.WAITING:
                member.become(Phase.WORKING, now)
                member.eligible_at = now + self._probation(member.name)

    def _is_there(self, member: Member) -> bool:
        """Whether the process is known to run. One that exits closes all of its watches."""
        if member.phase is Phase.WORKING:
            renewed_since = member.watched_at is None or member.proved_at > member.watched_at
            return bool(member.watches) or renewed_since
        if member.phase is Phase.LEAVING:
            return bool(member.watches)
        return member.phase is Phase.WAITING or member.must_keep_shown

    def _after_the_end(
        self, member: Member, pod: Pod | None, *, same_identity: bool, now: float
    ) -> Member:
        """Return the record for a process that asks for the Lease of one that has gone."""
        if self._by_restart and member.must_keep_shown and not member.claim:
            member.become(Phase.WAITING, now)
            member.holders.clear()
            member.lease_versions.clear()
            member.led = False
            return member
        # Some programs use one identity for every process, so only their watches can tell.
        if self._by_restart and same_identity and member.watched_within(_QUIET_SECONDS, now):
            raise Dismissed(
                f"this process has lost the ranges of the member {member.name}; restart it"
            )
        return self._join(member.name, pod, now)

    def _of_this_pod(self, name: str, pod: Pod | None, now: float) -> Member | None:
        member = self.members.get(name)
        if not (member and pod and member.pod) or member.pod == pod:
            return member
        if (pod.namespace, pod.name) == (member.pod.namespace, member.pod.name):
            self.note_pod_gone(member, now)  # Its successor has its name, as in a StatefulSet.
        elif member.phase is not Phase.GONE:
            raise NotNow(f"the Pod {member.pod.name} is the member {name}; use the name `self`")
        return self._join(name, pod, now)

    def _join(self, name: str, pod: Pod | None, now: float) -> Member:
        before = self.members.get(name)
        if before and (before.claim or before.writes):
            raise NotNow(f"the last process of the member {name} still has writes under way")
        idle = [each for each in self if each.idle]
        if len(self.members) - len(idle) >= MAX_MEMBERS:
            raise NotNow(f"a view has at most {MAX_MEMBERS} members")
        if not before and len(idle) >= MAX_MEMBERS:
            del self.members[min(idle, key=lambda each: each.since).name]
        member = self.members[name] = Member(name, since=now, heard_at=now, pod=pod)
        if before and not self._by_restart:
            # It may be the same process, thawed, with informers that are yet to come back.
            member.types = before.types
        return member

    def _end_process(self, member: Member, now: float) -> None:
        if member.phase in (Phase.WAITING, Phase.WORKING):
            self._count_crash(member.name, now)
        if member.phase is Phase.WAITING and not member.claim:
            member.holders.clear()  # Its informers pass to whichever process asks next.
        else:
            self._retire(member, now)

    def _retire(self, member: Member, now: float) -> None:
        if member.phase is not Phase.GONE:
            member.become(Phase.GONE, now)
            member.granted = ()

    def _count_crash(self, name: str, now: float) -> None:
        self._crashes[name] = self._crashes.get(name, (0, now))[0] + 1, now

    def _probation(self, name: str) -> float:
        """How long a new process must stay up before it is given anything. One crash is free."""
        crashes = min(self._crashes.get(name, (0, 0))[0], 10)
        return 0 if crashes < 2 else min(_FIRST_PROBATION << crashes - 2, _LONGEST_PROBATION)
