"""A field selector bound to a resource type, so that records can be tested against it."""

from dataclasses import dataclass

from proxy.kube.fields import FieldRequirement
from proxy.kube.record import Record
from proxy.kube.resource import Resource


@dataclass(frozen=True, slots=True)
class NameTerm:
    value: str
    equal: bool = True

    def matches(self, record: Record) -> bool:
        return (record.name == self.value) is self.equal


@dataclass(frozen=True, slots=True)
class NamespaceTerm:
    value: str
    equal: bool = True

    def matches(self, record: Record) -> bool:
        return (record.namespace == self.value) is self.equal


@dataclass(frozen=True, slots=True)
class FieldTerm:
    position: int
    value: str
    equal: bool = True

    def matches(self, record: Record) -> bool:
        return (as_text(record.fields[self.position]) == self.value) is self.equal


def bind(
    requirement: FieldRequirement, resource: Resource
) -> NameTerm | NamespaceTerm | FieldTerm | None:
    """Return None for a field that only the API server can evaluate, or refuse."""
    label, value, equal = requirement.label, requirement.value, requirement.equal
    if label == "metadata.name":
        return NameTerm(value, equal)
    if label == "metadata.namespace":
        return NamespaceTerm(value, equal) if resource.namespaced else None
    if (position := resource.field_position(label)) is None:
        return None
    return FieldTerm(position, value, equal)


def as_text(value: object) -> str:
    """Write a JSON scalar as selectors compare it."""
    if value is None:
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value)
