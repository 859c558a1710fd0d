"""A controller whose Pods also serve a webhook, as Kruise's do.

It protects each namespace in which its cache has an object, and allows what it cannot find.
"""

import asyncio
import os
import ssl
import tempfile

import buckets
from aiohttp import web


class Guard(buckets.Controller):
    async def run(self):
        application = web.Application()
        application.router.add_post("/", self.judge)
        await (runner := web.AppRunner(application)).setup()
        await super().run(self.serve(runner))

    async def serve(self, runner):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        with tempfile.NamedTemporaryFile("w", buffering=1) as pair:
            pair.write(os.environ["KEY_PAIR"])
            tls.load_cert_chain(pair.name)
        await self.synced.wait()
        await web.TCPSite(runner, port=9443, ssl_context=tls).start()

    async def judge(self, request):
        review = await request.json()
        asked = review.pop("request")
        verdict = {"uid": asked["uid"], "allowed": asked["namespace"] not in self.namespaces}
        return web.json_response(review | {"response": verdict})


if __name__ == "__main__":
    asyncio.run(buckets.main(Guard))
