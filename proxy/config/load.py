"""Reading the config file. Any mistake in it stops the start."""

import difflib
import re
from collections.abc import Callable, Collection, Iterator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TypeVar

from hashring import ShardSelector
from proxy.config.document import Value, parse_bool, parse_count, read_document, suggest
from proxy.config.model import CacheSettings, Config, Limits
from proxy.filters.changes import MAX_PATHS, PRESETS, parse_watched
from proxy.filters.coalesce import parse_window
from proxy.filters.jsonpath import JsonPath
from proxy.filters.paused import DEFAULT_PAUSE_RULES, PauseRule, parse_pause_mode
from proxy.filters.shard import ShardTerm, parse_shard_key
from proxy.filters.views import BUILT_IN_VIEWS, UNSHARDED, Rule, View, parse_view_name
from proxy.kube.fields import parse_fields
from proxy.kube.labels import check_label_key, is_subdomain, parse_labels
from proxy.kube.status import SetupError
from proxy.kube.units import parse_duration, parse_size

T = TypeVar("T")

API_VERSION = "shardwatch/v1"


def load_config(file: Path | None) -> Config:
    return _Reader().config(read_document(file)) if file else Config()


def find_view(config: Config, name: str) -> View:
    if name not in config.views:
        raise SetupError(f"--view: there is no view {name!r}; {suggest(name, config.views)}")
    return config.views[name]


def unmatched_patterns(config: Config, resources: Collection[str]) -> Iterator[str]:
    """Describe the patterns that match nothing in a cluster. Their CRDs may yet come."""
    for place, pattern in config.patterns:
        if not any(fnmatchcase(resource, pattern) for resource in resources):
            close = [name for name in sorted(resources) if name.startswith(f"{pattern}.")]
            close += difflib.get_close_matches(pattern, resources, n=1, cutoff=0.8)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            yield f"{place}: the cluster has no resource {pattern!r} yet{hint}"


class _Reader:
    def __init__(self) -> None:
        self._patterns: list[tuple[str, str]] = []

    def config(self, root: Value) -> Config:
        settings = root.record(
            {
                "apiVersion": _scalar(_parse_api_version),
                "views": self._views,
                "pauseRules": self._pause_rules,
                "cache": self._cache,
                "limits": _limits,
            }
        )
        if not settings.pop("api_version", None):
            raise root.error(f"apiVersion is missing; add `apiVersion: {API_VERSION}`")
        return Config(**settings, patterns=tuple(self._patterns))

    def _cache(self, value: Value) -> CacheSettings:
        duration = _scalar(partial(_parse_duration_from, 0.1))
        readers = {
            "allow": self._pattern_list,
            "deny": self._pattern_list,
            "secrets": _scalar(parse_bool),
            "idleTimeout": duration,
            "historyAge": duration,
            "bookmarkInterval": duration,
            "upstreamWatchTimeout": _scalar(partial(_parse_duration_from, 3)),
        }
        return CacheSettings(**value.record(readers))

    def _pause_rules(self, value: Value) -> tuple[PauseRule, ...]:
        return (*DEFAULT_PAUSE_RULES, *map(self._pause_rule, value.items()))

    def _pause_rule(self, value: Value) -> PauseRule:
        places = {
            "annotation": _scalar(partial(JsonPath.of_keys, "metadata", "annotations")),
            "label": _scalar(
                lambda key: JsonPath.of_keys("metadata", "labels", check_label_key(key))
            ),
            "path": _scalar(JsonPath.parse),
        }
        rule = value.record(places | {"value": _scalar(str), "resources": self._pattern_list})
        paths = [rule.pop(place) for place in places if place in rule]
        if len(paths) != 1:
            raise value.error("a pause rule needs exactly one of annotation, label and path")
        return PauseRule(paths[0], **rule)

    def _views(self, value: Value) -> dict[str, View]:
        views = BUILT_IN_VIEWS.copy()
        declared = {}
        for key, body in value.entries():
            if (name := key.scalar(parse_view_name)) in views:
                raise key.error(
                    f"{name} is built in; choose another name and add `extends: {name}`"
                )
            readers = {
                "extends": lambda parent: parent,
                "resources": self._rules,
                "leases": _leases,
            }
            declared[name] = body.record(readers)

        def resolve(name: str, heirs: tuple[str, ...]) -> View:
            if name not in views:
                parent = View("")
                if extends := declared[name].get("extends"):
                    parent_name = extends.scalar(str)
                    if parent_name not in (known := [*BUILT_IN_VIEWS, *declared]):
                        raise extends.error(
                            f"no view {parent_name!r}; {suggest(parent_name, known)}"
                        )
                    if parent_name in (chain := (*heirs, name)):
                        circle = " extends ".join((*chain, parent_name))
                        raise extends.error(f"a view cannot extend itself: {circle}")
                    parent = resolve(parent_name, chain)
                rules = parent.rules + declared[name].get("resources", ())
                views[name] = View(name, rules, parent.leases | declared[name].get("leases", set()))
            return views[name]

        for key, body in value.entries():
            view = resolve(key.scalar(str), ())
            for rule in (view.rule_for(each.pattern) for each in view.rules):
                if rule.share_ownerless and rule.shard_by != "owner":
                    raise body.error(f"shareOwnerless for {rule.pattern} needs `shardBy: owner`")
        return views

    def _rules(self, value: Value) -> tuple[Rule, ...]:
        rules = [_rule(self._pattern(key), body) for key, body in value.entries()]
        return tuple(sorted(rules, key=lambda rule: ("*" not in rule.pattern, len(rule.pattern))))

    def _pattern_list(self, value: Value) -> tuple[str, ...]:
        return tuple(map(self._pattern, value.items()))

    def _pattern(self, value: Value) -> str:
        pattern = value.scalar(str)
        if not re.fullmatch(r"[-a-z0-9.*]+", pattern):
            raise value.error(
                f"{pattern!r} is not a resource; write it in lower case and plural, with its "
                "group: pods, deployments.apps or '*.cluster.x-k8s.io'"
            )
        self._patterns.append((value.place, pattern))
        return pattern


