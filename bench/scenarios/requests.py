"""Single requests: a large LIST, and a GET that is only passed on."""

import time
from statistics import median

from bench.rig import Meter, Rig, megabytes
from bench.table import Round, Row, Scenario
from proxy.kube.media import JSON, PROTOBUF
from proxy.sandbox.api import Api
from proxy.sandbox.replica import Replica

_LISTS = 5


def client_of(rig: Rig, replica: Replica) -> Api:
    return Api(replica.url, rig.cluster.ca_file, rig.cluster.tokens["admin"])


async def list_pods(api: Api, count: int, encoding: str = JSON) -> None:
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


async def memory(rig: Rig, replica: Replica) -> Round:
    held = await rig.api.metric("shardwatch_feed_bytes", url=replica.metrics_url)
    return {"resident": megabytes(replica.process), "allowed": 1.5 * held / 1e6 + 120}


async def _lists(rig: Rig) -> Round:
    figures = {}
    for name, encoding in (("protobuf", PROTOBUF), ("JSON", JSON)):
        with Replica(rig.cluster, "--protobuf") as replica:
            async with client_of(rig, replica) as proxied:
                await list_pods(proxied, rig.pods, encoding)
                sides = [
                    ("API server", rig.api, rig.cluster.api_server),
                    ("proxy", proxied, replica.process),
                ]
                for side, api, server in rig.in_turn(sides):
                    meter = Meter(server)
                    for _ in range(_LISTS):
                        await list_pods(api, rig.pods, encoding)
                    figures[f"{side}, {name}"] = 1000 * meter[server] / _LISTS
            figures |= await memory(rig, replica)
    return figures


async def _gets(rig: Rig) -> Round:
    seconds: dict[str, list[float]] = {"direct": [], "proxied": []}
    with Replica(rig.cluster) as replica:
        async with client_of(rig, replica) as proxied:
            for _ in range(rig.scaled(1000)):
                for side, api in (("direct", rig.api), ("proxied", proxied)):
                    started = time.perf_counter()
                    await api.get("/api/v1/namespaces/tenant-0/pods/pod-0")
                    seconds[side].append(time.perf_counter() - started)
    return {side: 1000 * median(each) for side, each in seconds.items()}


LISTS = Scenario(
    "lists",
    _lists,
    [
        *(
            Row(
                f"LIST of 10,000 Pods in {name}: CPU",
                *("ms", f"API server, {name}", f"proxy, {name}"),
                at_least=target,
                charted_as=f"LIST of 10,000 Pods, {name}: CPU",
            )
            for name, target in (("JSON", 15), ("protobuf", 5))
        ),
        Row("Memory at 10,000 Pods", "MB", "resident", "allowed", at_most=1),
    ],
)
GETS = Scenario(
    "get", _gets, [Row("A forwarded GET: median latency", "ms", "proxied", "direct", at_most=1.5)]
)
