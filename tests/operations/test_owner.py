"""`shardwatch owner` names the client that really sees an object."""

import json
from functools import partial

import pytest

from proxy.kube.status import SetupError
from tests.members.conftest import Stage
from tests.operations.in_process import shardwatch_here


@pytest.fixture
def owner(cluster):
    return partial(shardwatch_here, "owner", f"--kubeconfig={cluster.kubeconfig()}")


async def test_members_are_named_by_owner_status_and_advise(
    direct, connect, start_replica, stack, namespace, config_maps, owner, metric
):
    stage = Stage(direct, connect, start_replica, stack, namespace)
    await stage.start({"configmaps": {"shardBy": "name"}}, replicas=2, handover="live")
    await stage.fill(config_maps, 8)
    await config_maps.create("unlabeled")
    members = [stage.join(name, config_maps) for name in "ab"]
    await stage.divided_among(*members)

    ours = f"--proxy-namespace={stage.replicas[0].namespace}"
    for member in members:
        where, name = (key := min(member.keys)).split("/")
        assert (await stage.touch(member, key)).status == 200
        printed = (await owner("cm", "-n", where, name, ours)).ok
        assert f"In the view v, ConfigMap {key} belongs to the member {member.name}.\n" in printed
        assert f"shards configmaps by name, and '{name}' hashes to 0x" in printed
    assert (
        "is seen by no member" in (await owner("ConfigMap", "-n", namespace, "unlabeled", ours)).ok
    )
    searched = (await owner("namespaces", namespace, "--view=v")).out
    assert f"Namespace {namespace} is seen by every member" in searched

    addresses = [each.metrics_url for each in stage.replicas]
    [ring] = json.loads((await shardwatch_here("status", "--check", "--json", *addresses)).ok)[
        "rings"
    ]
    assert {each["name"]: each["objects"] for each in ring["members"]} == {
        member.name: len(member.keys) for member in members
    }
    assert await metric(await stage.coordinator(), "members", phase="working") == 2
    advice = json.loads((await shardwatch_here("advise", "--view=v", "--json", *addresses)).ok)
    assert len(advice["clients"]) == 2


async def test_a_fixed_shard_is_named_from_the_config(
    replica, connect, pods, namespace, owner, tmp_path
):
    await pods.create("web")
    shards = {i: connect(replica, prefix=f"/views/by-uid/shards/{i}-of-3") for i in range(3)}
    [index] = [i for i, shard in shards.items() if (await shard.ask(pods.path)).names]
    (config := tmp_path / "views.yaml").write_text(
        "apiVersion: shardwatch/v1\nviews: {three: {extends: by-uid, shards: 3}}\n"
    )
    for flags in ([f"--config={config}", "--view=three"], ["--view=by-uid", "--shards=3"]):
        printed = (await owner("pod", "-n", namespace, "web", *flags)).ok
        assert f"belongs to the shard {index}-of-3.\n" in printed


async def test_what_cannot_be_answered_is_one_clear_line(cluster, pods, namespace):
    await pods.create("web")
    for arguments, user, words in [
        (["pdos", "web"], "admin", "no resource 'pdos'; did you mean 'pods'?"),
        (["pods", "absent"], "admin", 'pods "absent" not found'),
        (["pods", "web"], "nobody", "is forbidden"),
        (["pods", "web", "--view=unknown"], "admin", "the view unknown has no members"),
    ]:
        flags = "-n", namespace, f"--kubeconfig={cluster.kubeconfig(user)}"
        with pytest.raises(SetupError) as refusal:
            await shardwatch_here("owner", *arguments, *flags)
        assert words in str(refusal.value) and "\n" not in str(refusal.value)
