import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hashring
from hashring import NAMESPACE_FIELD, SPACE, UID_FIELD, HashRange, SelectorError, ShardSelector

hashes = st.integers(0, SPACE - 1)
bounds = st.one_of(st.integers(0, 12), st.integers(0, SPACE), st.just(SPACE))
ranges = st.lists(bounds, min_size=2, max_size=2, unique=True).map(lambda b: HashRange(*sorted(b)))

LOW, HALF, END = "'0x0000000000000000'", "'0x8000000000000000'", "'0x10000000000000000'"
FIRST_HALF = f"shardRange({UID_FIELD}, {LOW}, {HALF})"


@pytest.mark.parametrize(
    ("data", "expected"),
    [  # From the test vectors of the IETF's FNV draft.
        (b"", 0xCBF29CE484222325),
        (b"a", 0xAF63DC4C8601EC8C),
        (b"foobar", 0x85944171F73967E8),
        (b"\0", 0xAF63BD4C8601B7DF),
        (b"a\0", 0x089BE207B544F1E4),
        (b"foobar\0", 0x34531CA7168B8F38),
    ],
)
def test_fnv1a_gives_the_published_values(data, expected):
    assert hashring.fnv1a64(data) == hashring.hash_uid(data.decode()) == expected


def test_names_hash_by_the_first_half_of_murmur3():
    assert hashring.hash_name("") == 0
    assert hashring.hash_name("hello") == 0xCBD8A7B341BD9B02


def test_similar_names_clump_under_fnv1a_and_spread_under_murmur3():
    def spread(hasher):
        return Counter(hashring.shard_index(hasher(f"tenant-{i}"), 8) for i in range(100)).values()

    assert max(spread(hashring.hash_uid)) == 90
    assert (min(spread(hashring.hash_name)), max(spread(hashring.hash_name))) == (9, 16)


@given(st.integers(1, 300), hashes)
def test_n_ranges_cover_the_space_once(count, hashed):
    parts = hashring.equal_ranges(count)
    assert parts == [hashring.shard_range(index, count) for index in range(count)]
    assert hashring.gaps(parts) == hashring.overlaps(parts) == []
    assert max(part.size for part in parts) - min(part.size for part in parts) <= 1
    for point in (hashed, parts[-1].start, parts[0].end - 1):
        holders = [index for index, part in enumerate(parts) if point in part]
        assert holders == [hashring.shard_index(point, count)]


@given(ranges, st.integers(1, 20))
def test_merging_undoes_splitting(whole, parts):
    assert hashring.merge(whole.split(min(parts, whole.size))) == [whole]


@given(st.lists(ranges, max_size=6))
def test_gaps_and_overlaps_agree_with_counting(given_ranges):
    edges = {edge + step for r in given_ranges for edge in (r.start, r.end) for step in (-1, 0)}
    for point in {0, *edges} - {-1, SPACE}:
        depth = sum(point in each for each in given_ranges)
        for function, expected in (
            (hashring.merge, depth > 0),
            (hashring.gaps, depth == 0),
            (hashring.overlaps, depth > 1),
        ):
            assert any(point in each for each in function(given_ranges)) is expected
    uncovered = hashring.coverage(hashring.gaps(given_ranges))
    assert hashring.coverage(given_ranges) + uncovered == pytest.approx(1)


@pytest.mark.parametrize(
    "impossible",
    [
        lambda: HashRange(5, 5),
        lambda: HashRange(0, SPACE + 1),
        lambda: HashRange(0, 2).split(3),
        lambda: hashring.equal_ranges(0),
        lambda: hashring.shard_range(4, 4),
        lambda: hashring.shard_index(SPACE, 4),
        lambda: ShardSelector(UID_FIELD, ()),
    ],
)
def test_impossible_ranges_are_refused(impossible):
    with pytest.raises(ValueError):
        impossible()


@given(st.sampled_from([UID_FIELD, NAMESPACE_FIELD]), st.lists(ranges, min_size=1, max_size=5))
def test_a_printed_selector_parses_to_itself(field, parts):
    selector = ShardSelector(field, tuple(parts))
    assert ShardSelector.parse(str(selector)) == selector


@pytest.mark.parametrize(
    "spelling",
    [
        FIRST_HALF.replace(" ", ""),
        FIRST_HALF.replace("'", '"'),
        FIRST_HALF.replace("'", "'''"),
        FIRST_HALF.replace("'0x8", "r'0x8"),
        FIRST_HALF.replace("0x8", "0x\\x38"),
        f" (({FIRST_HALF})) // the first half\n",
        f"shardRange( object . metadata . uid ,\n({LOW}), {HALF} )",
    ],
)
def test_any_cel_spelling_is_printed_in_the_servers_form(spelling):
    assert str(ShardSelector.parse(spelling)) == FIRST_HALF


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        (" ", "expected 'shardRange' at character 1"),
        (f"shardRange({UID_FIELD}, '0x0', {HALF})", "16 lowercase hex digits"),
        (f"shardRange({UID_FIELD}, {LOW}, '0xF000000000000000')", "16 lowercase hex digits"),
        (f"shardRange({UID_FIELD}, {LOW}, '0x10000000000000001')", "16 lowercase hex digits"),
        (f"shardRange({UID_FIELD}, {HALF}, {HALF})", "must be less than"),
        (f"shardRange({UID_FIELD}, 0, 1)", "a quoted bound"),
        (f"shardRange('{UID_FIELD}', {LOW}, {HALF})", "a field such as"),
        (f"shardRange(object.metadata.name, {LOW}, {HALF})", "unsupported field"),
        (f"shardRange({UID_FIELD}, {LOW}, {HALF}, {END})", "expected '\\)'"),
        (f"{FIRST_HALF} && {FIRST_HALF}", "or the end"),
        (f"{FIRST_HALF} || shardRange({NAMESPACE_FIELD}, {HALF}, {END})", "one field"),
        ("(" * 5000, "nest deeper"),
    ],
)
def test_what_the_server_refuses_is_refused(expression, complaint):
    with pytest.raises(SelectorError, match=complaint):
        ShardSelector.parse(expression)


def test_a_selector_includes_its_start_and_excludes_its_end():
    point = hashring.hash_uid("a")
    assert ShardSelector(UID_FIELD, (HashRange(point, point + 1),)).matches("a")
    assert not ShardSelector(UID_FIELD, (HashRange(0, point),)).matches("a")


def test_hashring_imports_without_aiohttp_or_the_proxy():
    program = "import sys; sys.modules.update(aiohttp=None, proxy=None); import hashring"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
