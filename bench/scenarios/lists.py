"""A LIST of every Pod: in pages as kubectl asks for it, in one piece, and as a stream."""

from contextlib import closing
from typing import Any, NamedTuple
from urllib.parse import urlencode

import msgspec

from bench.clients import check_delivery, feed_running, synced, watching
from bench.clocks import Meter
from bench.connections import Dialer
from bench.rig import Rig
from bench.scenarios.fan_out import by_node
from bench.table import Round, Row, Scenario
from hashring import hash_uid, shard_index
from proxy.kube.media import JSON
from proxy.load.watcher import PREFERS_PROTOBUF, unwrap
from proxy.sandbox.replica import Replica
from proxy.wire.messages import List

PAGE = 500

ACCEPTS = {"Go": PREFERS_PROTOBUF, "JSON": JSON}

_LISTS = 3
_NEVER_CACHE_PODS = "apiVersion: shardwatch/v1\ncache: {deny: [pods]}"


class Listed(NamedTuple):
    sent: int
    size: int
    """The bytes once they are decompressed."""


class _Page(msgspec.Struct):
    metadata: dict[str, object]
    items: list[msgspec.Raw]


class _Cost(NamedTuple):
    millis: float
    """The CPU of the API server and the proxy together."""
    proxy_millis: float
    megabytes: float


async def list_pods(
    rig: Rig, port: int, count: int, accept: str = JSON, *, gzip: bool = True, **query: Any
) -> Listed:
    """Read all pages, and check the number of Pods."""
    http2 = accept == PREFERS_PROTOBUF and port == rig.cluster.port
    found = sent = size = 0
    with closing(await Dialer(rig.cluster, http2=http2).connect(port)) as connection:
        if not gzip:
            del connection.headers["accept-encoding"]
        while query.get("continue") != "":
            reply = await connection.ask(f"/api/v1/pods?{urlencode(query)}", accept)
            items, query["continue"] = _read_page(body := reply.body, reply.in_protobuf)
            query = {name: query[name] for name in query if not name.startswith("resourceVersion")}
            found, sent, size = found + items, sent + sum(map(len, reply.parts)), size + len(body)
    if found != count:
        raise RuntimeError(f"a LIST held {found} Pods of {count}")
    return Listed(sent, size)


def _read_page(body: bytes, in_protobuf: bool) -> tuple[int, str]:
    """Return the number of items, and the continue token."""
    if in_protobuf:
        message = List.FromString(unwrap(body))
        return len(message.items), message.metadata.nextPage
    page = msgspec.json.decode(body, type=_Page)
    return len(page.items), str(page.metadata.get("continue", ""))


async def _cost(
    rig: Rig, replica: Replica | None, accept: str, count: int = 0, **options: Any
) -> _Cost:
    """Of one LIST, which without a replica goes to the API server."""
    await rig.collect_garbage()
    api_server, proxy = Meter(rig.cluster.api_server), Meter(*[replica.process] if replica else [])
    for _ in range(_LISTS):
        await rig.churn(events=1)  # In a real cluster, the revision never stands still.
        sent, _ = await list_pods(
            rig, (replica or rig.cluster).port, count or rig.pods, accept, **options
        )
    own = 1000 * proxy.total / _LISTS
    return _Cost(own + 1000 * api_server.total / _LISTS, own, sent / 1e6)


async def _pages(rig: Rig) -> Round:
    figures, limit = {}, rig.scaled(PAGE)
    for name, accept in ACCEPTS.items():
        with Replica(rig.cluster) as replica:
            if name == "Go":
                figures["no feed"] = (await _cost(rig, replica, accept, limit=limit)).millis
            async with feed_running(rig.cluster, replica.port, accept):
                for side, server in rig.in_turn([("direct", None), ("proxied", replica)]):
                    cost = await _cost(rig, server, accept, limit=limit)
                    figures[f"{side}, {name}"] = cost.millis
    return figures


async def _whole(rig: Rig) -> Round:
    figures: Round = {}
    for name, accept in ACCEPTS.items():
        with Replica(rig.cluster) as replica:
            async with feed_running(rig.cluster, replica.port, accept):
                sides = [("direct", None), ("proxied", replica), ("plain", replica)]
                for side, server in rig.in_turn(sides):
                    cost = await _cost(rig, server, accept, gzip=side != "plain", resourceVersion=0)
                    figures[f"{side}, {name}"] = cost.millis
                    figures[f"{side}, {name}, own"] = cost.proxy_millis
                    figures[f"{side}, {name}, sent"] = cost.megabytes
    return figures


