"""The Deployment or StatefulSet that a command is about, and its Pods."""

from dataclasses import dataclass

from kubernetes_asyncio.client import V1Pod

from proxy.adopt.api import Api, stub
from proxy.adopt.edits import Object, annotated, annotation, edited
from proxy.config.views import VIEW_ANNOTATION, carried_view_name
from proxy.kube.labels import is_subdomain
from proxy.kube.status import SetupError
from proxy.kube.workloads import workload_behind

STOPPED_ANNOTATION = "shardwatch.io/stopped-from"
"""The number of replicas to restore, in case a command is killed after it has scaled to 0."""
ACCEPTED_ANNOTATION = "shardwatch.io/accepted"
"""The reasons to refuse that the user has accepted, separated by commas."""

_KINDS = {
    **dict.fromkeys(("deployment", "deployments", "deploy"), "Deployment"),
    **dict.fromkeys(("statefulset", "statefulsets", "sts"), "StatefulSet"),
}


@dataclass(frozen=True, slots=True)
class Workload:
    kind: str
    namespace: str
    name: str

    @classmethod
    def parse(cls, text: str, namespace: str) -> "Workload":
        kind, _, name = text.partition("/")
        if not (known := _KINDS.get(kind.lower().removesuffix(".apps"))) or not is_subdomain(name):
            raise SetupError(f"{text!r} is not deployment/NAME or statefulset/NAME")
        if not is_subdomain(namespace):
            raise SetupError(f"--namespace: {namespace!r} cannot name a namespace")
        return cls(known, namespace, name)

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    @property
    def owner(self) -> str:
        """The name under which `enable` records what it makes and edits for this workload."""
        return f"{self.kind.lower()}.{self.namespace}.{self.name}"

    @property
    def view_name(self) -> str:
        return carried_view_name(self.namespace, self.name)

    @property
    def arguments(self) -> str:
        return f"{self.kind.lower()}/{self.name} -n {self.namespace}"

    @property
    def stub(self) -> Object:
        return stub(self.kind, self.name, self.namespace)

    async def read(self, api: Api) -> Object:
        if not (found := await api.read(self.stub)):
            raise SetupError(f"there is no {self}")
        return found

    async def pods(self, api: Api, manifest: Object) -> list[V1Pod]:
        """Its Pods that may still run, even while they terminate, and no others with its labels."""
        return await self._pods(api, selector_text(manifest["spec"]["selector"]))

    async def members(self, api: Api) -> list[V1Pod]:
        """Its Pods that carry a view. They run on for a moment after it is deleted."""
        return [
            pod
            for pod in await self._pods(api, "")
            if pod.metadata.owner_references and is_member(pod)
        ]

    async def _pods(self, api: Api, selector: str) -> list[V1Pod]:
        listed = await api.core.list_namespaced_pod(self.namespace, label_selector=selector)
        return [
            pod
            for pod in listed.items
            if pod.status.phase not in ("Succeeded", "Failed") and self._may_own(pod)
        ]

    def _may_own(self, pod: V1Pod) -> bool:
        for owner in pod.metadata.owner_references or ():
            if owner.controller:
                labels = pod.metadata.labels or {}
                return (self.kind, self.name) == workload_behind(owner.kind, owner.name, labels)
        return True


def view_of(manifest: Object) -> str:
    return annotation(manifest["spec"]["template"], VIEW_ANNOTATION)


def is_member(pod: V1Pod) -> bool:
    return VIEW_ANNOTATION in (pod.metadata.annotations or ())


def with_replicas(manifest: Object, replicas: int) -> Object:
    return edited(manifest, [(["spec", "replicas"], replicas)])


def stopped(manifest: Object) -> Object:
    replicas = str(resumed(manifest)["spec"]["replicas"])
    return annotated(with_replicas(manifest, 0), STOPPED_ANNOTATION, replicas)


def is_stopped(manifest: Object) -> bool:
    return annotation(manifest, STOPPED_ANNOTATION).isdecimal()


def resumed(manifest: Object) -> Object:
    if not is_stopped(manifest):
        return manifest
    replicas = annotation(manifest, STOPPED_ANNOTATION)
    running = with_replicas(manifest, manifest["spec"]["replicas"] or int(replicas))
    return annotated(running, STOPPED_ANNOTATION, None)


def selector_text(selector: Object) -> str:
    terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    for each in selector.get("matchExpressions", ()):
        key, operator = each["key"], each["operator"]
        whether_set = {"Exists": key, "DoesNotExist": f"!{key}"}.get(operator)
        terms.append(whether_set or f"{key} {operator.lower()} ({','.join(each['values'])})")
    return ",".join(terms)
