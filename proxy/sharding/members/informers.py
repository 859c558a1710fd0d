"""What one member's informers hold, as far as its requests show.

A resumed watch says nothing but an RV. So each type has a floor, raised whenever its ranges
change: all that was sent under the old ranges is below it, and a client reaches it only by reading
the change to its end, or by listing again. A watch from the floor or later thus acknowledges the
current ranges, and any other gets 410.
"""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from proxy.filters.filter import Filter
from proxy.filters.shard import ShardTerm
from proxy.kube.resource import Origin
from proxy.kube.status import ApiError, expired, too_many_requests
from proxy.leases.redirect import not_older_than
from proxy.routes.call import Call
from proxy.routes.read import Read
from proxy.routes.steering import Steerable
from proxy.sharding.members.absences import Absences
from proxy.sharding.members.pulse import Pulse
from proxy.sharding.members.rules.member import Member
from proxy.sharding.members.rules.ring import Ring
from proxy.sharding.members.rules.stored import Ranges, WatchedType
from proxy.sharding.members.rules.tenure import RENEW_SECONDS

_LIST_TO_WATCH_SECONDS = 2
_NEXT_STORE_SECONDS = 3 * RENEW_SECONDS
_LONGEST_BACKOFF_SECONDS = 60
"""client-go's pause after a 410. To pass a member over for it would only cause the next 410."""


def ranges_changed() -> ApiError:
    return expired("this member's ranges have changed since that resource version; list again")


@dataclass(eq=False, slots=True)
class TypeLedger:
    name: str
    ranges: Ranges
    floor: int
    highest_sent: int
    """Among reads that are over. An open watch knows its own."""
    custom: bool = True
    changing: bool = False
    """New reads wait, since the floor is about to rise."""
    reads: list["OpenRead"] = field(default_factory=list)
    absences: Absences = field(default_factory=Absences)

    @property
    def all_answering(self) -> bool:
        return all(each.watch or each.listed_rv or each.refused for each in self.reads)

    @property
    def watches(self) -> list["OpenRead"]:
        return [each for each in self.reads if each.watch and not each.refused]


class OpenRead:
    """One LIST or WATCH of a member. It is the `Supervisor` of that read."""

    steers = True

    def __init__(
        self, informers: "Informers", ledger: TypeLedger, read: Read, term: ShardTerm
    ) -> None:
        """`term` is the member's own in the read's filter, with no ranges yet."""
        selection, options = read.selection, read.options
        self.key = selection.namespace, selection.label_selector, selection.field_selector
        self.is_watch, self.bookmarks = options.watch, options.bookmarks
        self.resumes = resumes(read)
        self.refused = self.resumes and (options.rv or 0) < ledger.floor
        """It holds, or was about to be sent, ranges that are no longer the member's."""
        self.watch: Steerable | None = None
        self.listed_rv: int | None = None
        self.must_return = False
        """It was ended for the sake of an acknowledgement."""
        self._informers, self._ledger = informers, ledger
        self._filter, self._term = selection.filter, term
        fixed = options.exact or options.continued
        self._least_rv = 0 if fixed else min(ledger.floor, informers.member.floor)
        """A snapshot for this read is no older than this, if the type is in the Leases' etcd."""

    def filter_for(self, ranges: Ranges) -> Filter:
        own = replace(self._term, ranges=ranges)
        terms = tuple(own if each == self._term else each for each in self._filter.terms)
        return replace(self._filter, terms=terms)

    def refuse(self) -> None:
        """End it so that its client lists again."""
        self.refused = self.must_return = True
        if watch := self.watch:
            watch.expire(ranges_changed())
            self._ledger.highest_sent = max(self._ledger.highest_sent, watch.rv, watch.sent_rv)

    def may_send(self) -> bool:
        return self._informers.coordinates()

    def listed(self, rv: int) -> None:
        if self.refused:
            raise too_many_requests("this member's ranges have just changed")
        if rv < self._least_rv:  # It is in another, as Events often are, which counts for itself.
            self._ledger.floor = self._ledger.highest_sent = rv
        elif rv < self._ledger.floor:
            raise ranges_changed()
        self.listed_rv = rv
        self._ledger.highest_sent = max(self._ledger.highest_sent, rv)

    def opened(self, watch: Steerable) -> None:
        if self.refused:
            watch.expire(ranges_changed())
        else:
            self.watch = watch
            self._ledger.absences.end(self.key)
            self._informers.note_opened(watch)


