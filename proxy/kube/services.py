"""The Services that select a workload's Pods, and what each of their ports is for."""

import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from yarl import URL

Object = dict[str, Any]

WEBHOOK_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")

_MONITORING = re.compile(
    r"\b(metrics?|prometheus|prom|monitoring|telemetry|probes?|healthz?|healthcheck|readyz?|livez"
    r"|readiness|liveness|pprof|profiling)\b"
)
_PLAIN_PORT_NAMES = ("", "http", "https", "tcp")

Address = tuple[str, str, int]
"""A Service's namespace and name, and its port."""


class Purpose(StrEnum):
    WEBHOOKS = "webhooks"
    MONITORING = "metrics or probes"
    REQUESTS = "requests"


@dataclass(frozen=True, slots=True)
class Port:
    service: Object
    number: int
    name: str
    purpose: Purpose

    @property
    def address(self) -> Address:
        metadata = self.service["metadata"]
        return metadata["namespace"], metadata["name"], self.number

    def __str__(self) -> str:
        return f"Service {self.address[1]}, port {self.number}" + (self.name and f" ({self.name})")


def selected_ports(
    template: Object,
    services: Iterable[Object],
    called: Container[Address] = (),
    aggregated: Container[Address] = (),
) -> list[Port]:
    """`template` may be a Pod. Webhooks lead to `called`, and APIServices to `aggregated`."""
    labels = template["metadata"].get("labels", {})
    ports = []
    for service in services:
        selector, metadata = service["spec"].get("selector"), service["metadata"]
        if not (selector and selector.items() <= labels.items()):
            continue
        for port in service["spec"].get("ports", ()):
            address = metadata["namespace"], metadata["name"], port["port"]
            name = port.get("name", "")
            # Only a port whose own name says nothing is judged by its target's and its Service's.
            words = name if name not in _PLAIN_PORT_NAMES else _other_names(service, port, template)
            if address in aggregated:
                purpose = Purpose.REQUESTS
            elif address in called:
                purpose = Purpose.WEBHOOKS
            elif _MONITORING.search(words):
                purpose = Purpose.MONITORING
            else:  # Some programs register their webhooks only once they run.
                purpose = Purpose.WEBHOOKS if "webhook" in words else Purpose.REQUESTS
            ports.append(Port(service, port["port"], name, purpose))
    return ports


def address_of(client: Object) -> Address:
    """Where the `clientConfig` of a webhook leads."""
    if service := client.get("service"):
        return service["namespace"], service["name"], service["port"]
    url = URL(client["url"])
    name, namespace, *_ = f"{url.host}.".split(".")
    return namespace, name, url.port or 443


def called_by(caller: Object) -> Iterator[Address]:
    """The webhooks of a CRD, or of a webhook configuration."""
    conversion = caller.get("spec", {}).get("conversion", {}).get("webhook", {})
    for webhook in (conversion, *caller.get("webhooks", ())):
        if client := webhook.get("clientConfig"):
            yield address_of(client)


def _other_names(service: Object, port: Object, template: Object) -> str:
    target = port["targetPort"]
    for container in template["spec"]["containers"]:
        for each in container.get("ports", ()):
            name = each.get("name", "")
            if target in (name, each["containerPort"]) and name not in _PLAIN_PORT_NAMES:
                return str(name)
    # What it is for comes last, as in my-operator-metrics-service, but not prometheus-operator.
    name = re.sub(r"-(service|svc)$", "", service["metadata"]["name"])
    return name.rpartition("-")[2]
