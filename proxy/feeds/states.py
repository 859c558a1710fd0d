"""A feed's states, and what each failure of its requests does to it. No I/O.

A feed lists its type, opens a watch from the list's resourceVersion, and reads on until it has
reached a revision that the cluster had a moment ago. Only then is it current, and only a current
feed answers for what exists: a cache that is merely consistent may still hold deleted objects.

A broken watch sends the feed back to connecting, with its cache and its watchers. Only a loss of
history sends it back to loading. While it keeps failing, new requests go to the API server.
"""

import random
from dataclasses import dataclass
from enum import Enum, auto

from proxy.kube.status import ApiError
from proxy.reasons import Reason


class State(Enum):
    LOADING = auto()
    CANNOT_LOAD = auto()
    CONNECTING = auto()
    CANNOT_WATCH = auto()
    CATCHING_UP = auto()
    CURRENT = auto()
    CLOSED = auto()

    @property
    def is_loaded(self) -> bool:
        return self not in (State.LOADING, State.CANNOT_LOAD, State.CLOSED)

    @property
    def is_watching(self) -> bool:
        return self in (State.CATCHING_UP, State.CURRENT)

    @property
    def is_failing(self) -> bool:
        return self in (State.CANNOT_LOAD, State.CANNOT_WATCH)


class Step(Enum):
    PAGE_READ = auto()
    LOADED = auto()
    WATCH_OPENED = auto()
    CAUGHT_UP = auto()
    FAILED = auto()
    KEEPS_FAILING = auto()
    HISTORY_LOST = auto()
    CLOSED = auto()


_TRANSITIONS: dict[State, dict[Step, State]] = {
    State.LOADING: {
        Step.LOADED: State.CONNECTING,
        Step.KEEPS_FAILING: State.CANNOT_LOAD,
    },
    State.CANNOT_LOAD: {
        Step.PAGE_READ: State.LOADING,
    },
    State.CONNECTING: {
        Step.WATCH_OPENED: State.CATCHING_UP,
        Step.KEEPS_FAILING: State.CANNOT_WATCH,
        Step.HISTORY_LOST: State.LOADING,
    },
    State.CANNOT_WATCH: {
        Step.WATCH_OPENED: State.CATCHING_UP,
        Step.HISTORY_LOST: State.LOADING,
    },
    State.CATCHING_UP: {
        Step.CAUGHT_UP: State.CURRENT,
        Step.FAILED: State.CONNECTING,
        Step.KEEPS_FAILING: State.CANNOT_WATCH,
        Step.HISTORY_LOST: State.LOADING,
    },
    State.CURRENT: {
        Step.FAILED: State.CONNECTING,
        Step.KEEPS_FAILING: State.CANNOT_WATCH,
        Step.HISTORY_LOST: State.LOADING,
    },
    State.CLOSED: {},
}


def after(state: State, step: Step) -> State:
    """Any state can close. Any other step that the table does not list changes nothing."""
    return State.CLOSED if step is Step.CLOSED else _TRANSITIONS[state].get(step, state)


REFUSAL_PATIENCE = 15
"""For how many seconds a feed keeps its watchers while the API server refuses it."""
THROTTLES_WAITED_OUT = 3
"""How many 429s in a row to hide from clients. An API server's cold watch cache gives a few."""

_PERMANENT = {404: Reason.GONE, 405: Reason.GONE} | dict.fromkeys(
    (400, 406, 415, 422), Reason.UNREADABLE
)
AWAY = (502, 503, 504)
"""These mean an outage. A broken connection, or a watch that ends early, counts as 503."""
_AWAY_OR_BUSY = (429, *AWAY)
"""However long these last, watches stay open: they would fare no better at the API server."""
_FIRST_BACKOFF = 0.1
_LONGEST_BACKOFF_TO_WATCH, _LONGEST_BACKOFF_TO_LOAD = 1, 4
_LONGEST_RETRY_AFTER = 30


@dataclass(frozen=True, slots=True)
class Response:
    """What a feed does about a failure."""

    step: Step
    reason: Reason
    """Why requests go to the API server, if the step sends them there."""
    delay: float = 0


class Failures:
    """The failures of one feed since it last made progress."""

    def __init__(self) -> None:
        self.count = 0
        self._refused_since: float | None = None
        self._expiries = 0

    def page_read(self) -> None:
        """Reset the backoff, except for the 410s: a feed that keeps reloading must slow down."""
        self.count, self._refused_since = self._expiries, None

    def watch_worked(self) -> None:
        self._expiries = 0
        self.page_read()

    def respond(self, error: ApiError, state: State, *, has_objects: bool, now: float) -> Response:
        """Count a failure. `has_objects` says whether closing would throw any work away."""
        code = error.code
        self.count += 1
        self._expiries += code == 410
        reason = Reason.FORBIDDEN if code == 403 else Reason.FEED_FAILING
        if code in _PERMANENT:
            return Response(Step.CLOSED, _PERMANENT[code])
        if code == 403 and not has_objects:
            return Response(Step.CLOSED, reason)
        if code == 410 and state.is_loaded:
            return Response(Step.HISTORY_LOST, reason, self._backoff(_LONGEST_BACKOFF_TO_LOAD))
        if code in _AWAY_OR_BUSY:
            self._refused_since = None
        elif self._refused_since is None:
            self._refused_since = now
        elif now - self._refused_since > REFUSAL_PATIENCE:
            return Response(Step.CLOSED, reason)
        longest = _LONGEST_BACKOFF_TO_WATCH if state.is_loaded else _LONGEST_BACKOFF_TO_LOAD
        delay, tolerated = self._backoff(longest), 1
        if code == 429:
            delay, tolerated = max(delay, throttle_delay(error)), THROTTLES_WAITED_OUT
        return Response(
            Step.KEEPS_FAILING if self.count > tolerated else Step.FAILED, reason, delay
        )

    def _backoff(self, longest: float) -> float:
        if self.count == 1:
            return 0
        doubled = _FIRST_BACKOFF * (1 << min(self.count - 2, 10))
        return min(doubled, longest) * random.uniform(0.5, 1)


def throttle_delay(error: ApiError) -> float:
    """How long to wait after a 429."""
    return min(error.retry_after or _FIRST_BACKOFF, _LONGEST_RETRY_AFTER)
