"""The members of a view, as they join, leave, die and freeze.

Each write leaves its writer's name in the object, so the API server's history shows who wrote when.
"""

import asyncio
import itertools
from collections import Counter

from tests.soak.member import LEASE_SECONDS, WRITTEN_BY, Member
from tests.soak.writers import NAMESPACES
from tests.support.waiting import eventually

_FEWEST, _MOST = 2, 4


class Team:
    def __init__(self, rig, view, resources, *, handover, elects=True):
        self.rig, self.view, self.resources = rig, view, resources
        self.handover, self.elects = handover, elects
        self.writes = {}
        self.told_gone = []
        """The process, resource, item and RV, for each object that has left an informer."""
        self.members = {}
        """The process that runs under each name."""
        self._tasks, self._checked = {}, {}
        self._numbers = itertools.count()

    def definition(self):
        view = {
            "resources": {
                "*": {"shardBy": "uid"},
                "leases.coordination.k8s.io": {"shardBy": "none"},
            },
            "members": {"handover": self.handover, "timeout": f"{LEASE_SECONDS}s", "delay": "3s"},
        }
        if self.elects:
            return view | {"leases": [f"{NAMESPACES[0]}/{self.view}"]}
        return view | {"users": ["controller"]}

    async def run(self):
        try:
            async with asyncio.TaskGroup() as self._group:
                for _ in range(_FEWEST):
                    self.join()
                await asyncio.Future()
        finally:
            self.members, self._tasks = {}, {}

    def join(self):
        if len(self._tasks) < _MOST:
            name = f"{self.view}-{next(self._numbers)}"
            self._tasks[name] = self._group.create_task(self._keep_running(name))

    async def remove(self, chance):
        """Stop one member's process without a word, and return it."""
        name = chance.choice(list(self.members))
        (task := self._tasks.pop(name)).cancel()
        await asyncio.wait([task])
        if len(self._tasks) < _FEWEST:
            self.join()
        return self.members.pop(name)

    async def _keep_running(self, name):
        for life in itertools.count():
            self.members[name] = Member(self, name, f"{name}_{life}")
            await self.members[name].run()
            self.rig.tally.trace(f"{name} has lost its Lease")
            self.rig.tally.refusals["a member lost its Lease"] += 1
            await asyncio.sleep(1)

    async def check_shares(self):
        """Once nothing goes wrong, each object is in one informer, whose member alone may write."""
        try:
            await eventually(self._what_is_unsettled, equals="")
        except AssertionError as failure:
            self.rig.tally.fail("members that do not settle", f"{self.view}: {failure}")

    async def _what_is_unsettled(self):
        # By restart, one that has crashed often stands by for minutes.
        members = [each for each in self.members.values() if each.leads]
        for resource in self.resources:
            held = [item for each in members for item in each.stores.get(resource, {}).values()]
            state = self.rig.truths[resource].state.values()
            surplus = Counter((item.key, item.rv) for item in held)
            surplus.subtract((item.key, item.rv) for item in state)
            if wrong := {key: count for key, count in surplus.items() if count}:
                return f"{resource} that are missing, stale or held twice: {wrong}"
        for member, resource in itertools.product(members, self.resources):
            if resource not in member.stores:
                return f"{member.identity} has not listed {resource}"
            for own in (True, False):
                state = self.rig.truths[resource].state.values()
                item = next((i for i in state if (i.uid in member.stores[resource]) == own), None)
                if item and (status := await member.write(resource, item)) != (200 if own else 423):
                    return f"{member.identity} got {status} for {item.key}; it holds it: {own}"
        return ""

    def check_writes(self):
        """Go through the changes that have come since the last call."""
        for resource in self.resources:
            histories, truth = {}, self.rig.truths[resource]
            after, self._checked[resource] = self._checked.get(resource, 0), truth.rv
            for change in truth.between(after, truth.rv):
                label = change.new and change.new.annotations.get(WRITTEN_BY)
                if label and label != change.old.annotations.get(WRITTEN_BY):
                    histories.setdefault(change.new.uid, []).append(
                        (change.new, self.writes[label])
                    )
            for history in histories.values():
                self._check_one_object(resource, history)

    def check_losses(self):
        """By restart, no process is ever told that a live object is gone."""
        told, self.told_gone = self.told_gone, []
        for process, resource, item, rv in told if self.handover == "restart" else ():
            if rv > (truth := self.rig.truths[resource]).rv:
                self.told_gone.append((process, resource, item, rv))
            elif (alive := truth.state_at(rv).get(item.key)) and alive.uid == item.uid:
                what = f"{process} lost {resource} {item.key} at {rv}"
                self.rig.tally.fail("a member was told that a live object is gone", what)

    def _check_one_object(self, resource, history):
        ended = set()
        for (before, last), (item, write) in itertools.pairwise(history):
            if write.process == last.process:
                continue
            self.rig.tally.changes_of_writer += 1
            ended.add((last.process, last.tenure_when_sent))
            if write.seen_when_answered is None:
                continue
            what = f"{resource} {item.key}: {last} at {before.rv}, then {write} at {item.rv}"
            if write.seen_when_answered < before.rv:
                self.rig.tally.fail(
                    "a member wrote before it had seen the last owner's write", what
                )
            elif (
                write.tenure_when_answered and (write.process, write.tenure_when_answered) in ended
            ):
                self.rig.tally.fail("two members wrote in one range", what)


async def a_member_joins(rig, chance):
    chance.choice(rig.teams).join()
    await asyncio.sleep(chance.uniform(0, 3))


async def a_member_leaves(rig, chance):
    await (await chance.choice(rig.teams).remove(chance)).release()


async def a_member_dies(rig, chance):
    await chance.choice(rig.teams).remove(chance)
    await asyncio.sleep(chance.uniform(0, LEASE_SECONDS))


async def a_member_freezes(rig, chance):
    """For longer than its Lease at times, so that it thaws with ranges that have gone."""
    member = chance.choice(list(chance.choice(rig.teams).members.values()))
    member.awake.clear()
    await asyncio.sleep(chance.uniform(1, 2 * LEASE_SECONDS))
    member.awake.set()


OF_MEMBERS = [a_member_joins, a_member_leaves, a_member_dies, a_member_freezes]
