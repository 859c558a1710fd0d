"""Carrying out changes, so that an unsharded Pod never works beside a member.

A workload that elects a leader gets an ordinary rolling update. Its unsharded Pods and its members
compete for the same Lease, the gate, so only one side works at a time. Any other workload is scaled
to 0 before its template changes.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from kubernetes_asyncio.client import V1Pod

from proxy.adopt import conditions, leftovers
from proxy.adopt.api import Api
from proxy.adopt.edits import Object, for_git
from proxy.adopt.ownership import give_up_fields
from proxy.adopt.plan import Change, is_made_for
from proxy.adopt.stored import state_of
from proxy.adopt.workload import Workload, is_member, is_stopped, stopped, view_of
from proxy.kube.status import ApiError, SetupError

Condition = Callable[[], Awaitable[str]]

_PAUSE_SECONDS = 0.25
_FORGETTING_SECONDS = 10
_AFTER_FORCED_DELETION_SECONDS = 15


@dataclass(frozen=True, slots=True)
class Switch:
    api: Api
    workload: Workload
    patience: float
    """Seconds, for each wait."""
    say: Callable[[str], None]
    gated: bool = False
    """Whether the workload was seen to elect its leader with the Leases that its view lists."""

    async def make(self, change: Change) -> None:
        """A change may be made twice, and may be the reverse of one that was never finished."""
        api, subject = self.api, change.subject
        if change.concerns(self.workload):
            await self._change_workload(change)
        elif not change.old:
            await api.create(for_git(subject))
        elif change.new:
            await api.edit(subject, change.applied_to)
            await give_up_fields(api, subject)
        elif (live := await api.read(subject)) and is_made_for(live, self.workload):
            await api.delete(subject)

    async def until_ready(self) -> None:
        await self._wait("its Pods to be ready", partial(conditions.ready, self.api, self.workload))

    async def until_members_work(self, earlier_pods: list[V1Pod]) -> None:
        """Meanwhile, release the Leases of each unsharded Pod that ends, to shorten the pause."""
        api, workload = self.api, self.workload
        unsharded = {
            pod.metadata.uid: pod
            for pod in earlier_pods
            if not (is_member(pod) or _may_outlive_its_object(pod))
        }

        async def working() -> str:
            present = await workload.pods(api, await workload.read(api)) if unsharded else []
            for uid in unsharded.keys() - {pod.metadata.uid for pod in present}:
                await leftovers.release_leases_of(api, workload, [unsharded.pop(uid)])
            return await conditions.members_work(api, workload)

        await self._wait("the members to work", working)

    async def clean_up_after_members(self) -> None:
        """Call this once the template has no view. It returns when nothing of them is left."""
        api, workload = self.api, self.workload
        await self._wait("the members to stop", partial(conditions.no_members, api, workload))
        await leftovers.release_gate(api, workload)
        # Let the proxy remove its own Leases while it still has its rights. If it is down, we do.
        forgotten = partial(conditions.forgotten, api, workload)
        with suppress(SetupError):
            await self._wait("the proxy to forget the members", forgotten, _FORGETTING_SECONDS)
        for lease in await state_of(api, workload):
            await api.delete(lease)

    async def _change_workload(self, change: Change) -> None:
        api, live = self.api, await self.workload.read(self.api)
        switches = bool(view_of(live)) != bool(view_of(change.applied_to(live)))
        if switches and not (self.gated and _can_roll(live)):
            await self._change_while_stopped(live, change)
        else:
            await api.edit(live, change.applied_to)
        await give_up_fields(api, live)

    async def _change_while_stopped(self, live: Object, change: Change) -> None:
        api, pods = self.api, await self.workload.pods(self.api, live)
        await api.edit(live, stopped)
        await self._wait("its Pods to stop", partial(conditions.gone, api, self.workload))
        await self._outwait_forced_deletion(pods)
        if view_of(live):
            await self.clean_up_after_members()
        else:
            await leftovers.release_leases_of(api, self.workload, pods)

        def while_stopped(live: Object) -> Object:
            if live["spec"]["replicas"]:
                raise SetupError(f"something else has scaled {self.workload} up again")
            return change.applied_to(live)

        await api.edit(live, while_stopped)

    async def _outwait_forced_deletion(self, pods: list[V1Pod]) -> None:
        if any(map(_may_outlive_its_object, pods)):
            self.say("Waiting for its processes to end: its Pods have no grace period")
            await asyncio.sleep(_AFTER_FORCED_DELETION_SECONDS)

    async def _wait(self, what: str, condition: Condition, at_most: float = math.inf) -> None:
        deadline, said = time.monotonic() + min(self.patience, at_most), ""
        while missing := await _despite_outages(condition):
            if time.monotonic() > deadline:
                raise SetupError(f"it waited {self.patience:g} s for {what}: {missing}")
            if missing != said:
                self.say(f"Waiting for {what}: {missing}")
            said = missing
            await asyncio.sleep(_PAUSE_SECONDS)


def _can_roll(manifest: Object) -> bool:
    """A StatefulSet replaces no Pod under OnDelete, nor while one of its Pods is not ready."""
    spec = manifest["spec"]
    # With no grace period, nothing would show when it is safe to release a Pod's Lease.
    if is_stopped(manifest) or spec["template"]["spec"]["terminationGracePeriodSeconds"] == 0:
        return False
    return manifest["kind"] == "Deployment" or bool(
        spec["updateStrategy"]["type"] == "RollingUpdate"
        and manifest["status"].get("readyReplicas", 0) >= spec["replicas"]
    )


def _may_outlive_its_object(pod: V1Pod) -> bool:
    """With no grace period, the API server removes a Pod before its process has ended."""
    return bool(pod.spec.termination_grace_period_seconds == 0)


async def _despite_outages(condition: Condition) -> str:
    try:
        return await condition()
    except ApiError as error:
        if error.code == 429 or error.code >= 500:
            return error.message
        raise
