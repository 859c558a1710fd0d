"""Two ways to measure a range: by the objects in it, and by its width."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise
from typing import Protocol

from hashring.ranges import SPACE, HashRange, merge


class Measure(Protocol):
    def of(self, hashes: HashRange) -> int:
        """Return how much a range holds."""

    def cut(self, hashes: HashRange, amount: int) -> int:
        """Return where the shortest head of a range ends that holds at least ``amount``."""


class Width:
    """Measures a range by its number of hashes."""

    def of(self, hashes: HashRange) -> int:
        return hashes.size

    def cut(self, hashes: HashRange, amount: int) -> int:
        return min(hashes.start + amount, hashes.end)


class Objects:
    """Measures a range by its number of objects, in logarithmic time."""

    def __init__(self, weights: Mapping[int, int]) -> None:
        self._keys = sorted(weights)
        self._before = [0, *accumulate(map(weights.__getitem__, self._keys))]

    def of(self, hashes: HashRange) -> int:
        return self._below(hashes.end) - self._below(hashes.start)

    def cut(self, hashes: HashRange, amount: int) -> int:
        after = bisect_left(self._before, self._below(hashes.start) + amount)
        if after >= len(self._keys) or self._keys[after] >= hashes.end:
            return hashes.end
        return (self._keys[after - 1] + self._keys[after] + 1) // 2

    def last_before(self, end: int) -> int:
        """Return the number of objects at the last key below ``end``."""
        index = bisect_left(self._keys, end)
        return self._before[index] - self._before[max(index - 1, 0)]

    def empty_stretches(self, narrowest: int) -> list[HashRange]:
        """Return the stretches between keys that are at least ``narrowest`` hashes wide."""
        return [
            HashRange(key + 1, following)
            for key, following in pairwise([-1, *self._keys, SPACE])
            if following - key > narrowest
        ]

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
