"""Faults that must not give an object two workers, or a stale one, against the real API server."""

import asyncio
import json

import pytest

from proxy.filters.views import MemberSettings
from proxy.sandbox.controller import Controller, Elector
from tests.members.stage import SyncsFirst
from tests.support import objects
from tests.support.waiting import LEISURELY, eventually

CONFIG_MAPS = "/api/v1/configmaps"


def deafen_feeds(scripted):
    """While the returned event is set, the proxy's watches of ConfigMaps bring nothing."""
    deaf = asyncio.Event()
    scripted.edit(lambda it: None if deaf.is_set() else it, "/configmaps$", own=True, watch=True)
    return deaf


async def test_a_pod_gets_503_while_the_proxy_cannot_tell_if_it_has_a_view(stage, scripted):
    view, stage.view = {key: stage.view[key] for key in ("resources", "leases")}, None
    await stage.start(work=False, server=scripted.url)
    assert (await stage.client(stage.token).ask(CONFIG_MAPS)).status == 200
    for number, refused in enumerate(["/tokenreviews$", "/pods/"]):
        token = await stage.pod_token(f"pod-{number}", {"shardwatch.io/view": json.dumps(view)})
        with scripted.answer(403, refused, own=True):
            assert (await stage.client(token).ask(CONFIG_MAPS)).status == 503


async def test_a_proxy_that_could_never_review_tokens_forwards_a_pods_requests(stage, scripted):
    stage.view = None
    scripted.answer(403, "reviews$", own=True)
    await stage.start(work=False, server=scripted.url)
    assert (await stage.client(await stage.pod_token("pod")).ask(CONFIG_MAPS)).status == 200


@pytest.mark.e2e
async def test_a_pod_that_runs_on_after_its_node_was_deleted_keeps_its_share(stage, stack):
    """`stage` fails the test if two processes work on one object."""
    stage.hurry()

    class Orphan(Controller):
        async def run(self):
            self.api = stage.client(stage.pod(self.name).token)
            stack.callback((running := asyncio.create_task(super().run())).cancel)
            await asyncio.shield(running)

    stage.program = Orphan
    await stage.start()
    await stage.deploy(1)
    [name], stage.program = await stage.divided_among(1), Controller
    stage.kubelet.lose(stage.pod(name))
    # This is what the Pod garbage collector does.
    await stage.direct.patch(f"{stage.pods.path}/{name}/status", {"status": {"phase": "Failed"}})
    await stage.direct.call("DELETE", f"{stage.pods.path}/{name}", {"gracePeriodSeconds": 0})
    await eventually(lambda: {each.name for each in stage.workers} - {name})
    assert name not in await stage.divided_among(1)


async def test_a_pod_has_ended_only_when_its_containers_have(stage):
    stage.view["members"] = {"timeout": "10m"}
    await stage.start(work=False)
    client = stage.client(await stage.pod_token("pod"))
    await Elector(client, stage.election, "pod").acquire()

    async def phases():
        return [each.phase for each in (await stage.ring()).members.values()]

    async def report(state):
        container = {"name": objects.CONTAINERS[0]["name"], "image": "a", "state": {state: {}}}
        status = {"phase": "Failed", "containerStatuses": [container]}
        await stage.direct.patch(f"{stage.pods.path}/pod/status", {"status": status})

    await report("running")
    await eventually(phases, equals=["leaving"])
    await report("terminated")
    await eventually(phases, equals=[])


async def test_an_heir_has_the_last_write_that_was_slow_through_another_replica(stage, scripted):
    deaf, stage.program = deafen_feeds(scripted), SyncsFirst
    await stage.start(replicas=2, server=scripted.url)
    writing, watching = stage.replicas
    stage.service.ports[:] = [watching.port]
    await stage.deploy(1)
    [old], key = await stage.divided_among(1), (stage.orders.namespaces[0], "order")
    last = {"metadata": {"annotations": {"last": "write"}}}
    client = stage.client(stage.pod(old).token, server=writing)

    async def admit_slowly(request):
        """A real webhook comes after authentication, when the Pod's token was still good."""
        request.headers["Authorization"] = f"Bearer {stage.token}"
        await held.removed.wait()

    with scripted.script(admit_slowly, when=lambda request: b'"last"' in request.body) as held:
        path = "/api/v1/namespaces/{}/configmaps/{}".format(*key)
        sending = asyncio.create_task(client.patch(path, last))
        await eventually(lambda: held.hits)
        sending.cancel()  # Its sender goes away, as a process does that is ended.
        await stage.roll_out()
        await stage.says("waits for its predecessor's last writes to land")
        await asyncio.sleep(2 * MemberSettings().settle)
        assert stage.workers == []
        deaf.set()
    [heir] = await eventually(lambda: stage.workers)
    assert heir.cache_when_elected[key]["metadata"].get("annotations") == {"last": "write"}


@pytest.fixture
async def member(stage, scripted):
    """A named member that works, and whether the proxy's feed is deaf."""
    deaf, stage.view["members"] = deafen_feeds(scripted), {"timeout": "10m"}
    stage.view["resources"]["configmaps"] = {"shardBy": "name"}
    await stage.start(work=False, server=scripted.url)
    return await stage.elected("a"), deaf


async def test_a_members_list_is_consistent_and_its_watch_ends_with_its_process(
    member, stage, config_maps
):
    client, deaf = member
    watch = await (await client.inform(config_maps.path)).synced()
    deaf.set()
    await config_maps.create("late")
    assert (await client.ask(config_maps.path, resourceVersion=0)).names == ["late"]

    copy = await client.get(path := f"{stage.leases.path}/leader")
    copy["spec"]["holderIdentity"] = "the next process"
    await client.call("PUT", path, copy)
    await eventually(lambda: watch.ended)


@pytest.mark.e2e
async def test_a_replica_that_cannot_store_its_heartbeat_stops_serving_members(
    member, scripted, config_maps
):
    client, _ = member
    await client.ask(config_maps.path)

    async def create():
        body = {"metadata": {"name": objects.unique("a")}}
        return (await client.ask(config_maps.path, method="POST", body=body)).status

    with scripted.hold(method="POST", path="/configmaps$", times=1) as held:
        in_flight = asyncio.create_task(create())
        await eventually(lambda: held.hits)
        scripted.answer(429, "/shardwatch-replica-")
        assert await create() == 201
        assert await in_flight == 503
        await eventually(lambda: not scripted.open_requests(method="POST"), pause=LEISURELY)
    statuses = await asyncio.gather(create(), client.ask(config_maps.path))
    assert (statuses[0], statuses[1].status) == (503, 429)
