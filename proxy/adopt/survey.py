"""Reading everything that the cluster says about a workload."""

from collections.abc import Iterator
from dataclasses import dataclass

from kubernetes_asyncio.client import ApiregistrationV1Api, V1Pod

from proxy.adopt.api import Api
from proxy.adopt.edits import Object, edited, undone
from proxy.adopt.installation import Installation
from proxy.adopt.own_types import OwnType, read_own_types
from proxy.adopt.rights import Rights, read_rights
from proxy.adopt.webhooks import Webhook, read_webhooks
from proxy.adopt.workload import Workload, is_stopped, resumed
from proxy.kube.services import Port, selected_ports
from proxy.kube.status import SetupError

_LABELS_ADDED_TO_PODS = ("pod-template-hash", "controller-revision-hash")
_MODES_FOR_MANY_NODES = {"ReadWriteMany", "ReadOnlyMany"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Survey:
    workload: Workload
    manifest: Object
    was_left_stopped: bool
    """Whether a command scaled it to 0 and was then killed. `manifest` has the replicas back."""
    pods: list[V1Pod]
    account: str
    rights: Rights
    own_types: list[OwnType]
    ports: list[Port]
    """Those of the Services that select its Pods."""
    webhooks: list[Webhook]
    """Those that its Pods answer."""
    webhooks_that_block_the_proxy: list[Webhook]
    exclusive_claims: list[str]
    """The PersistentVolumeClaims in its Pod template that only one node, or one Pod, can mount."""
    namespaces: set[str]

    def describe(self) -> Iterator[tuple[str, str]]:
        yield "Account", self.account
        yield "Own types", ", ".join(map(str, self.own_types)) or "none"
        for port in self.ports:
            yield "Serves", f"{port.purpose}, through the {port}"


async def survey(api: Api, workload: Workload, proxies: list[Installation]) -> Survey:
    live, namespace = await workload.read(api), workload.namespace
    _check_changeable(workload, live)
    template, pods = live["spec"]["template"], await workload.pods(api, live)
    account = template["spec"].get("serviceAccountName", "default")
    rights = await read_rights(api, namespace, account)
    definitions = await api.find("CustomResourceDefinition")
    every_webhook = await read_webhooks(api, definitions)
    ports = await _read_ports(api, workload, template, pods, every_webhook)
    webhooks = [each for each in every_webhook if each.address in {p.address for p in ports}]
    return Survey(
        workload=workload,
        manifest=resumed(live),
        was_left_stopped=is_stopped(live),
        pods=pods,
        account=account,
        rights=rights,
        own_types=await read_own_types(api, definitions, rights, namespace),
        ports=ports,
        webhooks=webhooks,
        webhooks_that_block_the_proxy=[
            webhook
            for webhook in webhooks
            for proxy in proxies
            if await webhook.can_keep_pods_from_starting(api, proxy.namespace)
        ],
        exclusive_claims=await _read_exclusive_claims(api, namespace, template),
        namespaces={each.metadata.name for each in (await api.core.list_namespace()).items},
    )


async def _read_ports(
    api: Api, workload: Workload, template: Object, pods: list[V1Pod], webhooks: list[Webhook]
) -> list[Port]:
    """A Service may select by a label that only a running Pod has, such as `role: leader`."""
    called = {each.address for each in webhooks}
    aggregated = {
        (service.namespace, service.name, service.port)
        for each in (await ApiregistrationV1Api(api).list_api_service()).items
        if (service := each.spec.service)
    }
    # Release 0.3.0 pointed a webhook's Service at other Pods. That edit does not count.
    services = [
        undone(each, workload.owner) for each in await api.find("Service", workload.namespace)
    ]
    if not pods:
        services = list(map(_selecting_any_revision, services))
    ports = {
        (port.address, port.name): port
        for pod in (template, *api.sanitize_for_serialization(pods))
        for port in selected_ports(pod, services, called, aggregated)
    }
    return list(ports.values())


def _selecting_any_revision(service: Object) -> Object:
    return edited(service, [(["spec", "selector", key], None) for key in _LABELS_ADDED_TO_PODS])


async def _read_exclusive_claims(api: Api, namespace: str, template: Object) -> list[str]:
    mounted = {
        volume["persistentVolumeClaim"]["claimName"]
        for volume in template["spec"].get("volumes", ())
        if "persistentVolumeClaim" in volume
    }
    if not mounted:
        return []
    claims = (await api.core.list_namespaced_persistent_volume_claim(namespace)).items
    return [
        claim.metadata.name
        for claim in claims
        if claim.metadata.name in mounted and not _MODES_FOR_MANY_NODES & {*claim.spec.access_modes}
    ]


def _check_changeable(workload: Workload, manifest: Object) -> None:
    spec = manifest["spec"]
    if spec.get("paused"):
        raise SetupError(f"{workload} is paused; run `kubectl rollout resume` first")
    if spec.get("updateStrategy", {}).get("rollingUpdate", {}).get("partition"):
        raise SetupError(f"{workload} has a partition, so some Pods would stay unsharded")
    if owner := next(iter(manifest["metadata"].get("ownerReferences", ())), None):
        raise SetupError(
            f"{workload} belongs to the {owner['kind']} {owner['name']}, which would take the "
            "change back"
        )
