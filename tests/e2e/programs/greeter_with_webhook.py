"""The example operator, with a webhook that denies a Greeting for nobody."""

import asyncio
import signal
import ssl

import greeter
from aiohttp import web


async def judge(request):
    review = await request.json()
    asked = review.pop("request")
    verdict = {"uid": asked["uid"], "allowed": bool(asked["object"]["spec"]["name"])}
    return web.json_response(review | {"response": verdict})


async def main():
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain("/program/key-pair.pem")
    application = web.Application()
    application.router.add_post("/", judge)
    await (runner := web.AppRunner(application)).setup()
    await web.TCPSite(runner, port=9443, ssl_context=tls).start()
    await greeter.main()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    asyncio.run(main())
