"""Bin packing for heavy keys, which are too large to be dealt out in runs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from heapq import heapify, heapreplace

Placement = dict[int, str]
"""The member that holds each key."""

_MOST_KEYS_SEARCHED = 100


def heaviest_first(keys: Mapping[int, int]) -> list[int]:
    return sorted(keys, key=lambda key: (-keys[key], key))


def loads_of(placement: Placement, keys: Mapping[int, int]) -> Counter[str]:
    loads: Counter[str] = Counter()
    for key, member in placement.items():
        loads[member] += keys[key]
    return loads


def deal(keys: Mapping[int, int], loads: Mapping[str, int]) -> Placement:
    """Give each key, heaviest first, to the member that then holds least."""
    members = [(load, member) for member, load in loads.items()]
    heapify(members)
    placement = {}
    for key in heaviest_first(keys):
        load, placement[key] = members[0]
        heapreplace(members, (load + keys[key], placement[key]))
    return placement


class Search:
    """Looks for packings by branch and bound. All its searches share one budget of steps."""

    def __init__(self) -> None:
        self._steps = 40_000

    def pack(
        self, keys: Mapping[int, int], loads: Mapping[str, int], limit: int, homes: Placement
    ) -> Placement | None:
        """Add keys to ``loads`` within ``limit``, moving the least weight from its home."""
        if len(keys) > _MOST_KEYS_SEARCHED:
            return None
        order, held = heaviest_first(keys), dict(loads)
        trial: Placement = {}
        best: Placement | None = None
        least_moved = sum(keys.values()) + 1
        stop_at = self._steps * 2 // 3

        def place(index: int, moved: int) -> None:
            nonlocal best, least_moved
            if index == len(order):
                best, least_moved = dict(trial), moved
                return
            key = order[index]
            home, weight = homes.get(key), keys[key]
            self._steps -= 1
            tried = set()
            for member in sorted(held, key=lambda member: (member != home, held[member])):
                cost = moved + (weight if home in held and member != home else 0)
                if self._steps <= stop_at or cost >= least_moved:
                    return
                # Until a packing is found, members with equal loads are interchangeable.
                if held[member] + weight > limit or (best is None and held[member] in tried):
                    continue
                tried.add(held[member])
                trial[key] = member
                held[member] += weight
                place(index + 1, cost)
                held[member] -= weight

        place(0, 0)
        return best


def tightest(keys: Mapping[int, int], members: Sequence[str], enough: int) -> Placement:
    """Pack keys so that no member holds more than ``enough``, or else as little as is found."""
    empty = dict.fromkeys(members, 0)
    best, search = deal(keys, empty), Search()
    while (largest := max(loads_of(best, keys).values(), default=0)) > enough:
        better = search.pack(keys, empty, enough, {}) or search.pack(keys, empty, largest - 1, {})
        if better is None:
            break
        best = better
    return best


def relabel(
    packing: Placement, keys: Mapping[int, int], homes: Placement, members: Sequence[str]
) -> Placement:
    """Swap the members of a packing so that much of the weight stays at its home."""
    shared: Counter[tuple[str, str]] = Counter()
    for key, home in homes.items():
        shared[packing[key], home] += keys[key]
    renamed: dict[str, str] = {}
    for (label, home), _ in shared.most_common():
        if label not in renamed and home not in renamed.values():
            renamed[label] = home
    unused = (member for member in members if member not in set(renamed.values()))
    for label in members:
        if label not in renamed:
            renamed[label] = next(unused)
    return {key: renamed[label] for key, label in packing.items()}
