"""The fields, beyond name and namespace, by which built-in types can be selected.

A field that is missing here is left to the API server, so an omission costs speed, not truth.
"""

from dataclasses import dataclass

FieldValue = str | bool | int

NODE_POSITION = 0
"""Where every record keeps the name of its node, among its fields."""


@dataclass(frozen=True, slots=True)
class SelectableField:
    path: str
    """Where the value is in JSON, dotted."""
    numbers: tuple[int, ...] = ()
    """The same place as protobuf field numbers."""
    zero: FieldValue = ""
    """What an absent value reads as."""
    labels: tuple[str, ...] = ()
    """What selectors call it, where that is not just the path."""

    def answers_to(self, label: str) -> bool:
        return label in (self.labels or (self.path,))


UNSELECTABLE_NODE = SelectableField("spec.nodeName", labels=("",))
"""Read from every type but Pods for `shardBy=node` alone."""

BUILT_IN_FIELDS: dict[str, tuple[SelectableField, ...]] = {
    "pods": (
        SelectableField("spec.nodeName", (2, 10), labels=("spec.nodeName", "spec.host")),
        SelectableField("spec.restartPolicy", (2, 3)),
        SelectableField("spec.schedulerName", (2, 19)),
        SelectableField("spec.serviceAccountName", (2, 8)),
        SelectableField("spec.hostNetwork", (2, 11), zero=False),
        SelectableField("status.phase", (3, 1)),
        SelectableField("status.podIP", (3, 6)),
        SelectableField("status.nominatedNodeName", (3, 11)),
    ),
    "nodes": (SelectableField("spec.unschedulable", (2, 4), zero=False),),
    "namespaces": (SelectableField("status.phase", (3, 1)),),
    "secrets": (SelectableField("type", (3,)),),
    "services": (SelectableField("spec.clusterIP", (2, 3)), SelectableField("spec.type", (2, 4))),
    "replicationcontrollers": (SelectableField("status.replicas", (3, 1), zero=0),),
    "jobs.batch": (
        SelectableField("status.succeeded", (3, 5), zero=0, labels=("status.successful",)),
    ),
    "certificatesigningrequests.certificates.k8s.io": (SelectableField("spec.signerName", (2, 7)),),
}
