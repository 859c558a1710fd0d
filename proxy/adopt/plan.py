"""The changes that lead from what the cluster has to what is wanted, in a safe order.

Each object is created before the objects that depend on it, and removed after them. `disable`
wants no objects, and a failed `enable` plays its changes backwards.

Release 0.3.0 also made a Deployment of observers, and edited Services and webhook configurations.
Those are never wanted now, so either command takes them back.
"""

from dataclasses import dataclass

from proxy.adopt.api import Api, title
from proxy.adopt.edits import Object, difference, edited, for_git, has_undo, undone
from proxy.adopt.manifests import MADE_FOR_LABEL, made_for
from proxy.adopt.workload import Workload, resumed, selector_text, view_of, with_replicas
from proxy.kube.services import WEBHOOK_KINDS
from proxy.kube.status import SetupError

_MADE = ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding", "Deployment")
_ORDER = (*_MADE[:-1], *WEBHOOK_KINDS, "Deployment", "Service")


@dataclass(frozen=True, slots=True)
class Change:
    """An empty manifest stands for an object that does not exist."""

    old: Object
    new: Object

    @property
    def subject(self) -> Object:
        return self.new or self.old

    def concerns(self, workload: Workload) -> bool:
        return title(self.subject) == str(workload)

    def reversed(self) -> "Change":
        return Change(self.new, self.old)

    def applied_to(self, live: Object) -> Object:
        new = edited(resumed(live), difference(for_git(self.old), for_git(self.new)))
        if "template" in new.get("spec", ()) and view_of(self.old) and not view_of(self.new):
            # The members may have been scaled since the change was planned.
            return with_replicas(new, self.new["spec"]["replicas"])
        return new

    def __str__(self) -> str:
        verb = "create" if not self.old else "edit" if self.new else "delete"
        return f"{verb} {title(self.subject)}"


async def plan(api: Api, workload: Workload, wanted: list[Object]) -> list[Change]:
    changes = [await _change_for(api, workload, each) for each in _in_order(workload, wanted)]
    kept = {title(each) for each in wanted}
    for live in reversed(_in_order(workload, await _made_or_edited(api, workload))):
        if title(live) not in kept:
            original = {} if is_made_for(live, workload) else undone(live, workload.owner)
            changes.append(Change(live, original))
    return [each for each in changes if await is_needed(api, each)]


async def is_needed(api: Api, change: Change) -> bool:
    """Ask by a dry run, since the API server fills in defaults. That also shows errors early."""
    if not (change.old and change.new):
        return True
    return await api.edit(change.old, change.applied_to, dryRun="All")


def is_made_for(manifest: Object, workload: Workload) -> bool:
    labels = manifest["metadata"].get("labels", {})
    return bool(labels.get(MADE_FOR_LABEL) == made_for(workload)[MADE_FOR_LABEL])


def _in_order(workload: Workload, manifests: list[Object]) -> list[Object]:
    def place(each: Object) -> int:
        return len(_ORDER) if title(each) == str(workload) else _ORDER.index(each["kind"])

    return sorted(manifests, key=place)


async def _change_for(api: Api, workload: Workload, wanted: Object) -> Change:
    if not (live := await api.read(wanted)):
        return Change({}, wanted)
    if not is_made_for(wanted, workload):
        if live["metadata"].get("generation") != wanted["metadata"].get("generation"):
            raise SetupError(f"{title(live)} has just been changed; try again")
        return Change(resumed(live), wanted)
    if not is_made_for(live, workload):
        raise SetupError(f"{title(live)} is in the way: it was not made by `shardwatch enable`")
    return Change(live, live | {key: value for key, value in wanted.items() if key != "metadata"})


async def _made_or_edited(api: Api, workload: Workload) -> list[Object]:
    selector = selector_text({"matchLabels": made_for(workload)})
    found = []
    for kind in _MADE:
        namespace = "" if kind.startswith("Cluster") else workload.namespace
        found += await api.find(kind, namespace, labelSelector=selector)
    others = await api.find("Service", workload.namespace)
    for kind in WEBHOOK_KINDS:
        others += await api.find(kind)
    found += (each for each in others if has_undo(each, workload.owner))
    if live := await api.read(workload.stub):
        found.append(resumed(live))
    return found
