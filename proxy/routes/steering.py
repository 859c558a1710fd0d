"""How a read is followed, and a watch is steered, by whoever moves ranges among members."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Protocol

from proxy.filters.filter import Filter
from proxy.kube.status import ApiError

_NEXT_WRITE_SECONDS = 0.05


class CannotSteer(Exception):
    """The watch has ended, or cannot do this. Its client must then list again."""


class Steerable(Protocol):
    """An open watch, on the cache route or the relay route. The caller limits each wait."""

    quiet: bool
    """While this is set, no routine bookmark is sent: its RV is kept for an acknowledgement."""

    @property
    def rv(self) -> int:
        """Every event up to here has been sent, or is about to be."""

    @property
    def sent_rv(self) -> int:
        """The highest RV from which the client could resume."""

    async def catch_up(self) -> None:
        """Advance `rv` past every write that finished before this call."""

    async def change_filter(self, wanted: Filter) -> tuple[int, int]:
        """Send DELETED for what `wanted` hides and ADDED for what it reveals, then follow it.

        Return the number of these events, and `sent_rv` as it was after the last of them.
        """

    async def send_again(self, part: Filter) -> None:
        """Send the objects that `part` matches as MODIFIED."""

    async def end_on_bookmark(self, rv: int) -> None:
        """End cleanly, once the watch's position has reached `rv`."""

    def expire(self, error: ApiError) -> None:
        """End with an ERROR event."""


class Supervisor(Protocol):
    @property
    def steers(self) -> bool:
        """Whether the read's filter may change, so that the proxy must write all of it."""

    def may_send(self) -> bool:
        """Asked before each write to the client. If not, its connection is cut."""

    def listed(self, rv: int) -> None:
        """A LIST is about to be answered as of this RV."""

    def opened(self, watch: Steerable) -> None: ...


async def advance_to(rv: int, watch: Steerable, catch_up: Callable[[], Awaitable[None]]) -> None:
    """Bring a watch to an RV that the cluster has reached, or will reach with its next write."""
    while watch.rv < rv:
        await catch_up()
        if watch.rv < rv - 1:  # Its type is in another etcd, which counts for itself.
            raise CannotSteer
        if watch.rv < rv:
            await asyncio.sleep(_NEXT_WRITE_SECONDS)
