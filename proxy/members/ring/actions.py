"""Carrying out the effects that reach beyond the proxy's own Leases: evictions, Events, copies."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from cachetools import TTLCache

from proxy import logs, metrics
from proxy.kube.status import ApiError
from proxy.members.core import durations
from proxy.members.core.explain import cause_of
from proxy.members.core.facts import Copy, Evict
from proxy.members.core.state import MAX_MEMBERS, Ending, Member, Pod
from proxy.upstream.client import Document, Request
from proxy.upstream.records import leases_path

RESTARTS = metrics.counter("member_restarts", "Members that were evicted or made to exit.", "view")

_LONGEST_OBSTACLE = 300


class Actions:
    def __init__(self, request: Request, view_name: str, done: Callable[[], None]) -> None:
        self.obstacles: dict[str, str] = {}
        """By a Pod's UID, the answer to the last eviction, until it is stored in the ring."""
        self.errors: TTLCache[str, str] = TTLCache(MAX_MEMBERS, 2 * durations.EVICTION)
        """By a Pod's UID, an error of the last eviction that may pass."""
        self._request, self._view, self._done = request, view_name, done
        self._restarts = RESTARTS.labels(view_name)
        self._running: dict[Hashable, asyncio.Task[None]] = {}
        self._evicted: TTLCache[str, bool] = TTLCache(2 * MAX_MEMBERS, durations.EVICTION / 2)

    def close(self) -> None:
        for task in self._running.values():
            task.cancel()

    def forget(self, stored: Mapping[str, str]) -> None:
        self.obstacles = dict(self.obstacles.items() - stored.items())

    def start(
        self,
        key: Hashable,
        work: Callable[[], Coroutine[Any, Any, None]],
        pause: float = durations.RETRY,
    ) -> None:
        """The core repeats an effect at every step until it has worked. Try it less often."""

        async def attempt() -> None:
            try:
                with suppress(ApiError):
                    await work()
                await asyncio.sleep(pause)
            finally:
                del self._running[key]

        if key not in self._running:
            self._running[key] = asyncio.create_task(attempt())

    def evict(self, effect: Evict) -> None:
        if (pod := effect.member.pod) and pod.uid not in self._evicted:
            pause = durations.ASK_BUDGET_AGAIN if effect.dry_run else durations.RETRY
            self.start((pod.uid, effect.dry_run), lambda: self._evict(pod, effect), pause)

    def announce_refusal(self, member: Member) -> None:
        how = "refuses to renew its Lease, so that it exits and starts again"
        self.start((member.name, member.epoch), lambda: self._announce(member, how))

    def delete(self, copy: Copy) -> None:
        async def delete() -> None:
            unchanged = {"preconditions": {"resourceVersion": copy.version}}
            await self._request("DELETE", f"{leases_path(copy.namespace)}/{copy.name}", unchanged)

        self.start(copy, delete, durations.ASK_BUDGET_AGAIN)

    async def _evict(self, pod: Pod, effect: Evict) -> None:
        options: dict[str, object] = {"preconditions": {"uid": pod.uid}}
        options |= {"gracePeriodSeconds": effect.grace} if effect.grace else {}
        options |= {"dryRun": ["All"]} if effect.dry_run else {}
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": options,
        }
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/eviction"
        try:
            await self._request("POST", path, eviction)
        except ApiError as error:
            if error.code in (404, 409):  # The Pod has gone, or another has its name.
                return
            text, known = _explained(error), self.obstacles if _will_last(error) else self.errors
            if not effect.dry_run and text != known.get(pod.uid):
                logs.warning("cannot evict a member", view=self._view, pod=pod.name, error=text)
            known[pod.uid] = text
        else:
            self.obstacles[pod.uid] = ""
            self.errors.pop(pod.uid, None)
            if not effect.dry_run:
                self._evicted[pod.uid] = True
                await self._announce(effect.member, "has evicted it")
        self._done()

    async def _announce(self, member: Member, how: str) -> None:
        """Record an Event, so that `kubectl describe pod` tells this from a crash."""
        cause = cause_of(member)
        if pod := member.pod:
            message = f"A member of the view {self._view} must end, as {cause}. shardwatch {how}."
            event = _restart_event(pod, message, once=member.ending is Ending.EVICT)
            try:
                await self._request("POST", f"/api/v1/namespaces/{pod.namespace}/events", event)
            except ApiError as error:
                if error.code == 409:  # Another replica has evicted it too, and has said so.
                    return
        self._restarts.inc()
        logs.info(
            "member must restart",
            view=self._view,
            member=member.name,
            way=member.ending,
            cause=cause,
        )


def _restart_event(pod: Pod, message: str, *, once: bool) -> Document:
    prefix, now = f"{pod.name[:200]}.", datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    involved = {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
    return {
        "metadata": {"name": prefix + pod.uid} if once else {"generateName": prefix},
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", **involved},
        "type": "Normal",
        "reason": "ShardRestart",
        "message": message,
        "source": {"component": "shardwatch"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }


def _explained(error: ApiError) -> str:
    causes = " ".join(each.get("message", "") for each in error.details.get("causes", ()))
    return (causes or error.message)[:_LONGEST_OBSTACLE]


def _will_last(error: ApiError) -> bool:
    """Whether to refuse the member's Lease at once. After any other error, that takes a while."""
    words = f"{error.message} {_explained(error)}".lower().replace(" ", "")
    return "disruptionbudget" in words or error.code in (400, 403, 422)
