"""What a replica is doing at this moment: the document behind /statusz and most metrics."""

import time
from collections import Counter
from collections.abc import Iterable

import msgspec

from hashring import SPACE, HashRange, coverage, gaps, overlaps
from proxy.feeds.pool import Pool
from proxy.kube.media import PROTOBUF
from proxy.members.ring.report import RingReport
from proxy.observe.advice.evidence import Evidence
from proxy.observe.coverage import SetKey, ShardSets
from proxy.routes.watches import Watches

SLICES = 64


class FeedReport(msgspec.Struct, rename="camel"):
    resource: str
    version: str
    encoding: str
    ready: bool
    objects: int
    bytes: int
    history_bytes: int
    staleness_seconds: float
    watchers: int
    lagging_watchers: int
    max_lag_events: int


class WatchersReport(msgspec.Struct):
    resource: str
    route: str
    count: int


class RangeReport(msgspec.Struct):
    start: str
    end: str
    """In hex, since JSON numbers lose the low bits."""
    watchers: int

    @classmethod
    def of(cls, hashes: HashRange, watchers: int) -> "RangeReport":
        return cls(f"0x{hashes.start:016x}", f"0x{hashes.end:016x}", watchers)

    @property
    def hashes(self) -> HashRange:
        return HashRange(int(self.start, 16), int(self.end, 16))


class ShardSetReport(msgspec.Struct, rename="camel"):
    resource: str
    view: str
    key: str
    ranges: list[RangeReport]
    user_digest: str = ""
    """Stands for the user who watches. Empty where all of a view's users form one set."""

    @property
    def title(self) -> str:
        view = self.view and f" in view {self.view}"
        user = self.user_digest and f" (user {self.user_digest})"
        return f"{self.resource} by {self.key}{view}{user}"

    def gaps(self) -> list[HashRange]:
        return gaps(each.hashes for each in self.ranges)

    def overlaps(self) -> list[HashRange]:
        return overlaps(each.hashes for each in self.ranges for _ in range(min(each.watchers, 2)))

    def uncovered_ratio(self) -> float:
        return coverage(self.gaps())

    def overlap_ratio(self) -> float:
        return coverage(self.overlaps())

    def slice_depths(self) -> list[float]:
        """The mean number of watchers in each slice. Unlike ratios, these sum over replicas."""
        width = SPACE // SLICES
        covered = [0] * SLICES
        for each in self.ranges:
            start, end = each.hashes.start, each.hashes.end
            for index in range(start // width, (end - 1) // width + 1):
                shared = min(end, (index + 1) * width) - max(start, index * width)
                covered[index] += shared * each.watchers
        return [hashes / width for hashes in covered]


class DeclaredSetReport(msgspec.Struct):
    """A view with `shards: N`, and the indexes of the shards that are watching or leading."""

    view: str
    count: int
    watching: list[int]
    leading: list[int] | None
    """None if the view has no Leases."""


class Report(msgspec.Struct, rename="camel"):
    draining: bool
    feeds: list[FeedReport]
    watchers: list[WatchersReport]
    shard_sets: list[ShardSetReport]
    declared_sets: list[DeclaredSetReport] = []
    conduct: list[Evidence] = []
    """What the clients of each sharded view have done in the last few minutes."""
    rings: list[RingReport] = []
    member_views: list[str] = []
    """The views that have members, or have had them."""


def report(pool: Pool, watches: Watches, watched: ShardSets) -> Report:
    feeds = []
    for pooled in pool:
        feed, cache = pooled.feed, pooled.feed.cache
        lags = cache.lags()
        feeds.append(
            FeedReport(
                resource=feed.source.resource.name,
                version=feed.source.resource.version,
                encoding="protobuf" if feed.source.encoding == PROTOBUF else "json",
                ready=feed.ready,
                objects=len(cache.store),
                bytes=cache.store.bytes,
                history_bytes=cache.history.bytes,
                staleness_seconds=round(time.monotonic() - feed.heard_at, 3),
                watchers=len(lags),
                lagging_watchers=sum(map(bool, lags)),
                max_lag_events=max(lags, default=0),
            )
        )
    watchers = [WatchersReport(*labels, count) for labels, count in watches.counts.items()]
    shard_sets = [
        ShardSetReport(
            ranges=[RangeReport.of(*each) for each in sorted(ranges.items())], **key._asdict()
        )
        for key, ranges in watched.current().items()
    ]
    return Report(watches.draining, feeds, watchers, shard_sets)


def merge_shard_sets(reports: Iterable[Report]) -> list[ShardSetReport]:
    """Combine the replicas' sets, since each replica sees only the shards connected to it."""
    merged: dict[SetKey, ShardSetReport] = {}
    for each in (shard_set for replica in reports for shard_set in replica.shard_sets):
        key = SetKey(each.resource, each.view, each.key, each.user_digest)
        merged.setdefault(key, ShardSetReport(ranges=[], **key._asdict())).ranges += each.ranges
    users = Counter((key.resource, key.view, key.key) for key in merged)
    for each in merged.values():
        if users[each.resource, each.view, each.key] == 1:
            each.user_digest = ""  # It is shown only where it tells two sets apart.
    return [merged[key] for key in sorted(merged)]


def merge_rings(reports: Iterable[Report]) -> list[RingReport]:
    """Pick one report for each ring. Prefer the coordinator's, which has counted the objects."""
    rings = sorted(
        (r for each in reports for r in each.rings), key=lambda r: (not r.problem, r.plans)
    )
    return list(dict(sorted({ring.view: ring for ring in rings}.items())).values())


def merge_declared_sets(reports: Iterable[Report]) -> list[DeclaredSetReport]:
    """A shard is watching, or leading, if any replica says so."""
    merged: dict[tuple[str, int], DeclaredSetReport] = {}
    for each in (declared for replica in reports for declared in replica.declared_sets):
        key = each.view, each.count
        whole = merged.setdefault(key, DeclaredSetReport(*key, [], None))
        whole.watching = sorted({*whole.watching, *each.watching})
        if each.leading is not None:
            whole.leading = sorted({*(whole.leading or ()), *each.leading})
    return [merged[key] for key in sorted(merged)]
