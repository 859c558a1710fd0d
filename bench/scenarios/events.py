"""What one event costs the proxy when it goes to one watcher, with and without costly filters."""

from contextlib import ExitStack
from typing import Any

from bench.clients import check_delivery, watching
from bench.clocks import Meter
from bench.filling import UPDATED_ANNOTATION
from bench.rig import Rig
from bench.table import Round, Row, Scenario
from proxy.sandbox.replica import Replica

_FILTERS: dict[str, dict[str, Any]] = {
    "plain": {},
    "paused": {"paused": "exclude"},
    "onChange": {"onChange": f"metadata.annotations['{UPDATED_ANNOTATION}']"},
    "exists": {},
}
"""Each has a proxy of its own, and one watcher that every update passes."""
_IDLE_SELECTORS = 500


async def _events(rig: Rig) -> Round:
    """All servers follow the same updates at the same time, so they meet the same noise."""
    cluster = rig.cluster
    with ExitStack() as stack:
        replicas = {name: stack.enter_context(Replica(cluster)) for name in _FILTERS}
        servers = {name: (each.process, each.port) for name, each in replicas.items()}
        servers["bare"] = stack.enter_context(
            rig.program("bare_proxy", cluster.url, cluster.ca_file)
        )
        start = {"resourceVersion": await rig.api.revision()}
        requests = [(port, _FILTERS.get(name, {}) | start) for name, (_, port) in servers.items()]
        idle = [
            (replicas["exists"].port, {"labelSelector": f"absent-{number}"} | start)
            for number in range(rig.scaled(_IDLE_SELECTORS))
        ]
        async with watching(cluster, requests) as watchers, watching(cluster, idle):
            warming = [each.rv for each in await rig.churn(100)]
            await check_delivery(watchers, [warming] * len(watchers))
            meters = {name: Meter(process) for name, (process, _) in servers.items()}
            measured = [each.rv for each in await rig.churn()]
            await check_delivery(watchers, [warming + measured] * len(watchers))
            return {name: 1e6 * meter.total / len(measured) for name, meter in meters.items()}


EVENTS = Scenario(
    "events",
    _events,
    [
        Row(
            "An event with one delivery: the proxy's CPU over a bare aiohttp program's",
            *("µs", "plain", "bare"),
            at_most=1.35,
        ),
        Row("The same with `paused`, over a plain event", "µs", "paused", "plain", at_most=1.3),
        Row("The same with `onChange`", "µs", "onChange", "plain", at_most=1.3),
        Row("The same among 500 `exists` selectors", "µs", "exists", "plain", at_most=1.3),
    ],
)