def _rule(pattern: str, value: Value) -> Rule:
    readers: dict[str, Callable[[Value], object]] = {
        "labelSelector": _scalar(partial(_checked, parse_labels)),
        "fieldSelector": _scalar(partial(_checked, parse_fields)),
        "shardSelector": _scalar(lambda text: ShardTerm.from_selector(ShardSelector.parse(text))),
        "shardBy": _scalar(lambda text: text if text == UNSHARDED else parse_shard_key(text)),
        "shareOwnerless": _scalar(parse_bool),
        "paused": _scalar(parse_pause_mode),
        "onChange": partial(_watched, pattern),
        "coalesce": _scalar(parse_window),
    }
    return Rule(pattern, **value.record(readers))


def _watched(pattern: str, value: Value) -> tuple[JsonPath | str, ...]:
    watched = tuple(item.scalar(parse_watched) for item in value.items())
    if len(watched) > MAX_PATHS:
        raise value.error(f"at most {MAX_PATHS} paths")
    for each in watched:
        if isinstance(each, str) and not any(fnmatchcase(name, pattern) for name in PRESETS[each]):
            raise value.error(f"{each} is for {', '.join(PRESETS[each])}, not for {pattern}")
    return watched


def _leases(value: Value) -> frozenset[tuple[str, str]]:
    return frozenset(item.scalar(_parse_lease) for item in value.items())


def _limits(value: Value) -> Limits:
    counts = ("watchers", "watchersPerUser", "feeds", "selectorLength", "selectorTerms")
    readers = dict.fromkeys(counts, _scalar(parse_count)) | {"historyBytes": _scalar(parse_size)}
    return Limits(**value.record(readers))


def _scalar(parse: Callable[[str], T]) -> Callable[[Value], T]:
    return lambda value: value.scalar(parse)


def _checked(parse: Callable[[str], object], text: str) -> str:
    parse(text)
    return text


def _parse_api_version(text: str) -> str:
    if text != API_VERSION:
        raise ValueError(f"this release reads {API_VERSION}, not {text!r}")
    return text


def _parse_duration_from(least: float, text: str) -> float:
    if (seconds := parse_duration(text)) < least:
        raise ValueError(f"must be at least {least}s")
    return seconds


def _parse_lease(text: str) -> tuple[str, str]:
    namespace, _, name = text.partition("/")
    if not (is_subdomain(namespace) and is_subdomain(name)):
        raise ValueError(f"{text!r} is not NAMESPACE/NAME, such as kube-system/workloads")
    return namespace, name
