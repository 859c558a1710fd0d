"""Going in and out: never two workers, no more edits than are needed, and nothing left behind."""

import asyncio
import json
import re
import signal

import pytest

from proxy.adopt.workload import view_of
from proxy.kube.status import SetupError
from proxy.refusals import Reason
from tests.adopt import shapes
from tests.adopt.installed import TENANTS
from tests.adopt.operator import Operator
from tests.support import commands, objects
from tests.support.waiting import eventually


def is_member(program):
    annotations = program.pod["metadata"].get("annotations", {})
    return "shardwatch.io/view" in annotations and "shardwatch.io/role" not in annotations


def fields_of_enable(manifest):
    """What server-side apply would refuse to change, because `enable` owns it."""
    entries = manifest["metadata"]["managedFields"]
    return next((each["fieldsV1"] for each in entries if each["manager"] == "shardwatch"), {})


async def revisions_with_marks(operator):
    kinds = (
        operator.here("/apis/apps/v1", each) for each in ("replicasets", "controllerrevisions")
    )
    revisions = [str(each) for kind in kinds for each in await kind.items()]
    return [each for each in revisions if re.search("shardwatch(?!.io/shardable)", each)]


async def is_as_before(operator, before):
    await eventually(operator.snapshot, equals=before)
    await eventually(lambda: revisions_with_marks(operator), equals=[])
    await eventually(lambda: [is_member(each) for each in operator.working], equals=[False])
    assert operator.overlaps == set()


@pytest.mark.parametrize("kind", ["Deployment", pytest.param("StatefulSet", marks=pytest.mark.e2e)])
async def test_with_no_leader_there_are_never_two_workers(install, replica, connect, kind):
    operator = await install(shapes.Ticks, replica, kind=kind)
    await operator.finish_work("first")
    before = await operator.snapshot()
    await operator.enable()
    assert [is_member(each) for each in operator.programs.values()] == [True]
    assert fields_of_enable(await operator.manifest())["f:spec"].keys() == {"f:template"}
    await operator.scale(2)
    await operator.until_working(2)
    assert (await connect(replica).ask(operator.things.everywhere)).route == "cache"

    autoscalers = operator.here("/apis/autoscaling/v2", "horizontalpodautoscalers")
    target = {"apiVersion": "apps/v1", "kind": kind, "name": "operator"}
    await autoscalers.create("more", spec={"scaleTargetRef": target, "maxReplicas": 5})
    with pytest.raises(SetupError, match="First delete the HorizontalPodAutoscaler more"):
        await operator.disable()
    await autoscalers.delete("more")
    await operator.disable()
    assert await operator.snapshot() == before
    await is_as_before(operator, before)


class HoldsItsLeaseForLong(shapes.Judges):
    """Unless a command releases the Lease, its successor waits for longer than a test may."""

    lease_seconds = 600


