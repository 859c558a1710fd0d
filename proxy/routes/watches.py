"""Every open watch, on any route: limited in number and in time, and ended gently on shutdown."""

import asyncio
import random
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager

from proxy import metrics
from proxy.config.model import Config
from proxy.kube.status import ApiError, too_many_requests
from proxy.routes.access import Access
from proxy.routes.call import Call, Route
from proxy.routes.read import Read

_DEFAULT_SECONDS = (1800, 3600)
_LONGEST_SECONDS = 365 * 86400
_WIDEST_DRAIN_GAP = 0.1

Observer = Callable[[Call, Access, Read | None], AbstractContextManager[None]]
"""Is entered for as long as a watch is open."""


def shutting_down() -> ApiError:
    return too_many_requests("this replica of shardwatch is shutting down")


class OpenWatch:
    def __init__(self, call: Call) -> None:
        self.call = call
        self._deadline: asyncio.Timeout | None = None
        self._ended = self._stopped = False

    @asynccontextmanager
    async def lifetime(self, seconds: int | None) -> AsyncIterator[None]:
        """Leave the block quietly after `timeoutSeconds`, or when ended. None sets no limit."""
        delay = None if seconds is None else seconds or random.uniform(*_DEFAULT_SECONDS)
        deadline = asyncio.timeout(0 if self._ended else delay and min(delay, _LONGEST_SECONDS))
        try:
            async with deadline as self._deadline:
                yield
        except TimeoutError:
            if not deadline.expired():
                raise
        finally:
            self._deadline = None
            if self._stopped and self.call.response:
                self.call.response.force_close()  # Or the client would resume on this replica.

    def stop(self) -> None:
        """End the watch, and its connection too."""
        self._stopped = True
        self.end()

    def end(self) -> None:
        self._ended = True
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(0)


class Watches:
    def __init__(self, config: Config, observer: Observer) -> None:
        self.draining = False
        self.counts: Counter[tuple[str, str]] = Counter()
        """By resource and route."""
        self._config = config
        self._observer = observer
        self._open: dict[OpenWatch, str] = {}
        """Each with its user."""
        self._per_tenant: Counter[str] = Counter()

    @contextmanager
    def admit(
        self, call: Call, access: Access, read: Read | None, route: Route
    ) -> Iterator[OpenWatch]:
        tenant = access.tenant
        if self.draining:
            raise shutting_down()
        if len(self._open) >= (limit := self._config.limits.watchers):
            raise too_many_requests(f"limits.watchers allows {limit} watches at a time")
        if tenant and self._per_tenant[tenant] >= (limit := self._config.limits.watchers_per_user):
            raise too_many_requests(
                f"limits.watchersPerUser allows {limit} watches for one user, or for all the "
                "ServiceAccounts of one namespace"
            )
        watch = OpenWatch(call)
        labels = (read.resource.name if read else "unknown", str(route))
        self._open[watch] = access.user_name
        self._per_tenant[tenant] += 1
        self.counts[labels] += 1
        try:
            with self._observer(call, access, read):
                yield watch
        finally:
            del self._open[watch]
            self.counts[labels] -= 1
            self._per_tenant[tenant] -= 1
            if not self._per_tenant[tenant]:
                del self._per_tenant[tenant]

    def calls(self) -> list[Call]:
        return [watch.call for watch in self._open]

    def end_unviewed(self, is_affected: Callable[[str], bool]) -> None:
        """A user whom a view now lists must not go on watching without it."""
        for watch, user in self._open.items():
            if not watch.call.viewpoint and is_affected(user):
                watch.stop()

    async def drain(self, grace: float) -> None:
        """End the watches one by one, as each costs another replica a TLS handshake."""
        self.draining = True
        watches = list(self._open)
        loop = asyncio.get_running_loop()
        started = loop.time()
        for position, watch in enumerate(watches):
            gap = min(grace / len(watches), _WIDEST_DRAIN_GAP)
            await asyncio.sleep(started + position * gap - loop.time())
            if watch in self._open:
                watch.stop()
                metrics.DROPS.labels("shutdown").inc()
