from hypothesis import given
from hypothesis import strategies as st

from hashring import (
    SPACE,
    HashRange,
    equal_ranges,
    hash_name,
    imbalance,
    intersect,
    merge,
    subtract,
    weight_of,
)

bounds = st.one_of(st.integers(0, 12), st.integers(0, SPACE))
ranges = st.lists(bounds, min_size=2, max_size=2, unique=True).map(lambda b: HashRange(*sorted(b)))
hashes = st.one_of(st.integers(0, SPACE - 1), st.text(max_size=3).map(hash_name))
counts = st.one_of(st.integers(0, 3), st.integers(0, 100), st.integers(0, 10_000))
any_weights = st.dictionaries(hashes, counts, max_size=40)


@given(st.lists(ranges, max_size=5), st.lists(ranges, max_size=5))
def test_set_operations_agree_with_membership(first, second):
    both, only = intersect(first, second), subtract(first, second)
    assert (both, only) == (merge(both), merge(only))
    for point in {
        edge + step for r in first + second for edge in (r.start, r.end) for step in (-1, 0)
    }:
        in_first, in_second, in_both, in_only = (
            any(point in each for each in group) for group in (first, second, both, only)
        )
        assert (in_both, in_only) == (in_first and in_second, in_first and not in_second)


@given(st.lists(ranges, max_size=5), any_weights)
def test_a_weight_counts_each_object_once(held, weights):
    expected = sum(count for key, count in weights.items() if any(key in r for r in held))
    assert weight_of(held, weights) == expected


def test_imbalance_is_measured_against_what_the_keys_allow():
    halves = dict(zip("ab", ([half] for half in equal_ranges(2)), strict=True))
    assert imbalance(halves, {}) == 1
    assert imbalance(halves, {1: 3, 2: 3, SPACE - 1: 2}) == 1.5
    assert imbalance(halves, {1: 90, SPACE - 1: 10}) == 1
