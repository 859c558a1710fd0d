"""What sharding saves the servers and the clients together."""

import asyncio
import json
import time
from contextlib import ExitStack

from bench.clients import Request, Watcher, until, watching
from bench.rig import Meter, Rig, cpu_seconds
from bench.scenarios.fan_out import EVERYTHING, Wish, run, through_proxy
from bench.table import Round, Row, Scenario
from hashring import hash_uid, shard_index
from proxy.sandbox.process import Process
from proxy.sandbox.replica import Replica

SHARDS = 16

_INFORMER = {
    "sendInitialEvents": 1,
    "resourceVersionMatch": "NotOlderThan",
    "allowWatchBookmarks": 1,
}
_SYNC_SECONDS = 120


def _decode(line: bytes) -> None:
    """What a client that filters for itself must do with each event, and any does with its own."""
    hash_uid(json.loads(line)["object"]["metadata"]["uid"])


def _informers(rig: Rig, replica: Replica | None, count: int) -> list[Request]:
    if not replica:
        return [(rig.cluster.port, _INFORMER)] * count
    return [
        (replica.port, _INFORMER | {"shard": f"{n % SHARDS}-of-{SHARDS}"}) for n in range(count)
    ]


async def _check_synced(rig: Rig, watchers: list[Watcher], *, sharded: bool) -> None:
    await until(lambda each: each.synced, watchers)
    shards = [shard_index(hash_uid(uid), SHARDS) for uid in rig.uids] if sharded else []
    for number, watcher in enumerate(watchers):
        if len(set(watcher.versions)) != (shards.count(number % SHARDS) if sharded else rig.pods):
            raise RuntimeError("an informer did not get exactly its Pods")


async def _sync(rig: Rig) -> Round:
    figures: Round = {}
    for sharded in rig.in_turn((False, True)):
        with ExitStack() as stack:
            replica = stack.enter_context(Replica(rig.cluster)) if sharded else None
            servers = [rig.cluster.api_server, *([replica.process] if replica else [])]
            meter, own_start = Meter(*servers), time.process_time()
            async with watching(rig.cluster, _informers(rig, replica, SHARDS), _decode) as watchers:
                await until(lambda each: each.synced, watchers)
                cpu = time.process_time() - own_start + sum(meter[each] for each in servers)
                await _check_synced(rig, watchers, sharded=sharded)
        largest = max(each.bytes for each in watchers) / 1e6
        if sharded:
            figures |= {"shards": cpu, "largest shard": largest}
        else:
            figures |= {"full streams": cpu, "a sixteenth": largest / SHARDS}
    return figures


async def _events(rig: Rig) -> Round:
    shards = [shard_index(hash_uid(uid), SHARDS) for uid in rig.uids]

    def wish(index: int) -> Wish:
        return {"shard": f"{index}-of-{SHARDS}"}, lambda pod: shards[pod] == index

    totals = {}
    for side in rig.in_turn(("full streams", "no watchers", "shards")):
        if side == "shards":
            measured, _ = await through_proxy(rig, list(map(wish, range(SHARDS))), on_event=_decode)
        else:
            wishes = [EVERYTHING] * SHARDS * (side == "full streams")
            measured = await run(rig, wishes, on_event=_decode)
        totals[side] = 1e6 * (sum(measured.cpu.values()) + measured.own_cpu) / measured.events
    return {side: totals[side] - totals["no watchers"] for side in ("full streams", "shards")}


async def _stampede(rig: Rig) -> Round:
    figures = {}
    for side in rig.in_turn(("direct", "proxied")):
        with ExitStack() as stack:
            replica = stack.enter_context(Replica(rig.cluster)) if side == "proxied" else None
            started = time.perf_counter()
            async with watching(rig.cluster, _informers(rig, replica, rig.scaled(100))) as watchers:
                await until(lambda each: each.synced, watchers)
                figures[side] = time.perf_counter() - started
                await _check_synced(rig, watchers, sharded=bool(replica))
    return figures


async def _controller_manager(rig: Rig) -> Round:
    cluster, figures = rig.cluster, {}
    with Replica(cluster, "--protobuf") as replica:
        servers = {"direct": cluster.url, "one shard": f"{replica.url}/views/by-uid/shards/0-of-4"}
        for side in rig.in_turn(list(servers)):
            kubeconfig = cluster.kubeconfig(server=servers[side])
            flags = ("--controllers=replicaset", "--leader-elect=false", "--secure-port=0")
            command = [cluster.binaries / "kube-controller-manager", f"--kubeconfig={kubeconfig}"]
            manager = Process([*map(str, command), *flags], kubeconfig.with_suffix(".log"))
            try:
                manager.start()
                async with asyncio.timeout(_SYNC_SECONDS):
                    while (
                        '"Caches are synced" controller="ReplicaSet"' not in manager.log.read_text()
                    ):
                        await asyncio.sleep(0.02)
                figures[side] = cpu_seconds(manager)
            finally:
                manager.kill()
    return figures


SYNC = Scenario(
    "shards-sync",
    _sync,
    [
        Row("16 shards sync 10,000 Pods: bytes", "MB", "largest shard", "a sixteenth", at_most=1.1),
        Row(
            "The same, from a cold proxy: CPU of servers and clients",
            *("s", "full streams", "shards"),
            at_least=10,
            charted_as="16 shards sync: CPU of servers and clients",
        ),
    ],
)
EVENTS = Scenario(
    "shards-events",
    _events,
    [
        Row(
            "16 shards follow updates: CPU of servers and clients an event",
            "µs",
            "full streams",
            "shards",
            at_least=10,
        )
    ],
)
STAMPEDE = Scenario(
    "informers",
    _stampede,
    [
        Row(
            "100 informers start together on a cold proxy, 1/16 each: time until all are synced",
            *("s", "direct", "proxied"),
            at_least=10,
            charted_as="100 informers start together: time",
        )
    ],
)
CONTROLLER_MANAGER = Scenario(
    "controller-manager",
    _controller_manager,
    [
        Row(
            "kube-controller-manager on one of 4 shards, protobuf: CPU to sync",
            "s",
            "one shard",
            "direct",
            at_most=0.4,
            charted_as="Controller manager, 1 of 4 shards: its CPU",
        )
    ],
)
