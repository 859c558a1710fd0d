"""A LIST of every Pod: in pages, as kubectl and client-go's pager send it, and in one piece."""

from contextlib import closing
from typing import Any, NamedTuple
from urllib.parse import urlencode

import msgspec

from bench.clients import feed_running, unwrap
from bench.connections import PREFERS_PROTOBUF, Dialer, Reply
from bench.rig import Meter, Rig, megabytes
from bench.table import Round, Row, Scenario
from proxy.kube.media import JSON
from proxy.sandbox.replica import Replica
from proxy.wire.messages import List

PAGE = 500

_LISTS = 3
_ACCEPTS = {"Go": PREFERS_PROTOBUF, "JSON": JSON}


class _Page(msgspec.Struct):
    metadata: dict[str, str | int]
    items: list[msgspec.Raw]


class _Cost(NamedTuple):
    millis: float
    """The CPU of the API server and the proxy together."""
    proxy_millis: float
    megabytes: float


async def list_pods(
    rig: Rig, port: int, count: int, accept: str = JSON, *, gzip: bool = True, **query: Any
) -> int:
    """Read all Pods, check their number, and return the bytes that were sent."""
    http2 = accept == PREFERS_PROTOBUF and port == rig.cluster.port
    found = sent = 0
    with closing(await Dialer(rig.cluster, http2=http2).connect(port)) as connection:
        if not gzip:
            del connection.headers["accept-encoding"]
        while query.get("continue") != "":
            reply = await connection.ask(f"/api/v1/pods?{urlencode(query)}", accept)
            items, query["continue"] = _read_page(reply)
            found, sent = found + items, sent + sum(map(len, reply.parts))
    if found != count:
        raise RuntimeError(f"a LIST held {found} Pods of {count}")
    return sent


def _read_page(reply: Reply) -> tuple[int, str]:
    """Return the number of items, and the continue token."""
    if reply.in_protobuf:
        message = List.FromString(unwrap(reply.body))
        return len(message.items), message.metadata.nextPage
    page = msgspec.json.decode(reply.body, type=_Page)
    return len(page.items), str(page.metadata.get("continue", ""))


async def memory(rig: Rig, replica: Replica) -> Round:
    held = await rig.api.metric("shardwatch_feed_bytes", url=replica.metrics_url)
    return {"resident": megabytes(replica.process), "their JSON": held / 1e6}


async def _cost(rig: Rig, replica: Replica | None, accept: str, **options: Any) -> _Cost:
    """Of one LIST, which without a replica goes to the API server."""
    await rig.collect_garbage()
    api_server, proxy = Meter(rig.cluster.api_server), Meter(*[replica.process] if replica else [])
    for _ in range(_LISTS):
        await rig.churn(events=1)  # In a real cluster, the revision never stands still.
        sent = await list_pods(rig, (replica or rig.cluster).port, rig.pods, accept, **options)
    own = 1000 * proxy.total / _LISTS
    return _Cost(own + 1000 * api_server.total / _LISTS, own, sent / 1e6)


async def _pages(rig: Rig) -> Round:
    figures, limit = {}, rig.scaled(PAGE)
    for name, accept in _ACCEPTS.items():
        with Replica(rig.cluster) as replica:
            if name == "Go":
                figures["no feed"] = (await _cost(rig, replica, accept, limit=limit)).millis
            async with feed_running(rig.cluster, replica.port, accept):
                for side, server in rig.in_turn([("direct", None), ("proxied", replica)]):
                    cost = await _cost(rig, server, accept, limit=limit)
                    figures[f"{side}, {name}"] = cost.millis
    return figures


async def _whole(rig: Rig) -> Round:
    figures = {}
    for name, accept in _ACCEPTS.items():
        with Replica(rig.cluster) as replica:
            async with feed_running(rig.cluster, replica.port, accept):
                sides = [("direct", None), ("proxied", replica), ("plain", replica)]
                for side, server in rig.in_turn(sides):
                    cost = await _cost(rig, server, accept, gzip=side != "plain", resourceVersion=0)
                    figures[f"{side}, {name}"] = cost.millis
                    figures[f"{side}, {name}, own"] = cost.proxy_millis
                    figures[f"{side}, {name}, sent"] = cost.megabytes
                if accept == JSON:
                    figures |= await memory(rig, replica)
    return figures


def _whole_rows(name: str, title: str) -> list[Row]:
    direct, proxied, plain = (f"{side}, {name}" for side in ("direct", "proxied", "plain"))
    return [
        Row(f"A LIST of 10,000 Pods in one piece, {title}: CPU", "ms", direct, proxied),
        Row("The same: bytes", "MB", f"{proxied}, sent", f"{direct}, sent", at_most=1.3),
        Row(
            "The same: the proxy's CPU, over that for a reply without gzip",
            *("ms", f"{proxied}, own", f"{plain}, own"),
            at_most=1.3,
        ),
    ]


PAGES = Scenario(
    "pages",
    _pages,
    [
        Row(
            "A LIST of 10,000 Pods in pages of 500, for Go: CPU",
            *("ms", "direct, Go", "proxied, Go"),
            at_least=8,
            charted_as="A paged LIST of a watched type",
        ),
        Row("The same in JSON", "ms", "direct, JSON", "proxied, JSON", at_least=8),
        Row("The same for Go, while no client watches Pods", "ms", "no feed", "direct, Go"),
    ],
)
WHOLE = Scenario(
    "lists",
    _whole,
    [
        *_whole_rows("Go", "for Go"),
        *_whole_rows("JSON", "in JSON"),
        Row("Memory at 10,000 Pods", "MB", "resident", "their JSON"),
    ],
)
