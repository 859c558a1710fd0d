"""The CPU time and memory of other processes, on Linux."""

import asyncio
import re
import time
from pathlib import Path

from proxy.sandbox.process import Process

_IDLE_SHARE_OF_A_CORE = 0.05


class Meter:
    """The CPU seconds, user and system, that processes have used since it was made."""

    def __init__(self, *processes: Process) -> None:
        self._started = {process: cpu_seconds(process) for process in processes}

    def __getitem__(self, process: Process) -> float:
        return cpu_seconds(process) - self._started[process]

    @property
    def total(self) -> float:
        return sum(self[process] for process in self._started)


async def until_idle(*processes: Process) -> None:
    """Wait for a second in which these processes use hardly any CPU."""
    while True:
        meter = Meter(*processes)
        await asyncio.sleep(1)
        if meter.total < _IDLE_SHARE_OF_A_CORE * len(processes):
            return


def cpu_seconds(process: Process) -> float:
    return cpu_of_process(process.pid)


def cpu_of_process(pid: int) -> float:
    # This is the ID of that process's CPU clock. The times in /proc come in steps of 10 ms.
    return time.clock_gettime(~pid << 3 | 2)


def megabytes(process: Process, *, peak: bool = False) -> float:
    """Resident memory: now, or the most that there has been."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    [kibibytes] = re.findall(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status)
    return int(kibibytes) * 1024 / 1e6