class Informers:
    def __init__(
        self,
        member: Member,
        ring: Ring,
        coordinates: Callable[[], bool],
        pulse: Pulse,
        changed: Callable[[], None],
    ) -> None:
        """`changed` tells the coordinator that the rules may have a step to take."""
        self.changed = changed
        self.member = member
        self.coordinates = coordinates
        self.pulse = pulse
        self.ranges = member.shown
        """What a type that is new to this member gets. Others follow in their turn."""
        self.ledgers: dict[str, TypeLedger] = {}
        self._ring = ring
        # All that was sent to it before is below the barrier. Only stored floors can say more.
        restored_etcd = member.floor > ring.barrier
        if unsure := restored_etcd or not (member.floor and member.acknowledged):
            member.floor = ring.barrier
        until = time.monotonic() + self.patience
        for name, known in member.types.items():
            ledger = self._ledger(name)
            ledger.floor, ledger.highest_sent = (
                member.floor if unsure else known.floor,
                ring.barrier,
            )
            for _ in range(known.informers):
                ledger.absences.begin(None, until)

    @property
    def patience(self) -> float:
        return self._ring.planner.informer_patience(self.member)

    @property
    def watches(self) -> list[tuple[TypeLedger, OpenRead, Steerable]]:
        ledgers = self.ledgers.values()
        return [(led, each, each.watch) for led in ledgers for each in led.watches if each.watch]

    def remember(self, now: float) -> None:
        """Put into the member what the rules, and a successor, must know."""
        self.member.syncing = not all(each.all_answering for each in self.ledgers.values())
        self.member.types = {
            name: WatchedType(each.floor, len(each.watches) + each.absences.count(now))
            for name, each in self.ledgers.items()
        }

    def refuse_all(self) -> None:
        for ledger in self.ledgers.values():
            for each in ledger.reads:
                each.refuse()

    @asynccontextmanager
    async def reading(
        self, call: Call, read: Read, term: ShardTerm
    ) -> AsyncIterator[tuple[Call, Read]]:
        """Yield the request with this member's ranges filled in, and follow it until it ends."""
        ledger = self._ledger(read.resource.name)
        ledger.custom = read.resource.origin is not Origin.BUILT_IN
        from_the_future = resumes(read) and not await self._exists(read.options.rv or 0, ledger)
        await self.pulse.until(lambda: not ledger.changing)
        opened = OpenRead(self, ledger, read, term)
        opened.refused |= from_the_future
        if opened.refused:
            now = time.monotonic()
            if ledger.absences.was_given_up(opened.key, now) and self.member.granted:
                self.member.doubt(now)
            ledger.absences.prolong(opened.key, now + self.patience)
        selection = replace(read.selection, filter=opened.filter_for(ledger.ranges))
        ledger.reads.append(opened)
        try:
            supervised = replace(read, selection=selection, supervisor=opened)
            # A snapshot must hold every write of the ranges' last owner.
            yield not_older_than(ledger.floor, call, supervised)
        finally:
            ledger.reads.remove(opened)
            self._note_closed(ledger, opened)
            self.pulse.beat()

    def note_opened(self, watch: Steerable) -> None:
        watch.quiet = not self.member.steady
        self._ring.roster.watch_opened(self.member, time.monotonic())
        self.pulse.beat()

    async def _exists(self, rv: int, ledger: TypeLedger) -> bool:
        """An RV from before a restore of etcd may not, and would raise the floor out of reach."""

        def highest_known() -> int:
            being_sent = (each.watch.sent_rv for each in ledger.reads if each.watch)
            return max(self._ring.revision, ledger.highest_sent, *being_sent)

        return await self.pulse.until(lambda: rv <= highest_known(), _NEXT_STORE_SECONDS)

    def _note_closed(self, ledger: TypeLedger, closed: OpenRead) -> None:
        now = time.monotonic()
        if closed.watch:
            self.member.note_watch(-1, now)
            ledger.highest_sent = max(ledger.highest_sent, closed.watch.sent_rv)
            if closed.must_return and closed.refused:
                self.member.excused_until = now + _LONGEST_BACKOFF_SECONDS
            # Silence is no acknowledgement: the member is passed over before this runs out.
            insisting = _LONGEST_BACKOFF_SECONDS + 3 * self.patience
            ledger.absences.begin(
                closed.key, now + (insisting if closed.must_return else self.patience)
            )
        elif closed.listed_rv and all(each.key != closed.key for each in ledger.watches):
            ledger.absences.prolong(closed.key, now + _LIST_TO_WATCH_SECONDS, closed.listed_rv)

    def _ledger(self, name: str) -> TypeLedger:
        if name not in self.ledgers:
            self.ledgers[name] = TypeLedger(name, self.ranges, self.member.floor, 0)
        return self.ledgers[name]


def resumes(read: Read) -> bool:
    """Whether the client goes on from what it holds, as opposed to starting with a snapshot."""
    return read.options.watch and not read.options.initial_events and bool(read.options.rv)
