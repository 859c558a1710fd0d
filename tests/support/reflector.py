"""A client that resumes as client-go's reflector does, and remembers if it had to relist."""

import asyncio
from contextlib import suppress

import aiohttp

from tests.support.client import Watch, version
from tests.support.waiting import eventually


class Reflector:
    def __init__(self, client, path, since, **parameters):
        self.watches = []
        self.refusal = None
        """What would have made a real one list again."""
        self._since = since
        self._task = asyncio.create_task(self._run(client, path, parameters))

    @property
    def rv(self):
        return max([self._since, *(watch.rv for watch in self.watches)])

    @property
    def versions(self):
        return [rv for watch in self.watches for rv in watch.versions]

    async def reach(self, written):
        await eventually(lambda: self.refusal or self._task.done() or self.rv >= version(written))
        assert not (self.refusal or self._task.done()), self.refusal or self._task.exception()
        return self

    async def close(self):
        self._task.cancel()
        for watch in self.watches:
            await watch.close()

    async def _run(self, client, path, parameters):
        while not self.refusal:
            with suppress(aiohttp.ClientError):
                reply = await client.open(
                    path, watch=1, allowWatchBookmarks=1, resourceVersion=self.rv, **parameters
                )
                if reply.status == 200:
                    self.watches.append(Watch(reply))
                    self.refusal = (await self.watches[-1].end()).error
                    continue
                body = await reply.read()
                self.refusal = None if reply.status == 429 else body
            await asyncio.sleep(0.05)
