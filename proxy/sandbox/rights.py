"""The rights that the Helm chart grants, so that a missing one shows in the sandbox first.

The demo runs from a wheel, which has neither the chart nor helm, so the rules are repeated here.
tests/promises/test_rights.py renders the chart, and fails if the two differ.
"""

from collections import defaultdict
from dataclasses import dataclass

from proxy.config.model import Config
from proxy.kube.names import ACCOUNT_PREFIX

EVERYWHERE = ""
"""The namespace of a right that a ClusterRole gives."""

_LEASES = "coordination.k8s.io"


@dataclass(frozen=True)
class Right:
    group: str
    resource: str
    verbs: str
    """Separated by spaces."""
    name: str = ""

    def to_rule(self) -> dict[str, list[str]]:
        rule = {"apiGroups": [self.group], "resources": [self.resource]}
        return rule | {"verbs": self.verbs.split(), "resourceNames": self.name.split()}


MEMBER_RIGHTS = (
    Right("", "pods", "list watch"),
    Right("apps", "replicasets", "list watch"),
    Right("apps", "statefulsets", "list watch"),
    Right("", "pods/eviction", "create"),
    Right("", "events", "create"),
    Right(_LEASES, "leases", "get list watch delete"),
)
"""The proxy's rights in a namespace where members run."""


def chart_rights(
    config: Config, namespace: str, *, client_certs: bool = False
) -> dict[str, list[Right]]:
    """Return, by the namespace where they hold, the rights of a proxy installed in `namespace`."""
    rights = defaultdict[str, list[Right]](list)
    rights[EVERYWHERE] = [
        Right("authentication.k8s.io", "tokenreviews", "create"),
        Right("authorization.k8s.io", "subjectaccessreviews", "create"),
        Right("apiextensions.k8s.io", "customresourcedefinitions", "get"),
        Right("", "pods", "get"),
        *map(_right_to_cache, config.cache.allow),
    ]
    rights[namespace].append(Right(_LEASES, "leases", "get list watch create update delete"))
    for view in config.views.values():
        electing = {where for where, _ in view.leases}
        for where in electing:
            rights[where].append(Right(_LEASES, "leases", "get"))
        accounts = {u.split(":")[2] for u in view.users if u.startswith(ACCOUNT_PREFIX)}
        running = electing | {EVERYWHERE if "*" in each else each for each in accounts}
        for where in running if view.takes_members else ():
            rights[where] += MEMBER_RIGHTS
    if client_certs:
        callers = ("users", "groups", "serviceaccounts")
        rights[EVERYWHERE] += [Right("", each, "impersonate") for each in callers]
        client_ca = Right("", "configmaps", "get", "extension-apiserver-authentication")
        rights["kube-system"].append(client_ca)
    return rights


def _right_to_cache(pattern: str) -> Right:
    """The chart has no value for `*`, the config's default. It stands for every group's types."""
    resource, _, group = pattern.partition(".")
    return Right("*" if pattern == "*" else group, resource, "list watch")
