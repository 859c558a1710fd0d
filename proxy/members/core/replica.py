"""All that one replica of the proxy decides for one view. Its caller supplies the I/O and the time.

`ring/loop.py` drives this in production, and the tests' simulation drives the very same class.
"""

import math
from collections.abc import Callable

from msgspec.structs import replace

from proxy.members.core import admission, durations
from proxy.members.core.facts import Effect, Facts, Heartbeat, Peer, Sighting
from proxy.members.core.state import Definition, Member, Ring
from proxy.members.core.step import State, step
from proxy.members.core.traffic import Traffic
from proxy.members.core.witness import Applicant, Witness


class Replica:
    def __init__(self, name: str, *, from_annotation: bool = False) -> None:
        self.name = name
        self.ring = Ring(from_annotation=from_annotation)
        self.ring_is_stored = False
        """If its Lease is spoilt, deleted or taken back in time, the ring is stored again."""
        self.witness, self.traffic, self.state = Witness(), Traffic(), State()
        self._heartbeats: dict[str, tuple[Heartbeat, float]] = {}
        self._sent: Heartbeat | None = None
        self._sent_at = -math.inf

    @property
    def knows_nothing(self) -> bool:
        return self.witness.idle and not (self._heartbeats or self.ring.members)

    def trusted(self, now: float) -> bool:
        """Whether no share that this replica's ring shows as worked can have gone to another."""
        return now < self._sent_at + durations.TRUST

    def peers(self, now: float) -> dict[str, Peer]:
        return {name: Peer(beat, now - at) for name, (beat, at) in self._heartbeats.items()}

    # What the watch on the proxy's Leases brings

    def note_ring(self, ring: Ring | None, now: float, *, deleted: bool = False) -> None:
        """None stands for a ring that cannot be read."""
        # After a restore of etcd the processes still run, with the shares of the later ring.
        if not ring or (ring.serial < self.ring.serial and self.ring.members):
            self.ring_is_stored = False
            return
        self.ring_is_stored = not deleted
        if deleted and not ring.members:
            ring = Ring(from_annotation=ring.from_annotation, serial=ring.serial)
        self.ring = ring
        self.witness.follow(ring, now)
        self.traffic.follow(ring)

    def note_heartbeat(self, replica: str, heartbeat: Heartbeat | None, now: float) -> None:
        if heartbeat is None:
            self._heartbeats.pop(replica, None)
        else:
            self._heartbeats[replica] = heartbeat, now

    # Requests. Each returns the member if the request may go on.

    def ask_to_lead(self, who: Applicant, holder: str, seconds: int, now: float) -> Member | None:
        """This needs no trust, so that the proxy's own trouble makes no member lose its Lease."""
        self.witness.note_lease(who, holder, seconds, now)
        member = self._member(who)
        return member if member and admission.may_lead(member) else None

    def ask_to_read(
        self, who: Applicant, scope: tuple[str, str] | None, now: float, *, resumes: bool
    ) -> Member | None:
        self.witness.note_read(who, scope, now, resumes=resumes)
        return self.reader(who, now, resumes=resumes)

    def reader(self, who: Applicant, now: float, *, resumes: bool) -> Member | None:
        """In a stale ring, the member's name may still have the share of an earlier process."""
        allowed = admission.may_watch if resumes else admission.may_list
        member = self._member(who)
        return member if member and self.trusted(now) and allowed(self.ring, member) else None

    def writer(self, who: Applicant, point: admission.Point, now: float) -> Member | None:
        return self.owner(who, point) if self.trusted(now) else None

    def owner(self, who: Applicant, point: admission.Point) -> Member | None:
        """The member, if it owns the point according to a ring that may be stale."""
        member = self._member(who)
        return member if member and admission.may_write(member, point) else None

    def _member(self, who: Applicant) -> Member | None:
        member = self.ring.members.get(who.key)
        return member if member and member.definition == who.digest else None

    # Chores

    def tend(self, now: float, news: Callable[[], None]) -> None:
        """Call this at least every TICK_AT_REST. `news` is called when a heartbeat may be due."""
        self.witness.follow(self.ring, now)
        self.witness.note_caches_filling(self.traffic, now)
        self.traffic.tend_writes(now, trusted=self.trusted(now))
        relisted = [beat.relisted for beat, _ in self._heartbeats.values()]
        self.traffic.tend_heirs(now, relisted, news)
        self.traffic.probe_quiet_members(now, lambda key: self.witness.quiet(key, now))

    def heartbeat(
        self, address: str, from_config: tuple[str, Definition] | None, now: float
    ) -> Heartbeat:
        """`from_config` is the view in this replica's config file, with its digest."""
        offered = self.witness.definitions() | dict([from_config] if from_config else [])
        return Heartbeat(
            address=address,
            definition=from_config[0] if from_config else "",
            definitions={k: v for k, v in offered.items() if v != self.ring.definitions.get(k)},
            sightings=self.witness.sightings(self.traffic, now),
            cleared=self.traffic.cleared(),
            relisted=self.traffic.relisted(),
            slow_writes=self.traffic.has_slow_writes(now),
            scopes=self.witness.scopes(),
        )

    def is_due(self, heartbeat: Heartbeat, now: float) -> bool:
        return now >= self._sent_at + durations.BEAT or self._news(heartbeat) != self._sent

    def note_stored(self, heartbeat: Heartbeat, sent_at: float, now: float) -> None:
        """Call this once the heartbeat has come back on the watch that also brings the ring."""
        if not self.trusted(now):
            self.restart_timers()
        self._sent, self._sent_at = self._news(heartbeat), sent_at

    def distrust(self) -> None:
        """Call this before the heartbeat is deleted, or marked as retired."""
        self._sent, self._sent_at = None, -math.inf

    def restart_timers(self) -> None:
        """No member is blamed for a time in which this replica could not have heard it."""
        self.state = State(explanation=self.state.explanation)

    def plan(self, facts: Facts, now: float) -> tuple[Ring, list[Effect]] | None:
        """Step the rules. Return the next ring and its effects, if this replica is to store it.

        Every replica steps, so that its timers are running when it has to become the planner.
        """
        if not (self.trusted(now) or self.witness.idle):
            return None
        self.state, effects = step(State(self.ring, self.state.since), facts, now)
        is_planner = facts.planner in (None, self.name)
        must_restore = self.ring.members and not self.ring_is_stored
        return (self.state.ring, effects) if is_planner or must_restore else None

    def _news(self, heartbeat: Heartbeat) -> Heartbeat:
        """How long a member has been quiet is news only when that passes its timeout."""

        def coarse(key: str, sighting: Sighting) -> Sighting:
            member = self.ring.members.get(key)
            timeout = self.ring.timeout(member) if member else durations.TIMEOUT
            is_silent = sighting.quiet is None or sighting.quiet >= timeout
            return replace(sighting, quiet=is_silent, watch_count=0)

        sightings = {key: coarse(key, each) for key, each in heartbeat.sightings.items()}
        return replace(heartbeat, sightings=sightings)
