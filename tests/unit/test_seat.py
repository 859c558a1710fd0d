from dataclasses import replace

from proxy.filters.shard import Shard
from proxy.filters.views import BUILT_IN_VIEWS
from proxy.kube.labels import is_subdomain, parse_labels
from proxy.leases.seat import MEMBER_ANNOTATION, MEMBER_LABEL, Seat

VIEW = replace(
    BUILT_IN_VIEWS["by-uid"], name="v", leases=frozenset({("ops", "lock"), ("ops", "bucket.*")})
)


def test_shards_and_members_have_copies_and_holders_of_their_own():
    shard, member = Seat(VIEW, Shard(1, 4)), Seat(VIEW, member="web-0")
    assert [seat.copy_name("lock") for seat in (shard, member)] == ["lock-1-of-4", "lock-web-0"]
    assert shard.holder == ("shardwatch/v/of-4", VIEW.ownership_digest)
    assert member.holder == ("shardwatch/v/members", "")
    for seat in (shard, member):
        for lease in ("lock", "bucket.1"):
            assert seat.original_of("ops", lease) == lease
            assert seat.original_of("ops", seat.copy_name(lease)) == lease
            assert seat.original_of("elsewhere", lease) is None
        assert seat.original_of("ops", "other") is None


def test_long_member_names_stay_valid_and_distinct():
    for cut_at_a_dot in (45, 230):
        start = f"{'a' * cut_at_a_dot}.".ljust(252, "b")
        seats = [Seat(VIEW, member=start + last) for last in "xy"]
        assert len({seat.copy_name("lock") for seat in seats}) == 2
        assert len({seat.labels[MEMBER_LABEL] for seat in seats}) == 2
        for seat in seats:
            assert is_subdomain(seat.copy_name("lock"))
            assert seat.original_of("ops", seat.copy_name("lock")) == "lock"
            assert parse_labels(f"{MEMBER_LABEL}={seat.labels[MEMBER_LABEL]}")
            assert seat.annotations == {MEMBER_ANNOTATION: seat.member}
