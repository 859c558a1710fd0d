"""Evening out something that can be cut almost anywhere: light keys, or empty space."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from hashring.ranges import HashRange, clip, gaps, merge, subtract
from hashring.weights import Measure

Held = dict[str, list[HashRange]]
"""Each member's ranges, merged."""


@dataclass
class Loads:
    """What each member holds, how much of that it could give, and what nobody holds."""

    held: dict[str, int]
    movable: Mapping[str, int]
    free: int

    def level(self, givers: Collection[str], takers: Collection[str]) -> int:
        """Return the load at which what is free or given up fills the takers, as water would."""
        low, high = 0, max(self.held.values()) + self.free
        while low < high:
            level = (low + high) // 2
            offered = self.free + sum(self.surplus(member, level) for member in givers)
            if sum(max(0, level - self.held[member]) for member in takers) >= offered:
                high = level
            else:
                low = level + 1
        return low

    def surplus(self, member: str, level: int) -> int:
        return min(max(0, self.held[member] - level), self.movable[member])


class Leveler:
    """Moves ranges between members, inside one region of the space."""

    def __init__(
        self, held: Held, region: Sequence[HashRange], measure: Measure, fixed: Mapping[str, int]
    ) -> None:
        """``fixed`` is each member's load outside the region."""
        self._held, self._measure = held, measure
        self._pieces = {member: list(clip(ranges, region)) for member, ranges in held.items()}
        self.pool = list(clip(unheld(held), region))
        movable = {member: self._total(pieces) for member, pieces in self._pieces.items()}
        loads = {member: fixed.get(member, 0) + movable[member] for member in held}
        self.loads = Loads(loads, movable, self._total(self.pool))

    def run(
        self, givers: Sequence[str], takers: Sequence[str], neighbors: Collection[str], limit: int
    ) -> None:
        """Bring givers down and takers up to one level, give or take one key.

        ``neighbors`` may also take a whole piece that touches a range of theirs. That undoes
        earlier cuts, and so keeps the number of ranges bounded.
        """
        level = self.loads.level(givers, takers)
        below = {member for member in (*takers, *neighbors) if self.loads.held[member] <= level}
        self._release(givers, level, limit)
        self._join_to_neighbors(below, level)
        self._pour([member for member in takers if member in below] or takers)

    def _release(self, givers: Sequence[str], level: int, limit: int) -> None:
        owed = 0  # Rounding is carried to the next giver, so that it does not add up.
        for member in givers:
            if not (surplus := self.loads.surplus(member, level)):
                continue
            owed += surplus
            wanted = max(owed, self.loads.held[member] - limit)
            pieces = sorted(self._pieces[member], key=self._measure.of)
            # One piece that is large enough makes one cut and one new range.
            enough = [piece for piece in pieces if self._measure.of(piece) >= wanted]
            released = self._take(enough[:1] or pieces, wanted)
            self._held[member] = subtract(self._held[member], released)
            self.pool += released
            self.loads.held[member] -= self._total(released)
            owed -= self._total(released)
        self.pool = merge(self.pool)

    def _join_to_neighbors(self, members: Collection[str], level: int) -> None:
        edges = {
            edge: member
            for member in members
            for each in self._held[member]
            for edge in (each.start, each.end)
        }
        rest = []
        for piece in sorted(self.pool, key=self._measure.of):
            beside = [edges[edge] for edge in (piece.start, piece.end) if edge in edges]
            member = min(beside, key=self.loads.held.__getitem__, default=None)
            if member is not None and self.loads.held[member] + self._measure.of(piece) <= level:
                self._give(member, [piece])
            else:
                rest.append(piece)
        self.pool = sorted(rest, reverse=True)

    def _pour(self, takers: Sequence[str]) -> None:
        self.loads.free = self._total(self.pool)
        level = self.loads.level((), takers)
        room = {m: level - self.loads.held[m] for m in takers if self.loads.held[m] < level}
        # The level is rounded up, so the first few takers stay one short of it.
        excess, owed = sum(room.values()) - self.loads.free, 0
        for index, member in enumerate(room):
            owed += room[member] - (index < excess)
            taken = self._take(self.pool, owed)
            self._give(member, taken)
            owed -= self._total(taken)
        if self.pool:
            self._give(min(takers, key=self.loads.held.__getitem__), self.pool)

    def _take(self, pieces: list[HashRange], amount: int) -> list[HashRange]:
        """Remove at least ``amount`` from the end of a list of pieces, or all that it has."""
        taken = []
        while pieces and amount > 0:
            piece = pieces.pop()
            cut = self._measure.cut(piece, amount)
            taken.append(HashRange(piece.start, cut))
            amount -= self._measure.of(taken[-1])
            if cut < piece.end:
                pieces.append(HashRange(cut, piece.end))
        return taken

    def _give(self, member: str, pieces: list[HashRange]) -> None:
        self._held[member] = merge(self._held[member] + pieces)
        self.loads.held[member] += self._total(pieces)

    def _total(self, pieces: Iterable[HashRange]) -> int:
        return sum(map(self._measure.of, pieces))


def unheld(held: Held) -> list[HashRange]:
    return gaps(each for ranges in held.values() for each in ranges)
