"""The reasons not to divide a workload by namespace. `enable` and `advise` both give them."""

from enum import StrEnum


class Reason(StrEnum):
    NO_OWN_TYPE = "no-own-type"
    CLUSTER_SCOPED = "cluster-scoped"
    WRITES_ANYTHING = "writes-anything"
    OTHER_NAMESPACES = "other-namespaces"
    SERVES_REQUESTS = "serves-requests"
    SERVES_WEBHOOKS = "serves-webhooks"
    OWN_NAMESPACE = "own-namespace"
    ONE_VOLUME = "one-volume"
    BYPASSES_PROXY = "bypasses-proxy"
    UNTESTED = "untested"

    @property
    def harm(self) -> str:
        """What would go wrong."""
        return _HARM[self]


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
        "A member does not see the objects in another member's namespaces, and assumes that they "
        "do not exist. Its writes there are refused."
    ),
    Reason.SERVES_REQUESTS: (
        "Each request would reach one member, which knows only its own namespaces, and so gives "
        "a wrong answer about all the others."
    ),
    Reason.SERVES_WEBHOOKS: (
        "Any member may be asked about any namespace. That is harmless if the webhook looks only "
        "at the object in the request. If it looks up other objects, it will not find them, and "
        "may allow what it should deny."
    ),
    Reason.OWN_NAMESPACE: (
        "Every member sees the workload's own namespace, and may write there, but only one sees "
        "these objects. The others may take what belongs to them for orphans, and delete it."
    ),
    Reason.ONE_VOLUME: (
        "Members on other nodes could not start, and members on the same node would write to the "
        "same files."
    ),
    Reason.BYPASSES_PROXY: (
        "The Pods' requests may never reach shardwatch. Each Pod would then see the whole cluster, "
        "or no API server at all."
    ),
    Reason.UNTESTED: (
        "RBAC and schemas cannot show what a program does. If the answer to any of these "
        "questions is yes, members may do wrong work or delete live data, with no error anywhere."
    ),
}
