"""A LIST of every Pod: in pages, as kubectl and client-go's pager send it, and in one piece."""

from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from urllib.parse import urlencode

import msgspec

from bench.clients import feed_running, unwrap
from bench.connections import Dialer, Reply
from bench.rig import Meter, Rig, megabytes
from bench.table import Round, Row, Scenario
from proxy.kube.media import JSON, PROTOBUF
from proxy.sandbox.api import Api
from proxy.sandbox.process import Process
from proxy.sandbox.replica import Replica
from proxy.wire.messages import List

_LISTS = 3
_PAGE = 500
_ENCODINGS = {"protobuf": PROTOBUF, "JSON": JSON}


class _Page(msgspec.Struct):
    metadata: dict[str, str | int]
    items: list[msgspec.Raw]


async def list_pods(api: Api, count: int, encoding: str) -> None:
    """Read all Pods from the server's cache, and check their number."""
    marker, found, tail = b"/server:1.42.0", 0, b""
    async with await api.open(
        "/api/v1/pods", headers={"Accept": encoding}, resourceVersion=0
    ) as reply:
        async for data in reply.content.iter_any():
            found += (data := tail + data).count(marker)
            tail = data[1 - len(marker) :]
    if (found, reply.content_type) != (count, encoding):
        raise RuntimeError(f"listed {found} Pods of {count}, as {reply.content_type}")


async def _list_in_pages(rig: Rig, port: int, encoding: str) -> None:
    """Make a consistent LIST. Like client-go, speak HTTP/2 to the API server if in protobuf."""
    http2 = encoding == PROTOBUF and port == rig.cluster.port
    connection = await Dialer(rig.cluster, http2=http2).connect(port)
    found, query = 0, {"limit": str(rig.scaled(_PAGE))}
    with closing(connection.transport):
        while True:
            connection.get(f"/api/v1/pods?{urlencode(query)}", encoding, reply := Reply())
            await reply.ended
            if (head := await reply.head)[":status"] != "200":
                raise RuntimeError(f"a page was refused: {head}")
            count, query["continue"] = _read_page(b"".join(reply.parts), encoding)
            found += count
            if not query["continue"]:
                break
    if found != rig.pods:
        raise RuntimeError(f"the pages held {found} Pods of {rig.pods}")


def _read_page(body: bytes, encoding: str) -> tuple[int, str]:
    """Return the number of items, and the continue token."""
    if encoding == PROTOBUF:
        message = List.FromString(unwrap(body))
        return len(message.items), message.metadata.nextPage
    page = msgspec.json.decode(body, type=_Page)
    return len(page.items), str(page.metadata.get("continue", ""))


async def memory(rig: Rig, replica: Replica) -> Round:
    held = await rig.api.metric("shardwatch_feed_bytes", url=replica.metrics_url)
    return {"resident": megabytes(replica.process), "allowed": 1.5 * held / 1e6 + 120}


async def _cpu_millis(rig: Rig, read: Callable[[], Awaitable[None]], *proxies: Process) -> float:
    """The CPU of the API server and the proxies together, for one read."""
    await rig.collect_garbage()
    meter = Meter(rig.cluster.api_server, *proxies)
    for _ in range(_LISTS):
        await rig.churn(events=1)  # In a real cluster, the revision never stands still.
        await read()
    return 1000 * meter.total / _LISTS


async def _pages(rig: Rig) -> Round:
    figures = {}
    for name, encoding in _ENCODINGS.items():
        with rig.proxy(encoding) as replica:
            direct = partial(_list_in_pages, rig, rig.cluster.port, encoding)
            proxied = partial(_list_in_pages, rig, replica.port, encoding)
            if encoding == JSON:
                figures["no feed"] = await _cpu_millis(rig, proxied, replica.process)
            async with feed_running(rig.cluster, replica.port, encoding):
                sides = [("direct", direct, []), ("proxied", proxied, [replica.process])]
                for side, read, proxies in rig.in_turn(sides):
                    figures[f"{side}, {name}"] = await _cpu_millis(rig, read, *proxies)
    return figures


async def _whole(rig: Rig) -> Round:
    figures = {}
    for name, encoding in _ENCODINGS.items():
        with rig.proxy(encoding) as replica:
            async with rig.client_of(replica.url) as proxied:
                await list_pods(proxied, rig.pods, encoding)
                sides = [("direct", rig.api, []), ("proxied", proxied, [replica.process])]
                for side, api, proxies in rig.in_turn(sides):
                    read = partial(list_pods, api, rig.pods, encoding)
                    figures[f"{side}, {name}"] = await _cpu_millis(rig, read, *proxies)
            figures |= await memory(rig, replica)
    return figures


PAGES = Scenario(
    "pages",
    _pages,
    [
        Row(
            "LIST of 10,000 Pods in pages of 500, protobuf, direct over HTTP/2: CPU",
            *("ms", "direct, protobuf", "proxied, protobuf"),
            at_least=8,
            charted_as="Paged LIST, HTTP/2 and protobuf: CPU",
        ),
        Row(
            "The same in JSON",
            *("ms", "direct, JSON", "proxied, JSON"),
            at_least=8,
            charted_as="Paged LIST, HTTP/1.1 and JSON: CPU",
        ),
        Row("The same, while no client watches Pods", "ms", "direct, JSON", "no feed"),
    ],
)
WHOLE = Scenario(
    "lists",
    _whole,
    [
        *(
            Row(
                f"LIST of 10,000 Pods in one piece, {name}: CPU",
                *("ms", f"direct, {name}", f"proxied, {name}"),
                at_least=target,
            )
            for name, target in (("protobuf", 5), ("JSON", 15))
        ),
        Row("Memory at 10,000 Pods", "MB", "resident", "allowed", at_most=1),
    ],
)
