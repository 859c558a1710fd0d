"""Informers that sync and then follow updates: node agents, and the shards of a controller."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import orjson

from bench.clients import check_delivery, feed_running, synced, watching
from bench.pods import NODES
from bench.rig import Rig
from bench.scenarios.bills import UPDATES, WITHOUT_MANAGED_FIELDS, Bill, bill_rows
from bench.scenarios.fan_out import Wish, by_node
from bench.table import Round, Row, Scenario
from hashring import UID_FIELD, ShardSelector, hash_uid, shard_index, shard_range
from proxy.kube.media import JSON
from proxy.load.watcher import PREFERS_PROTOBUF
from proxy.sandbox.replica import Replica

SHARD_COUNT = 16


async def _informers(
    rig: Rig, side: str, wishes: Sequence[Wish], *, warm: bool = False, **options: Any
) -> Round:
    """A side whose name starts with `direct` has no proxy. `options` are those of `watching`."""
    with nullcontext() if side.startswith("direct") else Replica(rig.cluster) as replica:
        port = (replica or rig.cluster).port
        requests = [(port, parameters | rig.from_the_start) for parameters, _ in wishes]
        counts = [sum(map(sees, range(rig.pods))) for _, sees in wishes]
        async with feed_running(rig.cluster, port, options["accept"]) if warm else nullcontext():
            await rig.collect_garbage()
            bill = Bill(rig, side, *[replica.process] if replica else [])
            started = time.thread_time()
            async with watching(rig.cluster, requests, **options) as watchers:
                initial = await synced(watchers, counts)
                to_sync = bill.with_clients(time.thread_time() - started)
                writes = await rig.churn_in_a_thread(UPDATES) if not warm else []
                await asyncio.sleep(0.2)  # As a rule all has arrived by then.
                figures = bill.with_clients(time.thread_time() - started)
                updates = [[w.rv for w in writes if sees(w.pod)] for _, sees in wishes]
                await check_delivery(watchers, updates, initial)
    servers = f"{side}, servers"
    return figures | {
        f"{side}, sync": to_sync[servers],
        f"{side}, API server's sync": to_sync[f"{side}, API server"],
        f"{side}, updates": figures[servers] - to_sync[servers],
        f"{side}, sent": sum(each.bytes for each in watchers) / 1e6,
    }


async def _agents(rig: Rig) -> Round:
    figures: Round = {}
    wishes = by_node(rig.scaled(NODES))
    for side in rig.in_turn(("direct", "proxied")):
        tokens = await rig.pod_tokens(len(wishes))
        figures |= await _informers(rig, side, wishes, accept=PREFERS_PROTOBUF, tokens=tokens)
    return figures


def by_shard(uids: Sequence[str]) -> list[Wish]:
    """These use KEP-5866's parameter, which both the proxy and Kubernetes 1.36 understand."""
    shards = [shard_index(hash_uid(uid), SHARD_COUNT) for uid in uids]

    def wish(index: int) -> Wish:
        selector = ShardSelector(UID_FIELD, (shard_range(index, SHARD_COUNT),))
        return {"shardSelector": str(selector)}, lambda pod: shards[pod] == index

    return [*map(wish, range(SHARD_COUNT))]


def _decode(line: bytes) -> None:
    """What any client does with each event that it gets, even one that it then throws away."""
    hash_uid(orjson.loads(line)["object"]["metadata"]["uid"])


async def _shards(rig: Rig) -> Round:
    everything: Wish = ({}, lambda _: True)
    wishes = {"direct": [everything] * SHARD_COUNT, "proxied": by_shard(rig.uids)}
    figures: Round = {}
    for side in rig.in_turn(list(wishes)):
        figures |= await _informers(rig, side, wishes[side], on_event=_decode)
    return figures


async def _native(rig: Rig) -> Round:
    sides: dict[str, dict[str, Any]] = {
        "direct": {"http2": True},
        "cold": {},
        "warm": {"warm": True},
    }
    figures: Round = {}
    for side, options in rig.in_turn(list(sides.items())):
        wishes = by_shard(rig.uids)
        figures |= await _informers(rig, side, wishes, accept=PREFERS_PROTOBUF, **options)
    return figures


async def _native_bill(rig: Rig) -> Round:
    """Both sides ask to have managedFields dropped. Kubernetes 1.36 ignores that."""
    figures: Round = {}
    accept = f"{JSON};{WITHOUT_MANAGED_FIELDS}"
    for side in rig.in_turn(("direct", "proxied")):
        figures |= await _informers(rig, side, by_shard(rig.uids), on_event=_decode, accept=accept)
    return figures


def _needs_native_sharding(rig: Rig) -> str:
    return "" if rig.shards_natively else "it needs Kubernetes 1.36 or later"


def _phase_rows(chart: str) -> list[Row]:
    return [
        Row(
            f"The same: the servers' CPU to {title}",
            *("s", f"proxied, {phase}", f"direct, {phase}"),
            charted_as=f"{chart} {title}",
        )
        for phase, title in (("sync", "sync"), ("updates", "follow updates"))
    ] + [Row("The same: bytes", "MB", "proxied, sent", "direct, sent")]


AGENTS = Scenario(
    "agents",
    _agents,
    [
        *bill_rows("100 agents, each with its node's Pods", "proxied"),
        *_phase_rows("100 node agents"),
    ],
)
SHARDS = Scenario(
    "shards",
    _shards,
    [
        *bill_rows("16 shards in place of 16 full streams", "proxied"),
        *_phase_rows("16 shards, against 16 full streams:"),
    ],
    rounds=1,
)
NATIVE = Scenario(
    "native",
    _native,
    [
        Row(
            "16 Go shards sync on a cold proxy: the servers' CPU over native sharding",
            *("s", "cold, sync", "direct, sync"),
            at_most=0.7,
            charted_as="16 shards, against native sharding: sync, cold proxy",
        ),
        Row("The same: the API server's part", "s", "cold, API server's sync", "direct, sync"),
        Row(
            "The same on a warm proxy",
            *("s", "warm, sync", "direct, sync"),
            at_most=0.25,
            charted_as="16 shards, against native sharding: sync, warm proxy",
        ),
        Row(
            "The same, to follow updates",
            *("s", "cold, updates", "direct, updates"),
            charted_as="16 shards, against native sharding: follow updates",
        ),
        Row("The same: bytes", "MB", "cold, sent", "direct, sent"),
    ],
    obstacle=_needs_native_sharding,
)
NATIVE_BILL = Scenario(
    "native-bill",
    _native_bill,
    [
        Row(
            "16 JSON shards sync and follow with managedFields dropped: "
            "CPU of clients and servers together, over native sharding",
            *("s", "proxied", "direct"),
            at_most=0.75,
        ),
        Row("The same: the clients' CPU", "s", "proxied, clients", "direct, clients"),
        Row("The same: the servers' CPU", "s", "proxied, servers", "direct, servers"),
        Row("The same: bytes", "MB", "proxied, sent", "direct, sent"),
    ],
    obstacle=_needs_native_sharding,
)
