"""Views that Pods carry in an annotation."""

import asyncio
import json

from proxy.members.ring.rings import MAX_CARRIED_IN_A_NAMESPACE
from tests.members.stage import ORDERS
from tests.support.waiting import eventually

CONFIG_MAPS = "/api/v1/configmaps"


async def test_rollouts_add_and_edit_the_view_of_a_controller_that_elects_no_one(stage):
    rule, stage.view, stage.election = stage.view["resources"]["configmaps"], None, None
    stage.view_name = f"{stage.namespace}.operator"
    await stage.start()
    await stage.deploy(1)
    await stage.orders.next_round()

    async def roll_out(key):
        old, view = stage.workers, {"resources": {"configmaps": rule | {"shardBy": key}}}
        await stage.roll_out(**{"shardwatch.io/view": json.dumps(view)})
        await eventually(lambda: not set(old) & set(stage.workers))

    await roll_out("namespace")
    await stage.divided_among(1)
    await stage.scale(2)
    await roll_out("uid")
    assert (await stage.divided_among(2)).total() == ORDERS


async def test_a_bad_annotation_is_named_and_its_pod_is_served_nothing(stage):
    stage.view = None
    await stage.start(work=False)
    for number, (annotations, words) in enumerate(
        [
            (
                {"view": "extends: by-namspace"},
                "shardwatch.io/view:1:10: extends: no view 'by-namspace'",
            ),
            ({"view": "{extends: by-uid, users: [admin]}"}, "unknown key 'users'"),
            (
                {"view": "{extends: by-uid, leases: [kube-system/kube-scheduler]}"},
                "Pod's own namespace",
            ),
            ({"view": ""}, "the view has no rules"),
            ({"view": "[" * 10_000}, "shardwatch.io/view"),
            ({"view": "#" * 20_000}, "may have 16384 bytes"),
            ({"view": "extends: by-uid"}, "use fixed shards"),
            ({"role": "obsrver"}, "can only be observer, not 'obsrver'"),
        ]
    ):
        named = {f"shardwatch.io/{key}": text for key, text in annotations.items()}
        client = stage.client(await stage.pod_token(f"pod-{number}", named))
        for path in (CONFIG_MAPS, f"{stage.leases.path}/leader"):
            reply = await client.ask(path)
            assert reply.status == 400 and words in reply.message, reply.message


async def test_a_carried_view_belongs_to_its_workload(stage):
    view, stage.view = {key: stage.view[key] for key in ("resources", "leases")}, None
    await stage.start()
    await stage.deploy_carrying(1, view)
    await stage.divided_among(1)
    by_path = stage.client(stage.token, prefix=f"/views/{stage.view_name}/members/intruder")
    assert (await by_path.ask(CONFIG_MAPS)).status == 503
    annotation = {"shardwatch.io/view": json.dumps(view)}
    namesake = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "operator"}
    reply = await stage.client(await stage.pod_token("namesake", annotation, namesake)).ask(
        CONFIG_MAPS
    )
    assert (reply.status, "belongs to" in reply.message) == (403, True)

    tokens = [
        await stage.pod_token(f"bare-{n}", annotation) for n in range(MAX_CARRIED_IN_A_NAMESPACE)
    ]
    replies = await asyncio.gather(*(stage.client(token).ask(CONFIG_MAPS) for token in tokens))
    assert sum(each.status == 429 and "no room" in each.message for each in replies) == 1
    assert len(await stage.orders.next_round()) == 1


async def test_a_carried_view_may_only_filter(stage):
    stage.view = None
    await stage.start()
    only = {"configmaps": {"fieldSelector": f"metadata.namespace={stage.orders.namespaces[0]}"}}
    token = await stage.pod_token("agent", {"shardwatch.io/view": json.dumps({"resources": only})})
    assert (await stage.client(token).ask(CONFIG_MAPS)).names == ["order"]
