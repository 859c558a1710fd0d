"""Keeping the process under `limits.memoryBytes`.

What counts is resident memory, as that is what the kernel kills a container for. Adding up the
sizes of objects would miss connections, buffers and the allocator's own waste.
"""

import asyncio
import ctypes
import mmap
import time
from collections.abc import Callable
from pathlib import Path

from proxy import logs, metrics

_CONTAINER_SHARE = 0.85
"""The rest is for socket buffers, which the kernel charges to the container, and for bursts."""

# The shares of the limit at which feeds stop loading, shedding starts, and reads are refused.
_STOP_LOADING = 0.8
_SHED = 0.85
_REFUSE = 0.95

_CHECK_SECONDS = 0.1
_SHED_SECONDS = 0.5
_LET_GO_SECONDS = 0.02
"""The wait after shedding. Memory is freed only once the tasks that held it have ended."""

_C_LIBRARY = ctypes.CDLL(None)
_STATM = Path("/proc/self/statm")
_CGROUP_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")
_NO_CGROUP_LIMIT = 2**60
"""Version 1 of cgroups writes "no limit" as a number above this."""

SHED = metrics.counter("memory_shed", "What was given up to stay under the memory limit.", "what")


class NoRoom(Exception):
    """A collection does not fit under the memory limit."""

    def __init__(self, loaded: int) -> None:
        super().__init__(f"no memory for more than {loaded} bytes of objects")
        self.loaded = loaded


def resident_bytes() -> int:
    """Return 0 on a system other than Linux, where the limit then has no effect."""
    try:
        return int(_STATM.read_bytes().split()[1]) * mmap.PAGESIZE
    except FileNotFoundError:
        return 0


def default_limit(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return a share of the container's memory limit, or 0 if it has none."""
    for file in (cgroup / name for name in _CGROUP_LIMITS):
        text = file.read_text().strip() if file.is_file() else ""
        if text.isdecimal() and int(text) < _NO_CGROUP_LIMIT:
            return int(int(text) * _CONTAINER_SHARE)
    return 0


def give_back() -> None:
    """Return freed memory to the system. Left alone, glibc keeps what lies between live blocks."""
    if trim := getattr(_C_LIBRARY, "malloc_trim", None):
        trim(0)


def give_back_pages(scratch: memoryview) -> None:
    """Discard a buffer's contents, so that it takes no memory until it is written again."""
    address = ctypes.addressof(ctypes.c_char.from_buffer(scratch))
    skipped = -address % mmap.PAGESIZE
    length = max(len(scratch) - skipped, 0) // mmap.PAGESIZE * mmap.PAGESIZE
    first_page = ctypes.c_void_p(address + skipped)
    _C_LIBRARY.madvise(first_page, ctypes.c_size_t(length), mmap.MADV_DONTNEED)


class Memory:
    def __init__(
        self, configured: Callable[[], int | None], measure: Callable[[], int] = resident_bytes
    ) -> None:
        self._configured = configured
        self._default = default_limit()
        self._measure = measure
        self._shedders: list[tuple[str, Callable[[], int]]] = []

    @property
    def limit(self) -> int:
        """In bytes, or 0 for none."""
        return self._configured() or self._default

    def shed_with(self, what: str, shed: Callable[[], int]) -> None:
        """Register `shed` to be called near the limit. It returns how many things it gave up."""
        self._shedders.append((what, shed))

    def on_pressure(self, drop_stalled: Callable[[], int | None]) -> None:
        """Register the function that drops clients that have stopped reading. It runs first."""
        self._shedders.insert(0, ("stalled_clients", lambda: drop_stalled() or 0))

    @property
    def near_limit(self) -> bool:
        """Whether new work should be refused."""
        return self._exceeds(_REFUSE)

    def can_load(self, size: int = 0) -> bool:
        return not self._exceeds(_STOP_LOADING, more=size)

    async def make_room_to_load(self, *, loaded: int) -> None:
        """Raise NoRoom unless there is memory for another page, after shedding if need be."""
        if not await self._shed_down_to(_STOP_LOADING):
            raise NoRoom(loaded)

    async def govern(self, last_resort: Callable[[], int]) -> None:
        """Shed near the limit. Past it, with nothing else left to shed, call `last_resort`."""
        warned, shed_again_at = False, 0.0
        while True:
            await asyncio.sleep(_CHECK_SECONDS if self.limit else 1)
            # Memory can grow fast, so going past the limit does not wait for the next round.
            if not self._exceeds(_SHED if time.monotonic() > shed_again_at else 1):
                continue
            if not await self._shed_down_to(_SHED) and not warned:
                logs.warning("near limits.memoryBytes", used=self._measure(), limit=self.limit)
                warned = True
            if self._exceeds(1):
                SHED.labels("feeds_in_use").inc(last_resort())
                await asyncio.sleep(_SHED_SECONDS)  # So that the freed memory shows.
            shed_again_at = time.monotonic() + _SHED_SECONDS

    async def _shed_down_to(self, share: float) -> bool:
        if self._exceeds(share):
            give_back()
        for what, shed in self._shedders:
            if self._exceeds(share) and (count := shed()):
                SHED.labels(what).inc(count)
                await asyncio.sleep(_LET_GO_SECONDS)
                give_back()
        return not self._exceeds(share)

    def _exceeds(self, share: float, more: int = 0) -> bool:
        return bool(self.limit) and self._measure() + more > share * self.limit
