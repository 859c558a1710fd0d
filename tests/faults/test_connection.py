"""The way to the API server fails."""

import asyncio

import pytest

from proxy.kube.media import JSON
from tests.support import objects
from tests.support.client import version
from tests.support.waiting import eventually

FLOW_CONTROL = "/apis/flowcontrol.apiserver.k8s.io/v1"


@pytest.mark.parametrize("fault", ["cut", "stall"])
async def test_a_broken_upstream_watch_is_resumed_unnoticed(
    fault, link, replica, proxied, pods, metric
):
    watch = await proxied.follow(pods.path, await pods.create("a"))
    written = [await pods.touch("a")]
    await watch.reach(written[0])
    getattr(link, fault)()
    written += [await pods.touch("a") for _ in range(5)]
    assert (await watch.reach(written[-1])).versions == list(map(version, written))
    assert await metric(replica, "feed_errors_total") >= 1
    assert await metric(replica, "feed_loads_total") == 1


async def test_while_the_upstream_is_away_consistent_reads_fail_and_staleness_shows(
    cluster, link, replica, proxied, pods, metric
):
    watch = await proxied.follow(pods.path, await pods.create("a"))
    assert (await proxied.ask(pods.path)).route == "cache"
    link.ports.clear()
    link.cut()
    unseen = await pods.create("b")
    for options in ({}, {"resourceVersion": version(unseen)}):
        refused = await proxied.ask(pods.path, **options)
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    assert (await proxied.ask(pods.path, watch=1)).status == 429, "so that no one relists"

    async def is_stale():
        return await metric(replica, "feed_staleness_seconds") > 4

    await eventually(is_stale)
    assert watch.rv < version(unseen)
    link.ports.append(cluster.port)
    assert (await watch.reach(unseen)).summary == [("ADDED", "b")]
    assert (await proxied.ask(pods.path)).names == ["a", "b"]


async def test_a_throttled_feed_waits_and_loses_nothing(
    cluster, direct, link, start_replica, connect, config_maps, metric, stack
):
    user, token = await objects.service_account(direct, config_maps.namespace)
    await objects.grant(direct, user, (["*"], ["*"], {"apiGroups": ["*"]}))
    replica = await start_replica(kubeconfig=cluster.kubeconfig({"token": token}, server=link.url))
    watch = await connect(replica).follow(config_maps.path, await config_maps.create("a"))

    jail = objects.unique("jail")
    levels = objects.Collection(direct, FLOW_CONTROL, "prioritylevelconfigurations")
    schemas = objects.Collection(direct, FLOW_CONTROL, "flowschemas")
    no_seats = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0}
    no_seats["limitResponse"] = {"type": "Reject"}
    await levels.create(jail, spec={"type": "Limited", "limited": no_seats})
    reads = {"verbs": ["*"], "apiGroups": [""], "resources": ["configmaps"], "clusterScope": True}
    reads["namespaces"] = ["*"]
    rule = {"subjects": [{"kind": "User", "user": {"name": user}}], "resourceRules": [reads]}
    spec = {"priorityLevelConfiguration": {"name": jail}, "matchingPrecedence": 2, "rules": [rule]}
    await schemas.create(jail, spec=spec)

    async def never_ending():
        yield b"{"
        await asyncio.Event().wait()

    # Even with no seats a level runs one request at a time, so keep one running.
    session = connect(cluster, token).session

    async def is_throttled():
        upload = session.post(
            cluster.url + config_maps.path, data=never_ending(), headers={"Content-Type": JSON}
        )
        stack.callback(asyncio.ensure_future(upload).cancel)
        link.cut()
        return await metric(replica, "feed_errors_total", code="429")

    await eventually(is_throttled)
    written = await config_maps.touch("a")
    await schemas.delete(jail)
    assert (await watch.reach(written)).summary == [("MODIFIED", "a")]
    assert await metric(replica, "feed_loads_total") == 1
