"""A controller with Knative's habits and timings.

It fills its cache first, and then elects a leader for each of several buckets of objects. When it
loses a Lease it does not exit, but asks for it again.
"""

import asyncio
import json
import os
import signal
import ssl
import sys
import time
import zlib
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import aiohttp

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
BUCKETS = 3
LEASE_SECONDS, RENEW_DEADLINE, RETRY_SECONDS = 15, 10, 2
OBJECTS = "/api/v1/configmaps?labelSelector=worked-on"
TROUBLE = (aiohttp.ClientError, TimeoutError)


class Controller:
    def __init__(self, api):
        self.api, self.me = api, os.environ["HOSTNAME"]
        self.namespaces, self.synced = set(), asyncio.Event()
        self.leads_until = [0.0] * BUCKETS

    def note(self, what, namespace=""):
        with Path(os.environ["JOURNAL"]).open("a") as journal:
            journal.write(json.dumps([time.time(), self.me, what, namespace]) + "\n")

    async def run(self, *more):
        await asyncio.gather(self.inform(), self.work(), *map(self.elect, range(BUCKETS)), *more)

    async def inform(self):
        while True:
            with suppress(*TROUBLE):
                listed = await (await self.api.get(OBJECTS)).json()
                found = {each["metadata"]["namespace"] for each in listed["items"]}
                for namespace in self.namespaces - found:
                    self.note("told it is gone", namespace)
                if not found:
                    self.note("told there is nothing")
                self.namespaces = found
                self.synced.set()
                await self.watch(listed["metadata"]["resourceVersion"])
            await asyncio.sleep(1)

    async def watch(self, since):
        async with self.api.get(
            f"{OBJECTS}&watch=1&resourceVersion={since}", timeout=None
        ) as reply:
            async for line in reply.content:
                event = json.loads(line)
                namespace = event["object"]["metadata"].get("namespace")
                if event["type"] == "ADDED":
                    self.namespaces.add(namespace)
                elif event["type"] == "DELETED":
                    self.namespaces.discard(namespace)
                    self.note("told it is gone", namespace)

    async def elect(self, bucket):
        await self.synced.wait()
        own = (ACCOUNT / "namespace").read_text()
        leases = f"/apis/coordination.k8s.io/v1/namespaces/{own}/leases"
        name, seen, seen_at = f"{sys.argv[1]}-{bucket}", None, 0.0
        while True:
            with suppress(*TROUBLE):
                asked = time.monotonic()
                reply = await self.api.get(f"{leases}/{name}", raise_for_status=False)
                lease = await reply.json()
                if reply.status == 404:
                    lease = {"metadata": {"name": name}, "spec": {}}
                else:
                    reply.raise_for_status()
                if lease["spec"] != seen:
                    seen, seen_at = dict(lease["spec"]), time.monotonic()
                free = seen.get("holderIdentity", "") in ("", self.me)
                if free or time.monotonic() > seen_at + LEASE_SECONDS:
                    lease["spec"] |= {
                        "holderIdentity": self.me,
                        "leaseDurationSeconds": LEASE_SECONDS,
                        "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
                    }
                    write = ("PUT", f"{leases}/{lease['metadata']['name']}")
                    method, path = ("POST", leases) if reply.status == 404 else write
                    await (await self.api.request(method, path, json=lease)).read()
                    self.leads_until[bucket] = asked + RENEW_DEADLINE
            await asyncio.sleep(RETRY_SECONDS)

    async def work(self):
        while True:
            for namespace in self.namespaces:
                if time.monotonic() < self.leads_until[zlib.crc32(namespace.encode()) % BUCKETS]:
                    self.note("work", namespace)
            await asyncio.sleep(0.5)


async def main(kind):
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    async with aiohttp.ClientSession(
        f"https://{host}:{port}",
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=ACCOUNT / "ca.crt")),
        headers={"Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}"},
        timeout=aiohttp.ClientTimeout(total=RENEW_DEADLINE),
        raise_for_status=True,
    ) as api:
        await kind(api).run()


if __name__ == "__main__":
    asyncio.run(main(Controller))
