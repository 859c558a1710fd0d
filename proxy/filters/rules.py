"""A view's rules: how they add up, and digests that tell one set of them from another.

The digests are stored in the cluster. If they were computed differently, an upgrade of the proxy
would count as an edit of every view.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any

import orjson

from proxy.filters.criteria import join_selectors
from proxy.filters.jsonpath import JsonPath
from proxy.filters.parameters import SelectorLimits
from proxy.filters.paused import PauseRule
from proxy.filters.shard import ShardTerm
from proxy.kube.patterns import matches, overlap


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
    shared_namespaces: frozenset[str] | None = None
    drop: tuple[str, ...] | None = None


_SELECTORS = ("label_selector", "field_selector")
_SETTINGS = [each.name for each in fields(Rule) if each.name not in ("pattern", *_SELECTORS)]


def merged_rule(rules: Iterable[Rule], resource: str) -> Rule:
    """Selectors add up, so that a later rule cannot widen them. Other settings are replaced."""
    applying = [rule for rule in rules if matches(rule.pattern, resource)]
    merged: dict[str, Any] = {
        name: join_selectors(*map(attrgetter(name), applying)) for name in _SELECTORS
    }
    for name in _SETTINGS:
        latest_first = map(attrgetter(name), reversed(applying))
        merged[name] = next((value for value in latest_first if value is not None), None)
    return Rule(resource, **merged)


def check_selectors(rules: Sequence[Rule], limits: SelectorLimits) -> None:
    """Raise ValueError unless the selectors that add up for any one resource are within limits."""
    for name, key in zip(_SELECTORS, ("labelSelector", "fieldSelector"), strict=True):
        given = [(rule.pattern, text) for rule in rules if (text := getattr(rule, name))]
        with suppress(ValueError):
            limits.check(key, ",".join(text for _, text in given))
            continue  # All of them together are within the limits, as nearly always.
        for count, (pattern, _) in enumerate(given, start=1):
            added_up = ",".join(text for other, text in given[:count] if overlap(pattern, other))
            try:
                limits.check(key, added_up)
            except ValueError as problem:
                raise ValueError(f"with every rule that applies to {pattern}, {problem}") from None
    for rule in rules:
        if rule.shard_selector:
            limits.check("shardSelector", str(rule.shard_selector.to_selector()))


@lru_cache(maxsize=1024)
def ownership_digest(rules: tuple[Rule, ...]) -> str:
    return digest(_outline(rules, _ownership))


@lru_cache(maxsize=1024)
def definition_digest(rules: tuple[Rule, ...], pause_rules: tuple[PauseRule, ...]) -> str:
    pauses = [(_steps(each.path), each.value, each.resources) for each in pause_rules]
    applies_pauses = any(rule.paused for rule in rules)
    return digest([_outline(rules, _visibility), pauses if applies_pauses else None])


def digest(document: object) -> str:
    """A short name for some JSON, the same in every process."""
    return hashlib.sha256(orjson.dumps(document, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


def _outline(rules: tuple[Rule, ...], settings: Callable[[Rule], object]) -> object:
    """Leave out the rules that change nothing, and their order where it does not matter."""
    deciding = [rule for rule in rules if settings(rule) != settings(Rule(""))]
    general = [rule for rule in deciding if "*" in rule.pattern]
    exceptions = {
        name: own
        for name in {rule.pattern for rule in deciding if "*" not in rule.pattern}
        if (own := settings(merged_rule(deciding, name))) != settings(merged_rule(general, name))
    }
    return [[(rule.pattern, settings(rule)) for rule in general], exceptions]


def _ownership(rule: Rule) -> object:
    shared = None if rule.shared_namespaces is None else sorted(rule.shared_namespaces)
    return rule.shard_by, rule.share_ownerless, shared


def _visibility(rule: Rule) -> object:
    """All but `coalesce`, which only delays events."""
    hashes = str(rule.shard_selector.to_selector()) if rule.shard_selector else None
    selectors = rule.label_selector, rule.field_selector, hashes
    watched = rule.on_change and [_steps(each) for each in rule.on_change]
    settings = _ownership(rule), selectors, rule.paused, watched
    # Release 0.3.0 had no `drop`, and a view without it must keep the digest stored then.
    return settings if rule.drop is None else (*settings, rule.drop)


def _steps(part: object) -> object:
    """A path as JSON. What it caches, such as its hash, differs from one process to the next."""
    if is_dataclass(part):
        return [_steps(getattr(part, each.name)) for each in fields(part) if each.compare]
    if isinstance(part, tuple):
        return [_steps(each) for each in part]
    return part.decode() if isinstance(part, bytes) else part
