"""Many informers, each on its own connection, in a process that delays no test's elections.

Its argument names a file with the token, the CA's file and the URLs, as JSON.
"""

import asyncio
import json
import ssl
import sys
from pathlib import Path

import aiohttp
import uvloop


async def inform(session, url):
    while (listed := await session.get(url, params={"resourceVersion": "0"})).status == 429:
        await asyncio.sleep(1)
    since = (await listed.json())["metadata"]["resourceVersion"]
    return await session.get(url, params={"watch": "1", "resourceVersion": since})


async def main(token, ca_file, urls):
    tls = ssl.create_default_context(cafile=ca_file)
    tls.set_ecdh_curve("X25519")
    options = {"connector": aiohttp.TCPConnector(limit=0, ssl=tls)}
    async with aiohttp.ClientSession(
        headers={"Authorization": f"Bearer {token}"}, **options
    ) as session:
        watches = await asyncio.gather(*(inform(session, url) for url in urls))
        print(sum(each.ok for each in watches), "watch", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(*json.loads(Path(sys.argv[1]).read_text())))
