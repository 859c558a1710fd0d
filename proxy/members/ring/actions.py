"""Carrying out the effects that reach beyond the proxy's own Leases: evictions, Events, copies."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from cachetools import LRUCache

from proxy import logs, metrics
from proxy.kube.status import ApiError
from proxy.members.core import durations
from proxy.members.core.explain import CAUSES
from proxy.members.core.facts import Copy, Evict
from proxy.members.core.state import MAX_MEMBERS, Cause, Ending, Member, Pod
from proxy.upstream.client import Document, Request
from proxy.upstream.records import leases_path

RESTARTS = metrics.counter("member_restarts", "Members that were evicted or made to exit.", "view")

_LONGEST_OBSTACLE = 300


class Actions:
    def __init__(self, request: Request, view_name: str, done: Callable[[], None]) -> None:
        self.obstacles: dict[str, str] = {}
        """By a Pod's UID, the answer to the last eviction, until it is stored in the ring."""
        self._request, self._view, self._done = request, view_name, done
        self._restarts = RESTARTS.labels(view_name)
        self._running: dict[Hashable, asyncio.Task[None]] = {}
        self._evicted = LRUCache[str, bool](2 * MAX_MEMBERS)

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
        """An effect recurs at every step until it has worked. This tries it at a slower pace."""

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
            if not (obstacle := _obstacle(error)):
                raise
            if not effect.dry_run:
                logs.warning("cannot evict a member", view=self._view, pod=pod.name, error=obstacle)
            self.obstacles[pod.uid] = obstacle
        else:
            self.obstacles[pod.uid] = ""
            if not effect.dry_run:
                self._evicted[pod.uid] = True
                await self._announce(effect.member, "has evicted it")
        self._done()

    async def _announce(self, member: Member, how: str) -> None:
        """Let whoever describes the Pod tell this from a crash."""
        cause = CAUSES[member.cause or Cause.SHARES]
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


def _obstacle(error: ApiError) -> str:
    """Empty for trouble that passes, and for a Pod that is no longer there."""
    text = " ".join([*(each.get("message", "") for each in error.details.get("causes", ()))])
    text = text or error.message
    about_budgets = "disruptionbudget" in f"{error.message} {text}".lower().replace(" ", "")
    return text[:_LONGEST_OBSTACLE] if about_budgets or error.code in (400, 403, 422) else ""
