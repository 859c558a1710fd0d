"""Patterns for the names of resources and users, in which `*` stands for any text."""

import re

_LONGEST = 63 + 1 + 253
"""A plural, a dot and a group."""

CORE_RESOURCES = (
    *("bindings", "componentstatuses", "configmaps", "endpoints", "events", "limitranges"),
    *("namespaces", "nodes", "persistentvolumeclaims", "persistentvolumes", "pods"),
    *("podtemplates", "replicationcontrollers", "resourcequotas", "secrets", "serviceaccounts"),
    "services",
)
"""The only resources whose names have no group. No CustomResourceDefinition can add one."""


def matches(pattern: str, name: str) -> bool:
    """`fnmatch` would compile each pattern and keep 32,768 of them, and any caller can send one."""
    if "*" not in pattern:
        return pattern == name
    first, *middle, last = pattern.split("*")
    position, end = len(first), len(name) - len(last)
    if position > end or not (name.startswith(first) and name.endswith(last)):
        return False
    for part in middle:
        if (position := name.find(part, position, end)) < 0:
            return False
        position += len(part)
    return True


def overlap(one: str, other: str) -> bool:
    """Whether some name matches both patterns."""
    if "*" not in one:
        return matches(other, one)
    if "*" not in other:
        return matches(one, other)
    # Between the first and the last `*` of each there is room for whatever the other needs.
    starts = sorted((each.partition("*")[0] for each in (one, other)), key=len)
    ends = sorted((each.rpartition("*")[2] for each in (one, other)), key=len)
    return starts[1].startswith(starts[0]) and ends[1].endswith(ends[0])


def parse_pattern(text: str) -> str:
    if len(text) > _LONGEST or not re.fullmatch(r"[-a-z0-9.*]+", text):
        raise ValueError(
            f"{text[:_LONGEST]!r} is not a resource; write it in lower case and plural, with its "
            "group: pods, deployments.apps or '*.cluster.x-k8s.io'"
        )
    return text
