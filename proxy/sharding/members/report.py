"""What a coordinator reports of its view, for /statusz and the metrics."""

import msgspec

from hashring import HashRange, coverage, weigh
from proxy.sharding.members.rules.ring import Ring


class Span(msgspec.Struct):
    start: str
    end: str
    """In hex, since JSON numbers lose the low bits."""

    @classmethod
    def of(cls, hashes: HashRange) -> "Span":
        return cls(f"0x{hashes.start:016x}", f"0x{hashes.end:016x}")

    @property
    def hashes(self) -> HashRange:
        return HashRange(int(self.start, 16), int(self.end, 16))


class MemberReport(msgspec.Struct, rename="camel"):
    name: str
    phase: str
    ranges: list[Span]
    """Where it may write."""
    planned: list[Span]
    """Where it is to write once the handovers under way are done."""
    objects: int
    """Of the cached types that members watch."""
    watches: int
    step: str
    """The step of a handover that it waits in, or empty."""
    handover_seconds: float


class RingReport(msgspec.Struct, rename="camel"):
    view: str
    handover: str
    members: list[MemberReport]
    unowned: list[Span]
    unowned_ratio: float


def ring_report(view_name: str, ring: Ring, now: float) -> RingReport:
    listed = sorted((each for each in ring.roster if not each.idle), key=lambda each: each.name)
    objects = weigh({each.name: each.granted for each in listed}, ring.planner.weights)
    members = [
        MemberReport(
            name=each.name,
            phase=each.phase,
            ranges=[*map(Span.of, each.granted)],
            planned=[*map(Span.of, ring.planner.target.get(each.name, ()))],
            objects=objects[each.name],
            watches=each.watches,
            step=ring.steps.get(each.name, ""),
            handover_seconds=round(now - (each.moving_since or now), 3),
        )
        for each in listed
    ]
    unowned = ring.unowned()
    handover = ring.roster.settings.handover
    return RingReport(view_name, handover, members, [*map(Span.of, unowned)], coverage(unowned))
