"""Members where resource versions do not all come from one counter that only goes up."""

from contextlib import aclosing

import pytest

from proxy.kube.status import ApiError
from proxy.sandbox.cluster import Cluster
from tests.support import backup, objects
from tests.support.client import version
from tests.support.commands import log_lines

pytestmark = pytest.mark.usefixtures("needs_new_etcd")

BY_NAME = {"shardBy": "name"}
LIVE = {"handover": "live", "settle": "100ms", "timeout": "60s"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """It keeps Events in an etcd of their own, as most large clusters do."""
    other = Cluster(tmp_path_factory.mktemp("events"))
    flags = [f"--etcd-servers-overrides=/events#http://127.0.0.1:{other.etcd_port}"]
    other.etcd.start()
    try:
        with Cluster(tmp_path_factory.mktemp("main"), flags=flags) as running:
            yield running
    finally:
        other.etcd.kill()


async def test_events_in_an_etcd_of_their_own_are_handed_over(stage, namespace):
    about = {"involvedObject": {"namespace": f"{namespace}-0"}}
    events = objects.Collection(stage.direct, "/api/v1", "events", namespace, about)
    await stage.fill(events, 8)
    await stage.start({"events": BY_NAME}, leases=False, **LIVE)
    first = stage.join("first", events)
    await stage.divided_among(first)
    second = stage.join("second", events)
    await stage.divided_among(first, second)


async def test_members_work_on_after_a_restore_of_etcd(stage, cluster, config_maps, tmp_path):
    await stage.fill(config_maps, 8)
    await stage.start({"configmaps": BY_NAME}, leases=False, **LIVE)
    await backup.take(cluster, tmp_path)
    await config_maps.create("undone")
    for _ in range(400):
        await config_maps.touch("undone")
    first = stage.join("first", config_maps)
    await stage.divided_among(first)
    await backup.restore(cluster, tmp_path)
    second = stage.join("second", config_maps)
    await stage.divided_among(first, second)
    await stage.check_fence(first, second)
    assert [each for each in log_lines(stage.replicas[0]) if each.get("status") == 504] == []


async def test_a_member_that_resumes_from_the_future_must_list_again(stage, config_maps, pods):
    """Its RV would otherwise raise the floor of the next handover out of every LIST's reach."""
    await stage.fill(config_maps, 8)
    await stage.start({"configmaps": BY_NAME}, leases=False, **LIVE)
    await stage.divided_among(first := stage.join("first", config_maps))

    async def first_event_from(rv):
        async with aclosing(await first.client.events(config_maps.everywhere, rv)) as events:
            await stage.items[0][0].touch(stage.items[0][1]["metadata"]["name"])
            return await anext(events)

    never_sent = version(await pods.create("of-another-type"))
    assert (await first_event_from(never_sent)).type == "MODIFIED"
    with pytest.raises(ApiError) as refusal:
        await first_event_from(never_sent + 10**6)
    assert refusal.value.code == 410
