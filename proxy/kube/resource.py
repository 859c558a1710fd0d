"""A type of resource that the cluster serves."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from proxy.kube.selectable import NODE_POSITION, UNSELECTABLE_NODE, SelectableField


class Origin(Enum):
    BUILT_IN = "built-in"
    CUSTOM = "custom"
    AGGREGATED = "aggregated"
    """Or a custom resource whose definition the proxy may not read."""


@dataclass(frozen=True)
class Resource:
    group: str
    version: str
    plural: str
    kind: str
    list_kind: str
    namespaced: bool
    origin: Origin = Origin.BUILT_IN
    watchable: bool = True
    selectable: tuple[SelectableField, ...] = ()
    definition: str = ""
    """Which revision of its CRD this describes. A new one can change objects under the same RV."""
    definition_refused: bool = False
    """The proxy was refused the CRD of this name, so it cannot tell whether there is one."""

    @cached_property
    def name(self) -> str:
        return qualified_name(self.plural, self.group)

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @cached_property
    def fields(self) -> tuple[SelectableField, ...]:
        """What `Record.fields` holds. The node's name is always at NODE_POSITION."""
        node = next((f for f in self.selectable if f.path == UNSELECTABLE_NODE.path), None)
        return (node or UNSELECTABLE_NODE, *(f for f in self.selectable if f is not node))

    @property
    def node_field(self) -> SelectableField:
        return self.fields[NODE_POSITION]

    def field_position(self, label: str) -> int | None:
        positions = (i for i, field in enumerate(self.fields) if label and field.answers_to(label))
        return next(positions, None)

    def path(self, namespace: str = "") -> str:
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{api_root(self.group, self.version)}{scope}/{self.plural}"


def qualified_name(plural: str, group: str) -> str:
    """Name a resource as kubectl does: `pods`, `deployments.apps`."""
    return f"{plural}.{group}" if group else plural


def api_root(group: str, version: str) -> str:
    return f"/apis/{group}/{version}" if group else f"/api/{version}"
