"""Events are often kept in an etcd of their own, whose RVs have nothing to do with the others."""

import pytest

from proxy.sandbox.cluster import Cluster
from tests.sharding.edits import outcome
from tests.support import objects

pytestmark = pytest.mark.e2e


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    spare = Cluster(tmp_path_factory.mktemp("events"))
    spare.etcd.start()
    flags = [f"--etcd-servers-overrides=/events#http://127.0.0.1:{spare.etcd_port}"]
    try:
        with Cluster(tmp_path_factory.mktemp("cluster"), flags=flags) as running:
            yield running
    finally:
        spare.etcd.kill()


async def test_a_caller_that_may_only_watch_spoils_a_view_for_no_one(
    start_replica, connect, direct, namespace
):
    user, token = await objects.service_account(direct, namespace)
    await objects.grant(direct, user, (["watch"], ["events"]))
    view = {"users": ["someone"], "resources": {"events": {"labelSelector": "colour"}}}
    replica = await start_replica(views={"v": view})
    template = {"involvedObject": {"namespace": namespace}}
    events = objects.Collection(direct, "/api/v1", "events", namespace, template)
    await events.create("first", {"colour": "blue"})
    await (await connect(replica, token, prefix="/views/v").watch(events.path)).count(1)
    admin = connect(replica, prefix="/views/v")
    assert await outcome(admin, events, (await admin.ask(events.path)).rv) is None
