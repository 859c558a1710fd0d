"""Finding the Leases with which a workload elects its leader.

If the view misses one, all members compete for it, and only one of them works.
"""

import asyncio
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from kubernetes_asyncio.client import V1Pod

from proxy.adopt.api import Api
from proxy.adopt.rights import UPDATES, Rights
from proxy.adopt.workload import Workload
from proxy.kube.status import SetupError
from proxy.leases.seat import VIEW_LABEL

_FIRST_ELECTION = timedelta(seconds=15)
"""A program that started less than this long ago may not have taken its Lease yet."""
_CONFIG_MAP_LOCK = "control-plane.alpha.kubernetes.io/leader"


@dataclass(frozen=True, slots=True)
class Election:
    leases: list[str]
    """Names in the workload's namespace, or `*`."""
    doubt: str = ""
    """Why it is not certain that the workload elects with them."""


async def find_election(
    api: Api, workload: Workload, pods: list[V1Pod], rights: Rights, *, was_left_stopped: bool
) -> Election:
    await _refuse_other_locks(api, workload, pods)
    may_elect = rights.in_own_namespace(UPDATES, "coordination.k8s.io", "leases")
    while not (held := await held_leases(api, workload, pods)):
        if not may_elect:
            return Election([])
        if not (was_left_stopped or any(map(is_running, pods))):
            return Election(["*"], "no Pod runs, so none shows which Lease it holds")
        if not any(map(_has_just_started, pods)):
            names = await _held_by_no_known_pod(api, workload.namespace)
            return Election(names, "their holders name no Pod" if names else "")
        await asyncio.sleep(1)
    return Election(held)


async def held_leases(api: Api, workload: Workload, pods: list[V1Pod]) -> list[str]:
    """The names of the Leases that these Pods hold, not counting members' copies."""
    listed = await api.coordination.list_lease_for_all_namespaces(label_selector=f"!{VIEW_LABEL}")
    held = []
    for lease in listed.items:
        where, name = lease.metadata.namespace, lease.metadata.name
        holder = next((pod for pod in pods if holds(pod, lease.spec.holder_identity)), None)
        if holder and where == workload.namespace:
            held.append(name)
        elif holder and not await _has_namesake(api, holder, where):
            raise SetupError(
                f"{workload} elects its leader with the Lease {where}/{name}, and a workload's "
                "view can only list Leases of its own namespace. Move the Lease with the "
                "program's own flag, or write a view in the proxy's config"
            )
    return held


def is_running(pod: V1Pod) -> bool:
    return pod.status.phase == "Running" and not pod.metadata.deletion_timestamp


def holds(pod: V1Pod, identity: str | None) -> bool:
    """Libraries put the host's name in the identity, often with a UUID after it."""
    name = re.escape(pod.metadata.name)
    return bool(re.search(rf"(?<![-a-z0-9]){name}(?![a-z0-9])", identity or ""))


async def _has_namesake(api: Api, pod: V1Pod, namespace: str) -> bool:
    """Whether that namespace has a Pod of the same name, as two StatefulSets may."""
    selector = f"metadata.name={pod.metadata.name}"
    return bool((await api.core.list_namespaced_pod(namespace, field_selector=selector)).items)


def _has_just_started(pod: V1Pod) -> bool:
    runs = (each.state.running for each in pod.status.container_statuses or ())
    since = datetime.now(UTC) - _FIRST_ELECTION
    return any(run and run.started_at and since < run.started_at for run in runs)


async def _held_by_no_known_pod(api: Api, namespace: str) -> list[str]:
    """Some identities are a bare UUID, a Node's name, or that of a Pod that has just gone."""
    pods = (await api.core.list_namespaced_pod(namespace)).items
    listed = await api.coordination.list_namespaced_lease(
        namespace, label_selector=f"!{VIEW_LABEL}"
    )
    return sorted(
        lease.metadata.name
        for lease in listed.items
        if not any(holds(pod, lease.spec.holder_identity) for pod in pods)
    )


async def _refuse_other_locks(api: Api, workload: Workload, pods: list[V1Pod]) -> None:
    for each in (await api.core.list_namespaced_config_map(workload.namespace)).items:
        owners = [owner.uid for owner in each.metadata.owner_references or ()]
        leader = (each.metadata.annotations or {}).get(_CONFIG_MAP_LOCK)
        if any(
            holds(pod, leader) or (pod.metadata.uid in owners and not each.data) for pod in pods
        ):
            raise SetupError(
                f"{workload} elects its leader with the ConfigMap {each.metadata.name}. All "
                "members would compete for it, and only one would work. Have it use only a Lease"
            )
