"""`onChange`: dropping the updates that leave certain values as they were.

An update is compared with its predecessor upstream, never with what a client was last sent, so
that a resumed watch gets the same events as one that stayed connected.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import count

import msgspec

from proxy.filters.jsonpath import JsonPath
from proxy.filters.outline import Outline
from proxy.kube.patterns import matches
from proxy.kube.record import Change, Record

MAX_PATHS = 32
_VERDICTS_KEPT, _PATHS_KEPT = 8, 2048


def _paths(*texts: str) -> frozenset[JsonPath]:
    return frozenset(map(JsonPath.parse, texts))


LIFECYCLE = _paths("metadata.deletionTimestamp", "metadata.finalizers", "metadata.ownerReferences")
"""A controller that missed one of these would leave an object stuck, so they always pass."""

GENERATION = _paths("metadata.generation")

_PROGRESS = GENERATION | _paths("status.observedGeneration")
_CONDITIONS = _PROGRESS | _paths("status.conditions[*].type", "status.conditions[*].status")


def _rollout(*status_fields: str) -> frozenset[JsonPath]:
    return _CONDITIONS | _paths(*(f"status.{field}" for field in status_fields))


_REPLICAS = ("replicas", "readyReplicas", "availableReplicas", "updatedReplicas")

PRESETS: dict[str, dict[str, frozenset[JsonPath]]] = {
    "@resize": {
        "pods": _PROGRESS
        | _paths(
            "spec.containers[*].resources",
            "spec.initContainers[*].resources",
            *(
                f"status.{statuses}[*].{field}"
                for statuses in ("containerStatuses", "initContainerStatuses")
                for field in ("resources", "allocatedResources")
            ),
            *(
                f'status.conditions[?(@.type=="{condition}")].{field}'
                for condition in ("PodResizePending", "PodResizeInProgress")
                for field in ("status", "reason")
            ),
        ),
    },
    "@scheduling": {
        "nodes": _paths(
            "metadata.labels",
            "spec.taints",
            "spec.unschedulable",
            "status.allocatable",
            'status.conditions[?(@.type=="Ready")].status',
        ),
        "pods": _paths("metadata.labels", "spec.nodeName", "status.phase"),
    },
    "@rollout": {
        "deployments.apps": _rollout(*_REPLICAS, "unavailableReplicas", "terminatingReplicas"),
        "statefulsets.apps": _rollout(*_REPLICAS, "currentReplicas"),
        "daemonsets.apps": _rollout(
            "desiredNumberScheduled",
            "currentNumberScheduled",
            "updatedNumberScheduled",
            "numberMisscheduled",
            "numberReady",
            "numberAvailable",
            "numberUnavailable",
        ),
        "jobs.batch": _rollout("active", "ready", "succeeded", "failed", "terminating"),
        "pods": _rollout("phase"),
    },
}

_KNOWN_PATHS = LIFECYCLE.union(*(paths for each in PRESETS.values() for paths in each.values()))


@dataclass(frozen=True)
class OnChange:
    paths: frozenset[JsonPath]
    serial: int = field(default_factory=count().__next__, compare=False, repr=False)
    """What a change remembers its verdict by, so that the history keeps no paths alive."""

    @property
    def spelt_out(self) -> frozenset[JsonPath]:
        """The paths that someone typed, and so may have misspelt."""
        return self.paths - _KNOWN_PATHS

    @cached_property
    def _compared(self) -> tuple[tuple[JsonPath, ...], Outline]:
        paths = *self.paths, *LIFECYCLE
        return paths, Outline(paths)

    def passes(self, change: Change) -> bool:
        if change.differs is None:
            change.differs = {}
        verdict = change.differs.get(self.serial)
        if verdict is None:
            verdict = any_differs(change, *self._compared)
            if len(change.differs) < _VERDICTS_KEPT:
                change.differs[self.serial] = verdict
        return verdict

    def fingerprint(self, record: Record) -> int:
        return fingerprint(record, *self._compared)


_one_of_each = lru_cache(maxsize=256)(OnChange)


def parse_watched(text: str) -> JsonPath | str:
    """Read a path, or the name of a preset."""
    if not text.startswith("@"):
        return JsonPath.parse(text)
    if text not in PRESETS:
        raise ValueError(f"{text!r} is not one of the presets {', '.join(PRESETS)}")
    return text


def check_presets(watched: Iterable[JsonPath | str], patterns: Sequence[str]) -> None:
    """Raise ValueError for a preset that is for none of these resources."""
    for preset in (each for each in watched if isinstance(each, str)):
        if not any(matches(pattern, name) for pattern in patterns for name in PRESETS[preset]):
            known, given = ", ".join(PRESETS[preset]), ", ".join(patterns)
            raise ValueError(f"{preset} is for {known}, not for {given}")


def on_change(watched: Iterable[JsonPath | str], resource: str) -> OnChange | None:
    """Expand presets for a resource. None where they say nothing about it."""
    paths: set[JsonPath] = set()
    for each in watched:
        paths |= PRESETS[each].get(resource, frozenset()) if isinstance(each, str) else {each}
    return _one_of_each(frozenset(paths)) if paths else None


def any_differs(change: Change, paths: Iterable[JsonPath], outline: Outline) -> bool:
    """Each path is evaluated once for a live change, however many filters ask."""
    known, documents = _verdicts(change), None
    for path in paths:
        differs = known.get(path)
        if differs is None:
            old, new = documents = documents or [
                record and outline.read(record) for record in (change.old, change.new)
            ]
            differs = known[path] = _values(old, path) != _values(new, path)
            if len(known) > _PATHS_KEPT:
                known.clear()
        if differs:
            return True
    return False


def fingerprint(record: Record, paths: Iterable[JsonPath], outline: Outline) -> int:
    """What is kept of an object where there is no room for it, to see if these values change."""
    decoded = outline.read(record)
    return hash(frozenset((path, _values(decoded, path)) for path in paths))


def _values(decoded: object, path: JsonPath) -> bytes:
    # As JSON, where true and 1 differ. orjson encodes no more than 255 levels.
    return msgspec.json.encode(path.values(decoded))


@lru_cache(maxsize=1)
def _verdicts(_: Change) -> dict[JsonPath, bool]:
    return {}
