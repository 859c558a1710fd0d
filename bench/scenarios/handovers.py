"""How long work pauses when real kube-controller-managers come, go and die."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from bench.fleet import LEASE_SECONDS, Fleet, fleet_of
from bench.probes import probing
from bench.rig import Rig
from bench.table import Round, Row, Scenario


async def _kill_a_proxy(fleet: Fleet) -> None:
    fleet.replicas[0].process.kill()
    await asyncio.sleep(LEASE_SECONDS)  # A member may yet lose its Lease.


async def _handovers(rig: Rig) -> Round:
    figures: Round = {}
    async with fleet_of(rig, proxies=2) as fleet, probing(rig) as probes:
        await fleet.scale(3)
        await probes.answered()
        steps: dict[str, Callable[[], Awaitable[None]]] = {
            "up": partial(fleet.scale, 4),
            "down": partial(fleet.scale, 3),
            "rollout": fleet.roll_out,
            "lost": fleet.lose_a_node,
            "proxy": partial(_kill_a_proxy, fleet),
        }
        for name, step in steps.items():
            since, starts = time.perf_counter(), fleet.starts
            await step()
            await probes.answered()
            figures |= {name: probes.pause(since), f"{name}, starts": fleet.starts - starts}
    return figures


HANDOVERS = Scenario(
    "handovers",
    _handovers,
    [
        Row("From three members to four: the longest pause", "s", "up", at_most=6),
        Row("The same: processes that start", "", "up, starts", at_most=6),
        Row("From four members to three: the longest pause", "s", "down", at_most=6),
        Row("The same: processes that start", "", "down, starts", at_most=5),
        Row("A rollout of three members: the longest pause", "s", "rollout", at_most=4),
        Row("A member's node is lost: the longest pause", "s", "lost", at_most=LEASE_SECONDS + 6),
        Row("One of two proxies is killed: the longest pause", "s", "proxy", at_most=2),
        Row("The same: processes that start", "", "proxy, starts", at_most=0),
    ],
    rounds=1,
    in_short_run=False,
)
