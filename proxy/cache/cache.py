"""The store, the history and the watchers of one type, kept in step.

Invariant: a watcher in a group has been sent every event up to `rv`, but for those pending in
its group. Any other watcher has been sent every event up to its own `rv`, and reads the history
from there. So a client that stops reading costs nothing more, and delays no one.
"""

from collections.abc import Callable, Iterable
from typing import Protocol

from proxy.cache.group import Group, Traffic
from proxy.cache.history import History
from proxy.cache.index import GroupIndex
from proxy.cache.store import Store
from proxy.cache.watcher import Watcher
from proxy.filters.filter import Filter
from proxy.kube.record import Change, EventType, Record
from proxy.kube.status import ApiError
from proxy.wire.codec import WireError, Writer

_CATCH_UP_CHANGES = 512
"""How much history one watcher reads before the event loop gets a turn."""
_CATCH_UP_BYTES = 256 * 1024
"""And how much of it that watcher can leave unread."""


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
        self._watchers: dict[Watcher, Group | None] = {}
        self._groups: dict[tuple[Filter, Writer], Group] = {}
        self._index = GroupIndex()
        self._timers: dict[Group, Timer] = {}

    def load(self, store: Store, rv: int) -> None:
        """Start again from a list. Watchers must find their own way to the new history."""
        for watcher in self._watchers:
            self._put_out(watcher)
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
            spared = len(self._watchers)
            for group in self._index.candidates(change):
                if group.offer(change):
                    touched[group] = None
                    spared -= len(group.members)
            self.traffic.events_in += 1
            self.traffic.bytes_filtered += spared * len(record.body)
        for group in touched:
            self._schedule(group)
        self.history.trim(now)

    def add(self, watcher: Watcher) -> None:
        self._watchers[watcher] = None

    def remove(self, watcher: Watcher) -> None:
        self._leave(watcher)
        del self._watchers[watcher]

    def catch_up(self, watcher: Watcher) -> bool:
        """Send a watcher its next part of the history. Once none is left, it joins its group."""
        changes = self.history.after(watcher.rv, _CATCH_UP_CHANGES)
        alone = Group.of_one(watcher, self.traffic)
        reached = watcher.rv
        for change in changes:
            alone.offer(change)
            reached = change.rv
            if alone.pending.bytes > _CATCH_UP_BYTES:
                break
        filled = alone.flush()
        watcher.rv = reached
        if filled or self.history.count_after(reached):
            return False
        self._join(watcher)
        return True

    def settle(self, watcher: Watcher) -> None:
        """Send what is held for a watcher and take it out of its group, so its `rv` is exact."""
        if group := self._watchers[watcher]:
            self._flush(group)
            self._leave(watcher)

    def end_watchers(self, error: ApiError | None, *, spare_those_ahead: bool = False) -> int:
        """End watchers, with an error to pass on or none, and return how many."""
        running = (each for each in self._watchers if not each.ended)
        ending = [each for each in running if not (spare_those_ahead and each.rv > self.rv)]
        for watcher in ending:
            self._put_out(watcher)
            watcher.ended, watcher.error = True, error
        return len(ending)

    def lags(self) -> list[int]:
        """For each watcher, how many changes it has yet to read from the history."""
        behind = self.history.count_after
        return [0 if group else behind(watcher.rv) for watcher, group in self._watchers.items()]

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
        for watcher in group.flush():
            self._leave(watcher)
            watcher.wake()

    def _put_out(self, watcher: Watcher) -> None:
        self.settle(watcher)
        watcher.wake()

    def _join(self, watcher: Watcher) -> None:
        key = watcher.filter, watcher.writer
        if not (group := self._groups.get(key)):
            group = self._groups[key] = Group(*key, self.traffic)
            self._index.add(group)
        group.members[watcher] = None
        self._watchers[watcher] = group

    def _leave(self, watcher: Watcher) -> None:
        if not (group := self._watchers[watcher]):
            return
        if not group.pending:
            watcher.rv = max(watcher.rv, self.rv)
        self._watchers[watcher] = None
        del group.members[watcher]
        if not group.members:
            del self._groups[watcher.filter, watcher.writer]
            self._index.remove(group)
            if timer := self._timers.pop(group, None):
                timer.cancel()
