"""Decoding only the parts of an object that `paused` and `onChange` read.

Decoding a whole Pod costs about as much as the rest of its event. These filters read a few paths,
so only the branches that lead to those paths are decoded, and the decoder skips all others.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any, TypedDict

import msgspec

from proxy.filters.jsonpath import JsonPath
from proxy.kube.record import Record
from proxy.wire import odd_json

_DEEPEST_BRANCH = 3
"""Below this many keys everything is decoded, which bounds the work of building a decoder."""
_OUTLINES_A_RECORD = 3
"""If more outlines than this read one record, decoding it whole for all of them is cheaper."""
_NOT_AN_OBJECT = str | int | float | bool | list[msgspec.Raw] | None


class Outline:
    """The branches of an object that some paths lead into."""

    def __init__(self, paths: Iterable[JsonPath]) -> None:
        # msgspec does not find a TypedDict's key if it is not ASCII, so a branch ends before one.
        self._branches = {
            tuple(takewhile(str.isascii, path.leading_keys[:_DEEPEST_BRANCH])) for path in paths
        }

    def read(self, record: Record) -> Any:
        """Return a document in which the paths find what they would find in the whole object."""
        decoded = _decoded(record)
        outline = self if self in decoded or len(decoded) < _OUTLINES_A_RECORD else _WHOLE
        if outline not in decoded:
            decoded[outline] = outline._decode(record.body)
        return decoded[outline]

    @cached_property
    def _decode(self) -> Callable[[bytes], Any]:
        return odd_json.decoder(_type_with_only(self._branches))


_WHOLE = Outline([JsonPath.of_keys()])


@lru_cache(maxsize=4)
def _decoded(_: Record) -> dict[Outline, Any]:
    """What has been decoded of a record. It is kept while the filters look at one change."""
    return {}


def _type_with_only(branches: Collection[tuple[str, ...]]) -> Any:
    """msgspec decodes a TypedDict to a plain dict, and skips the keys that it does not declare."""
    if () in branches:
        return Any
    below = defaultdict[str, set[tuple[str, ...]]](set)
    for key, *rest in branches:
        below[key].add(tuple(rest))
    members = {key: _type_with_only(each) for key, each in below.items()}
    return TypedDict("Branch", members, total=False) | _NOT_AN_OBJECT  # type: ignore[operator]
