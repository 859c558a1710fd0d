"""The sandbox's client, with replies and watches in a form that is easy to assert on."""

import asyncio
import json
import re
from contextlib import suppress
from dataclasses import dataclass

import aiohttp

from proxy.kube.media import JSON, PROTOBUF
from proxy.sandbox.api import Api, lines
from tests.support import protobuf
from tests.support.waiting import PATIENCE

PREFERS_PROTOBUF = f"{PROTOBUF},{JSON}"
TABLE = f"{JSON};as=Table;v=v1;g=meta.k8s.io,{JSON}"


def metadata_only(accept, kind):
    return ",".join(f"{each};as={kind};g=meta.k8s.io;v=v1" for each in accept.split(","))


def name(item):
    return item["metadata"]["name"]


def version(item):
    return int(item["metadata"]["resourceVersion"])


class Routed:
    @property
    def route(self):
        return self.headers.get("Shardwatch-Route", "").partition(";")[0]

    @property
    def reason(self):
        return self.headers.get("Shardwatch-Route", "").partition("reason=")[2]


@dataclass
class Reply(Routed):
    status: int
    headers: dict
    body: dict

    @property
    def items(self):
        assert self.status == 200, self.body
        return self.body["items"]

    @property
    def names(self):
        return [name(item) for item in self.items]

    @property
    def rv(self):
        return version(self.body)

    @property
    def message(self):
        return self.body["message"]


class Watch(Routed):
    """Collects a watch's events in the background."""

    def __init__(self, response):
        self.headers = response.headers
        self.events = []
        self.bytes = 0
        self.ended = self.cut_off = False
        self._response = response
        self._news = asyncio.Event()
        self._task = asyncio.create_task(self._collect())

    @property
    def changes(self):
        return [event for event in self.events if event["type"] not in ("BOOKMARK", "ERROR")]

    @property
    def summary(self):
        return [(event["type"], name(event["object"])) for event in self.changes]

    @property
    def versions(self):
        return [version(event["object"]) for event in self.changes]

    @property
    def rv(self):
        """Where a client would resume."""
        usable = (event for event in reversed(self.events) if event["type"] != "ERROR")
        return next((version(event["object"]) for event in usable), 0)

    @property
    def error(self):
        return next((event["object"] for event in self.events if event["type"] == "ERROR"), None)

    async def until(self, condition):
        async with asyncio.timeout(PATIENCE):
            while not condition():
                assert not self.ended, f"the watch ended after {self.events[-3:]}"
                await self._news.wait()
                self._news.clear()
        return self

    async def reach(self, written):
        """Wait for an event or bookmark at or after an RV, or the write that returned an object."""
        rv = written if isinstance(written, int) else version(written)
        return await self.until(lambda: self.rv >= rv)

    async def count(self, changes):
        return await self.until(lambda: len(self.changes) >= changes)

    async def synced(self):
        return await self.until(lambda: any(map(ends_initial_events, self.events)))

    async def end(self):
        return await self.until(lambda: self.ended)

    async def close(self):
        self._task.cancel()
        self._response.close()
        with suppress(asyncio.CancelledError):
            await self._task

    async def _collect(self):
        try:
            async for size, event in read_events(self._response):
                self.bytes += size
                self.events.append(event)
                self._news.set()
        except aiohttp.ClientError:
            self.cut_off = True
        finally:
            self.ended = True
            self._news.set()


async def read_events(response):
    """Yield each event of a watch, after its size in bytes."""
    if response.content_type == JSON:
        async for line in lines(response):
            yield len(line), json.loads(line)
        return
    while first := await response.content.read(1):
        length = int.from_bytes(first + await response.content.readexactly(3))
        yield length, protobuf.read_event(await response.content.readexactly(length))


async def read_reply(response):
    decoders = {JSON: json.loads, PROTOBUF: protobuf.read_body}
    body = decoders.get(response.content_type, bytes.decode)(await response.read())
    return Reply(response.status, response.headers, body)


def ends_initial_events(event):
    annotations = event["object"].get("metadata", {}).get("annotations", {})
    return event["type"] == "BOOKMARK" and annotations.get("k8s.io/initial-events-end") == "true"


class Client(Api):
    accept = JSON

    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self._watches = []

    async def __aexit__(self, *_):
        for watch in self._watches:
            await watch.close()
        await self.session.close()

    async def ask(self, path, *, accept=None, headers=None, **options):
        headers = {"Accept": accept or self.accept} | (headers or {})
        return await read_reply(await self.open(path, headers=headers, **options))

    async def replica_metric(self, replica, name, /, **labels):
        """A metric that does not exist is an error, or every test for 0 would pass on it."""
        name = f"shardwatch_{name}"
        if not (value := await self.metric(name, url=replica.metrics_url, **labels)):
            async with self.session.get(f"{replica.metrics_url}/metrics") as reply:
                family = re.sub("_(bucket|count|sum)$", "", name)
                assert re.search(f"# TYPE ({name}|{family}) ", await reply.text()), f"no {name}"
        return value

    async def stream(self, path, *, accept=None, headers=None, **parameters):
        headers = {"Accept": accept or self.accept} | (headers or {})
        response = await self.open(path, headers=headers, **parameters)
        assert response.status == 200, await response.read()
        self._watches.append(Watch(response))
        return self._watches[-1]

    async def watch(self, path, **parameters):
        return await self.stream(path, watch="true", **parameters)

    async def follow(self, path, since, **parameters):
        """Watch with bookmarks, after an RV or the write that returned an object."""
        rv = version(since) if isinstance(since, dict) else since
        return await self.watch(path, resourceVersion=rv, allowWatchBookmarks="true", **parameters)

    async def inform(self, path, **parameters):
        """Start as a client-go informer does: with a consistent streaming list."""
        return await self.watch(path, **STREAMING_LIST, **parameters)


STREAMING_LIST = {
    "sendInitialEvents": "true",
    "resourceVersionMatch": "NotOlderThan",
    "allowWatchBookmarks": "true",
}
