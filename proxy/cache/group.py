"""Subscriptions with an equal filter and format. Their events are filtered and encoded once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from proxy.cache.sink import Framing
from proxy.filters.coalesce import Batch
from proxy.filters.filter import Filter
from proxy.kube.record import Change, Event
from proxy.wire.codec import Writer

if TYPE_CHECKING:
    from proxy.cache.subscription import Subscription

GroupKey = tuple[Filter, Writer, Framing]


@dataclass(slots=True)
class Traffic:
    """Running totals for the metrics, as plain numbers because they change with every event."""

    events_in: int = 0
    events_out: int = 0
    bytes_out: int = 0
    bytes_filtered: int = 0
    """The bytes of objects that a watcher's filter kept from it, summed over watchers."""


class Group:
    def __init__(self, wanted: Filter, writer: Writer, framing: Framing, traffic: Traffic) -> None:
        self.filter = wanted
        self.members: dict[Subscription, None] = {}
        self.pending: Batch[Event] = Batch(coalescing=bool(wanted.coalesce))
        self._writer = writer
        self._framing = framing
        self._traffic = traffic

    @classmethod
    def of_one(cls, member: "Subscription", traffic: Traffic) -> Self:
        """For a subscription that is catching up: it gets the same events as it would have live."""
        group = cls(*group_key(member), traffic)
        group.members[member] = None
        return group

    def offer(self, change: Change) -> bool:
        """Hold the change for the next flush, if it is an event for this group."""
        if event := self.filter.event(change):
            self.pending.add(event, event.type, event.record.key, len(event.record.body))
        return event is not None

    def flush(self) -> list["Subscription"]:
        """Send what is pending, and return the members whose sockets it filled."""
        events = self.pending.take()
        if not events:
            return []
        first_rv, last_rv = events[0].rv, events[-1].rv
        shared = self._encode(events)
        in_step = len(self.members)
        filled = []
        for member in self.members:
            chunks = shared
            if member.rv >= first_rv:  # It joined within this batch, or is ahead of the feed.
                own = [event for event in events if event.rv > member.rv]
                chunks = self._encode(own)
                self._count(own, chunks, receivers=1)
                in_step -= 1
                member.sent_rv = max(member.sent_rv, last_rv)
            else:
                member.sent_rv = last_rv
            if not member.sink.send(chunks):
                filled.append(member)
        self._count(events, shared, receivers=in_step)
        return filled

    def _encode(self, events: Sequence[Event]) -> Sequence[bytes]:
        return self._framing([*map(self._writer.event, events)])

    def _count(self, events: Sequence[Event], chunks: Sequence[bytes], *, receivers: int) -> None:
        self._traffic.events_out += receivers * len(events)
        self._traffic.bytes_out += receivers * sum(map(len, chunks))


def group_key(subscription: "Subscription") -> GroupKey:
    return subscription.filter, subscription.writer, subscription.sink.framing
