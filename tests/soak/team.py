"""What must hold among the members of a view, and what befalls them.

Each write leaves its writer's name in the object, so the API server's history shows who wrote when.
"""

import asyncio
import itertools
from collections import Counter

from proxy.sandbox.rights import EVERYWHERE, Right
from tests.soak.member import LEASE_SECONDS, WRITTEN_BY
from tests.support.waiting import LEISURELY, eventually

FEWEST, _MOST = 2, 4

_RIGHTS = [
    Right("*", "*", "get list watch patch"),
    Right("coordination.k8s.io", "leases", "get create update"),
]


class Team:
    """A subclass runs the processes. The name is also that of the team's namespace."""

    def __init__(self, rig, name, resources, *, elects=True):
        self.rig, self.name, self.resources, self.elects = rig, name, resources, elects
        self.size = 0
        self.running = []
        self.writes = {}
        self.told_gone = []
        """The process, resource, item and RV, for each object that has left an informer."""
        self.numbers = itertools.count()
        self._checked = {}

    def prepare(self):
        """Make the team's account, and return its view for the replicas' files."""
        user, self.token = self.rig.cluster.service_account(self.name, "controller")
        self.rig.cluster.grant(user, {EVERYWHERE: _RIGHTS})
        return {self.name: self.view() | {"users": [user]}}

    def view(self):
        rules = {"*": {"shardBy": "uid"}, "leases.coordination.k8s.io": {"shardBy": "none"}}
        view = {"resources": rules, "members": {"timeout": f"{LEASE_SECONDS}s", "delay": "3s"}}
        return view | ({"leases": [f"{self.name}/leader"]} if self.elects else {})

    async def check_shares(self):
        """Once nothing goes wrong, each object is in one informer, whose member alone may write."""
        try:
            await eventually(self._what_is_unsettled, equals="", pause=LEISURELY)
        except AssertionError as failure:
            self.rig.tally.fail("members that do not settle", f"{self.name}: {failure}")

    async def _what_is_unsettled(self):
        members = [each for each in self.running if each.leads and each.stores]
        if len(members) != self.size:
            return f"{members} work, of {self.running}, and {self.size} should"
        for resource in self.resources:
            held = [item for each in members for item in each.stores.get(resource, {}).values()]
            state = self.rig.truths[resource].state.values()
            surplus = Counter((item.key, item.rv) for item in held)
            surplus.subtract((item.key, item.rv) for item in state)
            if wrong := {key: count for key, count in surplus.items() if count}:
                return f"{resource} that are missing, stale or held twice: {wrong}"
        for member, resource in itertools.product(members, self.resources):
            if resource not in member.stores:
                return f"{member} has not listed {resource}"
            for own in (True, False):
                state = self.rig.truths[resource].state.values()
                item = next((i for i in state if (i.uid in member.stores[resource]) == own), None)
                if item and (status := await member.write(resource, item)) != (200 if own else 423):
                    return f"{member} got {status} for {item.key}; it holds it: {own}"
        return ""

    def check_writes(self):
        """Go through the changes that have come since the last call."""
        for resource in self.resources:
            histories, truth = {}, self.rig.truths[resource]
            after, self._checked[resource] = self._checked.get(resource, 0), truth.rv
            for change in truth.between(after, truth.rv):
                label = change.new and change.new.annotations.get(WRITTEN_BY)
                if label in self.writes and label != change.old.annotations.get(WRITTEN_BY):
                    histories.setdefault(change.new.uid, []).append(
                        (change.new, self.writes[label])
                    )
            for history in histories.values():
                self._check_one_object(resource, history)

    def check_losses(self):
        """No process is ever told that a live object is gone."""
        told, self.told_gone = self.told_gone, []
        for process, resource, item, rv in told:
            if rv > (truth := self.rig.truths[resource]).rv:
                self.told_gone.append((process, resource, item, rv))
            elif (alive := truth.state_at(rv).get(item.key)) and alive.uid == item.uid:
                what = f"{process} lost {resource} {item.key} at {rv}"
                self.rig.tally.fail("a member was told that a live object is gone", what)

    def _check_one_object(self, resource, history):
        earlier = set()
        for (before, last), (item, write) in itertools.pairwise(history):
            if write.process is last.process:
                continue
            self.rig.tally.changes_of_writer += 1
            earlier.add(last.process)
            if write.seen_when_answered is None:
                continue
            what = f"{resource} {item.key}: {last} at {before.rv}, then {write} at {item.rv}"
            if write.seen_when_answered < before.rv:
                kind = "a member wrote before it had seen the last owner's write"
                self.rig.tally.fail(kind, what)
            elif write.process in earlier and last.process in write.rivals:
                self.rig.tally.fail("two members wrote in one range", what)


async def _any_member(rig, chance):
    team = chance.choice(rig.teams)
    return team, chance.choice(await eventually(lambda: team.running))


async def a_team_is_scaled(rig, chance):
    team = chance.choice(rig.teams)
    await team.scale(chance.choice([n for n in range(FEWEST, _MOST + 1) if n != team.size]))
    await asyncio.sleep(chance.uniform(0, 3))


async def a_team_is_rolled_out(rig, chance):
    await chance.choice(rig.teams).roll_out()


async def a_member_crashes(rig, chance):
    _, member = await _any_member(rig, chance)
    member.crash.set()


async def a_node_is_lost(rig, chance):
    team, member = await _any_member(rig, chance)
    await team.lose(member, noticed_after=chance.uniform(0, 1.5 * LEASE_SECONDS))


async def a_member_freezes(rig, chance):
    """For longer than its Lease at times, so that it thaws with a share that has gone."""
    _, member = await _any_member(rig, chance)
    member.was_frozen = True
    member.awake.clear()
    await asyncio.sleep(chance.uniform(1, 2 * LEASE_SECONDS))
    member.awake.set()


OF_MEMBERS = [
    a_team_is_scaled,
    a_team_is_rolled_out,
    a_member_crashes,
    a_node_is_lost,
    a_member_freezes,
]
