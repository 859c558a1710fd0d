"""Gathering the reports of several replicas, and showing them as one."""

import asyncio
import socket
from collections import Counter
from collections.abc import Iterable
from ipaddress import ip_address

import aiohttp
import msgspec
from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Column, Table
from rich.text import Text
from yarl import URL

from hashring import HashRange, equal_ranges
from proxy.kube.status import SetupError
from proxy.observe.report import RangeReport, Report, ShardSetReport, merge_shard_sets

_BAR_WIDTH = 64
_WATCHED, _GAP, _OVERLAP = ("█", "green"), ("·", "bold red"), ("▒", "yellow")


def fetch_reports(addresses: list[str]) -> dict[str, Report]:
    """Fail if any replica is silent, since its clients' ranges would look like gaps."""

    async def fetch_all() -> dict[str, Report]:
        urls = dict.fromkeys(url for address in addresses for url in _resolve(address))
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10)) as session:
            return {
                f"{url.authority}{url.path}".rstrip("/"): await _fetch(session, url) for url in urls
            }

    return asyncio.run(fetch_all())


def print_json(reports: dict[str, Report]) -> None:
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
    document = msgspec.json.encode({"replicas": reports, "shardSets": shard_sets})
    print(msgspec.json.format(document).decode())


def print_tables(reports: dict[str, Report]) -> None:
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = 160
    console.print(_feeds(reports), _watchers(reports))
    shard_sets = merge_shard_sets(reports.values())
    console.print(" Shard sets" if shard_sets else " No client watches a shard.", style="bold")
    for each in shard_sets:
        view = f" in view {each.view}" if each.view else ""
        uncovered, overlap = _percent(each.uncovered_ratio()), _percent(each.overlap_ratio())
        title = f"{each.resource} by {each.key}{view}"
        console.print(f"\n {title}: {uncovered} uncovered, {overlap} overlap")
        console.print(Text.assemble(" ", *_bar(each)))
    if shard_sets:
        legend = (" ", _WATCHED, " one watcher  ", _GAP, " none  ", _OVERLAP, " several")
        console.print("", Text.assemble(*legend), sep="\n")


def _resolve(address: str) -> list[URL]:
    try:
        url = URL(address if "://" in address else f"http://{address}")
        found = socket.getaddrinfo(url.host, url.port, type=socket.SOCK_STREAM)
    except (ValueError, OSError) as problem:
        raise SetupError(
            f"{address} is not a metrics address such as 127.0.0.1:8081: {problem}"
        ) from None
    hosts = {ip_address(each[4][0]) for each in found}
    # One family only, or a replica with both would count twice.
    hosts = {host for host in hosts if host.version == min(each.version for each in hosts)}
    return [url] if len(hosts) == 1 else [url.with_host(host) for host in sorted(map(str, hosts))]


async def _fetch(session: aiohttp.ClientSession, url: URL) -> Report:
    try:
        async with session.get(url / "statusz", raise_for_status=True) as reply:
            return msgspec.json.decode(await reply.read(), type=Report)
    except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as problem:
        cause = str(problem) or "timed out"
        raise SetupError(
            f"no status from {url}; is it a --metrics-listen address? {cause}"
        ) from None


def _table(title: str, texts: Iterable[str], numbers: Iterable[str]) -> Table:
    columns = [Column(name, overflow="fold") for name in texts]
    columns += (Column(name, justify="right") for name in numbers)
    return Table(
        *columns, title=f" {title}", title_justify="left", title_style="bold", box=box.SIMPLE_HEAD
    )


def _feeds(reports: dict[str, Report]) -> Table:
    numbers = ("objects", "size", "stale", "watchers", "behind", "max lag")
    table = _table("Feeds", ("replica", "resource", "encoding"), numbers)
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
    table = _table("Watchers", ["resource"], routes)
    for resource in sorted({resource for resource, _ in +counts}):
        table.add_row(resource, *(f"{counts[resource, route]:,}" for route in routes))
    return table


def _bar(shard_set: ShardSetReport) -> list[tuple[str, str]]:
    """A cell shows the worst that is in it, so that no gap is too narrow to see."""
    marks = ((_GAP, shard_set.gaps()), (_OVERLAP, shard_set.overlaps()))

    def mark(cell: HashRange) -> tuple[str, str]:
        touching = (
            m for m, ranges in marks for r in ranges if r.start < cell.end and cell.start < r.end
        )
        return next(touching, _WATCHED)

    return [mark(cell) for cell in equal_ranges(_BAR_WIDTH)]


def _percent(ratio: float) -> str:
    return f"{100 * ratio:.3g}%"
