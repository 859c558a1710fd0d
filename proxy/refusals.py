"""The reasons not to divide a workload by namespace. `enable` and `advise` both give them."""

from dataclasses import dataclass
from enum import StrEnum


class Reason(StrEnum):
    NO_OWN_TYPE = "no-own-type"
    CLUSTER_SCOPED = "cluster-scoped"
    WRITES_ANYTHING = "writes-anything"
    OTHER_NAMESPACES = "other-namespaces"
    SERVES_REQUESTS = "serves-requests"
    OWN_NAMESPACE = "own-namespace"

    @property
    def harm(self) -> str:
        """What would go wrong."""
        return _HARM[self]


@dataclass(frozen=True, slots=True)
class Refusal:
    reason: Reason
    evidence: tuple[str, ...]
    """What was found, as whole sentences."""


_HARM = {
    Reason.NO_OWN_TYPE: (
        "Nothing shows that its work stays within one namespace at a time. Each member would see "
        "a part of the cluster, and act as if that were all of it."
    ),
    Reason.CLUSTER_SCOPED: (
        "Every member would act on the same cluster-wide objects, each knowing only its own "
        "namespaces. Counts come out low, members undo each other's writes, and Nodes look empty."
    ),
    Reason.WRITES_ANYTHING: (
        "A program with such rights usually applies objects wherever it is told to. A member's "
        "writes into another member's namespaces are refused, so that work would never finish."
    ),
    Reason.OTHER_NAMESPACES: (
        "A member does not see what lies in another member's namespaces, and takes it to be "
        "missing. Its writes there are refused."
    ),
    Reason.SERVES_REQUESTS: (
        "Each request would reach one member, which knows only its own namespaces, and so gives "
        "a wrong answer about all the others."
    ),
    Reason.OWN_NAMESPACE: (
        "Every member sees the workload's own namespace, and may write there, but only one sees "
        "these objects. The others may take what belongs to them for orphans, and delete it."
    ),
}
