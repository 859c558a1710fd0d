"""One shard of an operator that writes `shout` into each ConfigMap labelled example.com/shout.

    KUBECONFIG=proxy.kubeconfig python examples/sharded_operator.py 0 4

It asks with KEP-5866's own parameter, so it runs unchanged against an API server that has the
feature. It needs kubernetes-asyncio 37 or later.
"""

import argparse
import asyncio
from typing import Any

import aiohttp
from kubernetes_asyncio import client, config, watch
from kubernetes_asyncio.client.exceptions import ApiException

from hashring import UID_FIELD, ShardSelector, shard_range

LABEL = "example.com/shout"


async def reconcile(api: client.CoreV1Api, config_map: Any) -> None:
    metadata, data = config_map.metadata, config_map.data or {}
    if data.get("shout") != (shout := data.get("text", "").upper()):
        await api.patch_namespaced_config_map(
            metadata.name, metadata.namespace, {"data": {"shout": shout}}
        )
        print(f"reconciled {metadata.namespace}/{metadata.name}", flush=True)


async def list_and_watch(api: client.CoreV1Api, shard: ShardSelector) -> None:
    wanted: dict[str, Any] = {"label_selector": LABEL, "shard_selector": str(shard)}
    listed = await api.list_config_map_for_all_namespaces(**wanted)
    # A server without KEP-5866 ignores the selector, and every shard would do all the work.
    if not listed.metadata.shard_info:
        raise SystemExit("the server did not apply the shard: point KUBECONFIG at shardwatch")
    for config_map in listed.items:
        await reconcile(api, config_map)
    async with watch.Watch().stream(
        api.list_config_map_for_all_namespaces,
        resource_version=listed.metadata.resource_version,
        allow_watch_bookmarks=True,
        **wanted,
    ) as events:
        async for event in events:
            if event["type"] in ("ADDED", "MODIFIED"):
                await reconcile(api, event["object"])


async def main(index: int, count: int) -> None:
    shard = ShardSelector(UID_FIELD, (shard_range(index, count),))
    await config.load_kube_config()
    async with client.ApiClient() as connection:
        while True:
            try:
                await list_and_watch(client.CoreV1Api(connection), shard)
            except (ApiException, aiohttp.ClientError) as problem:
                print(f"listing again after: {problem}", flush=True)
                await asyncio.sleep(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run shard INDEX, from 0, of COUNT.")
    parser.add_argument("index", type=int)
    parser.add_argument("count", type=int)
    asyncio.run(main(**vars(parser.parse_args())))
