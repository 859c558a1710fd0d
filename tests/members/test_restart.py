"""Handover by restart, with reference members against the real API server."""

import json

import pytest

from tests.operations.in_process import shardwatch_here
from tests.support import objects
from tests.support.commands import log_lines
from tests.support.waiting import eventually

BY_NAME = {"configmaps": {"shardBy": "name"}}


async def restarted(stage, process, *collections, **options):
    """Do as the kubelet does, once a process has exited."""
    await eventually(lambda: process.exited)
    return stage.join(process.name, *collections, **options)


def told_gone(*processes):
    return [
        key for each in processes for informer in each.informers for key in informer.told("DELETED")
    ]


@pytest.mark.parametrize("early", [False, True], ids=["informers after election", "before it"])
async def test_a_third_member_restarts_each_of_two_once_and_no_one_is_told_of_a_loss(
    stage, config_maps, early, metric, request
):
    if early:
        request.getfixturevalue("needs_new_etcd")
    await stage.fill(config_maps, 18)
    await stage.start(BY_NAME, replicas=2)
    old = [stage.join(name, config_maps, early=early) for name in "ab"]
    await stage.divided_among(*old)
    newcomer = stage.join("c", config_maps, early=early)
    new = [await restarted(stage, each, config_maps, early=early) for each in old]
    await stage.divided_among(*new, newcomer)
    assert max(len(each.keys) for each in [*new, newcomer]) <= 7
    assert told_gone(*old, *new, newcomer) == []
    assert "this process must exit" in old[0].refusal
    await stage.check_fence(*new, newcomer)
    assert await metric(await stage.coordinator(), "member_restarts_total") == 2
    messages = {line["message"] for each in stage.replicas for line in log_lines(each)}
    assert "advice: a client uses a Lease that its view does not list" not in messages


async def test_a_standby_inherits_from_a_dead_member_which_is_fenced_if_it_thaws(
    stage, config_maps
):
    await stage.fill(config_maps, 8)
    await stage.start(BY_NAME, delay="10m")
    dying, other = [stage.join(name, config_maps) for name in "ab"]
    await stage.divided_among(dying, other)
    standby = stage.join("standby", config_maps)
    await eventually(lambda: "stands by" in standby.refusal)
    dying.kill()
    await stage.divided_among(standby, other)
    assert (standby.keys, other.exited) == (dying.keys, False)
    assert {(await stage.touch(dying, key)).status for key in dying.keys} == {423}
    await eventually(stage.leases.names, equals=["leader", "leader-b", "leader-standby"])


async def test_a_second_process_of_one_name_does_not_lead(stage, config_maps):
    await stage.fill(config_maps, 4)
    await stage.start(BY_NAME)
    await stage.divided_among(first := stage.join("twin", config_maps))
    second = stage.join("twin", config_maps)
    await eventually(lambda: "another process is the member twin" in second.refusal)
    assert (first.leads, second.leads) == (True, False)


async def pod_token(direct, pods, name):
    pod = await pods.create(name, spec={"serviceAccountName": "controller"})
    bound = {"kind": "Pod", "apiVersion": "v1", "name": name, "uid": pod["metadata"]["uid"]}
    path = f"/api/v1/namespaces/{pods.namespace}/serviceaccounts/controller/token"
    return (await direct.create(path, {"spec": {"boundObjectRef": bound}}))["status"]["token"]


