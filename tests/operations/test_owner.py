"""`shardwatch owner` names the client that really sees an object."""

from functools import partial

import pytest

from proxy.kube.status import SetupError
from tests.operations.in_process import shardwatch_here


@pytest.fixture
def owner(cluster):
    return partial(shardwatch_here, "owner", f"--kubeconfig={cluster.kubeconfig()}")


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
