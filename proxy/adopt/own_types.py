"""The custom resources that a workload reconciles, and whether they name other namespaces."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from proxy.adopt.api import Api
from proxy.adopt.edits import Object
from proxy.adopt.rights import UPDATES, Rights
from proxy.leases.elections import PEERINGS

_SAMPLE = 100
_NAMES_NAMESPACES = re.compile(
    r"namespace(s|selectors?|names?|regex|pattern)?$|(cross|any)[-_]?namespace", re.IGNORECASE
)
_POD_FIELDS = {"shareProcessNamespace", "storageos", "dataSourceRef"}
"""In an embedded Pod template, Kubernetes acts on these fields, and the operator does not."""
_NOT_SETTINGS = {"status", "labels", "annotations", "matchLabels", "managedFields"}


@dataclass(frozen=True, slots=True)
class OwnType:
    plural: str
    group: str
    namespaced: bool
    granted_by_name: bool
    """Whether the right to write its status names it, and does not come from a `*`."""
    fields_for_namespaces: list[str]
    """The paths of fields in its schema that name namespaces."""
    objects_in_own_namespace: list[str]
    """The names of some of its objects in the workload's own namespace."""
    objects_naming_others: list[str]
    """The places where its objects name another namespace. A schema may not list every field."""

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}"


async def read_own_types(
    api: Api, definitions: list[Object], rights: Rights, namespace: str
) -> list[OwnType]:
    found = []
    for definition in definitions:
        spec = definition["spec"]
        group, plural = spec["group"], spec["names"]["plural"]
        versions = [each for each in spec["versions"] if each["served"]]
        statuses = {_status_resource(plural, each) for each in versions}
        if not _is_own(group, plural, statuses, rights):
            continue
        # A CRD that was made before Kubernetes 1.22 may have no schema.
        schemas = (each.get("schema", {}).get("openAPIV3Schema", {}) for each in versions)
        fields = sorted({path for schema in schemas for path in _in_schema(schema, "")})
        beside_operator, sample = [], []
        if namespaced := spec["scope"] == "Namespaced":
            # Another version would need its conversion webhook.
            stored = max(versions, key=lambda each: bool(each["storage"]))
            root = f"/apis/{group}/{stored['name']}"
            beside_operator = await _sample(api, f"{root}/namespaces/{namespace}/{plural}")
            sample = [] if fields else await _sample(api, f"{root}/{plural}")
        names = [each["metadata"]["name"] for each in beside_operator]
        naming = [
            f"{each['metadata']['namespace']}/{each['metadata']['name']} at {path}"
            for each in sample
            for path in _in_object(each, "", each["metadata"]["namespace"])
        ]
        by_name = any(rights.names_everywhere(UPDATES, group, each) for each in statuses)
        found.append(OwnType(plural, group, namespaced, by_name, fields, names, naming))
    return found


def _status_resource(plural: str, version: Object) -> str:
    """Without the subresource, a status is written with the rest of the object."""
    return f"{plural}/status" if "status" in version.get("subresources", ()) else plural


def _is_own(group: str, plural: str, statuses: set[str], rights: Rights) -> bool:
    return bool(
        f"{plural}.{group}" not in PEERINGS
        and rights.everywhere(["watch"], group, plural)
        and any(rights.everywhere(UPDATES, group, each) for each in statuses)
    )


async def _sample(api: Api, path: str) -> list[Object]:
    items: list[Object] = (await api.ask("GET", path, limit=_SAMPLE))["items"]
    return items


def _in_schema(schema: Object, path: str) -> Iterator[str]:
    for name, inner in _settings(schema.get("properties", {})):
        if _NAMES_NAMESPACES.search(name):
            yield f"{path}.{name}"
        elif name != "metadata":  # Every embedded template has the field, and few use it.
            yield from _in_schema(inner, f"{path}.{name}")
    for key in ("items", "additionalProperties"):
        if isinstance(inner := schema.get(key), dict):
            yield from _in_schema(inner, path)


def _in_object(value: Any, path: str, home: str) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _in_object(item, path, home)
    elif isinstance(value, dict):
        for name, inner in _settings(value):
            if not _NAMES_NAMESPACES.search(name):
                yield from _in_object(inner, f"{path}.{name}", home)
            elif inner not in (home, [home], "", [], False, None):
                yield f"{path}.{name}"


def _settings(fields: Object) -> list[tuple[str, Any]]:
    is_affinity_term = "topologyKey" in fields
    skipped = fields.keys() if is_affinity_term else _POD_FIELDS | _NOT_SETTINGS
    return [(name, inner) for name, inner in fields.items() if name not in skipped]
