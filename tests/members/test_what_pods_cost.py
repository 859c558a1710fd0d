"""What a Pod's own view can make the proxy keep, and count."""

import asyncio
import json
import weakref

from proxy.members.ring import kept
from proxy.sandbox.controller import Elector
from proxy.sandbox.rights import Right
from tests.support import objects
from tests.support.virtual_time import run_in_virtual_time
from tests.support.waiting import eventually


def test_what_is_kept_is_bounded_in_size_and_expires_when_it_is_not_used(monkeypatch):
    async def run():
        monkeypatch.setattr(kept, "monotonic", asyncio.get_running_loop().time)
        cache = kept.Kept[set](2**20)
        for number in range(1000):
            last = weakref.ref(cache.keep(number, {"a view"}, 16 * 2**10))
        assert 2**19 < cache.size <= 2**20
        for _ in range(3):
            await asyncio.sleep(kept.IDLE_SECONDS * 0.9)
            assert cache.get(999)
        assert cache.size < 2**15
        await asyncio.sleep(2 * kept.IDLE_SECONDS)
        assert last() is None

    run_in_virtual_time(run())


async def test_the_view_of_a_pod_with_no_rights_is_never_compiled(stage, scripted):
    """If it were, its mistake would be the answer."""
    stage.view = None
    await stage.start(work=False, server=scripted.url)
    client = stage.client(await stage.pod_token("pod", {"shardwatch.io/view": "extends: nothing"}))
    assert (await client.ask("/version")).status == 200
    assert scripted.count("/pods/pod$", own=True) == 0
    assert (await client.ask("/api/v1/secrets")).status == 403
    assert (await client.ask("/api/v1/configmaps")).status == 400


async def test_only_what_a_member_may_list_is_counted(stage, cluster, direct, namespace, metric):
    stage.view, labels = None, {"customer": namespace}
    await stage.start(work=False)
    await asyncio.to_thread(cluster.grant, stage.user, {namespace: [Right("", "pods", "list")]})
    await direct.create_namespace(elsewhere := objects.unique("other"))
    for where, name in ((namespace, "own"), (elsewhere, "a"), (elsewhere, "b")):
        await objects.pods(direct, where).create(name, labels)
    admin = stage.client(cluster.tokens["admin"])
    await (await admin.inform("/api/v1/pods", labelSelector="none")).synced()

    rule = {"shardBy": "uid", "labelSelector": f"customer={namespace}"}
    view = {"resources": {"pods": rule}, "leases": [f"{namespace}/leader"]}
    client = stage.client(await stage.pod_token("member", {"shardwatch.io/view": json.dumps(view)}))
    await Elector(client, stage.election, "member").acquire()
    assert (await client.ask(stage.pods.path)).names == ["own"]
    assert (await client.ask("/api/v1/pods")).status == 403
    assert await eventually(lambda: metric(stage.replicas[0], "member_objects")) == 1
