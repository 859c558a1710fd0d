"""The members' reads and writes that are open on one replica, and that replica's part in handovers.

This decides what to do with each. The subclasses of `OpenRead` and `OpenWrite` do it.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from proxy.members.core import durations
from proxy.members.core.admission import may_watch
from proxy.members.core.state import Member, Phase, Ring, Share, overlap

_MOST_RELISTS = 64


@dataclass(eq=False, kw_only=True)
class OpenRead(ABC):
    key: str
    epoch: int
    resource: str
    """Empty for a type that the cluster is not known to have."""
    is_watch: bool
    resumes_from: int | None = None
    """The RV after which a watch goes on."""
    is_consistent: bool = False
    """It begins with all the objects, as they are when it is answered."""
    is_guest: bool = False
    """Its caller may not hold the member's Lease. It is no sign of life, and holds up no heir."""
    is_streaming: bool = False
    """The watch has begun to send events."""
    is_probed: bool = False
    began_in: int = 0
    checked_in: int = 0
    caught_up_in: int = 0
    """These three name a handover, by the heir's `free_since`."""
    unproved_since: float = math.inf

    @abstractmethod
    def cut(self) -> None:
        """Break the connection."""

    @abstractmethod
    def probe(self) -> None:
        """End the watch once it has sent what it has, so that a living client opens it again."""

    @abstractmethod
    def expire(self) -> None:
        """End the watch with 410, so that the client lists again."""

    @abstractmethod
    def catch_up(self, done: Callable[[bool, float], None]) -> None:
        """Send the client every write so far. Then tell `done` if that is certain, and the time."""


@dataclass(eq=False, kw_only=True)
class OpenWrite(ABC):
    share: Share = ()
    division: str = ""
    began_at: float = 0
    may_land_until: float = math.inf

    @abstractmethod
    def abandon(self) -> None:
        """Hang up on the API server, which then gives the write up."""


