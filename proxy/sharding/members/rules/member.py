"""One process of a controller, and the three sets of ranges that it has.

    claim     Reserved for it. No two claims overlap, in memory or in any stored state.
    shown     What its LISTs and WATCHes are filtered by. It grows only within its stored claim.
    granted   Where it may write, once that is stored. Always within what it has acknowledged.

Outside a handover the three are equal. A range is gained in the order claim, shown, granted, and
lost in the reverse order, so no two members are ever granted one range.
"""

from dataclasses import dataclass, field
from typing import Self

from proxy.sharding.members.rules.stored import Phase, Pod, Ranges, StoredMember, WatchedType

Point = int | None
"""The hash that a write concerns, or None where the write does not show it."""

NEVER = float("-inf")

_MOST_REFUSALS = 1024


def holds(ranges: Ranges, point: int) -> bool:
    return any(point in each for each in ranges)


@dataclass(eq=False, slots=True)
class Member:
    name: str
    since: float
    """When it entered its phase."""
    heard_at: float
    phase: Phase = Phase.WAITING
    pod: Pod | None = None
    terminating: bool = False
    holders: dict[str, str] = field(default_factory=dict)
    """Its identity in each Lease that it has asked for. Another identity is another process."""
    lease_seconds: int = 0
    lease_versions: dict[str, str] = field(default_factory=dict)
    led: bool = False
    """Its Lease has been seen, so refusing to renew that will make it exit."""
    proved_at: float = NEVER
    """The process that has these identities was running at this time, or later."""
    informers_started_at: float = NEVER
    """When it last listed while it had no watch, as a process does when it starts."""
    eligible_at: float = NEVER
    """It gains nothing before this, as after repeated crashes."""
    outdated: bool = False
    """What its informers hold can no longer be continued, so its reads are refused."""

    claim: Ranges = ()
    shown: Ranges = ()
    granted: Ranges = ()
    stored: StoredMember = field(default_factory=lambda: StoredMember(Phase.WAITING))
    silent_since: float = NEVER
    """When it was shown the first change that it has not acknowledged."""
    excused_until: float = NEVER
    """One of its informers was sent 410, and may pause until then before it lists."""
    acknowledged_at: float | None = NEVER
    """When its informers proved that they hold `shown`. None until they have."""
    moving_since: float | None = None
    lost: list[tuple[Ranges, float]] = field(default_factory=list)
    writes: list[Point] = field(default_factory=list)
    """Those that were admitted and are not yet answered."""
    refused: set[Point] = field(default_factory=set)
    """Where it was refused in ranges that were on their way to it. It is reminded of these."""

    watches: int = 0
    syncing: bool = False
    """One of its reads has not yet begun to answer."""
    watched_at: float | None = None
    """When a watch last opened or closed."""
    floor: int = 0
    types: dict[str, WatchedType] = field(default_factory=dict)

    @classmethod
    def restore(cls, name: str, stored: StoredMember, now: float) -> Self:
        """A new coordinator gives every member a whole timeout in which to be heard."""
        return cls(
            name=name,
            since=now,
            heard_at=now,
            phase=stored.phase,
            pod=stored.pod,
            holders=dict(stored.holders),
            lease_seconds=stored.lease_seconds,
            led=stored.led,
            outdated=stored.outdated,
            # Notice is given only to a process whose informers are known to be its own.
            informers_started_at=NEVER if stored.phase is Phase.LEAVING else now,
            claim=stored.claim,
            shown=stored.claim or stored.kept,
            granted=stored.granted,
            stored=stored,
            silent_since=now,
            acknowledged_at=None if stored.in_handover else NEVER,
            watched_at=now if stored.types else None,
            floor=stored.floor,
            types=dict(stored.types),
        )

    def to_store(self) -> StoredMember:
        # A range is stored as given up only after its last write, so a snapshot that is newer
        # than the stored state holds every write of the member that lost it.
        draining = not all(map(self.may_write, self.writes))
        return StoredMember(
            phase=self.phase,
            claim=self.claim,
            granted=self.stored.granted if draining else self.granted,
            kept=() if self.claim else self.shown,
            acknowledged=self.acknowledged,
            led=self.led,
            outdated=self.outdated,
            holders=dict(self.holders),
            lease_seconds=self.lease_seconds,
            pod=self.pod,
            floor=self.floor,
            types=dict(self.types),
        )

    @property
    def acknowledged(self) -> bool:
        return self.acknowledged_at is not None

    @property
    def must_keep_shown(self) -> bool:
        """Whether its informers may be those of a process that has never led.

        By restart such a process cannot be made to exit, nor be told that objects have gone.
        """
        return bool(self.shown and self.watched_at and not self.surely_led and not self.outdated)

    @property
    def surely_led(self) -> bool:
        """The process that started its informers has held its Lease."""
        return self.led and self.informers_started_at <= self.proved_at

    @property
    def idle(self) -> bool:
        """It has gone or only ever listed, and nothing of it is left but this record."""
        asks = self.phase is not Phase.GONE and (self.holders or self.phase is not Phase.WAITING)
        return not (asks or self.claim or self.watches)

    @property
    def steady(self) -> bool:
        return self.claim == self.shown == self.granted == self.stored.granted

    def may_write(self, point: Point) -> bool:
        if point is None:
            # It acts for some object that it sees, and outside a handover all of those are its own.
            return bool(self.granted) and self.steady
        return holds(self.granted, point) and holds(self.stored.granted, point)

    def strays(self, point: Point) -> bool:
        """Whether no handover explains a refused write here."""
        if point is None or not (self.granted and self.steady):
            return False
        return not any(holds(ranges, point) for ranges, _ in self.lost)

    def note_refusal(self, point: Point) -> None:
        if self.claim and (point is None or holds(self.claim, point)):
            self.refused.add(point if len(self.refused) < _MOST_REFUSALS else None)

    def become(self, phase: Phase, now: float) -> None:
        self.phase, self.since = phase, now

    def show(self, ranges: Ranges, now: float) -> None:
        self.silent_since = now if self.acknowledged else self.silent_since
        self.shown, self.acknowledged_at = ranges, None

    def acknowledge(self, ranges: Ranges, now: float) -> None:
        if ranges == self.shown and not self.acknowledged:
            self.acknowledged_at = now

    def doubt(self, now: float) -> None:
        """An informer that was taken for stopped has come back, and may lack what was gained."""
        self.granted = ()
        self.show(self.shown, now)

    def note_watch(self, change: int, now: float) -> None:
        self.watches += change
        self.watched_at = now

    def watched_within(self, seconds: float, now: float) -> bool:
        return bool(self.watches or (self.watched_at and now - self.watched_at < seconds))
