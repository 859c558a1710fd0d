import random
from itertools import chain, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hashring import (
    SPACE,
    HashRange,
    assign,
    coverage,
    equal_ranges,
    gaps,
    hash_name,
    imbalance,
    intersect,
    merge,
    overlaps,
    subtract,
    weigh,
    weight_of,
)

either_way = pytest.mark.parametrize("fewest", [False, True], ids=["even", "fewest"])
bounds = st.one_of(st.integers(0, 12), st.integers(0, SPACE))
ranges = st.lists(bounds, min_size=2, max_size=2, unique=True).map(lambda b: HashRange(*sorted(b)))
hashes = st.one_of(st.integers(0, SPACE - 1), st.text(max_size=3).map(hash_name))
counts = st.one_of(st.integers(0, 3), st.integers(0, 100), st.integers(0, 10_000))
any_weights = st.dictionaries(hashes, counts, max_size=40)
any_members = st.lists(st.sampled_from("abcdefg"), min_size=1, unique=True)


def names(count):
    return [f"member-{index:03}" for index in range(count)]


def keyed(sizes, seed=0):
    return {hash_name(f"key-{seed}-{index}"): size for index, size in enumerate(sizes)}


def moved(before, after, weights):
    gained = {name: subtract(held, before.get(name, [])) for name, held in after.items()}
    return sum(weigh(gained, weights).values())


def changed(before, after):
    return [name for name in after if name in before and after[name] != before[name]]


def checked(members, current, weights, fewest=False):
    """Assign, and check what must hold for every result."""
    result = assign(members, current, weights, fewest_members=fewest)
    assert sorted(result) == sorted(members)
    assert gaps(chain(*result.values())) == overlaps(chain(*result.values())) == []
    assert all(held and held == merge(held) for held in result.values())
    assert assign(members, result, weights, fewest_members=fewest) == result
    return result


POPULATIONS = {
    "uids": keyed([1] * 3000),
    "tenants": keyed(1 + 300 // rank for rank in range(8, 400)),
    "nothing": {},
}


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


@either_way
@settings(deadline=None)
@given(
    any_members,
    st.dictionaries(st.sampled_from("abcdxy"), st.lists(ranges, max_size=3)),
    any_weights,
)
def test_any_start_gives_a_whole_and_stable_result_in_any_order(fewest, members, current, weights):
    result = checked(members, current, weights, fewest)
    backwards = (dict(reversed(each.items())) for each in (current, weights))
    assert assign(members[::-1], *backwards, fewest_members=fewest) == result


@either_way
@settings(deadline=None, max_examples=60)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=7), st.integers(1, 4), st.integers(2, 3))
def test_the_limit_is_kept_whenever_any_placement_keeps_it(fewest, sizes, start, count):
    best = min(
        max(sum(s for s, at in zip(sizes, places, strict=True) if at == m) for m in range(count))
        for places in product(range(count), repeat=len(sizes))
    )
    weights = keyed(sizes)
    result = checked(names(count), assign(names(start), {}, weights), weights, fewest)
    assert max(weigh(result, weights).values()) <= max(best, 1.25 * sum(sizes) / count)


@pytest.mark.parametrize("count", [1, 2, 3, 7, 30])
def test_with_no_objects_the_space_is_divided_evenly(count):
    sizes = [held.size for (held,) in checked(names(count), {}, {}).values()]
    assert max(sizes) - min(sizes) <= 1


@pytest.mark.parametrize("objects", [1, 2, 5, 12, 40])
def test_a_few_objects_leave_the_space_evenly_shared(objects):
    weights, result = keyed([1] * objects), {}
    for count in (1, 2, 3, 4, 5, 4, 3):
        result = checked(names(count), result, weights)
        assert all(0.6 < coverage(held) * count < 1.4 for held in result.values())


@either_way
def test_a_huge_key_gets_a_member_to_itself(fewest):
    weights = keyed([5000] + [10] * 300)
    result = checked(names(4), assign(names(4), {}, {}), weights, fewest)
    *others, largest = sorted(weigh(result, weights).values())
    assert largest == 5000
    assert max(others) <= 1250


@pytest.mark.parametrize("seed", range(20))
def test_twelve_namespaces_are_picked_one_by_one(seed):
    weights = keyed(random.Random(seed).choices(range(8, 20), k=12), seed)
    result = checked(names(3), {}, weights)
    for count in (4, 5):
        before, result = result, checked(names(count), result, weights)
        assert imbalance(result, weights) <= 1.25
        assert moved(before, result, weights) <= 1.3 * sum(weights.values()) / count


@either_way
@pytest.mark.parametrize("population", POPULATIONS)
@pytest.mark.parametrize("size", [8])
def test_joins_and_leaves_move_little_and_keep_the_ranges_few(fewest, population, size):
    weights, choices = POPULATIONS[population], random.Random(size)
    members = names(size)
    result = checked(members, {}, weights)
    for step in range(200):
        before = result
        if joins := len(members) < size + choices.randint(-2, 2):
            members.append(f"newcomer-{step}")
        else:
            members.remove(choices.choice(members))
        result = assign(members, before, weights, fewest_members=fewest)
        assert imbalance(result, weights) <= 1.25
        assert max(map(len, result.values())) <= 80
        if not weights:
            assert max(map(coverage, result.values())) * len(members) <= 1.2501
        elif joins:
            assert moved(before, result, weights) <= 1.3 * sum(weights.values()) / len(members)
        elif not fewest and population == "uids":
            assert all(not subtract(before[name], result[name]) for name in members)
    assert checked(members, result, weights, fewest) == result


@pytest.mark.parametrize("population", POPULATIONS)
def test_restarts_are_as_few_as_the_limit_allows(population):
    weights = POPULATIONS[population]
    ten = checked(names(10), {}, weights)
    assert len(changed(ten, checked(names(11), ten, weights, fewest=True))) == 1
    # Each of nine members has room for 1.25 / 9 - 1 / 10 of the whole, so a tenth needs three.
    assert len(changed(ten, checked(names(9), ten, weights, fewest=True))) in (3, 4)
    replaced = checked([*names(9), "heir"], ten, weights, fewest=True)
    assert (changed(ten, replaced), replaced["heir"]) == ([], ten["member-009"])


def test_a_large_ring_is_balanced():
    weights = keyed([1] * 100_000)
    before = assign(names(100), {}, weights)
    after = checked(names(101), before, weights)
    assert imbalance(after, weights) < 1.1
    assert 0.8 < moved(before, after, weights) / (100_000 / 101) < 1.1


@pytest.mark.parametrize(
    ("members", "weights"), [([], {}), (["a"], {SPACE: 1}), (["a"], {-1: 1}), (["a"], {1: -1})]
)
def test_impossible_arguments_are_refused(members, weights):
    with pytest.raises(ValueError):
        assign(members, {}, weights)
