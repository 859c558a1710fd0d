"""What a coordinator learns from the cluster and tells it: members' Leases, Pods and Events."""

from contextlib import suppress
from datetime import UTC, datetime
from enum import Enum, auto
from urllib.parse import urlencode

from proxy import logs
from proxy.filters.views import View
from proxy.kube.status import ApiError
from proxy.leases.requests import LeaseRequest, leases_path
from proxy.leases.seat import MEMBER_ANNOTATION, MEMBER_LABEL, VIEW_LABEL
from proxy.sharding.members.rules.roster import LeaseCopy
from proxy.sharding.members.rules.stored import Pod


class PodState(Enum):
    RUNNING = auto()
    TERMINATING = auto()
    GONE = auto()


class Surroundings:
    def __init__(self, request: LeaseRequest, view: View) -> None:
        self._request = request
        self._view = view
        self._warned: set[str] = set()

    async def lease_copies(self) -> list[LeaseCopy]:
        query = urlencode({"labelSelector": f"{VIEW_LABEL}={self._view.name},{MEMBER_LABEL}"})
        copies = []
        for namespace in sorted({namespace for namespace, _ in self._view.leases}):
            listed = await self._request("GET", f"{leases_path(namespace)}?{query}", None)
            for lease in listed.get("items") or ():
                metadata, spec = lease["metadata"], lease.get("spec", {})
                copies.append(
                    LeaseCopy(
                        member=metadata.get("annotations", {}).get(MEMBER_ANNOTATION, ""),
                        lease=f"{namespace}/{metadata['name']}",
                        holder=spec.get("holderIdentity", ""),
                        seconds=spec.get("leaseDurationSeconds", 0),
                        version=metadata["resourceVersion"],
                    )
                )
        return copies

    async def delete(self, copy: LeaseCopy) -> None:
        namespace, _, name = copy.lease.partition("/")
        unchanged = {"preconditions": {"resourceVersion": copy.version}}
        try:
            await self._request("DELETE", f"{leases_path(namespace)}/{name}", unchanged)
        except ApiError as error:
            self._warn_if_forbidden(error, "delete members' Leases, so each restart waits for one")

    async def pod_state(self, pod: Pod) -> PodState | None:
        """None where that cannot be learned. The member's timeout then has to tell."""
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
        try:
            found = await self._request("GET", path, None)
        except ApiError as error:
            self._warn_if_forbidden(error, "get members' Pods, so it cannot see one go")
            return PodState.GONE if error.reason == "NotFound" else None
        ended = found.get("status", {}).get("phase") in ("Succeeded", "Failed")
        if ended or found["metadata"]["uid"] != pod.uid:
            return PodState.GONE
        return (
            PodState.TERMINATING if "deletionTimestamp" in found["metadata"] else PodState.RUNNING
        )

    async def announce_restart(self, pod: Pod) -> None:
        """Let whoever describes the Pod tell this restart from a crash."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        involved = {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
        event = {
            "metadata": {"generateName": f"{pod.name[:200]}."},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", **involved},
            "type": "Normal",
            "reason": "ShardRestart",
            "message": f"This member's ranges in the view {self._view.name} change. shardwatch "
            "refuses to renew its Lease, so that it exits and starts again with the new ones.",
            "source": {"component": "shardwatch"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with suppress(ApiError):
            await self._request("POST", f"/api/v1/namespaces/{pod.namespace}/events", event)

    def _warn_if_forbidden(self, error: ApiError, consequence: str) -> None:
        if error.code == 403 and consequence not in self._warned:
            self._warned.add(consequence)
            logs.warning(f"the proxy may not {consequence}", view=self._view.name)
