"""The watches in docs/recipes.md. tests/clients/test_recipes.py runs the programs."""

from proxy.sandbox.api import in_parallel
from tests.support import objects
from tests.support.client import name, version
from tests.support.waiting import eventually


async def test_status_feedback_for_single_deployments(
    direct, namespace, start_replica, connect, metric
):
    replica = await start_replica(cache={"idleTimeout": "200ms"})
    client, deployments = connect(replica), objects.workloads(direct, "deployments", namespace)
    names = [f"app-{number}" for number in range(30)]
    since = max(map(version, await in_parallel(deployments.create, names)))
    watches = [
        await client.follow(
            deployments.path,
            since,
            fieldSelector=f"metadata.name={each}",
            onChange="status.readyReplicas",
        )
        for each in names
    ]
    assert await metric(replica, "feeds") == 1

    async def become_ready(each):
        for ready in (1, 1, 2):
            await deployments.set_status(each, replicas=2, readyReplicas=ready)
            last = await deployments.touch(each)
        return version(last)

    end = max(await in_parallel(become_ready, names))
    for each, watch in zip(names, watches, strict=True):
        seen = [event["object"] for event in (await watch.reach(end)).changes]
        assert [(name(o), o["status"]["readyReplicas"]) for o in seen] == [(each, 1), (each, 2)]
        await watch.close()
    await eventually(lambda: metric(replica, "feeds"), equals=0)


async def test_following_an_in_place_resize(proxied, pods):
    def asking(cpu):
        return [objects.CONTAINERS[0] | {"resources": {"requests": {"cpu": cpu}}}]

    def condition(kind, reason="", message=""):
        return {
            "conditions": [{"type": kind, "status": "True", "reason": reason, "message": message}]
        }

    def running(cpu):
        status = {"name": "main", "state": {"running": {}}, "resources": {"requests": {"cpu": cpu}}}
        return {"containerStatuses": [status]}

    await pods.create("app", spec={"containers": asking("1")})
    watch = await proxied.follow(
        pods.path, await pods.set_status("app", **running("1")), onChange="@resize"
    )
    resized = await proxied.patch(f"{pods.path}/app/resize", {"spec": {"containers": asking("2")}})
    listed = await proxied.ask(pods.path, resourceVersion=version(resized))
    assert (listed.route, listed.items[0]["spec"]) == ("cache", resized["spec"])

    expected = [version(resized)]
    for status, concerns_resize in [
        (condition("PodResizePending", "Deferred"), True),
        (condition("PodResizePending", "Deferred", "still no room"), False),
        (condition("PodResizePending", "Infeasible"), True),
        (condition("PodResizeInProgress"), True),
        ({"podIP": "127.0.0.9"}, False),
        (running("2") | {"conditions": []}, True),
        (condition("Ready"), False),
    ]:
        written = await pods.set_status("app", **status)
        expected += [version(written)] * concerns_resize
    assert (await watch.reach(await pods.touch("app"))).versions == expected


async def test_an_event_driven_descheduler(direct, namespace, start_replica, connect):
    client = connect(await start_replica(cache={"bookmarkInterval": "1h"}))
    # Few enough that one delivery is one chunk.
    nodes, names = objects.nodes(direct), [f"{namespace}-{number}" for number in range(5)]
    options = {"onChange": "@scheduling", "labelSelector": namespace, "watch": 1}
    reply = await client.open(
        nodes.path, resourceVersion=await direct.revision(), coalesce="4s", **options
    )

    def heartbeat(each, second):
        ready = {
            "type": "Ready",
            "status": "True",
            "lastHeartbeatTime": f"2026-01-01T00:00:0{second}Z",
        }
        return nodes.set_status(each, conditions=[ready])

    async def join(each):
        await nodes.create(each, {namespace: ""})
        await heartbeat(each, 0)
        await nodes.patch(each, spec={"taints": [{"key": "a", "effect": "NoSchedule"}]})
        await heartbeat(each, 1)

    await in_parallel(join, names)
    delivery, whole = b"", False
    while not whole:
        data, whole = await reply.content.readchunk()
        delivery += data
    assert (delivery.count(b'"ADDED"'), delivery.count(b'"MODIFIED"')) == (5, 5)
    assert b"00:00:01Z" not in delivery

    churned = await client.stream(
        nodes.path, resourceVersion=await direct.revision(), coalesce="300ms", **options
    )
    turns = iter(range(10**6))

    async def deliveries_under_steady_churn():
        await nodes.label(names[0], turn=str(next(turns)))
        return len(churned.changes) >= 3

    await eventually(deliveries_under_steady_churn)
