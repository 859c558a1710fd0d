"""Drawing a view's ring: which member has which part of the hash space."""

from itertools import cycle
from string import ascii_letters, digits

from rich.console import Console
from rich.text import Text

from hashring import HashRange, coverage, equal_ranges, intersect
from proxy.cli.printing import BAR_WIDTH, make_table
from proxy.members.ring.report import MemberReport, RingReport, Span
from proxy.observe.faults import percent

Mark = tuple[str, str]

_UNOWNED = ("·", "bold red")
_COLORS = ("green", "cyan", "magenta", "blue", "yellow")


def print_ring(console: Console, ring: RingReport) -> None:
    marks = list(zip(cycle(ascii_letters.swapcase() + digits), cycle(_COLORS), ring.members))
    title = f"Members of view {ring.view}" + (ring.planner and f" (planned by {ring.planner})")
    table = make_table("", ("", "member", "phase"), ("ranges", "space", "objects", "watches"))
    table.title = None
    table.add_column("note")
    for symbol, color, member in marks:
        table.add_row(
            Text(symbol, color),
            member.name,
            member.phase,
            f"{len(member.ranges):,}",
            percent(coverage(_hashes(member.ranges))),
            f"{member.objects:,}",
            f"{member.watches:,}",
            Text(_note(member)),
        )
    console.print(f"\n {title}\n", style="bold")
    owned = [((symbol, color), _hashes(member.ranges)) for symbol, color, member in marks]
    planned = [((symbol, color), _hashes(member.planned)) for symbol, color, member in marks]
    now = _bar(owned, _hashes(ring.unowned))
    console.print(Text.assemble(" ", *now, f"  now: {percent(ring.unowned_ratio)} unowned"))
    if planned != owned and any(ranges for _, ranges in planned):
        console.print(Text.assemble(" ", *_bar(planned, []), "  planned"))
    console.print(table)


def _bar(held: list[tuple[Mark, list[HashRange]]], unowned: list[HashRange]) -> list[Mark]:
    """A cell shows the member that has most of it. No gap is too narrow to see."""

    def mark(cell: HashRange) -> Mark:
        parts = [(coverage(intersect(ranges, [cell])), mark) for mark, ranges in held]
        part, largest = max(parts, default=(0, _UNOWNED))
        return largest if part and not intersect(unowned, [cell]) else _UNOWNED

    return [mark(cell) for cell in equal_ranges(BAR_WIDTH)]


def _note(member: MemberReport) -> str:
    return member.step + (f" ({member.handover_seconds:.0f}s)" if member.handover_seconds else "")


def _hashes(spans: list[Span]) -> list[HashRange]:
    return [span.hashes for span in spans]
