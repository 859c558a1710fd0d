"""Whether the replica that is never killed gives back what its clients made it take.

It is measured at rest, with one watcher on each feed and no other client, so that each reading is
of the same state however busy the machine is.
"""

from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from statistics import mean

import psutil

from proxy.kube.media import JSON
from tests.support.client import PREFERS_PROTOBUF
from tests.support.waiting import eventually

SPARE = 24
"""Tasks or sockets for following the views and their members. A leak for each watch is more."""
SPARE_MEGABYTES = 16
"""From the first half of the rounds to the second, on average."""
_SPARE_MEGABYTES_IF_SHORT = 48
"""A short run may meet its first large objects in its second half."""

_FEEDS = [("pods", JSON), ("pods", PREFERS_PROTOBUF), ("widgets", JSON), ("podtemplates", JSON)]


@dataclass(frozen=True)
class Reading:
    megabytes: float
    tasks: int
    sockets: int

    def __str__(self):
        return f"{self.megabytes:.0f} MB, {self.tasks} tasks, {self.sockets} sockets and files"


class Growth:
    def __init__(self, rig):
        self.readings = []
        self._rig, self._replica = rig, rig.replicas["steady"]

    async def measure(self):
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(self._rig.client(self._replica, "informer"))
            for resource, accept in _FEEDS:
                path = self._rig.truths[resource].collection.everywhere
                await (await client.inform(path, accept=accept)).synced()
            with suppress(AssertionError):  # If it never comes to rest, `judge` says so.
                await eventually(self._has_come_to_rest)
            self.readings.append(await self._read())
        return self.readings[-1]

    def judge(self):
        first, last = self.readings[0], self.readings[-1]
        for name in _grown(first, last):
            self._rig.tally.fail(f"{name} that keep growing", f"from {first} to {last}")
        # One reading is up to 20 MB off, by what the histories and the allocator happen to hold.
        after_rounds = [each.megabytes for each in self.readings[1:]]
        half = len(after_rounds) // 2
        earlier, later = mean(after_rounds[:half]), mean(after_rounds[half:])
        if later > earlier + (SPARE_MEGABYTES if half > 2 else _SPARE_MEGABYTES_IF_SHORT):
            details = f"from {earlier:.0f} MB in the first half to {later:.0f} MB in the second"
            self._rig.tally.fail("memory that keeps growing", details)

    async def _has_come_to_rest(self):
        reading = await self._read()
        return not self.readings or not _grown(self.readings[0], reading)

    async def _read(self):
        for way in self._rig.ways:
            way.close_idle_connections()
        tasks = await self._rig.direct.replica_metric(self._replica, "tasks")
        process = psutil.Process(self._replica.process.pid)
        return Reading(process.memory_info().rss / 1e6, int(tasks), process.num_fds())


def _grown(first, last):
    counts = ("tasks", "sockets")
    return [name for name in counts if getattr(last, name) > getattr(first, name) + SPARE]
