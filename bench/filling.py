"""Fills a sandbox with Pods and updates them, far faster than an API server could.

The first Pod of each app is written through the API server by three managers, as in a real
cluster. The other Pods are copies of the bytes that the API server stored for it, each with its
own name, UID, node, addresses, container IDs and start time. They are put straight into etcd, one
revision each, and the API server reads them from there as it does another API server's writes.
"""

import asyncio
import re
import secrets
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import aiohttp
import orjson
from google.protobuf.timestamp_pb2 import Timestamp

from bench import pods
from proxy.sandbox.api import Api, in_parallel
from proxy.sandbox.cluster import Cluster

UPDATED_ANNOTATION = "cni.example/containerID"

_UPDATED_VALUE = re.compile(rb"(?<=%b\x12\x40)[0-9a-f]{64}" % UPDATED_ANNOTATION.encode())
"""In protobuf, the tag and the length of a map's value follow its key."""
_WRITERS = 8


class StoredPods:
    """The Pods as etcd holds them, in protobuf."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    async def read(self, pod: int) -> bytes:
        [found] = (await self._call("range", key=_key(pod)))["kvs"]
        return b64decode(found["value"])

    async def write(self, pod: int, stored: bytes) -> int:
        """Return the Pod's new resourceVersion."""
        return int((await self._call("put", key=_key(pod), value=stored))["header"]["revision"])

    async def update(self, pod: int) -> int:
        """Give one annotation a new value of the same length."""
        new = secrets.token_hex(32).encode()
        return await self.write(pod, _UPDATED_VALUE.sub(new, await self.read(pod)))

    async def _call(self, verb: str, **fields: bytes) -> pods.Object:
        body = orjson.dumps({name: b64encode(each).decode() for name, each in fields.items()})
        async with self._session.post(f"/v3/kv/{verb}", data=body, raise_for_status=True) as reply:
            return dict(orjson.loads(await reply.read()))


@asynccontextmanager
async def stored_pods(cluster: Cluster) -> AsyncIterator[StoredPods]:
    url, connector = f"http://127.0.0.1:{cluster.etcd_port}", aiohttp.TCPConnector(limit=_WRITERS)
    async with aiohttp.ClientSession(url, connector=connector) as session:
        yield StoredPods(session)


async def fill(
    cluster: Cluster, api: Api, count: int, on_pod: Callable[[], None] = lambda: None
) -> list[str]:
    """Make the namespaces and Pods 0 to `count` - 1, and return the Pods' UIDs."""
    await in_parallel(api.create_namespace, map(pods.namespace_of, range(pods.NAMESPACES)))
    async with stored_pods(cluster) as etcd:

        async def create(pod: int) -> tuple[pods.Traits, bytes]:
            uid = await _create_through_api_server(api, pod)
            on_pod()
            return pods.traits_of(pod)._replace(uid=uid), await etcd.read(pod)

        originals = await in_parallel(create, range(min(count, pods.APPS)), at_once=_WRITERS)
        uids = [traits.uid for traits, _ in originals] + [""] * (count - len(originals))
        to_copy = iter(range(len(originals), count))

        async def copy() -> None:
            for pod in to_copy:
                own, (original, stored) = pods.traits_of(pod), originals[pod % pods.APPS]
                for old, new in zip(_as_stored(original), _as_stored(own), strict=True):
                    stored = stored.replace(old, new)
                await etcd.write(pod, stored)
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
