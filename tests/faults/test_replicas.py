"""A replica is killed or rolled, or one of its clients stops reading."""

import asyncio
import json
import signal

import psutil
import pytest

from proxy.sandbox.api import in_parallel, lines
from tests.support.client import Watch, version
from tests.support.commands import log_lines
from tests.support.link import Link
from tests.support.reflector import Reflector
from tests.support.waiting import eventually

SHARDS = 4


class Churn:
    """Moves objects between label shards without a pause, under one reflector for each shard."""

    def __init__(self, things):
        self.things, self.written = things, []

    async def start(self, client, stack):
        created = await in_parallel(self.things.create, "abcdefgh")
        self.reflectors = [
            Reflector(
                client,
                self.things.path,
                max(map(version, created)),
                shard=f"{i}-of-{SHARDS}",
                shardBy=key,
            )
            for key in ("uid", "label:turn")
            for i in range(SHARDS)
        ]
        self._task = asyncio.create_task(self._write())
        stack.callback(self._task.cancel)
        for reflector in self.reflectors:
            stack.push_async_callback(reflector.close)
        await eventually(lambda: all(reflector.watches for reflector in self.reflectors))
        return self

    async def more(self):
        wanted = len(self.written) + 20
        await eventually(lambda: len(self.written) >= wanted)

    async def check_that_nothing_was_lost(self):
        await self.more()
        self.things, things = None, self.things
        await self._task
        self.written.append(await things.touch("a"))
        for reflector in self.reflectors:
            await reflector.reach(self.written[-1])
            assert {watch.route for watch in reflector.watches} == {"cache"}
            assert reflector.versions == sorted(set(reflector.versions))
        for shard_set in (self.reflectors[:SHARDS], self.reflectors[SHARDS:]):
            events = [
                event for each in shard_set for watch in each.watches for event in watch.changes
            ]
            arrived = [version(event["object"]) for event in events if event["type"] != "DELETED"]
            assert sorted(arrived) == list(map(version, self.written))

    async def _write(self):
        while self.things:
            turn = len(self.written)
            self.written.append(await self.things.label("abcdefgh"[turn % 8], turn=str(turn)))
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("resume_on", ["the same replica", "a cold replica"])
async def test_clients_of_a_killed_proxy_resume_with_no_relist(
    resume_on, start_replica, connect, config_maps, stack
):
    first = second = await start_replica()
    service = await stack.enter_async_context(Link(first.port))
    churn = await Churn(config_maps).start(connect(service), stack)
    await churn.more()
    first.process.kill()
    await churn.more()
    if resume_on == "a cold replica":
        second = await start_replica()
    else:
        await asyncio.to_thread(first.process.start)
    service.ports = [second.port]
    await churn.check_that_nothing_was_lost()


async def test_two_replicas_roll_under_churn_with_no_lost_event_and_no_relist(
    start_replica, connect, direct, config_maps, stack
):
    replicas = await asyncio.gather(start_replica(), start_replica())
    service = await stack.enter_async_context(Link(*(each.port for each in replicas)))
    churn = await Churn(config_maps).start(connect(service), stack)
    for replica in replicas:
        await churn.more()
        assert await asyncio.to_thread(replica.process.terminate) == 0
        await asyncio.to_thread(replica.process.start)
    await churn.check_that_nothing_was_lost()
    for reflector in churn.reflectors:
        *ended, _ = reflector.watches
        assert ended, "each client was on a replica that was rolled"
        assert all(watch.events[-1]["type"] == "BOOKMARK" and not watch.cut_off for watch in ended)


async def test_a_draining_replica_is_unready_and_ends_its_watches_one_by_one(
    start_replica, connect, direct, pods
):
    replica = await start_replica(cache={"bookmarkInterval": "1h"})
    client, start = connect(replica), await pods.create("a")
    watches = [await client.follow(pods.path, start) for _ in range(60)]
    process = psutil.Process(replica.process.pid)
    process.send_signal(signal.SIGTERM)
    await watches[0].end()
    assert (await direct.session.get(f"{replica.metrics_url}/readyz")).status == 503
    assert (await client.ask(pods.path, watch=1)).status == 429
    await watches[-1].reach(await pods.touch("a"))
    assert watches[-1].summary == [("MODIFIED", "a")], "those not yet ended are still served"
    for watch in watches:
        assert (await watch.end()).events[-1]["type"] == "BOOKMARK"
    await eventually(lambda: not replica.process.running)
    assert replica.process.terminate() == 0


async def test_a_client_that_stops_reading_costs_bounded_memory_and_delays_no_one(
    start_replica, connect, config_maps, metric
):
    replica = await start_replica(limits={"historyBytes": "4Mi"})
    client = connect(replica)
    start = version(await config_maps.create("large", data={"filler": "x" * 500_000}))
    stalled = [
        await client.open(config_maps.path, watch=1, resourceVersion=start) for _ in range(10)
    ]
    reading = await client.follow(config_maps.path, start)
    memory = psutil.Process(replica.process.pid).memory_info
    before, peak, written = memory().rss, 0, []
    for _ in range(100):
        written.append(version(await config_maps.touch("large")))
        await reading.reach(written[-1])
        peak = max(peak, memory().rss)
    assert reading.versions == written
    assert peak - before < 50 * 2**20, "a queue for each would hold 500 MB"
    await eventually(
        lambda: metric(replica, "watcher_drops_total", reason="slow"), equals=len(stalled)
    )
    await config_maps.delete("large")


async def test_a_client_that_pauses_catches_up_from_the_history(
    replica, proxied, config_maps, metric
):
    start = version(await config_maps.create("large", data={"filler": "x" * 500_000}))
    paused = await proxied.open(config_maps.path, watch=1, resourceVersion=start)
    written = []
    while not await metric(replica, "watcher_max_lag_events") > 3:
        written.append(version(await config_maps.touch("large")))
    stream = lines(paused)
    assert [version(json.loads(await anext(stream))["object"]) for _ in written] == written
    await config_maps.delete("large")
    assert json.loads(await anext(stream))["type"] == "DELETED"


@pytest.mark.parametrize("route", ["cache", "relay"])
async def test_a_shutdown_during_initial_events_is_not_a_clean_end(
    route, start_replica, connect, config_maps, direct
):
    replica = await start_replica(cache={"deny": ["configmaps"] * (route == "relay")})
    names = [f"large-{number}" for number in range(40)]
    created = await in_parallel(
        lambda name: config_maps.create(name, data={"x": "x" * 900_000}), names, at_once=4
    )
    await direct.get(
        config_maps.path, resourceVersion=max(map(version, created)), labelSelector="none"
    )
    unread = await connect(replica).open(
        config_maps.path, watch=1, resourceVersion=0, shard="0-of-1"
    )
    await unread.content.readline(max_line_length=2**21)
    psutil.Process(replica.process.pid).send_signal(signal.SIGTERM)
    await eventually(lambda: any(line["message"] == "shutting down" for line in log_lines(replica)))
    watch = await Watch(unread).end()
    assert (watch.route, watch.error["code"]) == (route, 410)
    assert len(watch.changes) < len(names) - 1
    await direct.delete(config_maps.path)
