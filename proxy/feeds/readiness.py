"""Whether a feed can answer yet, and how requests wait until it can."""

import time
from collections.abc import Callable

from proxy.feeds.states import State, Step, after
from proxy.reasons import Reason
from proxy.waiting import Pulse

_READY_SECONDS = 10
"""A request goes to the API server once its feed has made no progress for this long."""


class NoFeed(Exception):
    """The cache cannot answer, so the API server should."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason


class Readiness:
    """The part of a `Feed` that requests wait on. The feed moves it from state to state."""

    def __init__(self) -> None:
        self.state = State.LOADING
        self._reason = Reason.FEED_FAILING
        """Why requests go to the API server, while the feed is failing or closed."""
        self._page_read_at = 0.0
        self._progress = Pulse()
        self._waiting = 0
        """How many requests wait for progress. With none, an event need not announce any."""

    @property
    def ready(self) -> bool:
        return self.state is State.CURRENT

    @property
    def closed(self) -> Reason | None:
        """Why the feed has stopped for good, once it has."""
        return self._reason if self.state is State.CLOSED else None

    @property
    def has_read_objects(self) -> bool:
        return self._page_read_at > 0

    async def wait_until_ready(self, *, resuming: bool = False) -> None:
        """Wait until the feed is current, or raise NoFeed.

        A watch that is `resuming` from an RV needs only the events after it, and so need not wait
        for the feed to catch up.
        """

        def suffices() -> bool:
            return self.state.is_watching if resuming else self.ready

        since = time.monotonic()
        while not await self._within(
            max(since, self._page_read_at) + _READY_SECONDS - time.monotonic(),
            lambda: suffices() or self.state.is_failing,
        ):
            if time.monotonic() > self._page_read_at + _READY_SECONDS:
                raise NoFeed(Reason.FEED_FAILING)
        if not suffices():
            raise NoFeed(self._reason)

    def _take(self, step: Step) -> None:
        self.state = after(self.state, step)
        self._progress.beat()

    async def _within(self, seconds: float, condition: Callable[[], bool]) -> bool:
        self._waiting += 1
        try:
            await self._progress.until(lambda: self.closed or condition(), seconds)
        finally:
            self._waiting -= 1
        if self.closed:
            raise NoFeed(self.closed)
        return condition()
