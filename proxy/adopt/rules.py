"""The view that a workload is to carry: the default or the user's, with the Leases it holds."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from proxy.adopt.api import Api
from proxy.adopt.edits import Object
from proxy.adopt.election import Election, find_election, held_leases
from proxy.adopt.survey import Survey
from proxy.adopt.view import default_view
from proxy.adopt.workload import Workload, view_of
from proxy.config.document import Value, parse_document, read_document
from proxy.config.views import read_carried_view


@dataclass(frozen=True, slots=True)
class Rules:
    view: Object
    doubt: str = ""
    """Why it is not certain that the workload elects with the view's Leases."""

    @property
    def leases(self) -> list[str]:
        listed = self.view.get("leases") or []
        return [listed] if isinstance(listed, str) else listed

    def describe_election(self) -> str:
        text = ", ".join(self.leases) or "none, so it is taken to elect no leader"
        return f"{text} (a guess: {self.doubt})" if self.doubt else text


def read_view_file(file: Path, workload: Workload) -> Object:
    """Mistakes are looked for in the file itself, so that an error can name their line."""
    document = read_document(file, first_line="extends: by-namespace")
    if not read_carried_view(document, workload.view_name, workload.namespace).sharded:
        raise document.error("the view divides nothing; give it `extends: by-namespace` or shardBy")
    return dict(_plain(document))


def carried_rules(workload: Workload, manifest: Object) -> Rules:
    return Rules(_plain(parse_document(view_of(manifest), f"the view of {workload}")))


async def choose_rules(api: Api, found: Survey, given: Object | None) -> Rules:
    """A view that the workload has already is kept, and gains what an upgrade has added."""
    workload, groups = found.workload, {each.group for each in found.own_types}
    if given and "leases" in given:
        return Rules(given)
    if view_of(found.manifest):
        view = carried_rules(workload, found.manifest).view
        known = [each.partition("/")[2] for each in Rules(view).leases]
        election = Election([*known, *await held_leases(api, workload, found.pods)])
        earlier = {pattern.removeprefix("*.") for pattern in view.get("resources", ())} - {"*"}
        if view == default_view(workload.namespace, earlier, known):
            view = default_view(workload.namespace, earlier | groups)
    else:
        election = await find_election(api, workload, found.pods, found.rights)
        view = default_view(workload.namespace, groups)
    leases = sorted({f"{workload.namespace}/{name}" for name in election.leases})
    return Rules((given or view) | ({"leases": leases} if leases else {}), election.doubt)


def _plain(value: Value) -> Any:
    """Every scalar stays text, which is how a view is read: `no` may name a namespace."""
    if isinstance(value.node, yaml.MappingNode):
        entries = ((key.scalar(str), inner) for key, inner in value.entries())
        return {name: _plain(inner) for name, inner in entries if not name.startswith("x-")}
    if isinstance(value.node, yaml.SequenceNode):
        return [_plain(item) for item in value.items()]
    return value.scalar(str) if value.items() else None
