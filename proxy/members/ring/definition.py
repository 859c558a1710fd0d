"""A view as it is stored with the ring, so that every replica serves a process alike."""

from dataclasses import dataclass
from functools import partial

import msgspec

from hashring import ShardSelector
from proxy.filters.changes import parse_watched
from proxy.filters.jsonpath import JsonPath
from proxy.filters.paused import PauseRule
from proxy.filters.rules import Rule, digest
from proxy.filters.shard import ShardTerm
from proxy.filters.views import View
from proxy.members.core.state import Definition
from proxy.members.ring.kept import Kept


class _Rule(msgspec.Struct, rename="camel", omit_defaults=True):
    pattern: str
    label_selector: str = ""
    field_selector: str = ""
    shard_selector: str | None = None
    shard_by: str | None = None
    share_ownerless: bool | None = None
    paused: str | None = None
    on_change: list[str] | None = None
    coalesce: float | None = None
    shared_namespaces: frozenset[str] | None = None
    drop: tuple[str, ...] | None = None


class _View(msgspec.Struct, rename="camel"):
    name: str
    rules: list[_Rule]
    leases: frozenset[tuple[str, str]]
    users: tuple[str, ...]
    pause_rules: list[tuple[str | tuple[str, ...], str | None, tuple[str, ...]]]


@dataclass(frozen=True, slots=True)
class Defined:
    view: View
    digest: str
    """Changes if a process would see or be something else."""
    definition: Definition


_DEFINED = Kept[Defined](2 * 2**20)
_VIEWS = Kept[View](4 * 2**20)


def define(view: View, pause_rules: tuple[PauseRule, ...]) -> Defined:
    make = partial(_define, view, pause_rules)
    return _DEFINED.made((view, pause_rules), make, lambda it: len(it.definition.text))


def view_of(definition: Definition) -> View:
    """Raise ValueError for a definition that this release cannot read."""
    text = definition.text
    return _VIEWS.made(text, partial(_view_of, text), lambda _: len(text))


def _define(view: View, pause_rules: tuple[PauseRule, ...]) -> Defined:
    pauses = [(each.path.source, each.value, each.resources) for each in pause_rules]
    stored = _View(view.name, [*map(_stored, view.rules)], view.leases, view.users, pauses)
    text = msgspec.json.encode(stored, order="deterministic").decode()
    audience = digest([sorted(view.users), sorted(view.leases)])
    settings = view.members.timeout, view.members.delay, view.members.settle
    definition = Definition(text, view.ownership_digest, audience, bool(view.leases), *settings)
    # Two Pods of one rollout may carry views that differ only in their `members` settings.
    identity = [text, settings] if view.carried else [view.definition_digest(pause_rules), audience]
    return Defined(view_of(definition), digest(identity), definition)


def _view_of(text: str) -> View:
    stored = msgspec.json.decode(text, type=_View)
    pauses = tuple(
        PauseRule(
            JsonPath.parse(at) if isinstance(at, str) else JsonPath.of_keys(*at), value, types
        )
        for at, value, types in stored.pause_rules
    )
    rules = tuple(map(_parsed, stored.rules))
    return View(stored.name, rules, stored.leases, stored.users, pause_rules=pauses)


def _stored(rule: Rule) -> _Rule:
    fields = {name: getattr(rule, name) for name in _Rule.__struct_fields__}
    if rule.shard_selector:
        fields["shard_selector"] = str(rule.shard_selector.to_selector())
    if rule.on_change:
        fields["on_change"] = [
            each if isinstance(each, str) else each.source for each in rule.on_change
        ]
    return _Rule(**fields)


def _parsed(rule: _Rule) -> Rule:
    fields = msgspec.structs.asdict(rule)
    if rule.shard_selector:
        fields["shard_selector"] = ShardTerm.from_selector(ShardSelector.parse(rule.shard_selector))
    if rule.on_change is not None:
        fields["on_change"] = tuple(map(parse_watched, rule.on_change))
    return Rule(**fields)
