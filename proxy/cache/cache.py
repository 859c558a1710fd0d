"""The store, the history and the live subscriptions of one type, kept in step.

Invariant: a subscription in a group has been sent every event up to `rv`, but for those pending
in its group. Any other has been sent every event up to its own `rv`.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Protocol

from proxy.cache.group import Group, GroupKey, Traffic, group_key
from proxy.cache.history import History
from proxy.cache.index import GroupIndex
from proxy.cache.store import Store
from proxy.kube.record import Change, EventType, Record
from proxy.kube.status import ApiError
from proxy.wire.codec import WireError

if TYPE_CHECKING:
    from proxy.cache.subscription import Subscription


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    def time(self) -> float: ...

    def call_later(self, delay: float, callback: Callable[[], object], /) -> Timer: ...


class Cache:
    def __init__(self, *, history: History, clock: Clock, traffic: Traffic) -> None:
        self.store = Store()
        self.history = history
        self.traffic = traffic
        self.rv = 0
        self._clock = clock
        self._subscriptions: dict[Subscription, Group | None] = {}
        self._groups: dict[GroupKey, Group] = {}
        self._index = GroupIndex()
        self._timers: dict[Group, Timer] = {}

    def load(self, store: Store, rv: int) -> None:
        """Start again from a list. Subscriptions must find their own way to the new history."""
        for subscription in self._subscriptions:
            self.settle(subscription)
        self.store, self.rv = store, rv
        self.history.restart(rv)

    def apply(self, frames: Iterable[tuple[EventType, Record]]) -> None:
        """Take events from upstream. Those that arrive together are written together."""
        now = self._clock.time()
        touched: dict[Group, None] = {}
        for event_type, record in frames:
            rv = int(record.version)
            if event_type is EventType.BOOKMARK:
                self.rv = max(self.rv, rv)
                continue
            if rv <= self.rv:  # An RV is a position here, so it must name one change.
                raise WireError(f"a change at resource version {rv} came after {self.rv}")
            self.rv = rv
            if event_type is EventType.DELETED:
                self.store.remove(record.key)
                change = Change(rv, record, None)
            else:
                change = Change(rv, self.store.put(record), record)
            self.history.append(change, now)
            spared = len(self._subscriptions)
            for group in self._index.candidates(change):
                if group.offer(change):
                    touched[group] = None
                    spared -= len(group.members)
            self.traffic.events_in += 1
            self.traffic.bytes_filtered += spared * len(record.body)
        for group in touched:
            self._schedule(group)
        self.history.trim(now)

    def add(self, subscription: "Subscription") -> None:
        self._subscriptions[subscription] = None

    def remove(self, subscription: "Subscription") -> None:
        self._leave(subscription)
        del self._subscriptions[subscription]

    def join(self, subscription: "Subscription") -> None:
        """Put a subscription that has read all of the history into the group of its equals."""
        key = group_key(subscription)
        if not (group := self._groups.get(key)):
            group = self._groups[key] = Group(*key, self.traffic)
            self._index.add(group)
        group.members[subscription] = None
        self._subscriptions[subscription] = group

    def settle(self, subscription: "Subscription") -> None:
        """Send what is held for a subscription and take it out of its group: its `rv` is exact."""
        if group := self._subscriptions[subscription]:
            self._flush(group)
            self._leave(subscription)

    def end_watchers(self, error: ApiError | None, *, spare_those_ahead: bool = False) -> int:
        """End subscriptions, with an error to pass on or none, and return how many."""
        running = (each for each in self._subscriptions if not each.ended)
        ending = [each for each in running if not (spare_those_ahead and each.rv > self.rv)]
        for subscription in ending:
            subscription.end(error)
        return len(ending)

    def lags(self) -> list[int]:
        """For each subscription, how many changes it has yet to read from the history."""
        behind = self.history.count_after
        return [0 if group else behind(each.rv) for each, group in self._subscriptions.items()]

    def _schedule(self, group: Group) -> None:
        if not group.filter.coalesce or group.pending.full:
            self._flush(group)
        elif group not in self._timers:
            # Timed from the first event, so that steady churn cannot put it off.
            flush = self._clock.call_later(group.filter.coalesce, lambda: self._flush(group))
            self._timers[group] = flush

    def _flush(self, group: Group) -> None:
        if timer := self._timers.pop(group, None):
            timer.cancel()
        for filled in group.flush():
            self._leave(filled)

    def _leave(self, subscription: "Subscription") -> None:
        if not (group := self._subscriptions[subscription]):
            return
        if not group.pending:
            subscription.rv = max(subscription.rv, self.rv)
        self._subscriptions[subscription] = None
        del group.members[subscription]
        if not group.members:
            del self._groups[group_key(subscription)]
            self._index.remove(group)
            if timer := self._timers.pop(group, None):
                timer.cancel()
        subscription.fall_behind()
