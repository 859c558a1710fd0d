"""What a member's writes cost the proxy, and how much sooner members work off a backlog."""

import itertools
from collections import defaultdict
from contextlib import ExitStack, closing
from functools import partial

from bench.clocks import Meter, until_idle
from bench.connections import Connection, Dialer
from bench.fleet import fleet_of
from bench.probes import TENANTS, all_observed, scale_up, workloads
from bench.rig import Rig
from bench.scenarios.requests import take_turn
from bench.table import Round, Row, Scenario
from proxy.sandbox.api import in_parallel

_RATE_LIMIT = ("--kube-api-qps=10", "--kube-api-burst=3")
"""Low, so that it limits four members before two cores do, and a burst gives them little free."""
_PODS_A_TENANT = 3
_AT_ONCE = 8
_TURNS = 16
_WAYS = {"first": (0,), "second": (1,), "both": (0, 1)}
"""The replicas over which the writers' connections are spread."""


async def _writes(rig: Rig) -> Round:
    """The tokens of two working members patch ConfigMaps, which nothing watches."""
    cpu, dialer = defaultdict[tuple[str, str, int], float](float), Dialer(rig.cluster)
    async with fleet_of(rig, proxies=2) as fleet:
        await fleet.scale(2)
        owners = await fleet.settled()
        tenants = TENANTS[:: len(TENANTS) // _AT_ONCE][:_AT_ONCE]
        collections = [f"/api/v1/namespaces/{each}/configmaps" for each in tenants]
        body = {"metadata": {"name": fleet.namespace}}
        await in_parallel(partial(rig.writer.create, body=body), collections)
        paths = [f"{each}/{fleet.namespace}" for each in collections]
        tokens = {
            "member": [owners[each].token for each in tenants],
            "forwarded": [rig.cluster.tokens["admin"]] * _AT_ONCE,
        }
        with ExitStack() as stack:
            senders: dict[tuple[str, str], list[tuple[Connection, str]]] = {}
            for who, way in itertools.product(tokens, _WAYS):
                ports = itertools.cycle(fleet.replicas[each].port for each in _WAYS[way])
                made = [await dialer.connect(next(ports), token) for token in tokens[who]]
                held = [stack.enter_context(closing(each)) for each in made]
                senders[who, way] = list(zip(held, paths, strict=True))
                await take_turn(senders[who, way], patch=True, count=3)
            del senders["forwarded", "both"]
            # Otherwise the members' first sync would be counted as the cost of their writes.
            await until_idle(*(each.process for each in fleet.replicas), *fleet.members.values())
            for _, (who, way) in itertools.product(range(turns := rig.scaled(_TURNS)), senders):
                meters = [Meter(each.process) for each in fleet.replicas]
                sent = len(await take_turn(senders[who, way], patch=True))
                for replica, meter in enumerate(meters):
                    cpu[who, way, replica] += 1e6 * meter.total / (sent * turns)
    return {
        **{f"{who}, {way}": cpu[who, way, 0] + cpu[who, way, 1] for who, way in senders},
        "the busier of two": max(cpu["member", "both", 0], cpu["member", "both", 1]),
        "one": (cpu["member", "first", 0] + cpu["member", "second", 1]) / 2,
    }


async def _work_off(rig: Rig, count: int) -> float:
    tenants = TENANTS[:: 12 if rig.short else 2]
    async with workloads(rig, tenants), fleet_of(rig, *_RATE_LIMIT) as fleet:
        await fleet.scale(count)
        await all_observed(rig)
        return await scale_up(rig, tenants, _PODS_A_TENANT)


async def _backlog(rig: Rig) -> Round:
    sizes = rig.in_turn([("one member", 1), ("four", 4)])
    return {name: await _work_off(rig, count) for name, count in sizes}


WRITES = Scenario(
    "member-writes",
    _writes,
    [
        *(
            Row(
                f"A member's write through the {way} replica: both replicas' CPU",
                *("µs", f"member, {way}", f"forwarded, {way}"),
                at_most=1.15,
            )
            for way in ("first", "second")
        ),
        Row(
            "Members' writes through two replicas: the busier one's CPU, over one replica's",
            *("µs", "the busier of two", "one"),
            at_most=0.6,
        ),
    ],
)
BACKLOG = Scenario(
    "backlog",
    _backlog,
    [Row("Four members work off a backlog of 150 Pods: time", "s", "one member", "four")],
    rounds=1,
)
