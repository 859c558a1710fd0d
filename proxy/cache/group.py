"""Subscriptions with an equal filter and format. Their events are filtered and encoded once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import inf
from typing import Self

from proxy.cache.subscriber import Framing, Subscriber
from proxy.filters.coalesce import Batch
from proxy.filters.filter import Filter
from proxy.kube.record import Change, Event, EventType, Record
from proxy.wire.codec import Writer, object_size

GroupKey = tuple[Filter, Writer, Framing]
_Encoded = tuple[Sequence[bytes], int]
"""The writes for a socket, and the size of their events before framing and gzip."""

RUN_BYTES = 256 * 1024
"""Events are sent in batches, called runs, of up to this size. A stalled client holds one run."""
_LARGE_BYTES = 64 * 1024
"""An event this large is a run of its own, whose bytes all groups share."""


@dataclass(slots=True)
class Traffic:
    """Running totals for the metrics, as plain numbers because they change with every event."""

    events_in: int = 0
    events_out: int = 0
    bytes_out: int = 0
    bytes_filtered: int = 0
    """What `bytes_out` would have grown by without filters, in LISTs and watches alike."""

    def count_filtered(self, examined: Sequence[Record], shown: Sequence[Record]) -> None:
        if len(shown) < len(examined):
            self.bytes_filtered += sum(map(object_size, examined)) - sum(map(object_size, shown))


class Group:
    def __init__(self, wanted: Filter, writer: Writer, framing: Framing, traffic: Traffic) -> None:
        self.filter = wanted
        self.members: dict[Subscriber, None] = {}
        self.pending: Batch[Event] = Batch(coalescing=bool(wanted.coalesce))
        self.flushed_at = -inf
        self._writer = writer
        self._framing = framing
        self._traffic = traffic

    @classmethod
    def of_one(cls, member: Subscriber, traffic: Traffic) -> Self:
        """Make a group for one subscription that reads the history, with the live path's logic."""
        group = cls(*group_key(member), traffic)
        group.members[member] = None
        return group

    def offer(self, change: Change) -> bool:
        """Hold the change for the next flush, if it is an event for this group."""
        if event := self.filter.event(change):
            self.pending.add(event, event.type, event.record.key, event.record.size)
        return event is not None

    def take_runs(self) -> list[list[Event]]:
        """Remove the pending events, and return them in order, cut into runs."""
        if self.pending.bytes <= _LARGE_BYTES:
            return [self.pending.take()] if self.pending else []
        runs: list[list[Event]] = []
        room = 0
        for event in self.pending.take():
            size = RUN_BYTES if _is_large(event) else event.record.size
            if size > room:
                runs.append([])
                room = RUN_BYTES
            runs[-1].append(event)
            room -= size
        return runs

    def send(self, run: Sequence[Event]) -> list[Subscriber]:
        """Send events to every member, and return those whose sockets are now full."""
        first_rv = run[0].rv
        shared, size = self._encode(run)
        sharing, length = len(self.members), len(run)
        filled = []
        for member in self.members:
            framed, events = shared, length
            if member.rv >= first_rv:  # It already has some of these events.
                own = [event for event in run if event.rv > member.rv]
                (framed, own_size), events = self._encode(own), len(own)
                self._count(events, own_size, receivers=1)
                sharing -= 1
            if not member.sink.send(framed, events):
                filled.append(member)
        self._count(length, size, receivers=sharing)
        return filled

    def _encode(self, run: Sequence[Event]) -> _Encoded:
        if len(run) == 1 and _is_large(event := run[0]):
            return encode_large(
                self._writer.event, self._framing, event.type, event.record, event.rv
            )
        encoded = [*map(self._writer.event, run)]
        return self._framing(encoded), sum(map(len, encoded))

    def _count(self, events: int, size: int, *, receivers: int) -> None:
        self._traffic.events_out += receivers * events
        self._traffic.bytes_out += receivers * size


def group_key(subscription: Subscriber) -> GroupKey:
    return subscription.filter, subscription.writer, subscription.sink.framing


@lru_cache(maxsize=8)
def encode_large(
    encode: Callable[[Event], bytes],
    framing: Framing,
    event_type: EventType,
    record: Record,
    rv: int,
) -> _Encoded:
    encoded = encode(Event(event_type, record, rv))
    return framing([encoded]), len(encoded)


def _is_large(event: Event) -> bool:
    return event.record.size > _LARGE_BYTES
