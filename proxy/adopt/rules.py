"""The view that a workload is to carry: the default or the user's, and its Leases."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from proxy.adopt.api import Api
from proxy.adopt.edits import Object
from proxy.adopt.election import Election, find_election, held_leases
from proxy.adopt.survey import Survey
from proxy.adopt.view import LEASES, default_view
from proxy.adopt.workload import Workload, view_of
from proxy.config.document import Value, parse_document, read_document
from proxy.config.views import read_carried_view
from proxy.kube.patterns import matches

_KNATIVE_BUCKET = re.compile(r"\.\d+-of-\d+$")
"""Knative, and so Tekton, ends a Lease's name in `.00-of-01`, and a setting changes the count."""


@dataclass(frozen=True, slots=True)
class Rules:
    view: Object
    doubt: str = ""
    """Why it is not certain that the workload elects with the view's Leases."""

    @property
    def leases(self) -> list[str]:
        listed = self.view.get("leases") or []
        return [listed] if isinstance(listed, str) else listed

    def lists(self, lease: str) -> bool:
        """Whether the view gives members copies of this Lease in the workload's namespace."""
        return any(matches(each.partition("/")[2], lease) for each in self.leases)

    def describe_election(self) -> str:
        text = ", ".join(self.leases) or "none, so it is taken to elect no leader"
        return f"{text} (a guess: {self.doubt})" if self.doubt else text


def read_view_file(file: Path, workload: Workload) -> Object:
    """Mistakes are looked for in the file itself, so that an error can name their line."""
    document = read_document(file, first_line="extends: by-namespace")
    if not read_carried_view(document, workload.view_name, workload.namespace).sharded:
        raise document.error("the view divides nothing; give it `extends: by-namespace` or shardBy")
    # A key with no value, such as `leases:`, says nothing. `leases: []` says that there are none.
    return {key: value for key, value in _plain(document).items() if value is not None}


def carried_rules(workload: Workload, manifest: Object) -> Rules:
    return Rules(_plain(parse_document(view_of(manifest), f"the view of {workload}")))


async def choose_rules(
    api: Api, found: Survey, given: Object | None, needed: dict[str, Object]
) -> Rules:
    """`given` is the user's view, and `needed` the catalog's rules for this operator."""
    workload = found.workload
    view = given or _view_unless_given(found, needed)
    if needed:
        view = view | {"resources": _with_needed(view.get("resources") or {}, needed)}
    if given and "leases" in given:
        return Rules(view)
    if view_of(found.manifest):  # An upgrade of the operator may have added or renamed a Lease.
        listed = carried_rules(workload, found.manifest).leases
        election = Election(await held_leases(api, workload, found.pods))
    else:
        listed = []
        election = await find_election(
            api, workload, found.pods, found.rights, was_left_stopped=found.was_left_stopped
        )
    held = (f"{workload.namespace}/{name}" for name in election.leases)
    leases = sorted({_KNATIVE_BUCKET.sub(".*-of-*", each) for each in (*listed, *held)})
    return Rules(view | ({"leases": leases} if leases else {}), election.doubt)


def _view_unless_given(found: Survey, needed: dict[str, Object]) -> Object:
    """A default view that it carries is brought up to date. A view of the user's is kept."""
    namespace, groups = found.workload.namespace, {each.group for each in found.own_types}
    if not view_of(found.manifest):
        return default_view(namespace, groups)
    view = carried_rules(found.workload, found.manifest).view
    resources = view.get("resources") or {}
    earlier = {pattern.removeprefix("*.") for pattern in resources if pattern.startswith("*.")}
    default = default_view(namespace, earlier)
    # The default view of release 0.3.0 had no rule for Leases.
    completed = _with_needed({LEASES: default["resources"][LEASES]} | resources, needed)
    is_default = (
        view.keys() <= {*default, "leases"}
        and view.get("extends") == default["extends"]
        and completed == _with_needed(default["resources"], needed)
    )
    return default_view(namespace, earlier | groups) if is_default else view


def _with_needed(resources: Object, needed: dict[str, Object]) -> Object:
    """The user's own rule for a resource is left as it is."""
    return resources | {name: rule for name, rule in needed.items() if name not in resources}


def _plain(value: Value) -> Any:
    """Every scalar stays text, which is how a view is read: `no` may name a namespace."""
    if isinstance(value.node, yaml.MappingNode):
        entries = ((key.scalar(str), inner) for key, inner in value.entries())
        return {name: _plain(inner) for name, inner in entries if not name.startswith("x-")}
    if isinstance(value.node, yaml.SequenceNode):
        return [_plain(item) for item in value.items()]
    return value.scalar(str) if value.items() else None
