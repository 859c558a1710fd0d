"""What the controllers did to Pods and EndpointSlices, by the API server's own watches."""

import asyncio
from collections import Counter
from contextlib import suppress

from proxy.kube.status import ApiError
from tests.support import objects
from tests.support.client import name
from tests.support.waiting import eventually

_JOB_FINALIZER = "batch.kubernetes.io/job-tracking"
_SLICES = "/apis/discovery.k8s.io/v1/endpointslices"
_READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


class Ledger:
    """It also makes each new Pod ready, so that rollouts go on."""

    def __init__(self):
        self.made, self.deleted = Counter(), Counter()
        """By namespace, app and image."""
        self.stripped = {}
        """No Job finishes here, so each of their Pods must keep its finalizer. Groups, by Pod."""
        self.slices = Counter()
        self._others = set()

    async def start(self, direct, stack):
        self._direct, since = direct, await direct.revision()
        pods, slices = [await direct.events(path, since) for path in ("/api/v1/pods", _SLICES)]
        self._reading = asyncio.gather(self._read_pods(pods), self._read_slices(slices))
        stack.push_async_callback(self._stop)
        return self

    async def catch_up(self):
        """Whatever was done to Pods so far comes before one more write."""
        await objects.pods(self._direct, "default").create(last := objects.unique("last"))
        await eventually(lambda: last in self._others)

    async def _read_pods(self, events):
        async for event_type, pod, _ in events:
            metadata = pod["metadata"]
            if not (app := metadata.get("labels", {}).get("app")):
                self._others.add(metadata.get("name"))
                continue
            group = metadata["namespace"], app, pod["spec"]["containers"][0]["image"]
            if "job-name" in metadata["labels"] and _JOB_FINALIZER not in metadata.get(
                "finalizers", ()
            ):
                self.stripped[name(pod)] = group
            if event_type == "DELETED":
                self.deleted[group] += 1
            elif event_type == "ADDED":
                self.made[group] += 1
                with suppress(ApiError):
                    await objects.pods(self._direct, group[0]).set_status(name(pod), **_READY)

    async def _read_slices(self, events):
        async for event in events:
            if event.type in ("ADDED", "DELETED"):
                self.slices[event.type] += 1

    async def _stop(self):
        self._reading.cancel()
        with suppress(asyncio.CancelledError):
            await self._reading
