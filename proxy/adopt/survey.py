"""What the cluster says about a workload."""

from collections.abc import Iterator
from dataclasses import dataclass

from kubernetes_asyncio.client import ApiregistrationV1Api, V1Pod

from proxy.adopt.api import Api
from proxy.adopt.edits import Object, undone
from proxy.adopt.own_types import OwnType, read_own_types
from proxy.adopt.rights import Rights, read_rights
from proxy.adopt.workload import Workload, resumed
from proxy.kube.services import WEBHOOK_KINDS, Port, Purpose, called_by, selected_ports
from proxy.kube.status import SetupError


@dataclass(frozen=True, slots=True)
class Survey:
    workload: Workload
    manifest: Object
    pods: list[V1Pod]
    account: str
    rights: Rights
    own_types: list[OwnType]
    ports: list[Port]
    """Of the Services that would select its Pods if `enable` had never run."""
    namespaces: set[str]

    @property
    def webhook_ports(self) -> list[Port]:
        return [port for port in self.ports if port.purpose == Purpose.WEBHOOKS]

    def describe(self) -> Iterator[tuple[str, str]]:
        yield "Account", self.account
        yield "Own types", ", ".join(map(str, self.own_types)) or "none"
        for port in self.ports:
            yield "Serves", f"{port.purpose}, through the {port}"


async def survey(api: Api, workload: Workload) -> Survey:
    manifest, namespace = resumed(await workload.read(api)), workload.namespace
    _check_changeable(workload, manifest)
    template = manifest["spec"]["template"]
    account = template["spec"].get("serviceAccountName", "default")
    rights = await read_rights(api, namespace, account)
    definitions = await api.find("CustomResourceDefinition")
    callers = definitions + [each for kind in WEBHOOK_KINDS for each in await api.find(kind)]
    called = {address for caller in callers for address in called_by(caller)}
    aggregated = {
        (service.namespace, service.name, service.port)
        for each in (await ApiregistrationV1Api(api).list_api_service()).items
        if (service := each.spec.service)
    }
    services = [undone(each, workload.owner) for each in await api.find("Service", namespace)]
    return Survey(
        workload,
        manifest,
        pods=await workload.pods(api, manifest),
        account=account,
        rights=rights,
        own_types=await read_own_types(api, definitions, rights, namespace),
        ports=selected_ports(template, services, called, aggregated),
        namespaces={each.metadata.name for each in (await api.core.list_namespace()).items},
    )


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
