"""The admission and conversion webhooks that the API server calls."""

from collections.abc import Iterator
from dataclasses import dataclass

from proxy.adopt.api import Api
from proxy.adopt.edits import Object
from proxy.adopt.workload import selector_text
from proxy.kube.services import WEBHOOK_KINDS, Address, address_of, called_by

_NEEDED_TO_START_A_POD = {"*", "pods", "bindings", "replicasets", "endpointslices", "leases"}


@dataclass(frozen=True, slots=True)
class Webhook:
    address: Address
    resources: list[str]
    """What it is asked about, each as `plural.group`."""
    settings: Object
    """Its entry in a webhook configuration. Empty for a conversion webhook."""

    async def can_keep_pods_from_starting(self, api: Api, namespace: str) -> bool:
        """Whether no Pod can start in that namespace while the webhook is down."""
        judged = {
            resource.partition("/")[0]
            for rule in self.settings.get("rules", ())
            if {"*", "CREATE", "UPDATE"}.intersection(rule["operations"])
            and any("." not in group or group.endswith(".k8s.io") for group in rule["apiGroups"])
            for resource in rule["resources"]
        }
        if not judged & _NEEDED_TO_START_A_POD or self.settings["failurePolicy"] != "Fail":
            return False
        selected = await api.core.list_namespace(
            field_selector=f"metadata.name={namespace}",
            label_selector=selector_text(self.settings.get("namespaceSelector", {})),
        )
        return bool(selected.items)


async def read_webhooks(api: Api, definitions: list[Object]) -> list[Webhook]:
    found = [
        Webhook(address, [definition["metadata"]["name"]], {})
        for definition in definitions
        for address in called_by(definition)
    ]
    for kind in WEBHOOK_KINDS:
        found += [
            Webhook(address_of(each["clientConfig"]), list(_resources_of(each)), each)
            for configuration in await api.find(kind)
            for each in configuration.get("webhooks", ())
        ]
    return found


def _resources_of(webhook: Object) -> Iterator[str]:
    for rule in webhook.get("rules", ()):
        for resource in rule["resources"]:
            plural = resource.partition("/")[0]
            yield from (f"{plural}.{group}".rstrip(".") for group in rule["apiGroups"])