async def _relayed(rig: Rig) -> Round:
    """The proxy reads every Pod from the API server, and passes on one shard of 16."""
    figures: Round = {}
    limit = rig.scaled(PAGE)
    count = sum(shard_index(hash_uid(uid), 16) == 0 for uid in rig.uids)
    with Replica(rig.cluster, config=_NEVER_CACHE_PODS) as replica:
        for name, accept in ACCEPTS.items():
            direct = await _cost(rig, None, accept, limit=limit)
            relayed = await _cost(rig, replica, accept, count, limit=limit, shard="0-of-16")
            figures |= {f"direct, {name}": direct.millis, f"relayed, {name}": relayed.millis}
    return figures


async def _streaming(rig: Rig) -> Round:
    figures: Round = {}
    with Replica(rig.cluster) as replica:
        async with feed_running(rig.cluster, replica.port, PREFERS_PROTOBUF):
            listed = await list_pods(rig, replica.port, rig.pods, PREFERS_PROTOBUF)
            for side, port in rig.in_turn(
                [("direct", rig.cluster.port), ("proxied", replica.port)]
            ):
                await rig.collect_garbage()
                meter = Meter(rig.cluster.api_server, replica.process)
                async with watching(
                    rig.cluster,
                    [(port, rig.from_the_start)],
                    accept=PREFERS_PROTOBUF,
                    http2=side == "direct",
                ) as watchers:
                    await synced(watchers, [rig.pods])
                    figures[side] = 1000 * meter.total
                    figures[f"{side}, sent"] = watchers[0].bytes / 1e6
    return figures | {"a gzipped LIST": listed.sent / 1e6, "uncompressed": listed.size / 1e6}


async def _beside_go_watchers(rig: Rig) -> Round:
    """To move watches to another encoding, the proxy would have to end them."""
    wishes = by_node(rig.scaled(5000))
    with Replica(rig.cluster) as replica:
        start = {"resourceVersion": await rig.api.revision()}
        requests = [(replica.port, parameters | start) for parameters, _ in wishes]
        async with watching(rig.cluster, requests, accept=PREFERS_PROTOBUF) as watchers:
            await list_pods(rig, replica.port, rig.pods, JSON, resourceVersion=0)
            writes = await rig.churn(200)
            kept = {w: sees for w, (_, sees) in zip(watchers, wishes, strict=True)}
            kept = {w: sees for w, sees in kept.items() if w.in_protobuf and not w.ended.done()}
            updates = [[each.rv for each in writes if sees(each.pod)] for sees in kept.values()]
            await check_delivery(list(kept), updates)
            async with watching(rig.cluster, requests[:1], accept=PREFERS_PROTOBUF) as [newcomer]:
                return {"moved": len(watchers) - len(kept) + (not newcomer.in_protobuf)}


def _whole_rows(name: str, title: str) -> list[Row]:
    direct, proxied, plain = (f"{side}, {name}" for side in ("direct", "proxied", "plain"))
    return [
        Row(
            f"A LIST of 10,000 Pods in one piece, {title}: the servers' CPU",
            "ms",
            proxied,
            direct,
            at_most=0.2,
        ),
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
            "A LIST of 10,000 Pods in pages of 500, for Go: the servers' CPU",
            *("ms", "proxied, Go", "direct, Go"),
            at_most=0.2,
            charted_as="A paged LIST of a watched type",
        ),
        Row("The same in JSON", "ms", "proxied, JSON", "direct, JSON", at_most=0.2),
        Row(
            "The same for Go, while no client watches Pods",
            "ms",
            "no feed",
            "direct, Go",
            charted_as="A paged LIST of a type that nobody watches",
        ),
    ],
)
WHOLE = Scenario(
    "lists",
    _whole,
    [
        *_whole_rows("Go", "for Go"),
        *_whole_rows("JSON", "in JSON"),
    ],
)
RELAYED = Scenario(
    "relayed",
    _relayed,
    [
        Row(
            f"A relayed LIST of one shard, for {name} clients: the servers' CPU over a direct LIST",
            *("ms", f"relayed, {name}", f"direct, {name}"),
            at_most=1.8,
        )
        for name in ACCEPTS
    ],
)
STREAMING = Scenario(
    "streaming",
    _streaming,
    [
        Row(
            "A streaming list of 10,000 Pods, for Go: the servers' CPU",
            *("ms", "proxied", "direct"),
            charted_as="A streaming list of a watched type",
        ),
        Row("The same: bytes", "MB", "proxied, sent", "direct, sent"),
        Row("The same, gzipped: of its size", "MB", "proxied, sent", "uncompressed", at_most=0.5),
        Row("The same: over a LIST's", "MB", "proxied, sent", "a gzipped LIST"),
    ],
    obstacle=lambda rig: "" if rig.streams_lists else "it needs etcd 3.4.31, 3.5.13 or later",
)
ENCODINGS = Scenario(
    "encodings",
    _beside_go_watchers,
    [Row("One JSON LIST beside 5,000 Go watchers: watchers moved to JSON", "", "moved", at_most=0)],
    rounds=1,
)
