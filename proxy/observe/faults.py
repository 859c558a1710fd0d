"""What `shardwatch status --check` fails on, each with the alert that reports the same."""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from hashring import coverage
from proxy.members.core.durations import STUCK
from proxy.members.ring.report import RingReport, WaitReport
from proxy.observe.advice.evidence import merge_evidence
from proxy.observe.advice.objections import harm_done
from proxy.observe.report import (
    DeclaredSetReport,
    Report,
    merge_declared_sets,
    merge_rings,
    merge_shard_sets,
)

_MOST_NAMED = 10


class Fault(NamedTuple):
    alert: str
    message: str


def find_faults(reports: Collection[Report]) -> Iterator[Fault]:
    for each in merge_shard_sets(reports):
        if ratio := each.uncovered_ratio():
            message = f"gap: no one watches {percent(ratio)} of {each.title}"
            yield Fault("ShardwatchRangeUnwatched", message)
        if ratio := each.overlap_ratio():
            message = f"overlap: several clients watch {percent(ratio)} of {each.title}"
            yield Fault("ShardwatchRangeWatchedTwice", message)
    for declared in merge_declared_sets(reports):
        if absent := _absent_shards(declared.watching, declared):
            message = f"missing shard: in view {declared.view}, nothing watches as {absent}"
            yield Fault("ShardwatchShardMissing", message)
        if declared.leading is not None and (idle := _absent_shards(declared.leading, declared)):
            message = f"missing leader: in view {declared.view}, no one leads {idle}"
            yield Fault("ShardwatchLeaderMissing", message)
    for view, conduct in merge_evidence(e for replica in reports for e in replica.conduct).items():
        for harm in harm_done(conduct):
            yield Fault("ShardwatchHarmSeen", f"{harm.kind} in view {view}: {harm.reason}")
    rings = merge_rings(reports)
    expected = {view for replica in reports for view in replica.member_views}
    for view in sorted(expected - {ring.view for ring in rings if not ring.problem}):
        why = next((f": {ring.problem}" for ring in rings if ring.view == view), "")
        message = f"no coordinator: none of these replicas can keep the shares of view {view}{why}"
        yield Fault("ShardwatchNoCoordinator", message)
    for ring in rings:
        yield from _ring_faults(ring)


def _ring_faults(ring: RingReport) -> Iterator[Fault]:
    if ring.unowned:
        waits = "".join(f". {describe_wait(wait)}" for wait in ring.waits[:_MOST_NAMED])
        message = f"gap: in view {ring.view}, no member owns {percent(ring.unowned_ratio)}{waits}"
        yield Fault("ShardwatchRangeUnowned", message)
    for member in ring.members:
        if member.blind or member.handover_seconds > STUCK:
            message = f"stuck handover: in view {ring.view}, {member.name} {member.step}"
            yield Fault("ShardwatchHandoverStuck", message)


def describe_wait(wait: WaitReport) -> str:
    part = percent(coverage(span.hashes for span in wait.ranges))
    return f"{part} has waited {wait.seconds:.0f}s for {wait.waits_for}"


def percent(ratio: float) -> str:
    return f"{100 * ratio:.3g}%"


def _absent_shards(present: list[int], declared: DeclaredSetReport) -> str:
    known, count = set(present), declared.count
    missing = (f"{index}-of-{count}" for index in range(count) if index not in known)
    more = count - len(known) - _MOST_NAMED
    return ", ".join(islice(missing, _MOST_NAMED)) + (f" and {more:,} more" if more > 0 else "")
