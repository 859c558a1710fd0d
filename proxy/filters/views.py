"""Views: filters that a client gets from a path prefix, since client-go drops a server's query."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from hashring import hash_name
from proxy.filters.criteria import Criteria, join_selectors
from proxy.filters.jsonpath import JsonPath
from proxy.filters.shard import Shard, ShardTerm
from proxy.kube.resource import Resource
from proxy.kube.status import bad_request, not_found

UNSHARDED = "none"

_PREFIX = re.compile(r"/views/(?P<name>[^/]*)(?:/shards(?:/(?P<shard>[^/]*)|$))?")


@dataclass(frozen=True, slots=True)
class Rule:
    """A view's filters for the resources that match a pattern. None leaves a setting as it was."""

    pattern: str
    label_selector: str = ""
    field_selector: str = ""
    shard_selector: ShardTerm | None = None
    shard_by: str | None = None
    share_ownerless: bool | None = None
    paused: str | None = None
    on_change: tuple[JsonPath | str, ...] | None = None
    coalesce: float | None = None

    def refined_by(self, later: "Rule") -> "Rule":
        """Selectors add up, so that a later rule cannot widen them. Other settings are replaced."""
        settings = (
            "shard_selector",
            "shard_by",
            "share_ownerless",
            "paused",
            "on_change",
            "coalesce",
        )
        replaced = {name: getattr(later, name) for name in settings}
        return replace(
            self,
            label_selector=join_selectors(self.label_selector, later.label_selector),
            field_selector=join_selectors(self.field_selector, later.field_selector),
            **{name: value for name, value in replaced.items() if value is not None},
        )


@dataclass(frozen=True, slots=True)
class View:
    name: str
    rules: tuple[Rule, ...] = ()
    """In the order they apply: inherited before own, general before specific."""
    leases: frozenset[tuple[str, str]] = frozenset()
    """The namespace and name of each Lease that every shard gets a copy of."""

    @property
    def sharded(self) -> bool:
        return any(rule.shard_by not in (None, UNSHARDED) for rule in self.rules)

    def rule_for(self, resource: str) -> Rule:
        merged = Rule(resource)
        for rule in self.rules:
            if fnmatchcase(resource, rule.pattern):
                merged = merged.refined_by(rule)
        return merged


BUILT_IN_VIEWS = {
    "by-uid": View("by-uid", (Rule("*", shard_by="uid"),)),
    "by-namespace": View(
        "by-namespace",
        (
            Rule("*", shard_by="namespace"),
            Rule("namespaces", shard_by="name"),
            Rule("leases.coordination.k8s.io", shard_by=UNSHARDED),
        ),
    ),
}


@dataclass(frozen=True, slots=True)
class Viewpoint:
    """A view, and the shard of it that a path prefix names."""

    view: View
    shard: Shard | None

    def __post_init__(self) -> None:
        name = self.view.name
        if self.view.sharded and not self.shard:
            raise ValueError(f"the view {name} has shardBy, so it needs a shard such as 0-of-4")
        if self.shard and not self.view.sharded:
            raise ValueError(f"the view {name} has no shardBy, so every shard would see the same")

    @property
    def prefix(self) -> str:
        return view_prefix(self.view.name, self.shard)

    def criteria(self, resource: Resource) -> Criteria:
        rule = self.view.rule_for(resource.name)
        shards = [rule.shard_selector] if rule.shard_selector else []
        key = rule.shard_by or UNSHARDED
        if self.shard and key != UNSHARDED and (resource.namespaced or key != "namespace"):
            shares = key == "owner" and bool(rule.share_ownerless)
            shards.append(ShardTerm(key, (self.shard.range,), shares))
        return Criteria(
            label_selector=rule.label_selector,
            field_selector=rule.field_selector,
            shards=tuple(shards),
            paused=rule.paused or "",
            watched=rule.on_change or (),
            coalesce=rule.coalesce or 0,
        )

    def shows_all(self, resource: Resource, namespace: str) -> bool:
        """Whether nothing in this namespace, or in the cluster if it is empty, is hidden."""
        criteria = self.criteria(resource)
        if namespace and self.shard and hash_name(namespace) in self.shard.range:
            others = tuple(term for term in criteria.shards if term.key != "namespace")
            criteria = replace(criteria, shards=others)
        return not criteria.hides_objects


def view_prefix(name: str, shard: Shard | None) -> str:
    return f"/views/{name}/shards/{shard}" if shard else f"/views/{name}"


def split_prefix(raw_path: str, views: Mapping[str, View]) -> tuple[Viewpoint | None, str]:
    """Return the viewpoint that a path starts with, if any, and the API server's path after it."""
    if not (match := _PREFIX.match(raw_path)):
        return None, raw_path
    if match["name"] not in views:
        raise not_found(f"there is no view {match['name']!r}; there are {', '.join(sorted(views))}")
    try:
        shard = None if match["shard"] is None else Shard.parse(match["shard"])
        viewpoint = Viewpoint(views[match["name"]], shard)
    except ValueError as problem:
        forms = "/views/NAME/shards/0-of-4 for a view with shardBy, and /views/NAME for others"
        raise bad_request(f"invalid view path: {problem}. Valid forms are {forms}") from None
    return viewpoint, raw_path[match.end() :] or "/"


def parse_view_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?", text):
        raise ValueError(
            f"{text!r} cannot name a view: use up to 63 lower-case letters, digits and inner '-'"
        )
    return text


def shard_lease_name(name: str, shard: Shard) -> str:
    return f"{name}-{shard}"
