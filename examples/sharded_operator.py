"""An operator that copies each Shout's `spec.text` into `status.loud`, in capitals.

It has no code for sharding. Its kubeconfig decides which Shouts it sees:

    kubectl apply -f examples/shout-crd.yaml
    shardwatch kubeconfig --resource shouts.example.com --filter shard=0-of-2 > shard-0
    KUBECONFIG=shard-0 python examples/sharded_operator.py
"""

import asyncio
from typing import Any

import aiohttp
from kubernetes_asyncio import client, config, watch
from kubernetes_asyncio.client.exceptions import ApiException

GROUP, VERSION, PLURAL = "example.com", "v1", "shouts"


async def reconcile(api: client.CustomObjectsApi, shout: Any) -> None:
    namespace, name = shout["metadata"]["namespace"], shout["metadata"]["name"]
    if shout.get("status") != (status := {"loud": shout["spec"]["text"].upper()}):
        patch = [{"op": "add", "path": "/status", "value": status}]
        await api.patch_namespaced_custom_object_status(
            GROUP, VERSION, namespace, PLURAL, name, patch
        )
        print(f"reconciled {namespace}/{name}", flush=True)


async def list_and_watch(api: client.CustomObjectsApi) -> None:
    listed = await api.list_cluster_custom_object(GROUP, VERSION, PLURAL)
    for shout in listed["items"]:
        await reconcile(api, shout)
    since = listed["metadata"]["resourceVersion"]
    async with watch.Watch().stream(
        api.list_cluster_custom_object, GROUP, VERSION, PLURAL, resource_version=since
    ) as events:
        async for event in events:
            if event["type"] in ("ADDED", "MODIFIED"):
                await reconcile(api, event["object"])


async def main() -> None:
    await config.load_kube_config()
    async with client.ApiClient() as connection:
        while True:
            try:
                await list_and_watch(client.CustomObjectsApi(connection))
            except (ApiException, aiohttp.ClientError) as problem:
                print(f"listing again after: {problem}", flush=True)
                await asyncio.sleep(1)


if __name__ == "__main__":
    asyncio.run(main())
