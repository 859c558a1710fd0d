"""The store, the history and the live subscriptions of one type, kept in step.

Invariant: a subscription in a group has been sent every event up to the cache's `rv`, except those
that are pending in the group. Any other has been sent every event up to its own `rv`.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from proxy.cache.group import Group, GroupKey, Traffic, encode_large, group_key
from proxy.cache.history import Deletion, History
from proxy.cache.index import GroupIndex
from proxy.cache.pace import Pace
from proxy.cache.store import Store
from proxy.cache.subscriber import Subscriber
from proxy.kube.record import Change, Event, EventType, Record
from proxy.kube.status import ApiError
from proxy.wire.codec import WireError


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    def time(self) -> float: ...

    def call_later(self, delay: float, callback: Callable[[], object], /) -> Timer: ...


class Cache:
    def __init__(self, *, history: History, clock: Clock, traffic: Traffic, pace: Pace) -> None:
        self.store = Store()
        self.history = history
        self.traffic = traffic
        self.rv = 0
        self.retired = False
        self._clock = clock
        self._pace = pace
        self._subscriptions: dict[Subscriber, Group | None] = {}
        self._live = 0
        """How many subscriptions are in a group. The others count their own filtered bytes."""
        self._groups: dict[GroupKey, Group] = {}
        self._index = GroupIndex()
        self._timers: dict[Group, Timer] = {}

    def load(self, store: Store, rv: int) -> None:
        """Replace the store after a new LIST. Each subscription then catches up by itself."""
        for subscription in self._subscriptions:
            self.settle(subscription)
        self.store, self.rv = store, rv
        self.history.restart(rv)
        encode_large.cache_clear()

    def apply_in_steps(self, frames: Iterable[tuple[EventType, Record]]) -> Iterator[None]:
        """Take events from upstream. Those that arrive together are written together.

        The caller may let other work run between two steps, and must take them all.
        """
        now = self._clock.time()
        self._pace.adjust(now)
        touched: dict[Group, None] = {}
        for event_type, record in frames:
            if event_type is EventType.BOOKMARK:
                self.rv = max(self.rv, int(record.version))
                continue
            change = self._store(event_type, record)
            self.history.append(change, now)
            receivers = held = 0
            for group in self._index.candidates(change):
                before = group.pending.bytes
                if group.offer(change):
                    touched[group] = None
                    receivers += len(group.members)
                    held += group.pending.bytes - before
            self._pace.held_bytes += held
            self.traffic.events_in += 1
            self.traffic.bytes_filtered += (self._live - receivers) * record.size
            yield
        for group in touched:
            self._schedule(group)
            yield
        self.history.trim(now)
        if self.store.has_objects_to_compress:
            yield from self.store.compress_in_steps()

    def add(self, subscription: Subscriber) -> None:
        self._subscriptions[subscription] = None

    def remove(self, subscription: Subscriber) -> None:
        self._leave(subscription, at=subscription.rv)
        del self._subscriptions[subscription]

    def join(self, subscription: Subscriber) -> None:
        """Put a subscription that has read all of the history into the group for its filter."""
        key = group_key(subscription)
        if not (group := self._groups.get(key)):
            group = self._groups[key] = Group(*key, self.traffic)
            self._index.add(group)
        group.members[subscription] = None
        self._subscriptions[subscription] = group
        self._live += 1

    def settle(self, subscription: Subscriber, *, even_if_full: bool = True) -> None:
        """Send a subscription's pending events and take it out of its group, so its `rv` is exact.

        That `rv` is then the cache's. Without `even_if_full`, sending stops once the socket is
        full, and the `rv` may be older.
        """
        if group := self._subscriptions[subscription]:
            self._flush(group, even_if_full=subscription if even_if_full else None)
            self._leave(subscription, at=self.rv)

    def end_watchers(self, error: ApiError | None, *, spare_those_ahead: bool = False) -> int:
        """End subscriptions, with an error to pass on or none, and return how many."""
        running = (each for each in self._subscriptions if not each.ended)
        ending = [each for each in running if not (spare_those_ahead and each.rv > self.rv)]
        for subscription in ending:
            subscription.end(error)
        return len(ending)

    def retire(self) -> int:
        """End each subscription once it has caught up, so that no client has to list again."""
        self.retired = True
        running = [each for each in self._subscriptions if not each.ended]
        for subscription in running:
            subscription.end_unless_reading()
        return len(running)

    def lags(self) -> list[int]:
        """For each subscription, how many changes it has yet to read from the history."""
        behind = self.history.count_after
        return [0 if group else behind(each.rv) for each, group in self._subscriptions.items()]

    def _store(self, event_type: EventType, record: Record) -> Change:
        rv = int(record.version)
        if rv <= self.rv:  # The history is ordered by RV, so no two changes may share one.
            raise WireError(f"a change at resource version {rv} came after {self.rv}")
        self.rv = rv
        if event_type is EventType.DELETED:
            return Deletion(rv, record, None, stored=self.store.remove(record.key))
        return Change(rv, self.store.put(record), record)

    def _schedule(self, group: Group) -> None:
        # `coalesce` is timed from the first event, so that steady updates cannot delay it.
        delay = group.filter.coalesce or group.flushed_at + self._pace.gap - self._clock.time()
        if delay <= 0 or group.pending.full or self._pace.holds_too_much:
            self._flush(group)
        elif group.pending and group not in self._timers:
            self._timers[group] = self._clock.call_later(delay, lambda: self._flush(group))

    def _flush(self, group: Group, *, even_if_full: Subscriber | None = None) -> None:
        """Send the pending events. A subscription whose socket fills goes on from the history."""
        group.flushed_at = self._clock.time()
        runs = self._take_runs(group)
        self._pace.writes += len(group.members) if runs else 0
        for run in runs:
            for filled in group.send(run) if group.members else ():
                if filled is not even_if_full:
                    self._leave(filled, at=self.rv if run is runs[-1] else run[-1].rv)

    def _take_runs(self, group: Group) -> list[list[Event]]:
        if timer := self._timers.pop(group, None):
            timer.cancel()
        self._pace.held_bytes -= group.pending.bytes
        return group.take_runs()

    def _leave(self, subscription: Subscriber, *, at: int) -> None:
        if not (group := self._subscriptions[subscription]):
            return
        subscription.rv = max(subscription.rv, at)
        self._subscriptions[subscription] = None
        self._live -= 1
        del group.members[subscription]
        if not group.members:
            del self._groups[group_key(subscription)]
            self._index.remove(group)
            self._take_runs(group)
        subscription.fall_behind()
