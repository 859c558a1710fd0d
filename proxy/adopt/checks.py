"""Looking for evidence that a workload cannot be divided by namespace.

The checks read RBAC, schemas, Services and Pods. They can show that sharding is unsafe, and never
that it is safe.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from proxy.adopt.injection import EGRESS_PROXIES, HOST_VARIABLE, no_proxy_lists
from proxy.adopt.rights import UPDATES, WRITES
from proxy.adopt.survey import Survey
from proxy.kube.services import Purpose
from proxy.refusals import Reason

_NAMESPACE_SETTING = re.compile(r"([\w-]*namespaces?[\w-]*)[= ]([-a-z0-9,]+)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Finding:
    """One piece of evidence."""

    reason: Reason
    sentence: str
    """`{}` stands for the subjects of all findings that have this sentence."""
    subject: str = ""
    """What was found, such as a field or a port. The catalog names harmless evidence by it."""


def find_evidence(found: Survey, proxy_hosts: Collection[str]) -> list[Finding]:
    findings = [
        *_no_own_type(found),
        *_cluster_scoped(found),
        *_writes_anything(found),
        *_other_namespaces(found),
        *_serves_requests(found),
        *_serves_webhooks(found),
        *_own_namespace(found),
        *_one_volume(found),
        *_bypasses_proxy(found, proxy_hosts),
    ]
    return list(dict.fromkeys(findings))


def _no_own_type(found: Survey) -> Iterator[Finding]:
    if not any(each.namespaced for each in found.own_types):
        sentence = (
            "There is no namespaced custom resource that its account {} may watch in all "
            "namespaces, and whose status it may write."
        )
        yield Finding(Reason.NO_OWN_TYPE, sentence, found.account)


def _cluster_scoped(found: Survey) -> Iterator[Finding]:
    reason, may = Reason.CLUSTER_SCOPED, found.rights.everywhere
    for each in found.own_types:
        if not each.namespaced:
            yield Finding(reason, "It has cluster-scoped own types: {}.", str(each))
    if role := may(WRITES, "", "nodes") or may(UPDATES, "", "nodes/status"):
        yield Finding(reason, f"The {role} lets it write {{}}.", "Nodes")
    if (role := may(["create"], "", "pods/eviction")) and may(["list", "watch"], "", "nodes"):
        yield Finding(reason, f"The {role} lets it {{}}, and it may watch Nodes.", "evict Pods")
    if role := may(UPDATES, "networking.k8s.io", "ingresses/status"):
        sentence = (
            f"The {role} lets it write the status of {{}}. An ingress controller builds one set "
            "of routes from all namespaces."
        )
        yield Finding(reason, sentence, "Ingresses")


def _writes_anything(found: Survey) -> Iterator[Finding]:
    if role := found.rights.everywhere(WRITES, "*", "*"):
        sentence = "The {} lets it write every resource of every group."
        yield Finding(Reason.WRITES_ANYTHING, sentence, role)


def _other_namespaces(found: Survey) -> Iterator[Finding]:
    reason = Reason.OTHER_NAMESPACES
    for each in found.own_types:
        for field in each.fields_for_namespaces:
            yield Finding(reason, f"{each} can name other namespaces: {{}}.", field)
        for place in each.objects_naming_others:
            yield Finding(reason, f"Some {each} name other namespaces: {{}}.", place)
    others = found.namespaces - {found.workload.namespace}
    for container in found.manifest["spec"]["template"]["spec"]["containers"]:
        variables = (f"{each['name']}={each.get('value', '')}" for each in container.get("env", ()))
        words = [*container.get("command", ()), *container.get("args", ()), *variables]
        for name, value in _NAMESPACE_SETTING.findall(" ".join(words)):
            if others.intersection(value.split(",")):
                sentence = f"Its container {container['name']} has the setting {{}}."
                yield Finding(reason, sentence, f"{name}={value}")


def _serves_requests(found: Survey) -> Iterator[Finding]:
    for port in found.ports:
        if port.purpose == Purpose.REQUESTS:
            sentence = "It is behind a port that is not for metrics, probes or webhooks: {}."
            yield Finding(Reason.SERVES_REQUESTS, sentence, str(port))


def _serves_webhooks(found: Survey) -> Iterator[Finding]:
    reason = Reason.SERVES_WEBHOOKS
    for port in found.ports:
        if port.purpose != Purpose.WEBHOOKS:
            continue
        called = (each for each in found.webhooks if each.address == port.address)
        resources = [resource for each in called for resource in each.resources]
        for resource in resources or ["resources that are not registered yet"]:
            yield Finding(reason, f"The {port} answers webhooks for {{}}.", resource)
    for webhook in found.webhooks_that_block_the_proxy:
        sentence = (
            "While no member answers, the proxy's own Pods cannot start, and members need the "
            "proxy. So an outage of both would never end. Leave the proxy's namespace out of the "
            "namespaceSelector of {}."
        )
        yield Finding(reason, sentence, f"the webhook {webhook.settings['name']}")


def _own_namespace(found: Survey) -> Iterator[Finding]:
    for each in found.own_types:
        sentence = f"{found.workload.namespace} holds {each}: {{}}."
        for name in each.objects_in_own_namespace:
            yield Finding(Reason.OWN_NAMESPACE, sentence, name)


def _one_volume(found: Survey) -> Iterator[Finding]:
    sentence = "All its Pods mount a PersistentVolumeClaim that is for one node or one Pod: {}."
    return (Finding(Reason.ONE_VOLUME, sentence, name) for name in found.exclusive_claims)


def _bypasses_proxy(found: Survey, proxy_hosts: Collection[str]) -> Iterator[Finding]:
    """Some platforms add variables to each Pod at admission, so only a live Pod shows them."""
    declared = {
        container["name"]: {each["name"]: each.get("value") for each in container.get("env", ())}
        for container in found.manifest["spec"]["template"]["spec"]["containers"]
    }
    for container in (each for pod in found.pods for each in pod.spec.containers):
        if container.name not in declared:
            continue
        actual = {each.name: each.value for each in container.env or ()}
        exempts_proxy = any(
            name.upper() == "NO_PROXY" and no_proxy_lists(value, host)
            for name, value in actual.items()
            for host in proxy_hosts
        )
        sentence = f"Admission sets {{}} in its container {container.name}."
        for name, value in actual.items():
            if not value or value == declared[container.name].get(name):
                continue
            if name == HOST_VARIABLE and value not in proxy_hosts:
                yield Finding(Reason.BYPASSES_PROXY, sentence, name)
            elif name.upper() in EGRESS_PROXIES and not exempts_proxy:
                remedy = " NO_PROXY does not list the proxy's host."
                yield Finding(Reason.BYPASSES_PROXY, sentence + remedy, name)
