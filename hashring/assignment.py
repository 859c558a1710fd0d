"""Dividing the hash space among members, by their number of objects, while moving little.

A *key* is a hash that has objects. The space has three kinds of part, which are shared out in turn:

1. Heavy keys, each a noticeable part of a member's share, are placed one by one.
2. Light keys are dealt out in runs, which can be cut almost anywhere, to even out the loads.
3. Wide stretches with no keys are dealt out to even out the members' space, for objects to come.

Each step acts only if something has no owner, a member is new, or a member is over a limit. The
limits depend only on the keys and the number of members, and every result keeps them. So a result
that is assigned again does not change.
"""

from collections.abc import Mapping, Sequence
from itertools import chain

from hashring import packing
from hashring.leveling import Held, Leveler, Loads, unheld
from hashring.packing import Placement
from hashring.ranges import SPACE, HashRange, clip, gaps, merge, overlaps, subtract
from hashring.weights import Objects, Width, weigh

_LIMIT = 1.25
"""The most that a member may hold, as a multiple of its share."""
_AIM = 1.08
"""What members are brought down to, where there is a choice."""
_SPACE_LIMIT = 1.5
"""The limit on a member's space once there are objects, which matter more."""
_PARTNERS = 12
"""How many members a newcomer takes from, or a leaver gives to. Each costs one more range."""
_LIGHT_KEYS_IN_A_SHARE = 12
_WIDE_STRETCHES_IN_A_SHARE = 16
_MOST_MEMBERS_REPACKED = 8


def assign(
    members: Sequence[str],
    current: Mapping[str, Sequence[HashRange]],
    weights: Mapping[int, int],
    *,
    fewest_members: bool = False,
) -> dict[str, list[HashRange]]:
    """Give every hash to exactly one member, and every member some range.

    ``weights`` maps a hash to its number of objects. What ``current`` gives to no member, or to
    several, is free. No member gets more than 1.25 times the mean number of objects where the
    keys allow it, and a key that is larger than that gets a member to itself. The order of the
    arguments' items does not matter.

    With ``fewest_members``, the ranges of as few members change as that limit allows, at the
    price of a less even result. That suits members that must restart when their ranges change.

    >>> before = assign(["a", "b"], {}, {})
    >>> after = assign(["a", "b", "c"], before, {})
    >>> [round(sum(each.size for each in after[name]) / SPACE, 2) for name in "abc"]
    [0.33, 0.33, 0.33]
    """
    if not members:
        raise ValueError("the space cannot be assigned to no members")
    if weights and (min(weights) < 0 or max(weights) >= SPACE or min(weights.values()) < 0):
        raise ValueError("weights must map 64-bit hashes to numbers of objects, from 0")
    held = {member: merge(current.get(member, ())) for member in sorted(members)}
    if disputed := overlaps(chain(*held.values())):
        held = {member: subtract(ranges, disputed) for member, ranges in held.items()}
    return _Plan(held, {k: w for k, w in weights.items() if w}, fewest_members).finish()


def imbalance(assignment: Mapping[str, Sequence[HashRange]], weights: Mapping[int, int]) -> float:
    """Return the largest member's objects over the mean, or over the heaviest key if that is more.

    1 is the best possible, and is also the answer when there are no objects or no members.
    """
    total = sum(weights.values())
    if not total or not assignment:
        return 1.0
    best = max(total / len(assignment), max(weights.values()))
    return max(weigh(assignment, weights).values()) / best


