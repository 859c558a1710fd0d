"""How long work pauses when real kube-controller-managers join, leave and die."""

import time
from collections.abc import Awaitable, Callable

from bench.fleet import Fleet, controller_manager, fleet_of
from bench.probes import TENANTS, Probes, probing
from bench.rig import Rig, running
from bench.ring import Owners, balance, moved
from bench.table import Round, Row, Scenario
from hashring import hash_name, shard_index

_MARGIN_SECONDS = 3


async def _at_work(fleet: Fleet, probes: Probes) -> Owners:
    owners = await fleet.divided()
    await probes.answered()
    return owners


async def _takeover(
    fleet: Fleet, probes: Probes, owners: Owners, name: str, end: Callable[[str], Awaitable[None]]
) -> tuple[Owners, float]:
    """End a member, and return the new owners and the pause in its namespaces."""
    since = time.perf_counter()
    await end(name)
    after = await _at_work(fleet, probes)
    return after, probes.pause(since, [each for each in owners if owners[each] == name])


async def _start_up_seconds(rig: Rig, fleet: Fleet) -> float:
    """From the start of a process to its first work, as a fixed shard of a member's size."""
    url = f"{fleet.replicas[0].url}/views/by-namespace/shards/0-of-4"
    own = [each for each in TENANTS if shard_index(hash_name(each), 4) == 0]
    async with probing(rig) as probes:
        started = time.perf_counter()
        with running(controller_manager(rig, url, rig.cluster.tokens["admin"])):
            await probes.answered(own)
        return probes.first_answer() - started


async def _restart(rig: Rig) -> Round:
    async with fleet_of(rig, proxies=2) as fleet:
        # The first time fills the proxy's cache, which a member that restarts finds full.
        _, start_up = [await _start_up_seconds(rig, fleet) for _ in range(2)]
        async with probing(rig) as probes:
            await fleet.join(*"abc")
            before, since = await _at_work(fleet, probes), time.perf_counter()
            fleet.exits.clear()
            await fleet.join("d")
            owners = await _at_work(fleet, probes)
            moving = moved(before, owners)
            figures = balance(rig, before, owners) | {
                "kept": probes.pause(since, owners.keys() - moving),
                "given": probes.pause(since, moving),
                "start-up + 3": start_up + _MARGIN_SECONDS,
                "restarts to scale": max(fleet.exits.values(), default=0),
                "allowed": fleet.lease_seconds + _MARGIN_SECONDS,
            }

            fleet.exits.clear()
            pauses = []
            for old, new in zip("abcd", "efgh", strict=True):
                await fleet.join(new)
                await fleet.standing_by(new)
                owners, pause = await _takeover(fleet, probes, owners, old, fleet.delete_pod)
                pauses.append(pause)
            figures |= {"deleted": max(pauses), "restarts to roll": fleet.exits.total()}

            await fleet.join("standby")
            await fleet.standing_by("standby")
            _, figures["killed"] = await _takeover(fleet, probes, owners, "e", fleet.kill)
            return figures | await _lose_coordinator(fleet, probes)


async def _lose_coordinator(fleet: Fleet, probes: Probes) -> Round:
    fleet.exits.clear()
    since = time.perf_counter()
    await fleet.kill_coordinator()
    await probes.answered()
    while time.perf_counter() < since + fleet.lease_seconds:  # A member may yet lose its Lease.
        await probes.answered()
    return {"no coordinator": probes.pause(since), "exits": fleet.exits.total()}


def _balance_rows(handover: str) -> list[Row]:
    return [
        Row(f"{handover}: Pods moved by that join", "Pods", "moved", "a fair share", at_most=1.3),
        Row(
            f"{handover}: the largest member then", "Pods", "largest", "a fair share", at_most=1.25
        ),
    ]


RESTART = Scenario(
    "restart",
    _restart,
    [
        Row(
            "By restart, a fourth member joins: pause for the ranges that a member keeps",
            *("s", "kept", "start-up + 3"),
            at_most=1,
        ),
        Row("By restart: pause for those that it gives", "s", "given", "start-up + 3", at_most=1),
        Row("By restart: most restarts of one member", "", "restarts to scale", at_most=1),
        *_balance_rows("By restart"),
        Row("By restart: restarts in a rollout of four members", "", "restarts to roll", at_most=0),
        Row("By restart: takeover from one whose Pod has gone", "s", "deleted", at_most=5),
        Row(
            "By restart: a standby's takeover from a killed one",
            "s",
            "killed",
            "allowed",
            at_most=1,
        ),
        Row("The coordinating proxy is killed: pause", "s", "no coordinator", at_most=10),
        Row("The same: members that exit", "", "exits", at_most=0),
    ],
    rounds=1,
    in_short_run=False,
)
