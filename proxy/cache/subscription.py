"""One client's watch of a cache, from its first event to its last, with no transport.

A subscription is a filter, a position and a sink. It has no queue: while it is live, its group
writes to its sink, and otherwise it reads the history for itself. So a client that stops reading
costs nothing more, and delays no one.

Nothing here waits. Whoever owns the sink looks at `state`, and does what it calls for:

    INITIAL_EVENTS, LAGGING   call `advance` whenever the sink has room
    REPLAYING                 fetch the changes up to the history's start, and call `replay`
    LIVE                      nothing, until `wake` is called
    ENDED                     call `say_goodbye`, and close the sink
"""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto

from proxy.cache.cache import Cache
from proxy.cache.group import RUN_BYTES, Group, Traffic
from proxy.cache.history import History
from proxy.cache.subscriber import Sink
from proxy.filters.filter import Filter
from proxy.kube.record import Event, EventType, Record
from proxy.kube.status import ApiError, cut_short
from proxy.wire.codec import PIECE_ITEMS, Writer, list_pieces

_CHANGES_A_TURN = 512
"""How much history is read before the event loop gets a turn."""
_DOCUMENTS_A_TURN = 16
"""The same, for a filter that decodes whole objects."""


class State(Enum):
    INITIAL_EVENTS = auto()
    """It is sent the objects of a snapshot. They are not in RV order, so it cannot be resumed."""
    REPLAYING = auto()
    """Its position is before the start of the history."""
    LAGGING = auto()
    """It reads the history, at its client's pace."""
    LIVE = auto()
    """It is in a group, and is sent each event as it arrives."""
    ENDED = auto()


TRANSITIONS = {
    State.INITIAL_EVENTS: {State.LAGGING, State.ENDED},
    State.REPLAYING: {State.LAGGING, State.ENDED},
    State.LAGGING: {State.INITIAL_EVENTS, State.REPLAYING, State.LIVE, State.ENDED},
    State.LIVE: {State.LAGGING},  # Leaving its group comes first, as that makes `rv` exact.
    State.ENDED: set(),
}