class _Plan:
    def __init__(self, held: Held, weights: dict[int, int], fewest_members: bool) -> None:
        self._held, self._before, self._fewest = held, dict(held), fewest_members
        self._members = list(held)
        self._newcomers = [member for member in held if not held[member]]
        self._inheritance = bool(unheld(held))
        self._has_objects = bool(weights)

        # A key above the mean fills a member, so the share is the mean of what the others hold.
        total, sharers = sum(weights.values()), len(held)
        descending = sorted(weights.values(), reverse=True)
        for weight in descending[: len(held) - 1]:
            if weight * sharers > total:
                total, sharers = total - weight, sharers - 1
        self._share = total / sharers
        lightest_heavy = self._share / _LIGHT_KEYS_IN_A_SHARE
        self._rounding = next((weight for weight in descending if weight <= lightest_heavy), 0)

        heavy = {key: weight for key, weight in weights.items() if weight > lightest_heavy}
        limit = max(1, int(self._share * _LIMIT))
        filling = packing.heaviest_first(heavy)[: len(held) - sharers]
        shared = {key: weight for key, weight in heavy.items() if key not in filling}
        self._packing = packing.tightest(shared, self._members[:sharers], limit)
        self._limit = max([limit, *packing.loads_of(self._packing, shared).values()])
        self._packing.update(zip(filling, self._members[sharers:], strict=True))
        # A huge key counts as exactly a full member, so that it is allowed, and nothing joins it.
        self._heavy = {key: min(weight, self._limit) for key, weight in heavy.items()}
        self._objects = Objects(weights)
        self._empty = self._objects.empty_stretches(
            SPACE // len(held) // _WIDE_STRETCHES_IN_A_SHARE
        )
        self._light = gaps([*self._empty, *map(_point, heavy)])

    def finish(self) -> Held:
        if self._has_objects:
            self._share_objects()
        self._share_space()
        for member in self._members:
            if not self._held[member]:
                self._give_a_sliver(member)
        return self._held

    def _share_objects(self) -> None:
        points = [_point(key) for key in sorted(self._heavy)]
        homes = {p.start: m for m in self._members for p in clip(self._held[m], points)}
        light = Leveler(self._held, self._light, self._objects, {}).loads
        fixed = packing.loads_of(homes, self._heavy)
        loads = {member: light.held[member] + fixed[member] for member in self._members}
        free = light.free + sum(self._heavy.values()) - fixed.total()
        fluid = Loads(loads, loads, free)
        givers, takers = self._parties(fluid, self._share, self._limit, self._rounding)
        level = fluid.level(givers, takers)

        placed = self._place_free_keys(homes, loads, takers)
        self._shed_keys(placed, light.held, givers, takers, level)
        if self._repack(placed, homes, takers):
            self._shed_keys(placed, light.held, givers, takers, level)
        for key, member in placed.items():
            if (home := homes.get(key)) != member:
                self._move(_point(key), home, member)

        fixed = packing.loads_of(placed, self._heavy)
        leveler = Leveler(self._held, self._light, self._objects, fixed)
        self._level(leveler, self._share, self._limit, self._rounding, givers)

    def _share_space(self) -> None:
        fixed = {
            member: sum(r.size for r in ranges) - sum(r.size for r in clip(ranges, self._empty))
            for member, ranges in self._held.items()
        }
        share = SPACE / len(self._members)
        # The margin keeps a member that is exactly at the limit within it, whatever the rounding.
        limit = int(share * (_SPACE_LIMIT if self._has_objects else _LIMIT) * (1 + 1e-9))
        leveler = Leveler(self._held, self._empty, Width(), fixed)
        self._level(leveler, share, limit, 0, [])

    def _level(
        self, leveler: Leveler, share: float, limit: int, rounding: int, chosen: list[str]
    ) -> None:
        givers, takers = self._parties(
            leveler.loads, share, limit, rounding, chosen, bool(leveler.pool)
        )
        if takers:
            neighbors = [] if self._fewest or self._newcomers else self._members
            leveler.run(givers, takers, neighbors, limit)

    def _parties(
        self,
        loads: Loads,
        share: float,
        limit: int,
        rounding: int,
        chosen: Sequence[str] = (),
        must_take: bool = False,
    ) -> tuple[list[str], list[str]]:
        """Choose who may give and who may take."""
        lightest_first = sorted(self._members, key=loads.held.__getitem__)
        givers = [m for m in self._members if loads.held[m] > limit and loads.movable[m]]
        givers += chosen
        donors = [m for m in reversed(lightest_first) if loads.movable[m]]
        if self._fewest:
            givers += [m for m in self._members if self._held[m] != self._before[m]]
            if self._newcomers and not (self._inheritance or any(loads.movable[m] for m in givers)):
                givers += donors[: not givers]
        elif self._newcomers and (
            not self._inheritance or loads.level(givers, self._newcomers) < share / _AIM
        ):
            givers += donors[: _PARTNERS * len(self._newcomers)]
        givers = sorted(set(givers))
        takers = sorted({*self._newcomers, *(givers if self._fewest else ())})
        if not (givers or takers or loads.free or must_take):
            return [], []

        others = [member for member in lightest_first if member not in takers]
        step = 1 if self._fewest else _PARTNERS
        # On a plain join, objects move between old members only if the limit demands it.
        sparing = self._fewest or (self._newcomers and not self._inheritance)
        while others:
            aim = limit - rounding * (len({*givers, *takers}) > 1) if sparing else share * _AIM
            if takers and loads.level(givers, takers) <= aim:
                break
            takers, others = takers + others[:step], others[step:]
        return givers, takers

    def _place_free_keys(
        self, homes: Placement, loads: dict[str, int], takers: list[str]
    ) -> Placement:
        """Place the heavy keys that have no owner, adding takers until they fit."""
        free = {key: weight for key, weight in self._heavy.items() if key not in homes}
        others = sorted((m for m in self._members if m not in takers), key=loads.__getitem__)
        search = packing.Search()
        for extra in range(min(len(others), _PARTNERS) + 1):
            room = {member: loads[member] for member in takers + others[:extra]}
            dealt = packing.deal(free, room)
            added = packing.loads_of(dealt, free)
            if all(room[member] + weight <= self._limit for member, weight in added.items()):
                return homes | dealt
            if packed := search.pack(free, room, self._limit, {}):
                return homes | packed
        return homes | packing.deal(free, {member: loads[member] for member in takers})

    def _shed_keys(
        self,
        placed: Placement,
        light: Mapping[str, int],
        givers: list[str],
        takers: list[str],
        level: int,
    ) -> None:
        """Move heavy keys from givers whose light keys are too few to bring them to the level."""
        keys: dict[str, list[int]] = {member: [] for member in self._members}
        for key in sorted(placed):
            keys[placed[key]].append(key)
        heavy = packing.loads_of(placed, self._heavy)

        def load(member: str) -> int:
            return heavy[member] + light[member]

        receivers = [member for member in takers if load(member) < level]
        pending = list(givers)
        while receivers and (pending := [m for m in pending if heavy[m] > level]):
            giver, taker = max(pending, key=load), min(receivers, key=load)
            most = min(load(giver) - 1, self._limit) - load(taker)
            fitting = [key for key in keys[giver] if self._heavy[key] <= most]
            if not fitting or load(taker) >= level:
                pending.remove(giver)
                continue
            surplus = load(giver) - level
            key = min(fitting, key=lambda key: abs(self._heavy[key] - surplus))
            keys[giver].remove(key)
            placed[key] = taker
            heavy[giver] -= self._heavy[key]
            heavy[taker] += self._heavy[key]

    def _repack(self, placed: Placement, homes: Placement, takers: list[str]) -> bool:
        """Rearrange heavy keys where single moves left a member over the limit. Say if any did."""
        search = packing.Search()
        repacked = False
        while (worst := packing.loads_of(placed, self._heavy).most_common(1)) and worst[0][
            1
        ] > self._limit:
            repacked, crowded = True, worst[0][0]
            loads = packing.loads_of(placed, self._heavy)
            order = sorted(
                self._members,
                key=lambda m: (m != crowded, self._fewest and m not in takers, loads[m]),
            )
            smallest = 2 if self._fewest else _MOST_MEMBERS_REPACKED
            for size in range(smallest, _MOST_MEMBERS_REPACKED + 1):
                group = dict.fromkeys(order[:size], 0)
                keys = {key: self._heavy[key] for key in placed if placed[key] in group}
                if packed := search.pack(keys, group, self._limit, homes):
                    placed.update(packed)
                    break
            else:
                placed.update(packing.relabel(self._packing, self._heavy, homes, self._members))
        return repacked

    def _give_a_sliver(self, member: str) -> None:
        """Find a range with no objects for a member that the steps left with nothing."""
        changed = [m for m in self._members if self._held[m] and self._held[m] != self._before[m]]
        empty = self._objects.empty_stretches(2)
        for donors in (changed, self._members):
            pieces = [(p.size, p, m) for m in donors for p in clip(self._held[m], empty)]
            if pieces and max(pieces)[0] > 1:
                _, widest, donor = max(pieces)
                return self._move(widest.split()[0], donor, member)
        return None

    def _move(self, hashes: HashRange, giver: str | None, taker: str) -> None:
        if giver is not None:
            self._held[giver] = subtract(self._held[giver], [hashes])
        self._held[taker] = merge([*self._held[taker], hashes])


def _point(key: int) -> HashRange:
    return HashRange(key, key + 1)
