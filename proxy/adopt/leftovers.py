"""Cleaning up after Pods have gone: their Leases, and revisions that could bring them back."""

from collections.abc import Callable

from kubernetes_asyncio.client import V1Pod

from proxy.adopt.api import Api
from proxy.adopt.edits import UNDO_ANNOTATION, Object, annotated, edited
from proxy.adopt.election import holds
from proxy.adopt.workload import ACCEPTED_ANNOTATION, STOPPED_ANNOTATION, Workload, view_of
from proxy.filters.views import View
from proxy.leases.gate import OWNERSHIP_ANNOTATION
from proxy.leases.seat import VIEW_LABEL, Seat


async def release_leases_of(api: Api, workload: Workload, gone: list[V1Pod]) -> None:
    """Step down for Pods that have ended, as client-go can, so that members need not wait."""
    await _release(api, workload, lambda holder: any(holds(pod, holder) for pod in gone))


async def release_gate(api: Api, workload: Workload) -> None:
    """Once no member is left, let an unsharded Pod take the Lease at once."""
    gate = Seat(View(workload.view_name)).holder.identity
    await _release(api, workload, lambda holder: holder == gate)


async def _release(api: Api, workload: Workload, has_gone: Callable[[str], bool]) -> None:
    def released(lease: Object) -> Object:
        if not has_gone(lease["spec"].get("holderIdentity", "")):
            return lease
        free = [(["spec", "holderIdentity"], ""), (["spec", "leaseDurationSeconds"], 1)]
        return annotated(edited(lease, free), OWNERSHIP_ANNOTATION, None)

    for lease in await api.find("Lease", workload.namespace, labelSelector=f"!{VIEW_LABEL}"):
        if released(lease) != lease:
            await api.edit(lease, released)


async def remove_revisions(api: Api, workload: Workload) -> None:
    """`kubectl rollout undo` must not bring back members whose rights have gone."""
    kind = "ReplicaSet" if workload.kind == "Deployment" else "ControllerRevision"
    for revision in await api.find(kind, workload.namespace):
        owners = revision["metadata"].get("ownerReferences", ())
        if (workload.kind, workload.name) not in ((each["kind"], each["name"]) for each in owners):
            continue
        if view_of(revision.get("data", revision)):
            await api.delete(revision)
        elif _unmarked(revision) != revision:
            await api.edit(revision, _unmarked)


def _unmarked(revision: Object) -> Object:
    """Kubernetes copies a workload's annotations to its newest revision."""
    ours = ACCEPTED_ANNOTATION, STOPPED_ANNOTATION, UNDO_ANNOTATION
    return edited(revision, [(["metadata", "annotations", key], None) for key in ours])
