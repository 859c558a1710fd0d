"""What members buy: a smaller share of the memory and CPU each, and a backlog done sooner."""

import asyncio
import time
from contextlib import ExitStack
from functools import partial

import orjson

from bench.clients import until, watching
from bench.fleet import controller_manager, fleet_of
from bench.probes import TENANTS, replica_set_in, replica_sets
from bench.rig import Rig, cpu_seconds, megabytes, running
from bench.ring import PATIENCE_SECONDS
from bench.table import Round, Row, Scenario
from proxy.sandbox.api import in_parallel
from proxy.sandbox.process import Process

_CONTROLLERS = "--controllers=deployment,replicaset,job,endpointslice"
_RATE_LIMIT = ("--kube-api-qps=10", "--kube-api-burst=3")
"""Low, so that it limits four members before two cores do, and a burst gives them little free."""
_PODS_A_TENANT = 3
_MADE = "work=sample"
_SIZES = {1: "one member", 2: "two", 4: "four"}


async def synced(*managers: Process) -> None:
    async with asyncio.timeout(PATIENCE_SECONDS):
        for manager in managers:
            while '"Caches are synced" controller="ReplicaSet"' not in manager.log.read_text():
                await asyncio.sleep(0.05)


async def _footprint(rig: Rig) -> Round:
    """All six start together and follow the same updates, so they meet the same conditions."""
    admin = rig.cluster.tokens["admin"]
    async with fleet_of(rig, _CONTROLLERS) as fleet:
        with ExitStack() as stack:
            await fleet.join(*"abcd")
            idle, unsharded = (
                stack.enter_context(running(controller_manager(rig, url, admin, _CONTROLLERS)))
                for url in (f"{fleet.url}/views/empty", rig.cluster.url)
            )
            await fleet.divided()
            await synced(idle, unsharded, *fleet.members.values())
            await rig.churn(events=1000)
            figures: Round = {}
            for name, read in (("memory", megabytes), ("CPU", cpu_seconds)):
                figures |= {
                    f"idle, {name}": read(idle),
                    f"unsharded, {name}": read(unsharded) - read(idle),
                    f"member, {name}": max(map(read, fleet.members.values())) - read(idle),
                }
    return figures


async def _work_off(rig: Rig, count: int) -> float:
    tenants = TENANTS[:: 12 if rig.short else 2]
    wanted, scale_up = _PODS_A_TENANT * len(tenants), {"spec": {"replicas": _PODS_A_TENANT}}
    made: list[float] = []

    def note(line: bytes) -> None:
        if orjson.loads(line)["type"] == "ADDED":
            made.append(time.perf_counter())

    try:
        async with replica_sets(rig, tenants), fleet_of(rig, *_RATE_LIMIT) as fleet:
            await fleet.join(*"abcd"[:count])
            await fleet.divided()
            await _all_observed(rig)
            request = rig.cluster.port, {"labelSelector": _MADE}
            async with watching(rig.cluster, [request], note) as watchers:
                started = time.perf_counter()
                paths = map(replica_set_in, sorted(tenants))
                await in_parallel(partial(rig.writer.patch, body=scale_up), paths)
                await until(lambda _: len(made) >= wanted, watchers)
                await _all_observed(rig)
            if len(made) != wanted:
                raise RuntimeError(f"{count} members made {len(made)} Pods for {wanted}")
            return made[-1] - started
    finally:
        pods = (f"/api/v1/namespaces/{each}/pods" for each in tenants)
        await in_parallel(partial(rig.writer.delete, labelSelector=_MADE), pods)


async def _all_observed(rig: Rig) -> None:
    async with asyncio.timeout(PATIENCE_SECONDS):
        while any(
            each["status"].get("observedGeneration") != each["metadata"]["generation"]
            for each in (await rig.writer.get("/apis/apps/v1/replicasets"))["items"]
        ):
            await asyncio.sleep(0.3)


async def _backlog(rig: Rig) -> Round:
    return {_SIZES[count]: await _work_off(rig, count) for count in rig.in_turn(list(_SIZES))}


FOOTPRINT = Scenario(
    "footprint",
    _footprint,
    [
        Row(
            f"Four members of kube-controller-manager: the largest one's {name} above idle",
            *(unit, f"member, {name}", f"unsharded, {name}"),
            at_most=1.3 / 4,
        )
        for name, unit in (("memory", "MB"), ("CPU", "s"))
    ],
)
BACKLOG = Scenario(
    "backlog",
    _backlog,
    [
        Row(
            f"{size.title()} members work off a backlog of 150 Pods: time",
            *("s", "one member", size),
            charted_as=f"A backlog, {size} members instead of one: time",
        )
        for size in ("two", "four")
    ],
    rounds=1,
    needs_new_etcd=True,
)
