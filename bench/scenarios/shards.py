"""What sharding saves the servers and the clients together."""

import asyncio
import time
from contextlib import ExitStack, nullcontext
from typing import Any

import orjson

from bench.clients import Request, Watcher, check_delivery, until, watching
from bench.fleet import controller_manager
from bench.rig import Meter, Rig, another_api_server, cpu_seconds, running
from bench.scenarios.members import synced
from bench.table import Round, Row, Scenario
from hashring import hash_uid, shard_index
from proxy.sandbox.api import Api
from proxy.sandbox.process import Process
from proxy.sandbox.replica import Replica

SHARDS = 16

_INFORMER = {
    "sendInitialEvents": 1,
    "resourceVersionMatch": "NotOlderThan",
    "allowWatchBookmarks": 1,
}
_FOLLOWED_EVENTS = 1000


def _decode(line: bytes) -> None:
    """What a client that filters for itself must do with each event, and any does with its own."""
    hash_uid(orjson.loads(line)["object"]["metadata"]["uid"])


def _requests(
    rig: Rig, replica: Replica | None, count: int, start: dict[str, Any] = _INFORMER
) -> list[Request]:
    if not replica:
        return [(rig.cluster.port, start)] * count
    return [(replica.port, start | {"shard": f"{n % SHARDS}-of-{SHARDS}"}) for n in range(count)]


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
            async with watching(rig.cluster, _requests(rig, replica, SHARDS), _decode) as watchers:
                await until(lambda each: each.synced, watchers)
                cpu = time.process_time() - own_start + meter.total
                await _check_synced(rig, watchers, sharded=sharded)
        largest = max(each.bytes for each in watchers) / 1e6
        if sharded:
            figures |= {"shards": cpu, "largest shard": largest}
        else:
            figures |= {"full streams": cpu, "a sixteenth": largest / SHARDS}
    return figures


async def _follow(rig: Rig, replica: Replica | None, idle: Process, idle_client: Api) -> float:
    """`idle` is an API server with no watchers. What it spends on the same updates is taken off.

    One watch adds little to that, so a figure from another minute would be too far off.
    """
    start = {"resourceVersion": await rig.api.revision()}
    requests = _requests(rig, replica, SHARDS, start)
    async with watching(rig.cluster, requests, _decode) as watchers:
        await asyncio.gather(rig.collect_garbage(), rig.collect_garbage(idle_client))
        servers = Meter(rig.cluster.api_server, *([replica.process] if replica else []))
        unwatched, own_start = Meter(idle), time.thread_time()
        writes = await rig.churn_in_a_thread(_FOLLOWED_EVENTS)
        await asyncio.sleep(0.2)  # As a rule all has arrived by then.
        cpu = time.thread_time() - own_start + servers.total - unwatched.total
        shard_of = {each.rv: shard_index(hash_uid(rig.uids[each.pod]), SHARDS) for each in writes}
        due = [[rv for rv in shard_of if not replica or shard_of[rv] == n] for n in range(SHARDS)]
        await check_delivery(watchers, due)
    return 1e6 * cpu / len(writes)


async def _events(rig: Rig) -> Round:
    figures = {}
    with another_api_server(rig.cluster) as (idle, url):
        async with rig.client_of(url) as idle_client:
            for side in rig.in_turn(("full streams", "shards")):
                with rig.proxy() if side == "shards" else nullcontext() as replica:
                    figures[side] = await _follow(rig, replica, idle, idle_client)
    return figures


async def _stampede(rig: Rig) -> Round:
    figures = {}
    for side in rig.in_turn(("direct", "proxied")):
        with ExitStack() as stack:
            replica = stack.enter_context(Replica(rig.cluster)) if side == "proxied" else None
            started = time.perf_counter()
            async with watching(rig.cluster, _requests(rig, replica, rig.scaled(100))) as watchers:
                await until(lambda each: each.synced, watchers)
                figures[side] = time.perf_counter() - started
                await _check_synced(rig, watchers, sharded=bool(replica))
    return figures


async def _controller_manager(rig: Rig) -> Round:
    cluster, figures = rig.cluster, {}
    with Replica(cluster, "--protobuf") as replica:
        servers = {"direct": cluster.url, "one shard": f"{replica.url}/views/by-uid/shards/0-of-4"}
        for side in rig.in_turn(list(servers)):
            manager = controller_manager(rig, servers[side], cluster.tokens["admin"])
            with running(manager):
                await synced(manager)
                figures[side] = cpu_seconds(manager)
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
        ),
    ],
    rounds=1,
    needs_new_etcd=True,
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
        )
    ],
    rounds=1,
    needs_new_etcd=True,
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
        )
    ],
    rounds=1,
)
