"""Carrying out changes, so that unsharded Pods never run beside members."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from kubernetes_asyncio.client import V1Pod

from proxy.adopt import conditions, leftovers
from proxy.adopt.api import Api, title
from proxy.adopt.edits import Object, for_git
from proxy.adopt.plan import Change, is_made_for
from proxy.adopt.stored import state_of
from proxy.adopt.workload import Workload, stopped, view_of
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

    async def make(self, change: Change) -> None:
        """It may be repeated, and may be the reverse of a change that was never finished."""
        api, subject = self.api, change.subject
        if change.concerns(self.workload):
            await self._change_workload(change)
        elif not change.old:
            await api.create(for_git(subject))
        elif change.new:
            await api.edit(subject, change.applied_to)
        elif (live := await api.read(subject)) and is_made_for(live, self.workload):
            await api.delete(subject)

    async def settle(self, change: Change) -> None:
        """Wait until the next change can rely on this one."""
        new = change.new
        if not new or change.concerns(self.workload):
            return
        if new["kind"] == "Deployment":
            observers = Workload("Deployment", self.workload.namespace, new["metadata"]["name"])
            await self.until_ready(observers, "the observers")
        elif new["kind"] == "Service":
            switched = partial(conditions.only_selected, self.api, new)
            await self._wait(f"the {title(new)} to switch", switched)

    async def until_ready(self, workload: Workload, pods: str) -> None:
        await self._wait(f"{pods} to be ready", partial(conditions.ready, self.api, workload))

    async def until_members_work(self) -> None:
        working = partial(conditions.members_work, self.api, self.workload)
        await self._wait("the members to work", working)

    async def see_members_off(self) -> None:
        """The workload no longer makes any. Return once nothing of them is left."""
        api, workload = self.api, self.workload
        await self._wait("the members to stop", partial(conditions.no_members, api, workload))
        # Without its rights the proxy could not see that they have gone. It may also be down.
        forgotten = partial(conditions.forgotten, api, workload)
        with suppress(SetupError):
            await self._wait("the proxy to forget the members", forgotten, _FORGETTING_SECONDS)
        for lease in await state_of(api, workload):
            await api.delete(lease)
        await leftovers.release_leases(api, workload, [])

    async def _change_workload(self, change: Change) -> None:
        api, live = self.api, await self.workload.read(self.api)
        if bool(view_of(live)) == bool(view_of(change.applied_to(live))):
            await api.edit(live, change.applied_to)
            return

        # A rollout would start the new Pods first, and not every program waits for a Lease.
        pods = await self.workload.pods(api, live)
        await api.edit(live, stopped)
        await self._wait("its Pods to stop", partial(conditions.gone, api, self.workload))
        await self._outwait_forced_deletion(pods)
        if view_of(live):
            await self.see_members_off()
        else:
            await leftovers.release_leases(api, self.workload, pods)

        def while_stopped(live: Object) -> Object:
            if live["spec"]["replicas"]:
                raise SetupError(f"something else has scaled {self.workload} up again")
            return change.applied_to(live)

        await api.edit(live, while_stopped)

    async def _outwait_forced_deletion(self, pods: list[V1Pod]) -> None:
        if any(pod.spec.termination_grace_period_seconds == 0 for pod in pods):
            self.say("Waiting for its processes to end: with no grace period, a Pod goes first")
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


async def _despite_outages(condition: Condition) -> str:
    try:
        return await condition()
    except ApiError as error:
        if error.code == 429 or error.code >= 500:
            return error.message
        raise
