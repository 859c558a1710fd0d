"""Fills a sandbox with Pods, far faster than the API server could create them.

The first Pod of each app is written through the API server by three managers, as in a real
cluster. The other Pods are copies of the bytes that the API server stored for it, each with its
own name, UID, node, addresses, container IDs and start time. They are put straight into etcd, one
revision each, and the API server reads them from there as it does another API server's writes.
"""

import asyncio
from base64 import b64decode, b64encode
from collections.abc import Callable

import aiohttp
import orjson
from google.protobuf.timestamp_pb2 import Timestamp

from bench import pods
from proxy.sandbox.api import Api, in_parallel
from proxy.sandbox.cluster import Cluster

_WRITERS = 8


async def fill(
    cluster: Cluster, api: Api, count: int, on_pod: Callable[[], None] = lambda: None
) -> list[str]:
    """Make the namespaces and Pods 0 to `count` - 1, and return the Pods' UIDs."""
    await in_parallel(api.create_namespace, map(pods.namespace_of, range(pods.NAMESPACES)))
    async with aiohttp.ClientSession(f"http://127.0.0.1:{cluster.etcd_port}") as session:

        async def etcd(verb: str, **fields: bytes) -> pods.Object:
            body = orjson.dumps({name: b64encode(each).decode() for name, each in fields.items()})
            async with session.post(f"/v3/kv/{verb}", data=body, raise_for_status=True) as reply:
                return dict(orjson.loads(await reply.read()))

        async def create(pod: int) -> tuple[pods.Traits, bytes]:
            uid = await _create_through_api_server(api, pod)
            [stored] = (await etcd("range", key=_key(pod)))["kvs"]
            on_pod()
            return pods.traits_of(pod)._replace(uid=uid), b64decode(stored["value"])

        originals = await in_parallel(create, range(min(count, pods.APPS)), at_once=_WRITERS)
        uids = [traits.uid for traits, _ in originals] + [""] * (count - len(originals))
        to_copy = iter(range(len(originals), count))

        async def copy() -> None:
            for pod in to_copy:
                own, (original, stored) = pods.traits_of(pod), originals[pod % pods.APPS]
                for old, new in zip(_as_stored(original), _as_stored(own), strict=True):
                    stored = stored.replace(old, new)
                await etcd("put", key=_key(pod), value=stored)
                uids[pod] = own.uid
                on_pod()

        await asyncio.gather(*(copy() for _ in range(_WRITERS)))
    return uids


async def _create_through_api_server(api: Api, pod: int) -> str:
    body, status = pods.as_created(pod), f"{pods.path_of(pod)}/status"
    made = await api.call(
        "POST", pods.collection_of(pod), body, fieldManager="kube-controller-manager"
    )
    await api.patch(status, pods.network_patch(pod), fieldManager="cni")
    await api.patch(status, pods.kubelet_patch(pod), fieldManager="kubelet")
    return str(made["metadata"]["uid"])


def _key(pod: int) -> bytes:
    return f"/registry/pods/{pods.namespace_of(pod)}/{pods.name_of(pod)}".encode()


def _as_stored(traits: pods.Traits) -> list[bytes]:
    """Each keeps its length from Pod to Pod, so replacing it leaves the protobuf valid."""
    *texts, container_ids, started = traits
    seconds = Timestamp(seconds=int(started.timestamp())).SerializeToString()
    return [*(str(each).encode() for each in (*texts, *container_ids)), seconds]
