"""Changing the number of shares while changing as few of them as possible.

Each share is one range. The shares that change are neighbours, and their stretch of the space is
divided evenly again. So they can be handed over in a chain: each new share lies in what has
already been given up and in one more old share.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from hashring.ranges import SPACE, HashRange, gaps
from hashring.weights import Objects

LIMIT = 1.25
"""The most that a share should hold, as a multiple of the mean."""

_WORTHWHILE = 1.1
"""Where the limit cannot be kept, more shares change only for a gain of this factor."""
_MARKS = 1024
"""Evenly spaced marks, which together weigh one object, divide the space where it is empty."""


def recut(
    shares: Collection[HashRange],
    count: int,
    weights: Mapping[int, int],
    *,
    fixed: Collection[HashRange] = (),
    most_changes: int | None = None,
) -> list[HashRange]:
    """Divide the space into ``count`` ranges, in order, of which most are among ``shares``.

    ``shares`` must not overlap, and may leave gaps. ``weights`` maps a hash to its number of
    objects. Shares are given up until none has more than 1.25 times the mean, where the keys allow
    that, but no more than ``most_changes`` of them if there is any other way.

    A few objects say nothing of where later ones will fall. So with fewer than two for each share,
    the ranges are of even width. They also are if that gives each key a share of its own.

    The shares in ``fixed`` are kept in any case. With those, there may be too few ranges to cover
    the space, or no room for all of them.

    >>> from hashring import equal_ranges
    >>> eight = equal_ranges(8)
    >>> len(set(eight) - set(recut(eight, 9, {})))
    1
    """
    if count < 1:
        raise ValueError("the space cannot be cut into no shares")
    few_objects = sum(weights.values()) < 2 * count
    if weights and (few_objects or len(weights) < count):
        even = recut(shares, count, {}, fixed=fixed, most_changes=most_changes)
        if few_objects or all(sum(it.start <= key < it.end for key in weights) < 2 for it in even):
            return even
    scale = _Scale(weights, count)
    cuts = list(_ever_fewer_kept(scale, set(shares), set(fixed), count))
    cuts = [cut for cut in cuts if not cut.misfit] or [min(cuts, key=lambda cut: cut.misfit)]

    def changes(cut: _Cut) -> int:
        return len(set(shares) - set(cut.ranges))

    cuts.sort(key=changes)
    cuts = [cut for cut in cuts if changes(cut) <= (most_changes or len(shares))] or cuts[:1]
    lightest = min(cut.heaviest for cut in cuts)
    enough = scale.limit if lightest <= scale.limit else lightest * _WORTHWHILE
    return next(cut.ranges for cut in cuts if cut.heaviest <= enough)


class _Scale:
    def __init__(self, weights: Mapping[int, int], count: int) -> None:
        # A key above the mean fills a share whatever is done, so it counts as just one.
        total, sharers = sum(weights.values()), count
        for weight in sorted(weights.values(), reverse=True)[: count - 1]:
            if weight * sharers > total > weight:
                total, sharers = total - weight, sharers - 1
        full = -(-total * _MARKS // sharers)
        points = Counter({key: min(weight * _MARKS, full) for key, weight in weights.items()})
        points.update((2 * mark + 1) * SPACE // (2 * _MARKS) for mark in range(_MARKS))
        self._objects = Objects(points)
        self.weigh = self._objects.of
        self.limit = LIMIT * points.total() / count

    def split(self, stretch: HashRange, parts: int) -> list[HashRange]:
        pieces = []
        for left in range(min(parts, stretch.size), 1, -1):
            even = self.weigh(stretch) / left
            over = self._objects.cut(stretch, max(round(even), 1))
            under = self._just_before(stretch, over)
            ends = [end for end in (over, under) if stretch.start < end <= stretch.end - left]
            heads = [HashRange(stretch.start, end) for end in ends] or stretch.split(left)[:1]
            pieces.append(head := min(heads, key=lambda head: abs(self.weigh(head) - even)))
            stretch = HashRange(head.end, stretch.end)
        return [*pieces, stretch]

    def _just_before(self, stretch: HashRange, end: int) -> int:
        """Where the head of a stretch ends that has all keys before ``end`` but the last."""
        amount = self.weigh(HashRange(stretch.start, end)) - self._objects.last_before(end)
        return self._objects.cut(stretch, amount) if amount > 0 else stretch.start


@dataclass(frozen=True, slots=True)
class _Cut:
    ranges: list[HashRange]
    misfit: int
    """By how many ranges it fails to be a division into the wanted number."""
    heaviest: int
    crowded: HashRange
    """The kept share, or the stretch between two, that holds the heaviest range."""


def _ever_fewer_kept(
    scale: _Scale, kept: set[HashRange], fixed: set[HashRange], count: int
) -> Iterator[_Cut]:
    yield (cut := _cut_around(scale, kept, count))
    while free := sorted(kept - fixed):
        crowded = cut.crowded
        near = [each for each in free if each.start <= crowded.end and crowded.start <= each.end]
        choices = [crowded] if crowded in free else near or free
        trials = {each: _cut_around(scale, kept - {each}, count) for each in choices}
        released = min(trials, key=lambda each: (trials[each].misfit, trials[each].heaviest))
        kept = kept - {released}
        yield (cut := trials[released])


def _cut_around(scale: _Scale, kept: set[HashRange], count: int) -> _Cut:
    """Keep these shares, and spend the others on the stretches between them."""
    stretches = sorted(gaps(kept), key=scale.weigh, reverse=True)
    spare = count - len(kept)
    parts = dict.fromkeys(stretches[: max(spare, 0)], 1)
    for _ in range(spare - len(parts) if parts else 0):
        parts[max(parts, key=lambda each: scale.weigh(each) / parts[each])] += 1
    source = {piece: each for each, n in parts.items() for piece in scale.split(each, n)}
    source |= {each: each for each in sorted(kept)}
    heaviest = max(source, key=scale.weigh)
    left_out = stretches[len(parts) :]
    return _Cut(
        sorted(source),
        misfit=len(left_out) + abs(count - len(source)),
        heaviest=scale.weigh(heaviest),
        crowded=left_out[0] if left_out else source[heaviest],
    )
