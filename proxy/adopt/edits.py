"""The difference between two manifests, in a form that still applies after other changes.

Each object that `enable` edits carries the edits that undo it, so `disable` needs no other record,
and keeps whatever was changed in between, such as a new image.
"""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from typing import Any

import msgspec

from proxy.kube.status import SetupError

Object = dict[str, Any]
Path = Sequence[str | Object]
"""A mapping's key, or the fields that identify an item of a list."""
Edit = tuple[Path, Any]
"""The value to put at a path. None removes what is there."""

UNDO_ANNOTATION = "shardwatch.io/undo"
"""JSON: for each workload, the edits that take back what `enable` did to this object."""

_SET_BY_KUBERNETES = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"),
    *("deployment.kubernetes.io/revision", "kubectl.kubernetes.io/last-applied-configuration"),
)


def difference(old: Any, new: Any, path: Path = ()) -> Iterator[Edit]:
    if old == new:
        return
    if (old or new) and isinstance(old or new, dict) and isinstance(new or old, dict):
        old, new = old or {}, new or {}
        for key in old | new:
            yield from difference(old.get(key), new.get(key), [*path, key])
    elif (old or new) and (identities := _identities(old or [], new or [])):
        for identity in identities:
            was, now = _item(old or [], identity), _item(new or [], identity)
            if was and now:
                yield from difference(was, now, [*path, identity])
            else:
                yield [*path, identity], now
    else:
        yield path, new


def edited(manifest: Object, edits: Iterable[Edit]) -> Object:
    result = deepcopy(manifest)
    for path, value in edits:
        _put(result, path, deepcopy(value))
    return result


def annotated(manifest: Object, key: str, value: str | None) -> Object:
    return edited(manifest, [(["metadata", "annotations", key], value)])


def annotation(manifest: Object, key: str) -> str:
    return str(manifest.get("metadata", {}).get("annotations", {}).get(key, ""))


def for_git(manifest: Object) -> Object:
    """The manifest without its status, and without the metadata that Kubernetes maintains."""
    places = (["metadata"], ["metadata", "annotations"])
    paths = [["status"], *([*place, key] for place in places for key in _SET_BY_KUBERNETES)]
    return edited(manifest, [(path, None) for path in paths])


def with_undo(manifest: Object, owner: str, edits: Iterable[Edit]) -> Object:
    return _recorded(manifest, _records(manifest) | {owner: sorted(edits, key=str)})


def has_undo(manifest: Object, owner: str) -> bool:
    return owner in _records(manifest)


def undone(manifest: Object, owner: str) -> Object:
    records = _records(manifest)
    edits = records.pop(owner, [])
    return _recorded(edited(manifest, edits), records)


def _records(manifest: Object) -> dict[str, list[Edit]]:
    try:
        text = annotation(manifest, UNDO_ANNOTATION) or "{}"
        return msgspec.json.decode(text, type=dict[str, list[Edit]])
    except msgspec.DecodeError as problem:
        name = f"{manifest['kind']} {manifest['metadata']['name']}"
        raise SetupError(
            f"{name}: its annotation {UNDO_ANNOTATION} is damaged: {problem}"
        ) from None


def _recorded(manifest: Object, records: dict[str, list[Edit]]) -> Object:
    text = msgspec.json.encode(records, order="sorted").decode() if records else None
    return annotated(manifest, UNDO_ANNOTATION, text)


def _identities(*lists: Any) -> list[Object]:
    """The identity of each item of these lists. Empty unless each item has one of its own."""
    every: list[Object] = []
    for items in lists:
        if not isinstance(items, list):
            return []
        found = [_identity(item) for item in items]
        if not all(each and found.count(each) == 1 for each in found):
            return []
        every += [each for each in found if each not in every]
    return every


def _identity(item: Any) -> Object:
    if not isinstance(item, dict):
        return {}
    if "operator" in item:  # A requirement of a label selector.
        return item
    return next(({key: item[key]} for key in ("mountPath", "name") if key in item), {})


def _item(items: list[Object], identity: Object) -> Object | None:
    return next((each for each in items if _identity(each) == identity), None)


def _put(parent: Any, path: Path, value: Any) -> None:
    step, *rest = path
    if isinstance(step, dict):
        item = _item(parent, step)
        if rest and item:
            _put(item, rest, value)
        elif not rest:
            place = parent.index(item) if item else len(parent)
            parent[place : place + 1] = [] if value is None else [value]
    elif rest:
        child = parent.setdefault(step, [] if isinstance(rest[0], dict) else {})
        _put(child, rest, value)
        if not child:
            del parent[step]
    elif value is None:
        parent.pop(step, None)
    else:
        parent[step] = value
