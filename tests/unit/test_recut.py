import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hashring import SPACE, HashRange, equal_ranges, gaps, imbalance, intersect, overlaps, recut


def objects(count, seed=0):
    chance = random.Random(seed)
    return {chance.randrange(SPACE): 1 for _ in range(count)}


def unevenness(ranges, weights):
    return imbalance({str(each): [each] for each in ranges}, weights)


def assert_division(ranges, count):
    assert (len(ranges), gaps(ranges), overlaps(ranges)) == (count, [], [])


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 6, 7, 12, 33, 63])
def test_one_more_or_one_fewer_changes_five_shares_at_most_and_keeps_the_limit(count):
    weights = objects(60 * count)
    before = recut([], count, weights)
    assert unevenness(before, weights) < 1.02
    more = recut(before, count + 1, weights)
    assert_division(more, count + 1)
    assert len(set(before) - set(more)) <= 5
    assert unevenness(more, weights) <= 1.26
    for gone in {0, count // 2, count - 1} if count > 1 else ():
        left = before[:gone] + before[gone + 1 :]
        fewer = recut(left, count - 1, weights)
        assert_division(fewer, count - 1)
        assert len(set(left) - set(fewer)) <= 5
        assert unevenness(fewer, weights) <= 1.26


def test_each_new_share_needs_only_one_more_old_one():
    before = equal_ranges(3)
    needed = []
    for share in recut(before, 4, {}):
        more = [old for old in before if intersect([old], [share]) and old not in needed]
        assert len(more) <= 1
        needed += more


def test_a_few_keys_are_dealt_out_evenly():
    weights = objects(12)
    assert unevenness(recut([], 3, weights), weights) == 1
    assert unevenness(recut([], 4, weights), weights) == 1


def test_a_huge_key_gets_a_share_and_the_rest_is_even():
    weights = objects(300) | {SPACE // 3: 5000}
    loads = sorted(sum(n for k, n in weights.items() if k in r) for r in recut([], 4, weights))
    assert loads[-1] < 5050
    assert loads[-2] <= 125


def test_a_fixed_share_stays_even_if_that_leaves_no_room():
    whole, (left, right) = equal_ranges(1), equal_ranges(2)
    assert recut(whole, 3, {}, fixed=whole) == whole
    assert recut([left, right], 3, {}, fixed=[left]) == [left, *right.split()]


@settings(max_examples=40, deadline=None)
@given(st.lists(st.integers(1, 12), min_size=1, max_size=6), st.integers(0, 200), st.randoms())
def test_any_history_gives_a_division(counts, keys, chance):
    weights, ranges = objects(keys), []
    for count in counts:
        left = chance.sample(ranges, min(count, len(ranges)))
        ranges = recut(left, count, weights, most_changes=5)
        assert_division(ranges, count)


@pytest.mark.parametrize("objects", [1, 2, 3, 7])
def test_a_few_objects_are_no_reason_for_uneven_shares(objects):
    for seed in range(20):
        chance = random.Random(seed)
        weights = {chance.randrange(SPACE): 1 for _ in range(objects)}
        shares = recut([HashRange(0, SPACE)], 4, weights)
        assert [each.size / SPACE for each in shares] == pytest.approx([0.25] * 4, abs=0.01)


def test_two_busy_namespaces_that_are_neighbours_still_get_a_share_each():
    weights = {SPACE // 10: 500, SPACE // 9: 500}
    holding = [
        sum(key in range(it.start, it.end) for key in weights) for it in recut([], 4, weights)
    ]
    assert sorted(holding) == [0, 0, 1, 1]