async def test_pods_join_with_no_prefix_and_a_deleted_pod_has_gone(
    stage, direct, config_maps, pods, namespace
):
    user, unbound = await objects.service_account(direct, namespace, "controller")
    rights = (["get", "list", "watch", "create", "update", "patch"], ["*"], {"apiGroups": ["*"]})
    await objects.grant(direct, user, rights)
    await stage.fill(config_maps, 8)
    await stage.start(BY_NAME, view={"users": [user]}, timeout="10m")
    tokens = {name: await pod_token(direct, pods, name) for name in ("old", "new", "extra")}
    await stage.divided_among(old := stage.join("", config_maps, user=tokens["old"]))

    [stranger], [nameless] = stage.clients("intruder"), stage.clients("", unbound)
    assert (await stranger.ask(config_maps.everywhere)).status == 403
    assert "bound to no Pod" in (await nameless.ask(config_maps.everywhere)).message
    [impostor] = stage.clients("old", tokens["extra"])
    path = f"{stage.items[0][0].path}/configmaps-0"
    assert (await impostor.ask(path, method="PATCH", body={})).status == 423

    old.kill()
    await pods.delete("old")
    await stage.divided_among(new := stage.join("", config_maps, user=tokens["new"]))
    await eventually(stage.leases.names, equals=["leader", "leader-new"])
    assert set((await stage.ring()).members) == {"new"}

    stage.join("", config_maps, user=tokens["extra"])
    events = objects.Collection(direct, "/api/v1", "events", namespace)
    [event] = await eventually(events.items)
    assert (event["reason"], event["involvedObject"]["name"]) == ("ShardRestart", "new")
    await eventually(lambda: new.exited)


async def test_an_edited_view_stops_the_members_before_it_applies(stage, config_maps):
    await stage.fill(config_maps, 12)
    await stage.start(BY_NAME)
    old = [stage.join(name, config_maps) for name in "ab"]
    await stage.divided_among(*old)
    [replica] = stage.replicas
    replica.config_file.write_text(replica.config_file.read_text().replace("'name'", "'uid'"))
    new = [await restarted(stage, each, config_maps) for each in old]
    await stage.divided_among(*new)
    assert told_gone(*old, *new) == []
    await stage.check_fence(*new)
    assert sum(line["message"] == "coordinating" for line in log_lines(replica)) == 2


async def test_members_and_fixed_shards_never_lead_together(stage, config_maps, connect):
    await stage.fill(config_maps, 2)
    await stage.start(BY_NAME)
    await stage.divided_among(stage.join("a", config_maps))
    shard = connect(stage.replicas[0], prefix="/views/v/shards/0-of-2")
    claim = {
        "metadata": {"name": "leader"},
        "spec": {"holderIdentity": "x", "leaseDurationSeconds": 9},
    }
    assert (await shard.ask(stage.leases.path, method="POST", body=claim)).status == 409


async def test_a_leader_that_a_new_view_catches_is_not_told_that_its_objects_are_gone(
    stage, config_maps
):
    await stage.fill(config_maps, 4)
    await stage.start(BY_NAME, view={"users": ["reader"]})
    [replica], [unprefixed], [named] = stage.replicas, stage.clients(""), stage.clients("a")
    held = {"holderIdentity": "unsharded", "leaseDurationSeconds": 600}
    await stage.leases.create("leader", spec=held)
    watch = await (await unprefixed.inform(config_maps.path)).synced()
    replica.config_file.write_text(replica.config_file.read_text().replace("reader", "admin"))
    assert not (await watch.end()).error

    refused = await named.ask(config_maps.everywhere)
    assert (refused.status, f"{stage.namespace}/leader" in refused.message) == (503, True)
    await stage.leases.patch("leader", spec={"holderIdentity": ""})
    await stage.divided_among(stage.join("a", config_maps))


async def test_a_view_that_goes_over_to_fixed_shards_no_longer_misses_its_members(
    stage, config_maps
):
    async def alerts():
        result = await shardwatch_here("status", "--check", "--json", replica.metrics_url)
        return {each["alert"] for each in json.loads(result.out)["faults"]}

    await stage.fill(config_maps, 2)
    await stage.start(BY_NAME)
    [replica] = stage.replicas
    await stage.divided_among(member := stage.join("a", config_maps))
    await member.release()
    await eventually(alerts, equals={"ShardwatchRangeUnowned"})
    declared = replica.config_file.read_text().replace("'leases'", "'shards': 2, 'leases'")
    replica.config_file.write_text(declared)
    await eventually(alerts, equals={"ShardwatchShardMissing", "ShardwatchLeaderMissing"})
