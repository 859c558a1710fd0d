"""`paused`: recognising a paused object, and hiding or muting it."""

from dataclasses import dataclass
from functools import lru_cache

from yaml import SafeLoader

from proxy.filters.changes import GENERATION, LIFECYCLE, any_differs, fingerprint
from proxy.filters.fields import as_text
from proxy.filters.jsonpath import JsonPath
from proxy.filters.outline import Outline
from proxy.kube.patterns import matches
from proxy.kube.record import Change, Record

PAUSE_MODES = ("exclude", "only", "mute")


@dataclass(frozen=True, slots=True)
class PauseRule:
    path: JsonPath
    value: str | None = None
    """With None, any value pauses but false and null."""
    resources: tuple[str, ...] = ("*",)

    def holds(self, decoded: object) -> bool:
        return any(map(self._means_paused, self.path.values(decoded)))

    def _means_paused(self, found: object) -> bool:
        if self.value is None:
            return found is not None and found is not False
        if isinstance(found, bool):  # YAML spells these in many ways.
            return SafeLoader.bool_values.get(self.value.lower()) is found
        # An unquoted `True` may have been meant as the text that an annotation holds.
        return as_text(found) == self.value or (found == "true" and self.value.lower() == found)


DEFAULT_PAUSE_RULES = (
    PauseRule(JsonPath.of_keys("metadata", "annotations", "cluster.x-k8s.io/paused")),
    PauseRule(JsonPath.of_keys("metadata", "annotations", "crossplane.io/paused"), "true"),
    PauseRule(JsonPath.of_keys("spec", "paused"), "true"),
    PauseRule(JsonPath.of_keys("spec", "suspend"), "true"),
)


_NEVER_MUTED = GENERATION | LIFECYCLE
_NEVER_MUTED_OUTLINE = Outline(_NEVER_MUTED)


@dataclass(frozen=True, slots=True)
class PausedTerm:
    rules: tuple[PauseRule, ...]
    wanted: bool

    def matches(self, record: Record) -> bool:
        return _is_paused(record, self.rules) is self.wanted


@dataclass(frozen=True, slots=True)
class Mute:
    rules: tuple[PauseRule, ...]

    def passes(self, change: Change) -> bool:
        states = (change.old, change.new)
        if not all(record and _is_paused(record, self.rules) for record in states):
            return True
        return any_differs(change, _NEVER_MUTED, _NEVER_MUTED_OUTLINE)

    def fingerprint(self, record: Record) -> int | None:
        """None for an object that is not paused, since each update of such an object passes."""
        paused = _is_paused(record, self.rules)
        return fingerprint(record, _NEVER_MUTED, _NEVER_MUTED_OUTLINE) if paused else None


def parse_pause_mode(text: str) -> str:
    if text not in PAUSE_MODES:
        raise ValueError(f"{text!r} is not one of {', '.join(PAUSE_MODES)}")
    return text


@lru_cache(maxsize=1024)
def rules_for(resource: str, rules: tuple[PauseRule, ...]) -> tuple[PauseRule, ...]:
    return tuple(rule for rule in rules if any(matches(p, resource) for p in rule.resources))


def _is_paused(record: Record, rules: tuple[PauseRule, ...]) -> bool:
    # The rules change when the config is reloaded, so the verdict is kept with them.
    if record.paused is None or record.paused[0] is not rules:
        decoded = _outline(rules).read(record)
        record.paused = rules, any(rule.holds(decoded) for rule in rules)
    return record.paused[1]


@lru_cache(maxsize=64)
def _outline(rules: tuple[PauseRule, ...]) -> Outline:
    return Outline(rule.path for rule in rules)
