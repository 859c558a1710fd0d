"""An ordinary operator, which knows nothing of shardwatch. It answers each Greeting.

It elects a leader, so of several replicas only one works.
"""

import asyncio
import os
import signal
import socket
import uuid
from typing import Any

import aiohttp
from kubernetes_asyncio import client, config, watch
from kubernetes_asyncio.client.exceptions import ApiException
from kubernetes_asyncio.leaderelection.electionconfig import Config
from kubernetes_asyncio.leaderelection.leaderelection import LeaderElection
from kubernetes_asyncio.leaderelection.resourcelock.leaselock import LeaseLock

POD = socket.gethostname()
GROUP, VERSION, PLURAL = "example.com", "v1", "greetings"


async def reconcile(api: client.CustomObjectsApi, greeting: Any) -> None:
    status = {"answer": f"Hello, {greeting['spec']['name']}", "by": POD}
    if greeting.get("status") != status:
        namespace, name = greeting["metadata"]["namespace"], greeting["metadata"]["name"]
        await api.replace_namespaced_custom_object_status(
            GROUP, VERSION, namespace, PLURAL, name, greeting | {"status": status}
        )


async def work(api: client.CustomObjectsApi) -> None:
    while True:
        try:
            stream = watch.Watch().stream(api.list_cluster_custom_object, GROUP, VERSION, PLURAL)
            async with stream as events:
                async for event in events:
                    if event["type"] in ("ADDED", "MODIFIED"):
                        await reconcile(api, event["object"])
        except (ApiException, aiohttp.ClientError, TimeoutError) as problem:
            print(f"starting again after: {problem!r}", flush=True)
            await asyncio.sleep(1)


async def report_loss() -> None:
    print("exiting, as the Lease is lost", flush=True)


async def main() -> None:
    config.load_incluster_config()
    async with client.ApiClient() as connection:
        lock = LeaseLock("greeter", os.environ["NAMESPACE"], f"{POD}_{uuid.uuid4()}", connection)
        election = Config(
            lock,
            lease_duration=15,
            renew_deadline=10,
            retry_period=2,
            onstarted_leading=lambda: work(client.CustomObjectsApi(connection)),
            onstopped_leading=report_loss,
        )
        await LeaderElection(election).run()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A container's PID 1 has no default.
    asyncio.run(main())
