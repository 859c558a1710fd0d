"""Looking for each reason to refuse. They err on the side of refusing."""

import re
from collections.abc import Iterator

from proxy.adopt.rights import UPDATES, WRITES
from proxy.adopt.survey import Survey
from proxy.kube.services import Purpose
from proxy.refusals import Reason, Refusal

_EXAMPLES = 3
_SETTING = re.compile(r"([\w-]*namespaces?[\w-]*)[= ]([-a-z0-9,]+)", re.IGNORECASE)


def refusals(found: Survey, *, elects: bool) -> list[Refusal]:
    evidence = {
        Reason.NO_OWN_TYPE: _no_own_type(found),
        Reason.CLUSTER_SCOPED: _cluster_scoped(found),
        Reason.WRITES_ANYTHING: _writes_anything(found),
        Reason.OTHER_NAMESPACES: _other_namespaces(found),
        Reason.SERVES_REQUESTS: _serves_requests(found, elects),
        Reason.OWN_NAMESPACE: _own_namespace(found),
    }
    every = (Refusal(reason, tuple(sentences)) for reason, sentences in evidence.items())
    return [refusal for refusal in every if refusal.evidence]


def _no_own_type(found: Survey) -> Iterator[str]:
    if not any(each.namespaced for each in found.own_types):
        yield (
            f"There is no namespaced custom resource that its account {found.account} may watch "
            "in all namespaces, and whose status it may write."
        )


def _cluster_scoped(found: Survey) -> Iterator[str]:
    if wide := [str(each) for each in found.own_types if not each.namespaced]:
        yield f"It has cluster-scoped own types: {_some(wide)}."
    may = found.rights.everywhere
    if role := may(WRITES, "", "nodes") or may(UPDATES, "", "nodes/status"):
        yield f"The {role} lets it write Nodes."
    if (role := may(["create"], "", "pods/eviction")) and may(["list", "watch"], "", "nodes"):
        yield f"The {role} lets it evict Pods, and it may watch Nodes."


def _writes_anything(found: Survey) -> Iterator[str]:
    if role := found.rights.everywhere(WRITES, "*", "*"):
        yield f"The {role} lets it write every resource of every group."


def _other_namespaces(found: Survey) -> Iterator[str]:
    for each in found.own_types:
        if each.fields_for_namespaces:
            yield f"{each} can name other namespaces: {_some(each.fields_for_namespaces)}."
        if each.objects_naming_others:
            yield f"Some {each} name other namespaces: {_some(each.objects_naming_others)}."
    others = found.namespaces - {found.workload.namespace}
    for container in found.manifest["spec"]["template"]["spec"]["containers"]:
        variables = (f"{each['name']}={each.get('value', '')}" for each in container.get("env", ()))
        words = [*container.get("command", ()), *container.get("args", ()), *variables]
        for name, value in _SETTING.findall(" ".join(words)):
            if others.intersection(value.split(",")):
                yield f"Its container {container['name']} has the setting {name}={value}."


def _serves_requests(found: Survey, elects: bool) -> Iterator[str]:
    for port in found.ports:
        if port.purpose == Purpose.REQUESTS:
            yield f"It is behind the {port}, which is not for metrics, probes or webhooks."
        elif port.purpose == Purpose.WEBHOOKS and not elects:
            yield (
                f"It answers webhooks behind the {port}, and is not seen to elect a leader. So "
                "observers cannot answer them: they would work beside the members."
            )


def _own_namespace(found: Survey) -> Iterator[str]:
    for each in found.own_types:
        if each.objects_at_home:
            yield f"{found.workload.namespace} holds {each}: {_some(each.objects_at_home)}."


def _some(names: list[str]) -> str:
    more = len(names) - _EXAMPLES
    return ", ".join(names[:_EXAMPLES]) + (f" and {more} more" if more > 0 else "")
