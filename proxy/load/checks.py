"""Comparing what watchers got with what was written. An event is known by its resourceVersion."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, astuple, dataclass
from itertools import pairwise
from math import ceil


@dataclass(frozen=True)
class Faults:
    """Each is a number of events."""

    lost: int = 0
    repeated: int = 0
    misdirected: int = 0
    """Sent to a watcher that had not asked for that object."""
    reordered: int = 0

    def __add__(self, other: "Faults") -> "Faults":
        return Faults(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __bool__(self) -> bool:
        return any(astuple(self))

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in asdict(self).items() if count)


def compare(received: Sequence[int], initial: Collection[int], updates: Collection[int]) -> Faults:
    """Judge one watcher. It is due `initial` in any order, and then `updates` in rising order.

    >>> str(compare([2, 1, 3, 4], initial=[1, 2], updates=[3, 4]))
    ''
    >>> str(compare([1, 4, 3, 4, 9], initial=[1, 2], updates=[3, 4]))
    '1 lost, 1 repeated, 1 misdirected, 1 reordered'
    """
    first, distinct = set(initial), dict.fromkeys(received)
    due = first.union(updates)
    order = [0 if version in first else version for version in distinct if version in due]
    return Faults(
        lost=len(due - distinct.keys()),
        repeated=len(received) - len(distinct),
        misdirected=len(distinct.keys() - due),
        reordered=sum(later < earlier for earlier, later in pairwise(order)),
    )


def percentile(values: Iterable[float], percent: int) -> float:
    """The smallest of the values that this share of them does not exceed, or 0 if there are none.

    >>> percentile(range(1, 201), 99), percentile([7], 50)
    (198, 7)
    """
    ranked = sorted(values)
    return ranked[ceil(len(ranked) * percent / 100) - 1] if ranked else 0
