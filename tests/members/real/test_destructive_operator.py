"""An operator that destroys a database on every DELETED, and whenever its cache lacks one."""

import itertools
import sys
from pathlib import Path

import pytest

from tests.members.real.kubelet import restarted
from tests.support import objects
from tests.support.waiting import LEISURELY, eventually

pytestmark = pytest.mark.usefixtures("needs_new_etcd")

OPERATOR = Path(__file__).with_name("destructive_operator.py")
GROUP = "members.example.com"


class Fleet:
    """The operator's Pods and their databases."""

    def __init__(self, databases, service, kubelet):
        self.databases, self.members = databases, []
        self._service, self._kubelet = service, kubelet
        self._rounds = itertools.count(1)

    async def start(self, **settings):
        await self._kubelet.make_account(
            (["get", "list", "watch", "patch"], ["databases"], {"apiGroups": [GROUP]}),
            (["list", "watch", "create"], ["secrets"]),
        )
        rules = {f"databases.{GROUP}": {"shardBy": "uid"}, "secrets": {"shardBy": "owner"}}
        await self._service.start(
            {
                "resources": rules,
                "users": [self._kubelet.user],
                "leases": [f"{self.databases.namespace}/leader"],
                "members": settings,
            }
        )
        await self._service.apply_role()
        for number in range(24):
            await self.databases.create(f"db-{number}", spec={"round": 0})

    async def join(self, name, informers_start):
        kubeconfig = await self._kubelet.make_pod(name, self._service.url)
        command = [sys.executable, "-P", OPERATOR, self.databases.namespace, informers_start]
        self.members.append(self._kubelet.run(name, command, KUBECONFIG=str(kubeconfig)))
        return self.members[-1]

    async def works_as(self, *containers):
        """Wait until these share the databases, and have reconciled a change of each."""
        await self._service.divided_among(*containers)
        spec = {"round": next(self._rounds)}
        for name in await self.databases.names():
            await self.databases.patch(name, spec=spec)

        async def behind():
            found = await self.databases.items()
            return [each["metadata"]["name"] for each in found if each.get("status") != spec]

        await eventually(behind, equals=[], pause=LEISURELY)

    def destroyed(self):
        reports = [report for each in self.members for report in each.reports]
        assert [each for each in reports if each[0] == "crashed"] == []
        return {(name, why) for _, name, why in reports}


@pytest.fixture
async def fleet(direct, namespace, service, kubelet):
    return Fleet(await objects.define(direct, "Database", GROUP, namespace), service, kubelet)


async def test_by_default_it_destroys_only_what_was_deleted(fleet, service):
    await fleet.start(delay="12s")  # The operator can take 15 s to start on a busy machine.
    a, b = await fleet.join("a", "early"), await fleet.join("b", "late")
    await fleet.works_as(a, b)

    # Its ranges go to a standby whose informers are already running.
    a.freeze()
    restarts = a.restarts
    await fleet.works_as(b, c := await fleet.join("c", "early"))

    # It thaws with a full cache and no ranges, exits, and then takes ranges from the others.
    a.thaw()
    await restarted(a, restarts)
    await service.planned_for(a)
    await service.crash_coordinator()
    await fleet.works_as(a, b, c)
    assert fleet.destroyed() == set()

    await fleet.databases.delete("db-0")
    await eventually(fleet.destroyed, equals={("db-0", "on DELETED"), ("db-0", "on NotFound")})


async def test_a_live_handover_would_make_it_destroy_live_databases(fleet):
    await fleet.start(handover="live")
    await fleet.works_as(await fleet.join("a", "late"))
    await fleet.join("b", "late")
    destroyed = await eventually(fleet.destroyed)
    assert {name for name, _ in destroyed} <= set(await fleet.databases.names())
