"""Events expire in etcd, many in one transaction and so under one resource version."""

import pytest

from proxy.sandbox.api import in_parallel
from proxy.sandbox.cluster import Cluster
from tests.support import objects


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    # With a shorter life, Events do not share a lease.
    with Cluster(tmp_path_factory.mktemp("expiry"), flags=["--event-ttl=20s"]) as running:
        yield running


@pytest.mark.e2e
async def test_no_expiry_is_lost(direct, proxied, namespace):
    events, since = (
        objects.Collection(direct, "/api/v1", "events", namespace),
        await direct.revision(),
    )
    paths = (events.path, f"/apis/events.k8s.io/v1/namespaces/{namespace}/events")
    watches = [await proxied.follow(path, since, shard="0-of-1") for path in paths]
    names = [f"event-{number:02}" for number in range(20)]
    await in_parallel(
        lambda name: events.create(name, involvedObject={"namespace": namespace}), names
    )
    for watch in watches:
        await watch.count(2 * len(names))
        assert sorted(watch.summary[len(names) :]) == [("DELETED", name) for name in names]
        assert len(set(watch.versions)) < len(watch.versions), "some shared a version"
    assert (await proxied.ask(events.path)).items == []
