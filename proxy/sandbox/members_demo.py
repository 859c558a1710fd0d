"""The demo's last experiment: a Deployment is scaled while its objects keep changing."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Self

import orjson

from proxy.config.views import VIEW_ANNOTATION
from proxy.sandbox.api import Api
from proxy.sandbox.cluster import Cluster
from proxy.sandbox.controller import Controller, Election
from proxy.sandbox.kubelet import Kubelet, RunningPod, workload_controllers
from proxy.sandbox.orders import Orders
from proxy.sandbox.replica import Replica
from proxy.sandbox.rights import EVERYWHERE, MEMBER_RIGHTS, Right

NAMESPACE, NAME = "operators", "signer"
ORDERS = 24

_DEPLOYMENTS = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments"
_ELECTION = Election(f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases", NAME)
_SIZES = (1, 3, 2)
_SECONDS = 120


@dataclass(frozen=True, slots=True)
class Stage:
    replicas: int
    signed: Counter[str]
    """By Pod, how many orders it signed in one round of changes."""


class Experiment:
    """The Pods run until this is left."""

    def __init__(self, cluster: Cluster, replica: Replica, admin: Api) -> None:
        self.orders = Orders(admin, "shop", ORDERS)
        self.processes: list[Controller] = []
        self.shared: set[tuple[str, str]] = set()
        """The objects that two working Pods held at the same moment."""
        self._cluster, self._replica, self._admin = cluster, replica, admin
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def stages(self) -> AsyncIterator[Stage]:
        await asyncio.to_thread(self._grant_rights)
        controllers = workload_controllers(self._cluster)
        self._stack.callback(controllers.kill)
        controllers.start()
        await self._stack.enter_async_context(self.orders)
        await self._stack.enter_async_context(Kubelet(self._admin, NAMESPACE, self._run))
        await self._admin.create(_DEPLOYMENTS, self._deployment())
        for size in _SIZES:
            async with asyncio.timeout(_SECONDS):
                await self._admin.patch(f"{_DEPLOYMENTS}/{NAME}", {"spec": {"replicas": size}})
                while not self._is_divided_among(size):
                    await asyncio.sleep(0.02)
                signed = await self.orders.next_round()
            yield Stage(size, signed)

    def _is_divided_among(self, size: int) -> bool:
        caches = [each.cache for each in self.processes if each.working]
        holders = Counter(key for cache in caches for key in cache)
        self.shared |= {key for key, count in holders.items() if count > 1}
        return (len(caches), holders.total()) == (size, ORDERS)

    async def _run(self, pod: RunningPod) -> None:
        async with Api(self._replica.url, self._cluster.ca_file, pod.token) as api:
            self.processes.append(Controller(api, pod.name, _ELECTION, self.orders.selector))
            await self.processes[-1].run()

    def _grant_rights(self) -> None:
        user, _ = self._cluster.service_account(NAMESPACE, NAME)
        rights = {
            EVERYWHERE: [Right("", "configmaps", "list watch patch")],
            NAMESPACE: [Right("coordination.k8s.io", "leases", "get create update")],
        }
        self._cluster.grant(user, rights)
        self._cluster.grant(self._replica.user, {NAMESPACE: MEMBER_RIGHTS})

    def _deployment(self) -> dict[str, object]:
        rule = {"shardBy": "namespace", "labelSelector": self.orders.selector}
        view = {"resources": {"configmaps": rule}, "leases": [f"{NAMESPACE}/{NAME}"]}
        annotations = {VIEW_ANNOTATION: orjson.dumps(view).decode()}
        template = {
            "metadata": {"labels": {"app": NAME}, "annotations": annotations},
            "spec": {"serviceAccountName": NAME, "containers": [{"name": NAME, "image": NAME}]},
        }
        spec = {"selector": {"matchLabels": {"app": NAME}}, "template": template}
        return {"metadata": {"name": NAME}, "spec": spec}
