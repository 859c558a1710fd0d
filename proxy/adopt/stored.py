"""Reading the Leases in which the proxy keeps a view's state.

The commands run outside the cluster, where they can reach the API server but not /statusz.
"""

from kubernetes_asyncio.client import V1Pod

from proxy.adopt.api import Api
from proxy.adopt.edits import Object
from proxy.adopt.workload import Workload
from proxy.kube.status import SetupError
from proxy.leases.seat import VIEW_LABEL
from proxy.members.core.state import Phase, Ring
from proxy.members.ring.stored import HEARTBEAT_LABEL, RING_LABEL, read_ring


async def working_members(api: Api, workload: Workload, pods: list[V1Pod]) -> int:
    """How many of these Pods work, or 0 while some objects have no worker."""
    uids = {pod.metadata.uid for pod in pods if not pod.metadata.deletion_timestamp}
    for ring in await _rings(api, workload):
        working = [each for each in ring.members.values() if each.phase is Phase.WORKING]
        if working and not ring.unowned():
            return sum(bool(each.pod and each.pod.uid in uids) for each in working)
    return 0


async def state_of(api: Api, workload: Workload) -> list[Object]:
    """The view's ring, the replicas' heartbeats, and the members' copies of their Leases."""
    labels = RING_LABEL, HEARTBEAT_LABEL, VIEW_LABEL
    return [lease for label in labels for lease in await _labelled(api, workload, label)]


async def has_state_of_members(api: Api, workload: Workload) -> bool:
    copies = await _labelled(api, workload, VIEW_LABEL)
    return bool(copies) or any(ring.members for ring in await _rings(api, workload))


async def members_hold_leases(api: Api, workload: Workload) -> bool:
    copies = await _labelled(api, workload, VIEW_LABEL)
    return any(each["spec"].get("holderIdentity") for each in copies)


async def _rings(api: Api, workload: Workload) -> list[Ring]:
    leases = await _labelled(api, workload, RING_LABEL)
    try:
        return [read_ring(each["metadata"].get("annotations", {})) for each in leases]
    except ValueError as problem:
        raise SetupError(f"the proxy's record of the members is unreadable: {problem}") from None


async def _labelled(api: Api, workload: Workload, label: str) -> list[Object]:
    return await api.find("Lease", labelSelector=f"{label}={workload.view_name}")
