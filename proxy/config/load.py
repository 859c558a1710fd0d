"""Reading the config file. Any mistake in it stops the start."""

import difflib
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from proxy.config.document import Value, parse_bool, parse_count, read_document, suggest
from proxy.config.model import CacheSettings, Config, Limits
from proxy.config.readers import duration_from, scalar
from proxy.config.views import read_views
from proxy.filters.jsonpath import JsonPath
from proxy.filters.parameters import DEFAULT_LIMITS, SelectorLimits
from proxy.filters.paused import DEFAULT_PAUSE_RULES, PauseRule
from proxy.filters.views import View
from proxy.kube.labels import check_label_key
from proxy.kube.patterns import matches, parse_pattern
from proxy.kube.status import SetupError
from proxy.kube.units import parse_duration, parse_size

API_VERSION = "shardwatch/v1"
MIN_MEMORY_BYTES = 2**20
_MAX_WARNINGS = 50


def load_config(file: Path | None) -> Config:
    return _Reader().config(read_document(file)) if file else Config()


def find_view(config: Config, name: str) -> View:
    if name not in config.views:
        raise SetupError(f"--view: there is no view {name!r}; {suggest(name, config.views)}")
    return config.views[name]


def unmatched_patterns(config: Config, resources: Collection[str]) -> Iterator[str]:
    """Describe the patterns that match nothing in a cluster. Their CRDs may yet come."""
    unmatched = (
        each for each in config.patterns if not any(matches(each[1], name) for name in resources)
    )
    for place, pattern in islice(unmatched, _MAX_WARNINGS):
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
                "apiVersion": scalar(_parse_api_version),
                "views": lambda value: value,
                "pauseRules": self._pause_rules,
                "cache": self._cache,
                "limits": _limits,
            }
        )
        if not settings.pop("api_version", None):
            raise root.error(f"apiVersion is missing; add `apiVersion: {API_VERSION}`")
        if views := settings.get("views"):
            # A low limit is meant for callers. It does not bind the author of this file.
            given, usual = settings.get("limits", Limits()).selectors, DEFAULT_LIMITS
            limits = SelectorLimits(max(given.length, usual.length), max(given.terms, usual.terms))
            settings["views"] = read_views(views, self._pattern, limits)
        return Config(**settings, patterns=tuple(self._patterns))

    def _cache(self, value: Value) -> CacheSettings:
        duration = duration_from(0.1)
        readers = {
            "allow": self._some_patterns,
            "deny": self._patterns_in,
            "secrets": scalar(parse_bool),
            "idleTimeout": duration,
            "historyAge": duration,
            "bookmarkInterval": duration,
            "upstreamWatchTimeout": duration_from(3),
            "verifyInterval": scalar(_parse_verify_interval),
        }
        return CacheSettings(**value.record(readers))

    def _pause_rules(self, value: Value) -> tuple[PauseRule, ...]:
        return (*DEFAULT_PAUSE_RULES, *map(self._pause_rule, value.items()))

    def _pause_rule(self, value: Value) -> PauseRule:
        places: dict[str, Callable[[Value], object]] = {
            "annotation": scalar(partial(_parse_marker, "annotations")),
            "label": scalar(partial(_parse_marker, "labels")),
            "path": scalar(lambda text: (JsonPath.parse(text), None)),
        }
        rule = value.record(places | {"value": scalar(str), "resources": self._some_patterns})
        given = [rule.pop(place) for place in places if place in rule]
        if len(given) != 1:
            raise value.error("a pause rule needs exactly one of annotation, label and path")
        path, after_equals = given[0]
        if after_equals is not None and rule.setdefault("value", after_equals) != after_equals:
            raise value.error("the rule has two values, one after `=` and one in `value`")
        return PauseRule(path, **rule)

    def _some_patterns(self, value: Value) -> tuple[str, ...]:
        """For a key whose default is everything, so that a forgotten value would mean nothing."""
        if value.is_missing:
            raise value.error("the value is missing; list some resources, or remove the key")
        return self._patterns_in(value)

    def _patterns_in(self, value: Value) -> tuple[str, ...]:
        return tuple(map(self._pattern, value.items()))

    def _pattern(self, value: Value) -> str:
        pattern = value.scalar(parse_pattern)
        self._patterns.append((value.place, pattern))
        return pattern


def _parse_marker(section: str, text: str) -> tuple[JsonPath, str | None]:
    """Read KEY, or KEY=VALUE as `kubectl annotate` and `kubectl label` take it."""
    key, equals, value = text.partition("=")
    check_label_key(key.lower() if section == "annotations" else key)
    return JsonPath.of_keys("metadata", section, key), value if equals else None


def _limits(value: Value) -> Limits:
    counts = ("watchers", "watchersPerUser", "feeds", "selectorLength", "selectorTerms")
    sizes = {"historyBytes": scalar(parse_size), "memoryBytes": scalar(_parse_memory)}
    return Limits(**value.record(dict.fromkeys(counts, scalar(parse_count)) | sizes))


def _parse_api_version(text: str) -> str:
    if text != API_VERSION:
        raise ValueError(f"this release reads {API_VERSION}, not {text!r}")
    return text


def _parse_verify_interval(text: str) -> float:
    if 0 < (seconds := 0 if text == "0" else parse_duration(text)) < 0.1:
        raise ValueError("must be at least 0.1s, or 0s to turn the check off")
    return seconds


def _parse_memory(text: str) -> int:
    if (size := parse_size(text)) < MIN_MEMORY_BYTES:
        raise ValueError(f"{size} bytes is too little to run in; give a unit, as in 512Mi")
    return size
