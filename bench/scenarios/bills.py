"""The bill that a user sees: the CPU of clients, proxy and API server together."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from typing import Any

import orjson

from bench.clients import check_delivery, until, watching
from bench.connections import PREFERS_PROTOBUF
from bench.fleet import controller_manager, fleet_of
from bench.pods import NODES
from bench.probes import TENANTS, all_observed, scale_up, workloads
from bench.rig import Meter, Rig, cpu_seconds, megabytes, running
from bench.scenarios.fan_out import Wish, by_node
from bench.table import Round, Row, Scenario
from hashring import hash_uid, shard_index
from proxy.sandbox.process import Process
from proxy.sandbox.replica import Replica

_UPDATES = 1000
_SHARDS = 16
_CONTROLLERS = "--controllers=replicationcontroller,job,endpointslice"
_NEW_PODS_A_TENANT = 3


class _Bill:
    """Counts from now on, so it holds the loading of a feed, and not the start of the proxy."""

    def __init__(self, rig: Rig, side: str, *proxies: Process) -> None:
        self._side = side
        self._api_server, self._proxies = Meter(rig.cluster.api_server), Meter(*proxies)

    def with_clients(self, cpu: float) -> Round:
        parts = {"clients": cpu, "proxy": self._proxies.total, "API server": self._api_server.total}
        named = {f"{self._side}, {part}": seconds for part, seconds in parts.items()}
        return named | {self._side: sum(parts.values())}


@asynccontextmanager
async def _controllers(rig: Rig, side: str) -> AsyncIterator[tuple[_Bill, Sequence[Process]]]:
    if side == "members":
        async with fleet_of(rig, _CONTROLLERS) as fleet:
            bill = _Bill(rig, side, *(each.process for each in fleet.replicas))
            await fleet.scale(4)
            yield bill, list(fleet.members.values())
        return
    with Replica(rig.cluster) if side == "proxied" else nullcontext() as replica:
        bill = _Bill(rig, side, *[replica.process] if replica else [])
        url, token = (replica or rig.cluster).url, rig.cluster.tokens["admin"]
        with running(controller_manager(rig, url, token, _CONTROLLERS)) as manager:
            yield bill, [manager]


async def _controller(rig: Rig) -> Round:
    figures, tenants = {}, TENANTS[:: 12 if rig.short else 1]
    for side in rig.in_turn(("direct", "proxied", "members")):
        async with workloads(rig, tenants):
            await rig.collect_garbage()
            async with _controllers(rig, side) as (bill, managers):
                await all_observed(rig)
                await scale_up(rig, tenants, _NEW_PODS_A_TENANT)
                figures[f"{side}, to scale up"] = sum(map(cpu_seconds, managers))
                await rig.churn(_UPDATES)
                figures |= bill.with_clients(sum(map(cpu_seconds, managers)))
                figures[f"{side}, largest"] = max(map(cpu_seconds, managers))
                figures[f"{side}, memory"] = max(map(megabytes, managers))
    return figures


async def _informers(rig: Rig, side: str, wishes: Sequence[Wish], **options: Any) -> Round:
    """Each gets its Pods, and follows updates. `options` are those of `watching`."""
    with Replica(rig.cluster) if side == "proxied" else nullcontext() as replica:
        port = (replica or rig.cluster).port
        requests = [(port, parameters | {"resourceVersion": 0}) for parameters, _ in wishes]
        counts = [sum(map(sees, range(rig.pods))) for _, sees in wishes]
        await rig.collect_garbage()
        bill, started = _Bill(rig, side, *[replica.process] if replica else []), time.thread_time()
        async with watching(rig.cluster, requests, **options) as watchers:
            due = dict(zip(watchers, counts, strict=True))
            await until(lambda each: len(each.versions) >= due[each], watchers)
            to_sync = bill.with_clients(time.thread_time() - started)[side]
            had = [each.versions[: due[each]] for each in watchers]
            writes = await rig.churn_in_a_thread(_UPDATES)
            await asyncio.sleep(0.2)  # As a rule all has arrived by then.
            figures = bill.with_clients(time.thread_time() - started)
            updates = ([w.rv for w in writes if sees(w.pod)] for _, sees in wishes)
            await check_delivery(watchers, [a + b for a, b in zip(had, updates, strict=True)])
    return figures | {f"{side}, sync": to_sync, f"{side}, updates": figures[side] - to_sync}


async def _agents(rig: Rig) -> Round:
    figures: Round = {}
    wishes = by_node(rig.scaled(NODES))
    for side in rig.in_turn(("direct", "proxied")):
        tokens = await rig.pod_tokens(len(wishes))
        figures |= await _informers(rig, side, wishes, accept=PREFERS_PROTOBUF, tokens=tokens)
    return figures


def _decode(line: bytes) -> None:
    """What a client that filters for itself must do with each event, and any does with its own."""
    hash_uid(orjson.loads(line)["object"]["metadata"]["uid"])


async def _shards(rig: Rig) -> Round:
    shards = [shard_index(hash_uid(uid), _SHARDS) for uid in rig.uids]

    def wish(index: int) -> Wish:
        return {"shard": f"{index}-of-{_SHARDS}"}, lambda pod: shards[pod] == index

    everything: Wish = ({}, lambda _: True)
    wishes = {"direct": [everything] * _SHARDS, "proxied": [*map(wish, range(_SHARDS))]}
    figures: Round = {}
    for side in rig.in_turn(list(wishes)):
        figures |= await _informers(rig, side, wishes[side], on_event=_decode)
    return figures


def _bill_rows(title: str, side: str) -> list[Row]:
    return [
        Row(f"{title}: CPU of all together", "s", side, "direct", charted_as=title),
        Row("The same: the proxy's part", "s", f"{side}, proxy", side),
        Row("The same: the API server's CPU", "s", f"{side}, API server", "direct, API server"),
    ]


def _phase_rows() -> list[Row]:
    return [
        Row(f"The same: all together, {title}", "s", f"proxied, {phase}", f"direct, {phase}")
        for phase, title in (("sync", "to sync"), ("updates", "to follow the updates"))
    ]


CONTROLLER = Scenario(
    "controller",
    _controller,
    [
        Row(
            "kube-controller-manager syncs 10,000 Pods and scales up: its own CPU",
            *("s", "proxied, to scale up", "direct, to scale up"),
            at_most=1.15,
        ),
        *_bill_rows("One controller", "proxied"),
        *_bill_rows("Four members in place of one controller", "members"),
        Row("The same: the busiest member's CPU", "s", "members, largest", "direct, largest"),
        Row("The same: the largest member's memory", "MB", "members, memory", "direct, memory"),
    ],
)
AGENTS = Scenario(
    "agents",
    _agents,
    [*_bill_rows("100 agents, each with its node's Pods", "proxied"), *_phase_rows()],
)
SHARDS = Scenario(
    "shards",
    _shards,
    [*_bill_rows("16 shards in place of 16 full streams", "proxied"), *_phase_rows()],
    rounds=1,
)
