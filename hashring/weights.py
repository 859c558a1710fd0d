"""Counting the objects in ranges of hashes."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from itertools import accumulate

from hashring.ranges import HashRange, merge


class Objects:
    """Measures a range by its number of objects, in logarithmic time."""

    def __init__(self, weights: Mapping[int, int]) -> None:
        self._keys = sorted(weights)
        self._before = [0, *accumulate(map(weights.__getitem__, self._keys))]

    def of(self, hashes: HashRange) -> int:
        return self._below(hashes.end) - self._below(hashes.start)

    def cut(self, hashes: HashRange, amount: int) -> int:
        """Return where to cut a range, so that the first part holds at least ``amount`` objects."""
        after = bisect_left(self._before, self._below(hashes.start) + amount)
        if after >= len(self._keys) or self._keys[after] >= hashes.end:
            return hashes.end
        return (self._keys[after - 1] + self._keys[after] + 1) // 2

    def last_before(self, end: int) -> int:
        """Return the number of objects at the last key below ``end``."""
        index = bisect_left(self._keys, end)
        return self._before[index] - self._before[max(index - 1, 0)]

    def _below(self, hashed: int) -> int:
        return self._before[bisect_left(self._keys, hashed)]


def weight_of(ranges: Iterable[HashRange], weights: Mapping[int, int]) -> int:
    """Count the objects in some ranges. ``weights`` maps a hash to its number of objects."""
    return weigh({"": ranges}, weights)[""]


def weigh(
    assignment: Mapping[str, Iterable[HashRange]], weights: Mapping[int, int]
) -> dict[str, int]:
    """Count each member's objects. This sorts the keys once for all members."""
    objects = Objects(weights)
    return {name: sum(map(objects.of, merge(ranges))) for name, ranges in assignment.items()}


def imbalance(assignment: Mapping[str, Iterable[HashRange]], weights: Mapping[int, int]) -> float:
    """Return the largest member's objects over the mean, or over the heaviest key if that is more.

    1 is the best possible, and is also the answer when there are no objects or no members.
    """
    total = sum(weights.values())
    if not total or not assignment:
        return 1.0
    best = max(total / len(assignment), max(weights.values()))
    return max(weigh(assignment, weights).values()) / best
