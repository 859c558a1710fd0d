"""Watching the Pods, ReplicaSets and StatefulSets of a namespace that has members."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec
from cachetools import LRUCache

from proxy import logs
from proxy.config.views import VIEW_ANNOTATION
from proxy.kube.workloads import ROLE_ANNOTATION, workload_behind
from proxy.members.core.facts import Facts, PodState, Workload
from proxy.members.core.state import Pod, Ring
from proxy.upstream.client import Client
from proxy.upstream.mirror import Metadata, Mirror, Object

_REVISION = "deployment.kubernetes.io/revision"
_DESIRED = "deployment.kubernetes.io/desired-replicas"


class _Container(msgspec.Struct, frozen=True, rename="camel"):
    restart_count: int = 0
    state: dict[str, Any] = {}
    last_state: dict[str, Any] = {}

    @property
    def down(self) -> bool:
        return "terminated" in self.state or ("waiting" in self.state and bool(self.last_state))


class _Condition(msgspec.Struct, frozen=True):
    type: str
    status: str


_READY = _Condition("Ready", "True")


class _PodStatus(msgspec.Struct, frozen=True, rename="camel"):
    phase: str = ""
    conditions: tuple[_Condition, ...] = ()
    container_statuses: tuple[_Container, ...] = ()


class _Pod(Object, frozen=True):
    status: _PodStatus = _PodStatus()


class _SetSpec(msgspec.Struct, frozen=True):
    replicas: int = 1


class _SetStatus(msgspec.Struct, frozen=True, rename="camel"):
    update_revision: str = ""


class _Set(Object, frozen=True):
    spec: _SetSpec = _SetSpec()
    status: _SetStatus = _SetStatus()


class Namespace:
    def __init__(self, client: Client, name: str) -> None:
        self.listeners: set[Callable[[str], None]] = set()
        """Each is called with the name of a workload that has changed, or "" if any may have."""
        self._name = name
        self._pods: dict[str, _Pod] = {}
        self._removed = LRUCache[str, PodState](1024)
        self._pods_of = defaultdict[str, dict[str, _Pod]](dict)
        self._sets_of = defaultdict[str, dict[str, _Set]](dict)
        self._warned = False
        apps = f"/apis/apps/v1/namespaces/{name}"
        self._mirrors: list[Mirror[Any]] = [
            Mirror(client, f"/api/v1/namespaces/{name}/pods", _Pod, self._note_pod),
            Mirror(client, f"{apps}/replicasets", _Set, self._noting("ReplicaSet")),
            Mirror(client, f"{apps}/statefulsets", _Set, self._noting("StatefulSet")),
        ]
        self._tasks = [asyncio.create_task(mirror.run()) for mirror in self._mirrors]

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    @property
    def answered(self) -> bool:
        return all(mirror.answered for mirror in self._mirrors)

    @property
    def watched(self) -> bool:
        """False while the proxy may not list and watch Pods here."""
        return self._mirrors[0].loaded and not self._mirrors[0].refusal

    def pod(self, uid: str) -> PodState | None:
        if pod := self._pods.get(uid):
            return replace(_state(pod), outdated=self._is_outdated(pod))
        return self._removed.get(uid)

    def workload(self, name: str, *, carried: bool) -> Workload | None:
        if not (self.watched and (sets := self._sets_of.get(name))):
            return None
        # A rollout updates the annotation only on the ReplicaSets that have Pods.
        latest = max(sets.values(), key=lambda each: (each.spec.replicas > 0, _revision(each)))
        desired = latest.metadata.annotations.get(_DESIRED, "")
        alive = [pod for pod in self._pods_of.get(name, {}).values() if _may_be_running(pod)]
        outsiders = [p for p in alive if carried and VIEW_ANNOTATION not in p.metadata.annotations]
        staying = [pod for pod in alive if not _state(pod).terminating]
        joining = [p for p in staying if not (is_observer(p.metadata) or p in outsiders)]
        return Workload(
            desired=int(desired)
            if desired.isdecimal()
            else sum(s.spec.replicas for s in sets.values()),
            pods=tuple(sorted(pod.metadata.name for pod in joining)),
            rolling=any(map(self._is_outdated, staying)),
            outsiders=tuple(sorted(pod.metadata.name for pod in outsiders)),
            ready=tuple(pod.metadata.name for pod in staying if _READY in pod.status.conditions),
        )

    def _is_outdated(self, pod: _Pod) -> bool:
        owner, sets = pod.metadata.controller, self._sets_of.get(workload_of(pod.metadata), {})
        if not (owner and (own := sets.get(owner.name))):
            return False
        if wanted := own.status.update_revision:
            return pod.metadata.labels.get("controller-revision-hash", wanted) != wanted
        return _revision(own) < max(map(_revision, sets.values()))

    def _note_pod(self, pod: _Pod | None, deleted: bool) -> None:
        workload = workload_of(pod.metadata) if pod else ""
        if pod and deleted:
            self._pods.pop(pod.metadata.uid, None)
            self._removed[pod.metadata.uid] = replace(_state(pod), terminating=True, removed=True)
        elif pod:
            self._pods[pod.metadata.uid] = pod
        if pod:
            _index(self._pods_of, workload, pod.metadata.uid, None if deleted else pod)
        self._tell(workload)

    def _noting(self, kind: str) -> Callable[[_Set | None, bool], None]:
        def note(changed: _Set | None, deleted: bool) -> None:
            name = _workload_name(kind, changed.metadata.name, changed.metadata) if changed else ""
            if changed:
                _index(self._sets_of, name, changed.metadata.name, None if deleted else changed)
            self._tell(name)

        return note

    def _tell(self, workload: str) -> None:
        if not self._warned and any(mirror.refusal for mirror in self._mirrors):
            self._warned = True
            logs.warning(
                "the proxy may not list and watch the Pods, ReplicaSets and StatefulSets beside "
                "members, so it must wait for their number to settle and their Leases to run out",
                namespace=self._name,
            )
        for listener in self.listeners:
            listener(workload)


class Namespaces:
    """Views with members in one namespace share its watches."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._open: dict[str, Namespace] = {}

    def follow(self, names: set[str], listener: Callable[[str], None]) -> None:
        """Make these the only namespaces that the listener hears of."""
        for name in names - self._open.keys():
            self._open[name] = Namespace(self._client, name)
        for name, namespace in list(self._open.items()):
            (namespace.listeners.add if name in names else namespace.listeners.discard)(listener)
            if not namespace.listeners:
                self._open.pop(name).close()

    def add_to(
        self, facts: Facts, ring: Ring, pods: set[Pod], listener: Callable[[str], None]
    ) -> Facts | None:
        """Add these Pods and their workloads, or return None while they are being listed."""
        names = {pod.namespace for pod in pods} | set(map(_namespace_of, ring.workloads))
        self.follow(names, listener)
        if not all(self._open[name].answered for name in names):
            return None
        states = {pod.uid: it for pod in pods if (it := self._open[pod.namespace].pod(pod.uid))}
        owners = filter(None, {*ring.workloads, *(each.workload for each in states.values())})
        found = {
            o: self._open[_namespace_of(o)].workload(o, carried=ring.from_annotation)
            for o in owners
        }
        return replace(
            facts,
            pods=states,
            watched_namespaces=frozenset(name for name in names if self._open[name].watched),
            workloads={name: workload for name, workload in found.items() if workload},
        )


