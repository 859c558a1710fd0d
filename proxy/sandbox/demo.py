"""The demo's experiments with filters: what four shard watchers get, and what a LIST gets."""

import asyncio
from collections import Counter
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial

from proxy.sandbox.api import Api, Events, in_parallel
from proxy.sandbox.pods import sample_pod

SHARDS = 4
PODS = "/api/v1/namespaces/default/pods"

_FILTERS = {"shard": f"0-of-{SHARDS}", "labelSelector": "release=blue", "paused": "exclude"}
_COUNT = 200
_SECONDS = 120


@dataclass
class Received:
    events: list[tuple[str, str]] = field(default_factory=list)
    """The name and RV in each."""
    bytes: int = 0


@dataclass(frozen=True)
class Outcome:
    shards: list[Received]
    direct: Received
    """What one unsharded watch of the API server itself received."""
    upstream_watches: int

    @property
    def missing(self) -> int:
        return (Counter(self.direct.events) - self._sharded).total()

    @property
    def surplus(self) -> int:
        return (self._sharded - Counter(self.direct.events)).total()

    @property
    def _sharded(self) -> Counter[tuple[str, str]]:
        return Counter(event for shard in self.shards for event in shard.events)


async def run(direct: Api, proxied: Api) -> Outcome:
    start = await direct.revision()
    # The API server watches Pods for itself, too.
    own_watches = await direct.open_watches("pods")
    watches = [await proxied.events(PODS, start, shard=f"{i}-of-{SHARDS}") for i in range(SHARDS)]
    upstream_watches = await direct.open_watches("pods") - own_watches
    watches.append(await direct.events(PODS, start))
    end = asyncio.get_running_loop().create_future()
    async with asyncio.timeout(_SECONDS):
        receiving = asyncio.gather(*(_receive(events, end) for events in watches))
        await _churn(direct, end)
        *shards, whole = await receiving
    return Outcome(shards, whole, upstream_watches)


async def filter_in_steps(direct: Api, proxied: Api) -> dict[str, int]:
    """Label half of the Pods that `run` left, pause a third, and count what each query returns."""
    names = [each["metadata"]["name"] for each in (await direct.get(PODS))["items"]]
    paused = {"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}}
    await in_parallel(partial(_label, direct, "blue"), names[::2])
    await in_parallel(lambda name: direct.patch(f"{PODS}/{name}", paused), names[::3])
    counts, parameters = {}, {}
    for name, value in _FILTERS.items():
        parameters[name] = value
        query = "&".join(map("=".join, parameters.items()))
        counts[f"?{query}"] = len((await proxied.get(PODS, **parameters))["items"])
    return {"(none)": len(names)} | counts


async def _churn(api: Api, end: asyncio.Future[int]) -> None:
    names = [f"storefront-{number}" for number in range(_COUNT)]
    await in_parallel(lambda name: api.create(PODS, sample_pod(name)), names)
    for release in ("blue", "green"):
        await in_parallel(partial(_label, api, release), names)
    await in_parallel(lambda name: api.delete(f"{PODS}/{name}"), names[1::2])
    # Once every watcher has reached one last write, by event or bookmark, nothing is on its way.
    end.set_result(int(await api.revision()) + 1)
    await _label(api, "last", names[0])


async def _label(api: Api, release: str, name: str) -> None:
    await api.patch(f"{PODS}/{name}", {"metadata": {"labels": {"release": release}}})


async def _receive(events: Events, end: asyncio.Future[int]) -> Received:
    received = Received()
    async with aclosing(events):
        async for event in events:
            metadata = event.item["metadata"]
            if event.type != "BOOKMARK":
                received.events.append((metadata["name"], metadata["resourceVersion"]))
                received.bytes += event.size
            if end.done() and int(metadata["resourceVersion"]) >= end.result():
                break
    return received
