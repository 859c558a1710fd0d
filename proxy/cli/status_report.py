"""Showing the reports of several replicas as one."""

from collections import Counter

import msgspec
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from hashring import HashRange, equal_ranges
from proxy.cli.printing import BAR_WIDTH, make_console, make_table, print_document
from proxy.cli.ring_picture import print_ring
from proxy.observe.faults import Fault, percent
from proxy.observe.report import (
    RangeReport,
    Report,
    ShardSetReport,
    merge_declared_sets,
    merge_rings,
    merge_shard_sets,
)

_WATCHED, _GAP, _OVERLAP = ("█", "green"), ("·", "bold red"), ("▒", "yellow")


def print_json(reports: dict[str, Report], faults: list[Fault]) -> None:
    def spans(ranges: list[HashRange]) -> list[dict[str, str]]:
        return [{"start": r.start, "end": r.end} for r in (RangeReport.of(h, 0) for h in ranges)]

    shard_sets = [
        msgspec.to_builtins(each)
        | {
            "uncoveredRatio": each.uncovered_ratio(),
            "overlapRatio": each.overlap_ratio(),
            "gaps": spans(each.gaps()),
            "overlaps": spans(each.overlaps()),
        }
        for each in merge_shard_sets(reports.values())
    ]
    document = {
        "replicas": reports,
        "shardSets": shard_sets,
        "declaredSets": merge_declared_sets(reports.values()),
        "rings": merge_rings(reports.values()),
        "faults": [fault._asdict() for fault in faults],
    }
    print_document(msgspec.to_builtins(document))


def print_tables(reports: dict[str, Report], faults: list[Fault]) -> None:
    console = make_console()
    console.print(_feeds(reports), _watchers(reports))
    _print_shard_sets(console, merge_shard_sets(reports.values()))
    for each in merge_declared_sets(reports.values()):
        leading = "" if each.leading is None else f", {len(each.leading)} leading"
        counts = f"{each.count} shards declared, {len(each.watching)} watching{leading}"
        console.print(f"\n View {each.view}: {counts}")
    for ring in merge_rings(reports.values()):
        print_ring(console, ring)
    if faults:
        console.print("\n Faults", style="bold")
        console.print(*(f" {fault.message}" for fault in faults), sep="\n", style="red")


def _print_shard_sets(console: Console, shard_sets: list[ShardSetReport]) -> None:
    console.print(
        " Shard sets" if shard_sets else " No client watches a fixed shard.", style="bold"
    )
    for each in shard_sets:
        uncovered, overlap = percent(each.uncovered_ratio()), percent(each.overlap_ratio())
        console.print(f"\n {each.title}: {uncovered} uncovered, {overlap} overlap")
        console.print(Text.assemble(" ", *_bar(each)))
    if shard_sets:
        legend = (" ", _WATCHED, " one watcher  ", _GAP, " none  ", _OVERLAP, " several")
        console.print("", Text.assemble(*legend), sep="\n")


def _feeds(reports: dict[str, Report]) -> Table:
    numbers = ("objects", "size", "stale", "watchers", "behind", "max lag")
    table = make_table("Feeds", ("replica", "resource", "encoding"), numbers)
    for replica, report in reports.items():
        for feed in sorted(report.feeds, key=lambda feed: feed.resource):
            table.add_row(
                f"{replica} (draining)" if report.draining else replica,
                feed.resource,
                feed.encoding,
                f"{feed.objects:,}" if feed.ready else "loading",
                decimal(feed.bytes),
                f"{feed.staleness_seconds:.0f}s",
                *(f"{n:,}" for n in (feed.watchers, feed.lagging_watchers, feed.max_lag_events)),
            )
    return table


def _watchers(reports: dict[str, Report]) -> Table:
    routes = ("cache", "relay", "forward")
    counts: Counter[tuple[str, str]] = Counter()
    for each in (row for report in reports.values() for row in report.watchers):
        counts[each.resource, each.route] += each.count
    table = make_table("Watchers", ["resource"], routes)
    for resource in sorted({resource for resource, _ in +counts}):
        table.add_row(resource, *(f"{counts[resource, route]:,}" for route in routes))
    return table


def _bar(shard_set: ShardSetReport) -> list[tuple[str, str]]:
    """A cell that touches any gap or overlap shows it, so that none is too narrow to see."""
    marks = ((_GAP, shard_set.gaps()), (_OVERLAP, shard_set.overlaps()))

    def mark(cell: HashRange) -> tuple[str, str]:
        touching = (
            m for m, ranges in marks for r in ranges if r.start < cell.end and cell.start < r.end
        )
        return next(touching, _WATCHED)

    return [mark(cell) for cell in equal_ranges(BAR_WIDTH)]