@pytest.mark.parametrize("kind", ["Deployment", pytest.param("StatefulSet", marks=pytest.mark.e2e)])
async def test_a_leader_is_never_stopped_and_a_second_run_changes_nothing(
    install, replica, stack, kind
):
    operator = await install(HoldsItsLeaseForLong, replica, kind=kind, vouched=False)
    await operator.finish_work("first")
    before, sizes = await operator.snapshot(), set()

    async def note_sizes():
        version = (await operator.manifest())["metadata"]["resourceVersion"]
        async for event in await operator.direct.events(operator.workloads.path, version):
            if event.type == "MODIFIED":
                sizes.add(event.item["spec"]["replicas"])

    stack.callback(asyncio.create_task(note_sizes()).cancel)
    flags = "--accept=untested", "--accept=serves-webhooks"
    assert "is sharded" in (await operator.run("enable", *flags)).ok
    manifest, enabled = await operator.manifest(), await operator.snapshot()
    assert fields_of_enable(manifest)["f:spec"].keys() == {"f:template"}
    changed = {each for each in before if before[each] != enabled[each]}
    assert changed == {kind, "Lease", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"}
    assert enabled[kind].keys() == before[kind].keys()

    await operator.enable()
    assert "Nothing to change" in operator.said
    assert (await operator.manifest())["metadata"]["generation"] == manifest["metadata"][
        "generation"
    ]

    assert "is not sharded" in (await operator.run("disable")).ok
    await is_as_before(operator, before)
    assert sizes == {1}
    assert fields_of_enable(await operator.manifest()) == {}


@pytest.mark.e2e
async def test_a_webhook_in_a_deployment_of_observers_sees_everything(install, replica):
    """These are the steps that the manual gives."""
    operator = await install(shapes.Judges, replica)
    printed = (await operator.propose(accepted=[Reason.SERVES_WEBHOOKS])).manifests[-1]
    labels, role = {"app": "webhook"}, {"shardwatch.io/role": "observer"}
    own = {"metadata": {"labels": labels, "annotations": role}}
    spec = objects.merged(printed["spec"], {"selector": {"matchLabels": labels}, "template": own})
    await operator.workloads.create("webhook", spec=spec)
    await operator.here("/api/v1", "services").patch("webhook", spec={"selector": labels})

    await operator.enable()
    await operator.scale(2)
    await operator.until_working(2)
    assert all(each.startswith("operator-") for each in await operator.finish_work("sharded"))
    await eventually(lambda: operator.outcome("sharded"), equals=[{False}] * len(TENANTS))
    assert operator.overlaps == set()


class RenamesItsLease(Operator):
    @property
    def leases(self):
        return (self.pod["spec"]["containers"][0]["image"].partition(":")[2] or "lock",)


@pytest.mark.e2e
async def test_an_upgrade_that_renames_the_lease_is_followed_and_outlives_disable(install, replica):
    operator = await install(RenamesItsLease, replica)
    await operator.enable()
    manifest = await operator.manifest()
    [container] = manifest["spec"]["template"]["spec"]["containers"]
    container["image"] = "registry.example/app:renamed"
    container["env"].append(added := {"name": "NEW", "value": "1"})
    await operator.workloads.patch("operator", spec=manifest["spec"] | {"replicas": 2})
    leases = objects.leases(operator.direct, operator.namespace)
    await eventually(lambda: leases.names(fieldSelector="metadata.name=renamed"))

    await operator.enable()
    await operator.until_working(2)
    await operator.disable()
    [container] = (await operator.manifest())["spec"]["template"]["spec"]["containers"]
    assert (container["image"], container["env"]) == ("registry.example/app:renamed", [added])


class CrashesAsMember(Operator):
    async def main(self):
        if is_member(self):
            return
        await super().main()


class ElectsLate(Operator):
    """Its Lease is not seen beforehand."""

    leases = ()
    rules = ((["get", "create", "update"], "coordination.k8s.io", "leases"),)

    async def main(self):
        if is_member(self):
            leases = objects.leases(self.api, self.home)
            await leases.create("late", spec={"holderIdentity": self.name})
        await super().main()


@pytest.mark.e2e
async def test_members_that_crash_are_undone(install, replica):
    operator = await install(CrashesAsMember, replica)
    await operator.finish_work("first")
    before = await operator.snapshot()
    with pytest.raises(SetupError, match=r"was undone, because operator-\S+ keeps exiting"):
        await operator.enable()
    await is_as_before(operator, before)


async def test_a_lease_that_the_view_lacks_is_undone(install, replica):
    operator = await install(ElectsLate, replica)
    with pytest.raises(SetupError, match="undone, because a member holds the Lease late"):
        await operator.enable(view={"extends": "by-namespace", "leases": []})
    assert not view_of(await operator.manifest())


class NeverAsks(Operator):
    async def main(self):
        if is_member(self):
            await asyncio.Future()
        await super().main()


@pytest.mark.e2e
async def test_members_that_never_work_are_undone(install, replica):
    operator = await install(NeverAsks, replica)
    before = await operator.snapshot()
    process = await commands.start(*operator.command("enable"))
    await commands.read_until(process, "0 of 1 work")
    process.send_signal(signal.SIGINT)
    _, errors = await process.communicate()
    assert (process.returncode, b"undone, because it was interrupted" in errors) == (1, True)
    await is_as_before(operator, before)


@pytest.mark.e2e
@pytest.mark.parametrize("enables_again", [False, True])
async def test_either_command_finishes_what_a_killed_enable_began(install, replica, enables_again):
    may_elect = (["update"], "coordination.k8s.io", "leases")
    operator = await install(shapes.Ticks, replica, rules=[may_elect])
    before = await operator.snapshot()
    operator.may_stop.clear()
    process = await commands.start(*operator.command("enable"))
    await commands.read_until(process, "Waiting for its Pods to stop")
    await commands.stop(process)
    assert (await operator.manifest())["spec"]["replicas"] == 0
    operator.may_stop.set()
    await operator.until_working(0)
    if enables_again:
        await operator.enable()
        assert [is_member(each) for each in operator.working] == [True]
        assert "leases" not in json.loads(view_of(await operator.manifest()))
    await operator.disable()
    await is_as_before(operator, before)


@pytest.mark.e2e
async def test_pods_that_do_not_stop_get_no_member_beside_them(install, replica):
    operator = await install(shapes.Ticks, replica)
    operator.may_stop.clear()
    with pytest.raises(SetupError, match=r"for its Pods to stop: operator-\S+ still running"):
        await operator.enable(patience=1)
    assert (await operator.manifest())["spec"]["replicas"] == 1
    assert not any(map(is_member, operator.programs.values()))
    assert await revisions_with_marks(operator) == []


@pytest.mark.e2e
async def test_disable_cleans_up_after_a_workload_that_was_deleted(install, replica):
    operator = await install(Operator, replica)
    before = await operator.snapshot()
    await operator.enable()
    await operator.workloads.delete("operator")
    await operator.disable()
    await eventually(operator.snapshot, equals=before | {"Deployment": {}})