class Traffic:
    def __init__(self) -> None:
        self.ring = Ring()
        self.reads = defaultdict[str, list[OpenRead]](list)
        self.writes: set[OpenWrite] = set()
        self._awaited = defaultdict[tuple[str, int], dict[str, float]](dict)
        """By a waiting process, until when each type's ended watch is expected back."""
        self._relisted = defaultdict[tuple[str, int], set[int]](set)
        """By an heir and its handover, the RVs of LISTs that came after the last writes."""
        self._probed_at: dict[str, float] = {}

    # What passes through

    def open_read(self, read: OpenRead) -> None:
        read.began_in = self._catching_up_in(read.key)
        self.reads[read.key].append(read)

    def note_listed(self, read: OpenRead, rv: int) -> None:
        if read.is_consistent and read.began_in:
            relisted = self._relisted[read.key, read.began_in]
            relisted.update([rv] if len(relisted) < _MOST_RELISTS else [])

    def close_read(self, read: OpenRead, now: float) -> None:
        self.reads[read.key].remove(read)
        if not self.reads[read.key]:
            del self.reads[read.key]
        member = self.ring.members.get(read.key)
        if member and member.phase is Phase.WAITING and read.resource and not read.is_guest:
            awaited = self._awaited[read.key, read.epoch]
            if read.is_streaming or (not read.is_watch and read.resource in awaited):
                # A client backs off for longer after an error, such as the 410 for such a watch.
                wait = durations.REWATCH if read.unproved_since == math.inf else durations.BLIND
                awaited[read.resource] = max(now + wait, awaited.get(read.resource, 0))

    def open_write(self, write: OpenWrite, member: Member, now: float) -> None:
        write.share, write.began_at = member.share, now
        write.division = self.ring.definitions[member.definition].division
        self.writes.add(write)

    def close_write(self, write: OpenWrite, now: float, *, answered: bool) -> None:
        if answered:
            self.writes.discard(write)
        else:
            write.may_land_until = now + durations.UNANSWERED_WRITE

    # What the heartbeat says

    def own_reads(self, key: str, epoch: int) -> Iterator[OpenRead]:
        return (it for it in self.reads.get(key, ()) if it.epoch == epoch and not it.is_guest)

    def awaited(self, key: str, epoch: int) -> tuple[str, ...]:
        return tuple(sorted(self._awaited.get((key, epoch), ())))

    def relisted(self) -> dict[str, tuple[int, ...]]:
        """By heir, its `free_since` and then the RVs."""
        return {key: (at, *sorted(rvs)) for (key, at), rvs in self._relisted.items()}

    def has_slow_writes(self, now: float) -> bool:
        return any(now - write.began_at > durations.SLOW_WRITE for write in self.writes)

    def cleared(self) -> dict[str, int]:
        """The heirs for whom this replica has finished the current stage of the handover."""
        return {
            key: heir.free_since
            for key, heir in self.ring.members.items()
            if heir.free_since
            and self._has_drained(heir)
            and (heir.draining or not any(self._lagging(key, heir)))
        }

    # What has to be done

    def follow(self, ring: Ring) -> None:
        """Cut the reads of each process that has ended."""
        self.ring = ring
        for key, reads in list(self.reads.items()):
            member = ring.members.get(key)
            for read in list(reads):
                if not (member and member.epoch == read.epoch and may_watch(ring, member)):
                    read.cut()

    def tend_writes(self, now: float, *, trusted: bool) -> None:
        self.writes -= {write for write in self.writes if now >= write.may_land_until}
        for write in [] if trusted else list(self.writes):
            write.abandon()  # The planner is about to stop waiting for this replica.

    def tend_heirs(
        self, now: float, relisted: Collection[dict[str, tuple[int, ...]]], news: Callable[[], None]
    ) -> None:
        """`relisted` is from the replicas' heartbeats. `news` is called if a watch catches up."""
        self._forget(now)
        for key, heir in self.ring.members.items():
            if not (handover := self._catching_up_in(key)):
                continue
            reported = (each.get(key, (0,)) for each in (*relisted, self.relisted()))
            fresh = {rv for at, *rvs in reported if at == handover for rv in rvs}
            for read in list(self._lagging(key, heir)):
                if read.resumes_from in fresh:
                    read.caught_up_in = handover
                elif read.is_streaming and read.checked_in != handover:
                    self._catch_up(read, handover, news)
                elif now >= read.unproved_since + durations.RELIST_NEWS:
                    read.expire()

    def probe_quiet_members(self, now: float, quiet: Callable[[str], float]) -> None:
        """End the oldest watch of a quiet member that has no Lease to show life with."""
        self._probed_at = {key: at for key, at in self._probed_at.items() if key in self.reads}
        for key in list(self.reads):
            member = self.ring.members.get(key)
            if not member or (self.ring.elects(member) and (member.holder or member.active)):
                continue
            pause = self.ring.timeout(member) / durations.PROBES_A_TIMEOUT
            watches = (read for read in self.own_reads(key, member.epoch) if read.is_streaming)
            is_due = min(quiet(key), now - self._probed_at.get(key, -math.inf)) >= pause
            if is_due and (oldest := next((it for it in watches if not it.is_probed), None)):
                self._probed_at[key], oldest.is_probed = now, True
                oldest.probe()

    def _catch_up(self, read: OpenRead, handover: int, news: Callable[[], None]) -> None:
        def done(certain: bool, now: float) -> None:
            if read.checked_in != handover:
                return
            if certain or (read.is_consistent and read.began_in == handover):
                read.caught_up_in = handover
                news()
            else:
                read.unproved_since = now

        read.checked_in, read.unproved_since = handover, math.inf
        read.catch_up(done)

    def _catching_up_in(self, key: str) -> int:
        """The member's `free_since` once all earlier writes in its share have landed, or zero."""
        heir = self.ring.members.get(key)
        if not (heir and heir.free_since) or heir.draining or not self._has_drained(heir):
            return 0
        return heir.free_since

    def _has_drained(self, heir: Member) -> bool:
        division = self.ring.definitions[heir.definition].division
        return not any(
            it.division != division or overlap(it.share, heir.share) for it in self.writes
        )

    def _lagging(self, key: str, heir: Member) -> Iterator[OpenRead]:
        reads = self.own_reads(key, heir.epoch)
        return (read for read in reads if read.is_watch and read.caught_up_in != heir.free_since)

    def _forget(self, now: float) -> None:
        members = self.ring.members
        for key, at in list(self._relisted):
            if key not in members or members[key].free_since != at:
                del self._relisted[key, at]
        for process, awaited in list(self._awaited.items()):
            listing = {read.resource for read in self.own_reads(*process) if not read.is_watch}
            for resource in [it for it, until in awaited.items() if now > until]:
                if resource not in listing:
                    del awaited[resource]
            if not awaited:
                del self._awaited[process]