def is_observer(pod: Metadata) -> bool:
    of_a_job = pod.controller is not None and pod.controller.kind == "Job"
    return of_a_job or pod.annotations.get(ROLE_ANNOTATION) == "observer"


def workload_of(pod: Metadata) -> str:
    """NAMESPACE/KIND/NAME, or nothing for a Pod that no controller owns."""
    owner = pod.controller
    return _workload_name(owner.kind, owner.name, pod) if owner else ""


def _workload_name(kind: str, name: str, labelled: Metadata) -> str:
    return "/".join((labelled.namespace, *workload_behind(kind, name, labelled.labels)))


def _namespace_of(workload: str) -> str:
    return workload.partition("/")[0]


def _index(index: dict[str, dict[str, Any]], group: str, key: str, value: object) -> None:
    if value:
        index[group][key] = value
    else:
        index[group].pop(key, None)
        if not index[group]:
            del index[group]


def _revision(replica_set: _Set) -> int:
    text = replica_set.metadata.annotations.get(_REVISION, "")
    return int(text) if text.isdecimal() else 0


def _may_be_running(pod: _Pod) -> bool:
    state, containers = _state(pod), pod.status.container_statuses
    never_started = _is_finished(pod) and not any("running" in each.state for each in containers)
    return not (state.ended or never_started)


def _is_finished(pod: _Pod) -> bool:
    return pod.status.phase in ("Succeeded", "Failed")


def _state(pod: _Pod) -> PodState:
    """The Pod garbage collector sets the phase too, so only containers' states prove an end."""
    containers = pod.status.container_statuses
    terminating = bool(pod.metadata.deletion_timestamp) or _is_finished(pod)
    stopped = bool(containers) and all("terminated" in each.state for each in containers)
    return PodState(
        workload=workload_of(pod.metadata),
        terminating=terminating,
        ended=terminating and stopped,
        restarting=not terminating and any(each.down for each in containers),
        exits=sum(each.restart_count + each.down for each in containers),
        containers=len(containers),
    )
