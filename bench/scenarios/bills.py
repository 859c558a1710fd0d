"""A real controller's whole bill: the CPU of the controller, the proxy and the API server."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext

from bench.clocks import Meter, cpu_seconds, megabytes
from bench.fleet import controller_manager, fleet_of
from bench.probes import TENANTS, all_observed, scale_up, workloads
from bench.rig import Rig, running
from bench.table import Round, Row, Scenario
from proxy.kube.media import JSON, PROTOBUF
from proxy.sandbox.api import Api
from proxy.sandbox.process import Process
from proxy.sandbox.replica import Replica

UPDATES = 1000
WITHOUT_MANAGED_FIELDS = "drop=metadata.managedFields"

_CONTROLLERS = "--controllers=replicationcontroller,job,endpointslice"
_NEW_PODS_A_TENANT = 3
_ENCODINGS = {"protobuf": PROTOBUF, "JSON": JSON}


class Bill:
    """Counts from now on, so it holds the loading of a feed, and not the start of the proxy."""

    def __init__(self, rig: Rig, side: str, *proxies: Process) -> None:
        self._side = side
        self._api_server, self._proxies = Meter(rig.cluster.api_server), Meter(*proxies)

    def with_clients(self, cpu: float) -> Round:
        proxy, api_server = self._proxies.total, self._api_server.total
        parts = {"clients": cpu, "proxy": proxy, "API server": api_server}
        parts["servers"] = proxy + api_server
        named = {f"{self._side}, {part}": seconds for part, seconds in parts.items()}
        return named | {self._side: cpu + parts["servers"]}


@asynccontextmanager
async def _controllers(
    rig: Rig, side: str, *flags: str
) -> AsyncIterator[tuple[Bill, Sequence[Process]]]:
    if side == "members":
        async with fleet_of(rig, _CONTROLLERS) as fleet:
            bill = Bill(rig, side, *(each.process for each in fleet.replicas))
            await fleet.scale(4)
            yield bill, list(fleet.members.values())
        return
    with nullcontext() if side == "direct" else Replica(rig.cluster) as replica:
        url, token = (replica or rig.cluster).url, rig.cluster.tokens["admin"]
        if side == "dropped":
            url += f"/filter/resources=pods&{WITHOUT_MANAGED_FIELDS}/-"
            await _check_that_fields_are_dropped(rig, url)
        bill = Bill(rig, side, *[replica.process] if replica else [])
        with running(controller_manager(rig, url, token, _CONTROLLERS, *flags)) as manager:
            yield bill, [manager]


async def _check_that_fields_are_dropped(rig: Rig, url: str) -> None:
    async with Api(url, rig.cluster.ca_file, rig.cluster.tokens["admin"]) as api:
        [pod] = (await api.get("/api/v1/pods", limit=1))["items"]
    if "managedFields" in pod["metadata"]:
        raise RuntimeError("the proxy did not drop managedFields")


async def _controller(rig: Rig) -> Round:
    figures, tenants = {}, TENANTS[:: 12 if rig.short else 1]
    for side in rig.in_turn(("direct", "proxied", "members")):
        async with workloads(rig, tenants):
            await rig.collect_garbage()
            async with _controllers(rig, side) as (bill, managers):
                await all_observed(rig)
                await scale_up(rig, tenants, _NEW_PODS_A_TENANT)
                figures[f"{side}, to scale up"] = sum(map(cpu_seconds, managers))
                await rig.churn(UPDATES)
                figures |= bill.with_clients(sum(map(cpu_seconds, managers)))
                figures[f"{side}, largest"] = max(map(cpu_seconds, managers))
                figures[f"{side}, memory"] = max(map(megabytes, managers))
    return figures


async def _managed_fields(rig: Rig) -> Round:
    """The controller has synced once it has handled one workload. Then it follows updates."""
    figures = {}
    for name, media_type in _ENCODINGS.items():
        for side in rig.in_turn(("dropped", "direct")):
            async with (
                workloads(rig, TENANTS[:1]),
                _controllers(rig, side, f"--kube-api-content-type={media_type}") as (_, [manager]),
            ):
                await all_observed(rig)
                await rig.churn(UPDATES)
                figures[f"{side}, {name}"] = cpu_seconds(manager)
                figures[f"{side}, {name}, memory"] = megabytes(manager)
    return figures


def bill_rows(title: str, side: str, charted_as: str = "") -> list[Row]:
    servers = f"{side}, servers", "direct, servers"
    return [
        Row(f"{title}: CPU of clients and servers together", "s", side, "direct"),
        Row("The same: the servers' CPU", "s", *servers, charted_as=charted_as),
        Row("The same: the API server's CPU", "s", f"{side}, API server", "direct, API server"),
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
        *bill_rows("One controller", "proxied", "One unsharded controller"),
        *bill_rows("Four members in place of one controller", "members"),
        Row("The same: the busiest member's CPU", "s", "members, largest", "direct, largest"),
        Row("The same: the largest member's memory", "MB", "members, memory", "direct, memory"),
    ],
)
MANAGED_FIELDS = Scenario(
    "managed-fields",
    _managed_fields,
    [
        row
        for name, target in (("protobuf", 0.7), ("JSON", 0.65))
        for row in (
            Row(
                f"kube-controller-manager with managedFields dropped, in {name}: its own CPU",
                *("s", f"dropped, {name}", f"direct, {name}"),
                at_most=target,
            ),
            Row(
                "The same: its memory", "MB", f"dropped, {name}, memory", f"direct, {name}, memory"
            ),
        )
    ],
    rounds=1,
)
