"""A replica of the proxy: what `RingLoop` and `MemberRequests` do, with the I/O taken out."""

import math

from proxy.members.core import admission, durations, facts
from proxy.members.core.state import Ring
from proxy.members.core.step import State, step
from proxy.members.core.witness import Applicant, Witness


class Replica:
    def __init__(self, world, name, filed):
        self.world, self.name, self.filed = world, name, filed
        self.witness, self.state = Witness(), State()
        self.alive = True
        self.hangs = False
        """Its machine has died, so its connections stay open and carry nothing."""
        self.stale_until = 0
        """Until then its watches bring nothing, and its own requests get no answer."""
        self._read = 0
        self._heartbeats = {}
        self._sent = None
        self._step_at = self._ask_at = 0
        self._counted_at = -math.inf
        self._obstacles = {}
        self._seen_changes = -1

    @property
    def ring(self):
        return self.witness.ring

    @property
    def trusted(self):
        return self.alive and self.world.now < self.witness.trusted_until

    def applicant(self, process):
        """None if the view is not for it."""
        pod = process.pod.identity
        name = pod.name if pod else process.pod.name
        for member in self.ring.members.values():
            if (member.name, member.pod) == (name, pod):
                return Applicant(
                    name, pod, member.definition, self.ring.definitions[member.definition]
                )
        if self.ring.members and (stored := self.ring.definitions.get(self.ring.definition)):
            return Applicant(name, pod, self.ring.definition, stored)
        return self.filed and Applicant(name, pod, *self.filed)

    def member(self, who):
        member = self.ring.members.get(who.key)
        return member if member and member.definition == who.digest else None

    def lets_lead(self, who, identity, seconds):
        self.witness.note_lease(who, f"leader {identity}", seconds, self.world.now)
        return bool((member := self.member(who)) and admission.may_lead(member))

    def lets_read(self, who, *, resumes):
        self.witness.note_read(who, "pods", self.world.now, resumes=resumes)
        allowed = admission.may_watch if resumes else admission.may_list
        member = self.trusted and self.member(who)
        return member if member and allowed(self.ring, member) else None

    def cuts(self, who, epoch):
        member = self.member(who)
        if not (member and member.epoch == epoch and admission.may_watch(self.ring, member)):
            return True
        pause = self.ring.timeout(member) / durations.QUESTIONS_A_TIMEOUT
        return not self.ring.elects(member) and self.witness.quiet(who.key, self.world.now) >= pause

    def lets_write(self, who):
        member = self.member(who)
        return bool(self.trusted and member and admission.may_write(member, None))

    def tick(self):
        world = self.world
        if not (world.api_up and world.now >= self.stale_until):
            self.state = State()
            return
        news = self._follow_records() or self._seen_changes != world.changes
        if news or world.now >= self._step_at:
            self._seen_changes = world.changes
            settling = any(member.free_since for member in self.ring.members.values())
            self._step_at = world.now + (0 if settling else durations.TICK_AT_REST)
            if self.trusted or self.witness.idle:
                self._step()
        self._beat()

    def _follow_records(self):
        world, ring = self.world, self.ring
        unread, self._read = world.records[self._read :], len(world.records)
        for name, record in unread:
            if name == "ring":
                ring = record or Ring()
            elif record:
                self._heartbeats[name] = record, world.now
            else:
                self._heartbeats.pop(name, None)
        self.witness.follow(ring, world.now)
        self.witness.cleared = {k: m.free_since for k, m in ring.members.items() if m.free_since}
        if self._sent:
            if not self.trusted:
                self.state = State()
            self.witness.note_stored(*self._sent)
            self._sent = None
        return bool(unread)

    def _beat(self):
        heartbeat = self.witness.heartbeat(self.name, self.filed, self.world.now)
        if self.witness.idle:
            if self.name in self._heartbeats:
                self.world.records.append((self.name, None))
        elif self.witness.is_due(heartbeat, self.world.now):
            self.world.records.append((self.name, heartbeat))
            self._sent = heartbeat, self.world.now

    def _step(self):
        world, before = self.world, self.ring
        known = facts.Facts(
            replicas={
                n: facts.Replica(h, world.now - at) for n, (h, at) in self._heartbeats.items()
            },
            filed=self.filed[0] if self.filed else "",
            weights=world.weights,
            weights_age=world.now - self._counted_at,
            obstacles=self._obstacles,
            **world.cluster_facts(),
        )
        self.state, effects = step(State(before, self.state.since), known, world.now)
        if known.planner not in (None, self.name):
            return
        if self.state.ring is not before:
            if world.ring.serial != before.serial:
                return
            world.store(self.state.ring)
        self._obstacles = {}
        for effect in effects:
            self._carry_out(effect)

    def _carry_out(self, effect):
        match effect:
            case facts.Evict(member, grace, dry_run) if (
                not dry_run or self.world.now >= self._ask_at
            ):
                self._obstacles[member.pod.uid] = self.world.deployment.evict(
                    member.pod, grace, dry_run
                )
                self._ask_at = self.world.now + durations.ASK_BUDGET_AGAIN
                self.world.changes += 1
            case facts.AnnounceRefusal(member):
                self.world.refused.append(member.name)
            case facts.DeleteCopy(copy):
                self.world.copies.pop(copy.member, None)
            case facts.ForgetReplica(name):
                self.world.records.append((name, None))
            case facts.CountObjects():
                self._counted_at, self._step_at = self.world.now, 0
            case facts.DeleteRing() if self.world.ring.serial:
                self.world.store(None)
