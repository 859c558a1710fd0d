"""What a query or a view asks for, and the filter that this makes for one resource type."""

from collections.abc import Sequence
from dataclasses import dataclass

from proxy.filters.changes import on_change
from proxy.filters.fields import NamespaceTerm, bind
from proxy.filters.filter import Filter, Term, UpdateFilter
from proxy.filters.jsonpath import JsonPath
from proxy.filters.paused import Mute, PausedTerm, PauseRule, rules_for
from proxy.filters.shard import ShardTerm
from proxy.kube.fields import parse_fields
from proxy.kube.labels import parse_labels
from proxy.kube.resource import Resource


@dataclass(frozen=True, slots=True)
class Criteria:
    """Selectors stay text, already validated, as the API server may be asked to apply them."""

    label_selector: str = ""
    field_selector: str = ""
    shards: tuple[ShardTerm, ...] = ()
    paused: str = ""
    watched: tuple[JsonPath | str, ...] = ()
    coalesce: float = 0
    drop: tuple[str, ...] = ()

    @property
    def hides_objects(self) -> bool:
        selects = self.label_selector or self.field_selector or self.shards
        return bool(selects) or self.paused in ("exclude", "only")


@dataclass(frozen=True, slots=True)
class Selection:
    filter: Filter
    namespace: str
    label_selector: str
    field_selector: str
    """With the namespace and the labels: the part of the filter that the API server can apply."""
    complete: bool
    """False if the filter lacks a field that only the API server can evaluate."""
    drops_managed_fields: bool = False

    @property
    def selectors(self) -> dict[str, str]:
        given = {"labelSelector": self.label_selector, "fieldSelector": self.field_selector}
        return {name: value for name, value in given.items() if value}


def combine(
    all_criteria: Sequence[Criteria],
    *,
    resource: Resource,
    namespace: str,
    pause_rules: tuple[PauseRule, ...],
) -> Selection:
    """AND the criteria, with the cheapest terms first."""
    label_selector = join_selectors(*(each.label_selector for each in all_criteria))
    field_selector = join_selectors(*(each.field_selector for each in all_criteria))
    fields = [bind(requirement, resource) for requirement in parse_fields(field_selector)]
    terms: list[Term] = [NamespaceTerm(namespace)] if namespace else []
    terms += filter(None, fields)
    terms += sorted(parse_labels(label_selector), key=lambda term: (term.key, term.operator))
    terms += (shard for each in all_criteria for shard in each.shards)
    update_filters: list[UpdateFilter] = []
    rules = rules_for(resource.name, pause_rules)
    for each in all_criteria:
        if each.paused == "mute":
            update_filters.append(Mute(rules))
        elif each.paused:
            terms.append(PausedTerm(rules, wanted=each.paused == "only"))
        if update_filter := on_change(each.watched, resource.name):
            update_filters.append(update_filter)
    window = min((each.coalesce for each in all_criteria if each.coalesce), default=0)
    combined = Filter(tuple(dict.fromkeys(terms)), tuple(update_filters), window)
    drops = any(each.drop for each in all_criteria)
    return Selection(combined, namespace, label_selector, field_selector, all(fields), drops)


def join_selectors(*selectors: str) -> str:
    return ",".join(selector for selector in selectors if selector.strip())
