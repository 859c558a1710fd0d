"""Requests and watches that go on in a thread, while a test runs its commands."""

import asyncio
import threading
from contextlib import suppress
from functools import partial

import aiohttp
import orjson
from multidict import CIMultiDict

from proxy.kube.status import ApiError
from proxy.upstream.client import Client, read_json
from proxy.upstream.credentials import Credentials
from proxy.upstream.kubeconfig import find_context


class Api:
    def __init__(self, kubeconfig):
        self._loop = asyncio.new_event_loop()
        self._running = []
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._client = self.wait(self._connect(kubeconfig))

    async def _connect(self, kubeconfig):
        credentials = Credentials(partial(find_context, kubeconfig), None)
        await credentials.load()
        return Client(credentials)

    def wait(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def start(self, work):
        self._running.append(future := asyncio.run_coroutine_threadsafe(work, self._loop))
        return future

    def close(self):
        """Raise whatever ended a task, since the test then saw too little."""
        ended = [each for each in self._running if not each.cancel()]
        self.wait(self._client.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        for each in ended:
            each.result()

    async def ask_once(self, method, path, body=None):
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = CIMultiDict({"Content-Type": f"application/{kind}"})
        data = body and orjson.dumps(body)
        return await read_json(self._client.send(method, path, headers, data, as_proxy=True), dict)

    async def ask(self, method, path, body=None, *, done=()):
        """Ask until the API server answers. `done` are the codes of a repeated success."""
        while True:
            try:
                return await self.ask_once(method, path, body)
            except ApiError as error:
                if error.code in done:
                    return None
                if error.code < 500 and error.code != 429:
                    raise
            await asyncio.sleep(0.5)

    def follow(self, path, selector, handle):
        """Call `handle` with the type and object of every event from now on."""
        since = self.wait(self.ask("GET", f"{path}?limit=1"))["metadata"]["resourceVersion"]
        self.start(self._follow(path, selector, handle, since))

    async def _follow(self, path, selector, handle, since):
        query = {"watch": 1, "labelSelector": selector, "allowWatchBookmarks": "true"}
        while True:
            with suppress(ApiError, aiohttp.ClientError):
                async with self._client.open(path, query | {"resourceVersion": since}) as reply:
                    async for line in reply.content:
                        event = orjson.loads(line)
                        assert event["type"] != "ERROR", event
                        since = event["object"]["metadata"]["resourceVersion"]
                        if event["type"] != "BOOKMARK":
                            handle(event["type"], event["object"])
            await asyncio.sleep(0.5)
