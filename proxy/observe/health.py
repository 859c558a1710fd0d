"""The metrics port: /metrics, /livez, /readyz, /statusz and /advicez."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from proxy import metrics
from proxy.feeds.pool import Pool
from proxy.kube.media import JSON
from proxy.observe.advice.evidence import REMEMBER_SECONDS, Evidence
from proxy.observe.gauges import replica_metrics, sharding_metrics
from proxy.observe.observer import Observer
from proxy.observe.report import Report
from proxy.routes.watches import Watches

_LAG_SAMPLE_SECONDS = 0.25


@dataclass(eq=False)
class Health(Collector):
    pool: Pool
    watches: Watches
    observer: Observer
    _advising: asyncio.Lock = field(default_factory=asyncio.Lock)

    def application(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/livez", self._livez)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_get("/statusz", self._statusz)
        app.router.add_get("/advicez", self._advicez)
        return app

    def collect(self) -> Iterator[Metric]:
        state = self._report()
        yield from replica_metrics(state, self.pool)
        yield from sharding_metrics(state)

    def _report(self) -> Report:
        return self.observer.report(self.watches)

    async def _metrics(self, _: web.Request) -> web.Response:
        body = generate_latest(metrics.REGISTRY) + generate_latest(self)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _livez(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self, _: web.Request) -> web.Response:
        # Stay ready while the API server is down, or every replica would leave the Service at once.
        if self.watches.draining:
            return web.Response(status=503, text="shutting down\n")
        return web.Response(text="ok\n")

    async def _statusz(self, _: web.Request) -> web.Response:
        await self.observer.catch_up()
        return _json(self._report())

    async def _advicez(self, request: web.Request) -> web.Response:
        view = request.query.get("view", "")
        try:
            seconds = min(float(request.query.get("seconds", "inf")), REMEMBER_SECONDS)
        except ValueError:
            return web.Response(status=422, text="seconds must be a number")
        if view not in (views := self.observer.views()):
            if "." in view:  # A view from a Pod's annotation: other replicas may know it.
                return _json(Evidence(view=view))
            known = ", ".join(sorted(filter(None, views)))
            return web.Response(status=422, text=f"there is no view {view!r}; there are {known}")
        async with self._advising:  # One at a time: this is costly, and needs no authentication.
            return _json(await self.observer.evidence(views[view], seconds))


def _json(document: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(document), content_type=JSON)


async def measure_loop_lag() -> None:
    loop = asyncio.get_running_loop()
    while True:
        due = loop.time() + _LAG_SAMPLE_SECONDS
        await asyncio.sleep(_LAG_SAMPLE_SECONDS)
        metrics.LOOP_LAG.observe(max(loop.time() - due, 0))
