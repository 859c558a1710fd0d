"""One replay: a short upstream watch that fetches changes from before the feed's own history.

Clients that resume from an old RV read those changes, and then go on with the feed. There are two
kinds of replay:

- A narrow replay has the API server apply one client's selectors, which is cheapest for one client.
- A whole replay serves any filter. A filter needs an object's state before each update, which a
  watch does not send, so a whole replay looks that state up for each object's first update.
"""

import asyncio
import time

from proxy import logs
from proxy.cache.cache import Cache
from proxy.cache.history import History
from proxy.cache.store import Store
from proxy.feeds.listing import Listing, Load
from proxy.feeds.memory import Memory, NoRoom
from proxy.feeds.source import Events, Source, oldest_resumable
from proxy.feeds.states import Failures, State, Step
from proxy.kube.record import Change, EventType, Record
from proxy.kube.status import ApiError
from proxy.upstream.reading import BOOKMARK_SECONDS, PAGE_SIZE, exactly
from proxy.waiting import Pulse, shared_task
from proxy.wire.codec import WireError

_HISTORY_BYTES = 32 * 2**20
_LOOKUPS = 8
"""Up to this many earlier states are fetched by name. For more, the type is listed once."""
_LATER_WATCH_SECONDS = 10
_PAUSE_SECONDS = 0.1

Scope = tuple[str, tuple[tuple[str, str], ...]] | None
"""A narrow replay's namespace and selectors, or None for a whole one."""


class Replay:
    """Fetches only while a subscription is waiting, and stops where the feed's history starts."""

    def __init__(
        self, source: Source, cache: Cache, memory: Memory, scope: Scope, start: int
    ) -> None:
        self.scope = scope
        self.history = History(max_bytes=_HISTORY_BYTES, max_age=float("inf"))
        self.history.restart(start)
        self.rv = start
        """The history is complete up to here."""
        self.readers = 0
        self.linger: asyncio.TimerHandle | None = None
        self.stopped = False
        self.serves_from = 0
        """Once it has failed: the oldest RV that another replay might still serve."""
        self.too_narrow = False
        """This narrow replay has stopped, and only a whole replay can get further."""
        self._too_old = False
        self._heard_at = 0.0
        self._source = source
        self._cache = cache
        self._memory = memory
        self._latest = Store()
        self._to_look_up: set[str] = set()
        self._listed = False
        self._task: asyncio.Task[None] | None = None
        self._progress = Pulse()

    async def fetch_more(self) -> None:
        if not self._task or self._task.done():
            self._task = shared_task(self._run())
        await self._progress.next(1)  # Meanwhile the subscription may have ended.

    def pause(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = None

    def stop(self) -> None:
        self.stopped = True
        self.pause()
        if self.linger:
            self.linger.cancel()
        self._progress.beat()

    def explain(self, rv: int) -> str:
        if self._too_old:
            return f"too old resource version: {rv} ({self.serves_from})"
        return f"shardwatch cannot replay the changes after resource version {rv}"

    async def _run(self) -> None:
        failures, seconds = Failures(), BOOKMARK_SECONDS
        while self.rv < self._cache.history.floor and not self.stopped:
            try:
                await self._watch(seconds)
                failures.watch_worked()
                if self.rv < self._cache.history.floor and time.monotonic() > self._heard_at + 1:
                    # No bookmark came, because the selectors hid the last event or etcd is old.
                    # A whole replay gets the hidden event, or else waits for the type's next one.
                    self.too_narrow = self.stopped = self.scope is not None
                    seconds = _LATER_WATCH_SECONDS
                    self._progress.beat()
                await asyncio.sleep(_PAUSE_SECONDS)
            except ApiError as error:
                response = failures.respond(
                    error, State.CONNECTING, has_objects=True, now=time.monotonic()
                )
                if response.step in (Step.HISTORY_LOST, Step.CLOSED):
                    self._fail(error)
                await asyncio.sleep(response.delay)
            except (WireError, NoRoom, ValueError) as problem:
                self._fail(problem)

    def _fail(self, problem: Exception) -> None:
        """Stop for good. The waiting subscriptions get 410, and their clients list again."""
        self.stopped, self.serves_from = True, self._cache.history.floor
        if oldest := oldest_resumable(problem):
            self._too_old, self.serves_from = True, max(oldest, self.rv + 1)
        else:
            logs.info("cannot replay", resource=self._source.resource.name, error=problem)
        self._progress.beat()

    async def _watch(self, seconds: int) -> None:
        namespace, selectors = self.scope or ("", ())
        watch = self._source.watch(namespace, dict(selectors), after=self.rv, seconds=seconds)
        async with watch as batches:
            async for events in batches:
                await self._take(events)
                self._heard_at = time.monotonic()
                self.history.trim(now=0)
                self._progress.beat()
                if self.rv >= self._cache.history.floor:
                    return
                await asyncio.sleep(0)

    async def _take(self, events: Events) -> None:
        updated = {record.key for kind, record in events if kind is EventType.MODIFIED}
        for event_type, record in events:
            rv, old = int(record.version), None
            if event_type is EventType.DELETED:
                self._latest.remove(record.key)
                self.history.append(Change(rv, record, None), now=0)
            elif event_type is not EventType.BOOKMARK:
                if event_type is EventType.MODIFIED:
                    old = record if self.scope else await self._state_before(record, updated)
                if not self.scope:
                    self._latest.put(record)
                self.history.append(Change(rv, old, record), now=0)
            self.rv = max(self.rv, rv)

    async def _state_before(self, record: Record, updated: set[str]) -> Record | None:
        if (known := self._latest.get(record.key)) or self._listed:
            return known
        current = self._cache.store
        self._to_look_up |= updated
        if len(self._to_look_up) <= max(_LOOKUPS, len(current) // PAGE_SIZE):
            return await self._source.state_before(record)
        listing = Listing(self._source, self._memory, "", exactly(int(record.version) - 1))
        self._latest = await Load(listing, similar=current).finish()
        self._listed = True
        return self._latest.get(record.key)
