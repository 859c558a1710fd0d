"""A live join as informers see it. A real controller does not tell when each event reached it."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import AsyncExitStack

import msgspec
import yaml

from bench import ring
from bench.clients import Watcher, check_delivery, watching
from bench.rig import Rig, Write, in_background, namespace_of
from bench.table import Round, Row, Scenario
from proxy.sandbox.api import Api, lines
from proxy.sandbox.replica import Replica
from proxy.sandbox.rights import EVERYWHERE, Right

_STREAMING_LIST = {"sendInitialEvents": "true", "resourceVersionMatch": "NotOlderThan"}
_LEAD_SECONDS = 0.5


class _Metadata(msgspec.Struct, rename="camel"):
    namespace: str = ""
    resource_version: str = ""


class _Object(msgspec.Struct):
    metadata: _Metadata


class _Event(msgspec.Struct):
    type: str
    object: _Object


class _Informer:
    """Lists Pods, and resumes its watch from the last RV whenever that ends, as client-go does."""

    def __init__(self, api: Api) -> None:
        self.lists = 0
        self.events: list[tuple[float, str, str, int]] = []
        """The time, type, namespace and RV of each."""
        self._api = api

    async def run(self) -> None:
        decode, rv = msgspec.json.Decoder(_Event).decode, ""
        while True:
            self.lists += not rv
            start = {"resourceVersion": rv} if rv else _STREAMING_LIST
            path = "/api/v1/pods?watch=1&allowWatchBookmarks=true"
            async with await self._api.open(path, **start) as reply:
                if reply.status == 410:
                    rv = ""
                    continue
                reply.raise_for_status()
                async for line in lines(reply):
                    event = decode(line)
                    metadata = event.object.metadata
                    rv = metadata.resource_version  # An error has none, which causes a relist.
                    if metadata.namespace:
                        seen = time.perf_counter(), event.type, metadata.namespace, int(rv)
                        self.events.append(seen)


def _longest_delay_ms(direct: Watcher, arrivals: Iterable[tuple[int, float]]) -> float:
    """How much later than at a watcher of the API server itself."""
    direct_at = dict(zip(direct.versions, direct.times, strict=True))
    return 1000 * max(at - direct_at[rv] for rv, at in arrivals if rv in direct_at)


async def _join(rig: Rig) -> Round:
    cluster, namespace = rig.cluster, f"informers-{secrets.token_hex(4)}"
    user, token = cluster.service_account(namespace, "informer")
    cluster.grant(user, {EVERYWHERE: [Right("", "pods", "list watch")]})
    view = {"extends": "by-namespace", "users": [user], "members": {"handover": "live"}}
    config = yaml.safe_dump({"apiVersion": "shardwatch/v1", "views": {ring.VIEW: view}})
    informers: dict[str, _Informer] = {}
    async with AsyncExitStack() as stack:
        replica = stack.enter_context(Replica(cluster, config=config, namespace=namespace))

        async def join(*names: str) -> ring.Owners:
            for name in names:
                client = rig.client_of(f"{replica.url}/views/{ring.VIEW}/members/{name}", token)
                informers[name] = _Informer(await stack.enter_async_context(client))
                await stack.enter_async_context(in_background(informers[name].run()))
            return await ring.divided_among(rig, namespace, informers)

        async def join_later() -> tuple[float, ring.Owners, float]:
            await asyncio.sleep(_LEAD_SECONDS)
            return time.perf_counter(), await join("d"), time.perf_counter()

        before = await join(*"abc")
        lists_before, since = sum(each.lists for each in informers.values()), time.perf_counter()
        start = {"resourceVersion": await rig.api.revision()}
        requests = [(port, start) for port in (cluster.port, replica.port)]
        direct, bystander = await stack.enter_async_context(watching(cluster, requests))
        joining, writes = asyncio.create_task(join_later()), list[Write]()
        stack.callback(joining.cancel)
        while not joining.done():
            writes += await rig.churn(events=100)
        started, after, ended = joining.result()
        await check_delivery([direct, bystander], [[each.rv for each in writes]] * 2)
        moving = ring.moved(before, after)
        due = Counter(
            (after[tenant], "MODIFIED", each.rv)
            for each in writes
            if (tenant := namespace_of(each.pod)) not in moving
        )
        async with asyncio.timeout(ring.PATIENCE_SECONDS):
            while True:
                staying = [
                    (name, kind, rv, at)
                    for name, informer in informers.items()
                    for at, kind, tenant, rv in informer.events
                    if at > since and tenant not in moving
                ]
                if not due - (received := Counter(each[:3] for each in staying)):
                    break
                await asyncio.sleep(0.1)
    first_loss = min(
        at
        for each in informers.values()
        for at, kind, *_ in each.events
        if kind == "DELETED" and at > started
    )
    return {
        "handed": ring.balance(rig, before, after)["moved"],
        "bystander": _longest_delay_ms(
            direct, zip(bystander.versions, bystander.times, strict=True)
        ),
        "members": _longest_delay_ms(direct, (each[2:] for each in staying)),
        "pause": ended - first_loss,
        "surplus": (received - due).total(),
        "relists": sum(informers[name].lists for name in "abc") - lists_before,
    }


JOIN = Scenario(
    "join",
    _join,
    [
        Row("A fourth informer joins live: Pods that it is handed", "", "handed"),
        Row("The same: from the first DELETED until it may write", "s", "pause", at_most=3),
        Row(
            "The same: longest delay for a watcher that is no member",
            "ms",
            "bystander",
            at_most=100,
        ),
        Row("The same: longest delay in the other members' ranges", "ms", "members", at_most=100),
        Row("The same: extra events in the ranges that stay", "", "surplus", at_most=0),
        Row("The same: relists by the other members", "", "relists", at_most=0),
    ],
)
