"""What a replica reports of a view's members, for /statusz and the metrics."""

import time

import msgspec

from hashring import HashRange, coverage, weigh
from proxy.members.core.explain import Note
from proxy.members.core.facts import Facts
from proxy.members.core.state import Phase
from proxy.members.ring.loop import RingLoop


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
    """Counted in the cache, among the objects that members have been allowed to list."""
    watches: int
    step: str
    """What it waits for, or what is wrong with it."""
    handover_seconds: float
    blind: bool = False


class WaitReport(msgspec.Struct, rename="camel"):
    ranges: list[Span]
    member: str
    """The member that is waited for, if it has a name yet."""
    seconds: float
    waits_for: str


class RingReport(msgspec.Struct, rename="camel"):
    view: str
    handover: str
    members: list[MemberReport]
    unowned: list[Span]
    unowned_ratio: float
    waits: list[WaitReport] = []
    planner: str = ""
    """The address of the replica that plans."""
    plans: bool = True
    """Whether this replica is the planner."""
    problem: str = ""
    """Why this replica admits no writes."""


def ring_report(loop: RingLoop) -> RingReport:
    ring, explanation = loop.ring, loop.replica.state.explanation
    replicas = loop.replica.peers(time.monotonic())
    sightings = [each.heartbeat.sightings for each in replicas.values() if each.living]
    owned = {k: m.share if m.owns_share else () for k, m in ring.members.items()}
    objects = weigh(owned, loop.weights.listable)
    members = []
    for key, member in sorted(ring.members.items()):
        note = explanation.notes.get(key, Note(""))
        stays = member.phase in (Phase.WAITING, Phase.WORKING) and member.share in ring.plan
        members.append(
            MemberReport(
                name=member.name,
                phase=member.phase,
                ranges=[*map(Span.of, owned[key])],
                planned=[*map(Span.of, member.share if stays else ())],
                objects=objects[key],
                watches=sum(seen[key].watch_count for seen in sightings if key in seen),
                step=note.text,
                handover_seconds=round(note.seconds, 3),
                blind=note.blind,
            )
        )
    unowned = ring.unowned() if ring.definition else []
    planner, serves = Facts(peers=replicas).planner, loop.trusted or loop.replica.witness.idle
    return RingReport(
        view=loop.name,
        handover="restart",
        members=members,
        unowned=[*map(Span.of, unowned)],
        unowned_ratio=coverage(unowned),
        waits=[
            WaitReport([*map(Span.of, each.ranges)], each.member, round(each.seconds, 3), each.text)
            for each in explanation.waits
        ],
        planner=replicas[planner].heartbeat.address if planner else "",
        plans=serves and planner in (None, loop.replica.name),
        problem=loop.problem or ("" if serves else "its heartbeat is overdue"),
    )
