"""Half-open ranges of the 64-bit hash space, and arithmetic on sets of them."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

SPACE = 2**64
"""The number of hash values, and so the exclusive end of the last range."""


@dataclass(frozen=True, order=True, slots=True)
class HashRange:
    """The hashes from ``start`` up to, but not including, ``end``. Never empty."""

    start: int
    end: int

    def __post_init__(self) -> None:
        if not 0 <= self.start < self.end <= SPACE:
            raise ValueError(
                f"a range needs 0 <= start < end <= 2**64, got {self.start:#x} and {self.end:#x}"
            )

    def __contains__(self, hashed: int) -> bool:
        return self.start <= hashed < self.end

    @property
    def size(self) -> int:
        """The number of hashes in the range."""
        return self.end - self.start

    def split(self, parts: int = 2) -> list["HashRange"]:
        """Divide into adjacent ranges whose sizes differ by one at most."""
        if not 1 <= parts <= self.size:
            raise ValueError(f"cannot split {self.size} hashes into {parts} parts")
        bounds = (self.start + part * self.size // parts for part in range(parts + 1))
        return [HashRange(start, end) for start, end in pairwise(bounds)]


def equal_ranges(count: int) -> list[HashRange]:
    """Divide the whole space into ``count`` equal ranges."""
    return HashRange(0, SPACE).split(count)


def shard_range(index: int, count: int) -> HashRange:
    """Return range ``index``, from 0, of ``count`` equal ranges."""
    if not 0 <= index < count:
        raise ValueError(f"there is no shard {index} of {count}: shards are numbered from 0")
    return HashRange(index * SPACE // count, (index + 1) * SPACE // count)


def shard_index(hashed: int, count: int) -> int:
    """Return which of ``count`` equal ranges holds a hash."""
    if count < 1 or not 0 <= hashed < SPACE:
        raise ValueError(f"need a 64-bit hash and a positive count, got {hashed} and {count}")
    return ((hashed + 1) * count - 1) // SPACE


def merge(ranges: Iterable[HashRange]) -> list[HashRange]:
    """Return the fewest ranges, in order, that hold the same hashes."""
    return _where_depth(ranges, lambda depth: depth > 0)


def gaps(ranges: Iterable[HashRange]) -> list[HashRange]:
    """Return, in order, the parts of the space that no range holds."""
    return _where_depth(ranges, lambda depth: depth == 0)


def overlaps(ranges: Iterable[HashRange]) -> list[HashRange]:
    """Return, in order, the parts of the space that more than one range holds."""
    return _where_depth(ranges, lambda depth: depth > 1)


def intersect(first: Iterable[HashRange], second: Iterable[HashRange]) -> list[HashRange]:
    """Return the fewest ranges, in order, that hold the hashes that are in both sets."""
    return list(clip(merge(first), merge(second)))


def subtract(first: Iterable[HashRange], second: Iterable[HashRange]) -> list[HashRange]:
    """Return the fewest ranges, in order, that hold the hashes that are only in the first set."""
    return list(clip(merge(first), gaps(second)))


def clip(ranges: Iterable[HashRange], region: Sequence[HashRange]) -> Iterator[HashRange]:
    """Yield the parts of ``ranges`` inside ``region``, which must already be merged."""
    for each in ranges:
        index = bisect_right(region, each.start, key=lambda part: part.end)
        while index < len(region) and (part := region[index]).start < each.end:
            yield HashRange(max(each.start, part.start), min(each.end, part.end))
            index += 1


def coverage(ranges: Iterable[HashRange]) -> float:
    """Return the share of the space, from 0 to 1, that at least one range holds."""
    return sum(part.size for part in merge(ranges)) / SPACE


def _where_depth(ranges: Iterable[HashRange], wanted: Callable[[int], bool]) -> list[HashRange]:
    steps = Counter({0: 0, SPACE: 0})
    for each in ranges:
        steps[each.start] += 1
        steps[each.end] -= 1
    found: list[HashRange] = []
    depth = 0
    for start, end in pairwise(sorted(steps)):
        depth += steps[start]
        if wanted(depth):
            continues_last = found and found[-1].end == start
            found.append(HashRange(found.pop().start if continues_last else start, end))
    return found