class Subscription:
    def __init__(
        self,
        cache: Cache,
        wanted: Filter,
        writer: Writer,
        sink: Sink,
        *,
        rv: int,
        wake: Callable[[], None],
    ) -> None:
        """`wake` is called whenever the state changes."""
        self.filter = wanted
        self.writer = writer
        self.sink = sink
        self.rv = rv
        """Every event up to this RV has been sent. It is not updated while the state is LIVE."""
        self.state = State.LAGGING
        self.error: ApiError | None = None
        self._cache = cache
        self._wake = wake
        self._snapshot: Iterator[list[Event]] = iter(())
        self._ends_with_bookmark = False
        self._first_snapshot_rv = 0
        cache.add(self)

    @property
    def ended(self) -> bool:
        return self.state is State.ENDED

    @property
    def before_history(self) -> bool:
        return self.state is not State.LIVE and self.rv < self._cache.history.floor

    def start_with(self, candidates: list[Record], *, end_bookmark: bool) -> None:
        """Begin with an ADDED for each match in a snapshot, which is as of this `rv`."""
        self._ends_with_bookmark, self._first_snapshot_rv = end_bookmark, self.rv
        self._snapshot = _as_added(candidates, self.filter, self._cache.traffic)
        self._become(State.INITIAL_EVENTS)

    def advance(self) -> None:
        """Send the next piece of the snapshot or of the history."""
        if self.state is State.INITIAL_EVENTS:
            self._advance_in_snapshot()
        elif self.state is State.LAGGING:
            self._advance_in_history()

    def replay(self, older: History, *, up_to: int) -> None:
        """Send the next piece of an older history, which is complete up to an RV."""
        if self.state is State.REPLAYING:
            self._read(older)
            if not older.count_after(self.rv):
                self.rv = max(self.rv, up_to)
            self.leave_replay_if_done()

    def leave_replay_if_done(self) -> None:
        if self.state is State.REPLAYING and not self.before_history:
            self._become(State.LAGGING)

    def fall_behind(self) -> None:
        """Called by the cache once it has taken this subscription out of its group."""
        self._become(State.LAGGING)

    def flush(self) -> None:
        """Send the events that its group is holding back, even if the socket is full."""
        if self.state is State.LIVE:
            self._cache.settle(self)

    def send_bookmark(self) -> None:
        if self.state is not State.INITIAL_EVENTS and not self.ended:
            self._cache.settle(self, even_if_full=False)
            self._bookmark()

    def end(self, error: ApiError | None = None) -> None:
        """End the watch. Without an error, the client resumes from its last event."""
        if not self.ended:
            self._cache.settle(self)
            unfinished = self.state is State.INITIAL_EVENTS
            self.error = error or (cut_short() if unfinished else None)
            self._snapshot = iter(())
            self._become(State.ENDED)

    def end_unless_reading(self) -> None:
        """End now, unless the snapshot or the history still has events for this client."""
        if self.state not in (State.INITIAL_EVENTS, State.LAGGING):
            self.end()

    def say_goodbye(self, *, bookmark: bool) -> None:
        if self.error:
            self._write([self.writer.error(self.error)])
        elif bookmark:
            self._bookmark()

    def close(self) -> None:
        """Leave the cache, sending nothing more."""
        self._cache.remove(self)
        self.state = State.ENDED
        self._wake()

    def _become(self, state: State) -> None:
        if state not in TRANSITIONS[self.state]:
            raise RuntimeError(f"a subscription cannot go from {self.state} to {state}")
        self.state = state
        self._wake()

    def _advance_in_snapshot(self) -> None:
        if events := next(self._snapshot, None):
            self._write([*map(self.writer.event, events)], len(events))
            self._cache.traffic.events_out += len(events)
        elif events is None:
            if self._ends_with_bookmark:
                self._write([self.writer.bookmark(self.rv, ends_initial_events=True)])
            self._become(State.LAGGING)

    def _advance_in_history(self) -> None:
        history = self._cache.history
        if self.before_history:
            self._become(State.REPLAYING)
        elif self._read(history) and not history.count_after(self.rv):
            self._cache.join(self)
            self._become(State.LIVE)
        if self._cache.retired:
            self.end_unless_reading()

    def _read(self, history: History) -> bool:
        """Send the next piece of a history, and return whether the sink has room for more."""
        alone = Group.of_one(self, self._cache.traffic)
        reached = self.rv
        count = _DOCUMENTS_A_TURN if self.filter.reads_documents else _CHANGES_A_TURN
        for change in history.after(self.rv, count):
            if not alone.offer(change) and (hidden := change.new or change.old):
                self._cache.traffic.bytes_filtered += hidden.size
            reached = change.rv
            if alone.pending.bytes > RUN_BYTES:
                break
        filled = [alone.send(run) for run in alone.take_runs()]
        self.rv = reached
        return not any(filled)

    def _bookmark(self) -> None:
        # No bookmark may name an RV that a client chose and the cache has not reached, except:
        # (a) the RV of its snapshot, which the API server gave;
        # (b) when the cache retires, as client-go lists again if a watch ends in its first second
        #     without any event.
        if self.rv <= max(self._cache.rv, self._first_snapshot_rv) or self._cache.retired:
            self._write([self.writer.bookmark(self.rv)])

    def _write(self, encoded: Sequence[bytes], events: int = 0) -> None:
        self._cache.traffic.bytes_out += sum(map(len, encoded))
        self.sink.send(self.sink.framing(encoded), events)


def _as_added(
    candidates: Sequence[Record], wanted: Filter, traffic: Traffic
) -> Iterator[list[Event]]:
    """Yield pieces that are quick to make. Some may be empty.

    Matches are gathered until they fill a piece, since gzip gains little from a few objects.
    """
    gathered: list[Record] = []
    step = wanted.records_a_turn
    for start in range(0, len(candidates), step):
        examined = candidates[start : start + step]
        matches = wanted.select(examined)
        traffic.count_filtered(examined, matches)
        gathered += matches
        if len(gathered) < PIECE_ITEMS and start + step < len(candidates):
            yield []
            continue
        for piece in list_pieces(gathered):
            yield [Event(EventType.ADDED, record, int(record.version)) for record in piece]
        gathered.clear()
