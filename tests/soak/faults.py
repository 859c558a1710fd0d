"""What goes wrong. Each deck deals one fault at a time, and the decks play together."""

import asyncio
import os
import signal
from contextlib import contextmanager, suppress

import aiohttp
import orjson

from proxy.kube.status import SetupError
from tests.soak.writers import NAMESPACES
from tests.support.waiting import eventually

_EXPIRED = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "Expired"}
_BULK_WRITES, _BULK_BYTES = 16, 500_000
"""Together they are more than the buffers of a loopback connection hold."""
_LATER_GAPS = 4


def _spell(chance):
    return asyncio.sleep(chance.uniform(0.5, 5))


@contextmanager
def _frozen(process):
    os.kill(process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process.pid, signal.SIGCONT)


async def _starts(process):
    """A replica exits if its first request is refused, and the kubelet would start it again."""
    with suppress(SetupError):
        await asyncio.to_thread(process.start)
    return process.running


async def kill_a_replica(rig, chance):
    process = rig.replicas["mortal"].process
    process.kill()
    await asyncio.sleep(chance.uniform(0, 2))
    await eventually(lambda: _starts(process))


async def terminate_a_replica(rig, _):
    process = rig.replicas["mortal"].process
    if status := await asyncio.to_thread(process.terminate):
        rig.tally.fail("an unclean shutdown", f"the exit status is {status}")
    await eventually(lambda: _starts(process))


async def pause_a_replica(rig, chance):
    with _frozen(chance.choice(list(rig.replicas.values())).process):
        await _spell(chance)


async def pause_the_api_server(rig, chance):
    with _frozen(rig.cluster.api_server):
        await _spell(chance)


async def stall_clients(rig, chance):
    """Some informers stop reading while megabytes are written for them."""
    templates = rig.truths["podtemplates"].collection.within(NAMESPACES[0])
    rig.reading["podtemplates"].clear()
    await templates.create("bulk")
    for turn in range(_BULK_WRITES):
        containers = [{"name": "main", "image": "app", "args": [str(turn).ljust(_BULK_BYTES)]}]
        await templates.patch("bulk", template={"spec": {"containers": containers}})
    await templates.delete("bulk")
    # The proxy drops a client that has read nothing for 5 s, and waits for a quicker one.
    await asyncio.sleep(chance.uniform(1, 9))
    rig.reading["podtemplates"].set()


async def cut_connections(rig, chance):
    chance.choice(rig.ways).cut()


async def pause_the_network(rig, chance):
    (way := chance.choice(rig.ways)).pause()
    await _spell(chance)
    way.resume()


async def _refuse(rig, chance, status, **choice):
    """Open watches are cut too, so that the replica has to ask."""
    with (way := chance.choice(rig.ways)).answer(status, **choice) as rule:
        way.cut(own=True, watch=True)
        await _spell(chance)
    rig.tally.injected[status] += rule.hits


async def answer_429(rig, chance):
    await _refuse(rig, chance, 429, every=chance.choice([1, 2, 4]))


async def answer_403(rig, chance):
    await _refuse(rig, chance, 403, own=True)


async def answer_500(rig, chance):
    await _refuse(rig, chance, 500, every=chance.choice([1, 3]))


async def expire_watches(rig, chance):
    """The API server's watch cache outlasts a compaction, so its 410 is scripted."""
    expired = {"type": "ERROR", "object": _EXPIRED | {"code": 410, "message": "too old"}}
    with (way := chance.choice(rig.ways)).answer(
        200, body=orjson.dumps(expired) + b"\n", watch=True, times=8
    ) as rule:
        way.cut(watch=True)
        await _spell(chance)
    rig.tally.injected[410] += rule.hits


async def compact_etcd(rig, _):
    revision = min(truth.rv for truth in rig.truths.values())
    url = f"http://127.0.0.1:{rig.cluster.etcd_port}/v3/kv/compaction"
    async with aiohttp.request("POST", url, json={"revision": revision}) as reply:
        assert reply.ok or "has been compacted" in await reply.text(), await reply.text()


OF_PROCESSES = [
    kill_a_replica,
    terminate_a_replica,
    pause_a_replica,
    pause_the_api_server,
    stall_clients,
]
OF_THE_NETWORK = [
    cut_connections,
    pause_the_network,
    answer_429,
    answer_403,
    answer_500,
    expire_watches,
    compact_etcd,
]


class Deck:
    """Deals faults in a seeded order, each once before any comes again."""

    def __init__(self, rig, faults):
        self._rig, self._faults = rig, faults
        self._order = rig.chance(faults[0].__name__)
        self._left = []

    async def play(self, until, *, to_the_end):
        """With `to_the_end`, go on past the time until every fault has happened at least once."""
        tally, now = self._rig.tally, asyncio.get_running_loop().time
        while now() < until or (
            to_the_end and not all(tally.faults[each.__name__] for each in self._faults)
        ):
            self._left = self._left or self._order.sample(self._faults, len(self._faults))
            fault = self._left.pop()
            # The first deal is quick, so that a short run meets every fault.
            gap = self._order.uniform(0.5, 4) * (_LATER_GAPS if tally.faults[fault.__name__] else 1)
            await asyncio.sleep(min(gap, max(until - now(), 0.5)))
            tally.note(fault.__name__)
            await fault(self._rig, self._rig.chance(self._order.random()))
            tally.faults[fault.__name__] += 1
