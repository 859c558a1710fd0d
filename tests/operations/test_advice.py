"""`shardwatch advise` and `status --check`, on clients that each do one thing wrong."""

import json
from contextlib import ExitStack

import pytest

from hashring import hash_uid, shard_range
from proxy.kube.status import SetupError
from proxy.sandbox.replica import Replica
from proxy.sandbox.rights import Right
from tests.conftest import check_log
from tests.operations.in_process import shardwatch_here
from tests.support import objects
from tests.support.commands import log_lines
from tests.support.waiting import eventually

SPARE = range(12)
VIEWS = {
    **{f"trial-{number}": {} for number in SPARE},
    **{f"tenants-{number}": {"extends": "by-namespace"} for number in SPARE},
    **{f"uid-{number}": {"extends": "by-uid"} for number in SPARE},
    "kept": {"resources": {"pods": {"shardBy": "uid"}, "configmaps": {"shardBy": "owner"}}},
}
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1"


@pytest.fixture(scope="module")
def replicas(cluster):
    config = str({"apiVersion": "shardwatch/v1", "views": VIEWS})
    with ExitStack() as stack:
        running = [stack.enter_context(Replica(cluster, config=config)) for _ in range(2)]
        yield running
    for each in running:
        check_log(each)


@pytest.fixture(scope="module")
def unused():
    """Give the name of a view that no test has used, so that tests can share the proxies."""
    numbers = {kind: iter(SPARE) for kind in ("trial", "tenants", "uid")}
    return lambda kind: f"{kind}-{next(numbers[kind])}"


async def advise(view, *replicas):
    result = await shardwatch_here(
        "advise", f"--view={view}", "--json", *(r.metrics_url for r in replicas)
    )
    assert result.out, result.err
    advice = json.loads(result.out)
    assert result.code == bool(advice["objections"])
    assert not (advice["objections"] and advice["proposal"])
    return advice


def objections(advice):
    return sorted((each["kind"], each["resource"]) for each in advice["objections"])


async def harm(view, *replicas):
    """The kinds of harm in this view on which `status --check` fails."""
    result = await shardwatch_here(
        "status", "--check", "--json", *(r.metrics_url for r in replicas)
    )
    faults = json.loads(result.out)["faults"]
    assert result.code == bool(faults)
    found = (each["message"] for each in faults if each["alert"] == "ShardwatchHarmSeen")
    return sorted(each.split()[0] for each in found if f" in view {view}:" in each)


def through(client, collection):
    parts = collection.root, collection.plural, collection.namespace, collection.template
    return objects.Collection(client, *parts)


@pytest.fixture
async def halves(direct):
    return [await objects.namespace_in_shard(direct, index, 2) for index in range(2)]


@pytest.fixture
async def operator(cluster, direct):
    """A Pod in a namespace of its own, which is in shard 0 of 2, and a token bound to it."""
    home = await objects.namespace_in_shard(direct, 0, 2)
    user, _ = await objects.service_account(direct, home, "operator")
    cluster.grant(user, {"": [Right("*", "*", "*")]})
    spec = {"serviceAccountName": "operator"}
    await objects.pods(direct, home).create("operator", {"app": "operator"}, spec=spec)
    bound = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "operator"}}
    path = f"/api/v1/namespaces/{home}/serviceaccounts/operator/token"
    return home, (await direct.create(path, {"spec": bound}))["status"]["token"]


@pytest.fixture
def shard(connect, replicas):
    def client(view, index, user="admin"):
        return connect(replicas[index], user, prefix=f"/views/{view}/shards/{index}-of-2")

    return client


@pytest.fixture
async def lone(replicas, unused, connect, operator, widgets):
    """An unsharded operator with one object. Its watches and its writes reach different proxies."""

    class Lone:
        view, (home, token) = unused("trial"), operator
        reader, writer = (
            connect(replicas[0], token, prefix=f"/views/{view}"),
            connect(replicas[1], token, prefix=f"/views/{view}"),
        )

        async def watch(self, collection):
            return await (await self.reader.watch(collection.everywhere)).count(1)

        async def objections(self):
            return objections(await advise(self.view, *replicas))

    await widgets.create("one")
    await Lone().watch(widgets)
    return Lone()


@pytest.fixture
async def node(direct):
    await objects.nodes(direct).create(name := objects.unique("node"))
    yield name
    await objects.nodes(direct).delete(name)


async def test_scaling_a_named_deployment_and_writing_a_ca_bundle_gets_the_default_view(
    lone, replicas, direct, widgets, namespace, stack
):
    deployments = objects.workloads(direct, "deployments", namespace)
    hooks = objects.Collection(direct, WEBHOOKS, "validatingwebhookconfigurations")
    hook = {"name": "a.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"]}
    service = {"service": {"namespace": lone.home, "name": "absent"}}
    await deployments.create("web")
    await hooks.create(lone.home, webhooks=[hook | {"clientConfig": service}])
    stack.push_async_callback(hooks.delete, lone.home)
    for each in (deployments, hooks):
        await lone.watch(each)
    assert (await advise(lone.view, *replicas))["proposal"] is None

    with_ca = hook | {"clientConfig": service | {"caBundle": "Y2EK"}}
    for _ in range(2):
        await through(lone.writer, hooks).patch(lone.home, webhooks=[with_ca])
    await lone.writer.patch(f"{deployments.path}/web/scale", {"spec": {"replicas": 3}})
    await through(lone.writer, objects.leases(direct, lone.home)).create("leader")
    await through(lone.writer, objects.secrets_in(direct, lone.home)).create("certificate")
    assert (await advise(lone.view, *replicas))["proposal"] == {
        "extends": "by-namespace",
        "resources": {
            "*": {"sharedNamespaces": ["NAMESPACE"]},
            "*.example.com": {"sharedNamespaces": []},
            "leases.coordination.k8s.io": {"shardBy": "namespace"},
        },
        "leases": ["NAMESPACE/NAME"],
    }

    await through(lone.writer, hooks).touch(lone.home)
    assert await lone.objections() == [
        ("cluster-scoped", "validatingwebhookconfigurations.admissionregistration.k8s.io")
    ]


async def test_writing_where_it_has_no_object(lone, replicas, widgets, config_maps, halves):
    await config_maps.within(halves[0]).create("present-everywhere")
    await lone.watch(config_maps)
    written = through(lone.writer, config_maps)
    await written.create("beside-its-object")
    assert await lone.objections() == []
    await written.within(halves[0]).create("elsewhere")
    assert await lone.objections() == [("other-namespaces", "configmaps")]
    await (await lone.writer.watch(widgets.everywhere)).count(1)
    await lone.objections()
    named = [line["name"] for line in log_lines(replicas[1]) if line.get("view") == lone.view]
    assert halves[0] in named


async def test_what_lies_in_its_own_namespace(lone, direct, widgets, config_maps):
    await through(lone.writer, objects.leases(direct, lone.home)).create("leader")
    summary = through(lone.writer, config_maps).within(lone.home)
    await summary.create("summary")
    await summary.touch("summary")
    assert await lone.objections() == []
    await summary.touch("summary")
    assert await lone.objections() == [("several-writers", "configmaps")]
    await widgets.within(lone.home).create("at-home")
    own = "own-namespace", "widgets.example.com"
    await eventually(lone.objections, equals=[own, ("several-writers", "configmaps")])


async def test_watching_only_what_it_creates(replicas, unused, connect, config_maps):
    client = connect(replicas[0], prefix=f"/views/{(view := unused('trial'))}")
    await client.watch(config_maps.everywhere)
    await through(client, config_maps).create("copy")
    assert objections(await advise(view, *replicas)) == [("no-own-type", "*")]


async def test_watching_nodes_and_evicting_pods(
    lone, replicas, unused, shard, direct, halves, node
):
    view = unused("tenants")
    clients = [lone.reader, shard(view, 0), shard(view, 1)]
    for client, where in zip(clients, [halves[0], *halves], strict=True):
        pods = objects.pods(direct, where)
        await client.watch("/api/v1/nodes")
        await pods.create("web")
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "web"}}
        await client.create(f"{pods.path}/web/eviction", eviction)
    assert await lone.objections() == [("cluster-scoped", "pods")]
    assert await harm(view, *replicas) == ["cluster-scoped"]


async def test_being_selected_by_a_service(lone, direct):
    services = objects.Collection(direct, "/api/v1", "services", lone.home)

    async def select(name, app, port):
        await services.create(name, spec={"selector": {"app": app}, "ports": [port]})

    await select("operator", "operator", {"name": "metrics", "port": 8080})
    await select("redis", "redis", {"port": 6379})
    assert await lone.objections() == []
    await select("operator-webhook", "operator", {"port": 443, "targetPort": 9443})
    assert await lone.objections() == [("serves-requests", "services")]


async def test_services_that_cannot_be_read_are_not_taken_to_be_absent(
    start_replica, connect, operator, pods
):
    replica = await start_replica(cache={"allow": ["pods"]})
    await connect(replica, operator[1]).watch(pods.path)
    [objection] = (await advise("", replica))["objections"]
    assert "could not list Services" in objection["reason"]


@pytest.mark.parametrize("verb", ["list", "watch"])
async def test_reading_its_own_namespace_and_getting_nothing(
    verb, replicas, unused, shard, direct, operator
):
    view, (home, token) = unused("tenants"), operator
    secrets = objects.secrets_in(direct, home)
    await secrets.create("licence")
    assert (await shard(view, 0, token).ask(secrets.path)).names == ["licence"]
    assert await harm(view, *replicas) == []
    if verb == "list":
        assert (await shard(view, 1, token).ask(secrets.path)).names == []
    else:
        await shard(view, 1, token).watch(secrets.path)
    assert objections(await advise(view, *replicas)) == [("hidden-namespace", "secrets")]
    assert await harm(view, *replicas) == ["hidden-namespace"]


async def test_updates_that_change_nothing(lone, replicas, unused, shard, direct, node):
    view, nodes = unused("tenants"), objects.nodes(direct)
    watches = [await client.watch(nodes.path) for client in (lone.reader, lone.writer)]
    for client in (lone.writer, shard(view, 0), shard(view, 1)):
        current = await nodes.touch(node)  # As its kubelet does.
        for watch in watches:
            await watch.reach(current)
        assert await client.call("PUT", f"{nodes.path}/{node}", current) == current
    await through(lone.writer, nodes).patch(node, metadata={})
    assert await lone.objections() == objections(await advise(view, *replicas)) == []

    await through(lone.writer, nodes).touch(node)
    assert await lone.objections() == [("cluster-scoped", "nodes")]


async def test_repeating_the_write_of_another_shard_to_a_type_that_is_not_cached(
    replicas, unused, shard, direct
):
    view = unused("tenants")
    roles = objects.Collection(direct, objects.RBAC, "clusterroles")
    await roles.create(name := objects.unique("role"))
    for index in range(2):
        await through(shard(view, index), roles).label(name, by="any")
    assert objections(await advise(view, *replicas)) == []


@pytest.mark.parametrize("mode", ["json", "protobuf"])
async def test_wrong_writes_are_found_across_replicas_and_no_one_is_named(
    replicas, unused, shard, direct, halves, node, mode
):
    view, lease = unused("tenants"), objects.unique("leader")
    clients = [shard(view, index) for index in range(2)]
    await objects.leases(direct, halves[0]).create(lease)

    async def write(client, path, method="PATCH", **body):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        reply = await client.ask(path, method=method, body=body, headers={"Content-Type": kind})
        assert reply.status in (200, 201), reply.body

    own = [objects.config_maps(direct, each).path for each in halves]
    for client, path, other in zip(clients, own, halves[::-1], strict=True):
        await client.watch(path)
        await write(client, path, "POST", metadata={"name": "settings"})
        event = {"metadata": {"generateName": "a"}, "involvedObject": {"namespace": other}}
        await write(client, f"/api/v1/namespaces/{other}/events", "POST", **event)
    assert objections(await advise(view, *replicas)) == await harm(view, *replicas) == []

    await write(clients[1], own[0], "POST", metadata={"name": "stray"})
    for index, client in enumerate(clients):
        await write(client, f"/api/v1/nodes/{node}", metadata={"labels": {"by": str(index)}})
        await client.ask(f"{objects.leases(direct, halves[0]).path}/{lease}")
    assert objections(await advise(view, *replicas)) == [
        ("outside-range", "configmaps"),
        ("several-writers", "nodes"),
        ("shared-lease", "leases.coordination.k8s.io"),
    ]
    assert await harm(view, *replicas) == ["outside-range", "several-writers", "shared-lease"]

    for url in (f"{r.metrics_url}/{p}" for r in replicas for p in ("statusz", "advicez")):
        served = await (await direct.session.get(url, params={"view": view})).text()
        assert "configmaps" in served
        assert [name for name in (*halves, lease, node, "stray", '"admin"') if name in served] == []
    logged = {line.get("name") for line in log_lines(replicas[1])}
    assert {f"{halves[0]}/stray", f"{halves[0]}/{lease}", node} <= logged


@pytest.mark.parametrize("mode", ["json", "protobuf"])
async def test_owners_apart_and_a_heavy_key_are_found_in_the_cache(
    replicas, unused, shard, pods, config_maps, mode
):
    for number in range(16):
        owner = await pods.create(f"owner-{number}")
        await config_maps.create(
            f"part-{number}", metadata=objects.owned_by(owner["metadata"]["uid"])
        )
    by_uid, tenants = unused("uid"), unused("tenants")
    for view in (by_uid, "kept", tenants):
        for collection in (pods, config_maps):
            watch = await shard(view, 0).watch(collection.path)
            assert watch.route == "cache"
    assert objections(await advise(by_uid, *replicas)) == [("owners-apart", "configmaps")]
    assert objections(await advise("kept", *replicas)) == []
    printed = await shardwatch_here("advise", f"--view={tenants}", replicas[0].metrics_url)
    assert (printed.code, printed.out.count("Remedy: ")) == (1, 2)
    assert "16 of 16 pods have the same namespace, and a share is 8" in printed.out


async def test_a_relayed_type_is_judged_by_what_is_written(replicas, unused, shard, pods, direct):
    client, secrets = shard(view := unused("uid"), 0), objects.secrets_in(direct, pods.namespace)
    owned = objects.owned_by((await pods.create("owner"))["metadata"]["uid"])
    await client.watch(pods.path)
    listed = await direct.ask(secrets.path)
    assert (await client.follow(secrets.path, listed.rv)).route == "relay"
    while True:
        made = await client.create(secrets.path, {"metadata": {"generateName": "part"} | owned})
        if hash_uid(made["metadata"]["uid"]) not in shard_range(0, 2):
            break
    assert objections(await advise(view, *replicas)) == [
        ("outside-range", "secrets"),
        ("owners-apart", "secrets"),
    ]


async def test_nothing_seen_is_not_approval(replicas, unused, connect, pods):
    refused = connect(replicas[0], "nobody", prefix=f"/views/{(view := unused('trial'))}")
    assert (await refused.ask(pods.path, watch=1)).status == 403
    for flag, words in [
        (f"--view={view}", "nothing to judge"),
        ("--view=some-namespace.some-workload", "nothing to judge"),
        ("--view=trail", "there is no view 'trail'; there are by-namespace"),
        ("--since=2h", "at most 30m"),
    ]:
        with pytest.raises(SetupError, match=words):
            await shardwatch_here("advise", flag, replicas[0].metrics_url)


async def test_risks_that_depend_on_the_clients_code_get_a_note(
    replicas, unused, shard, config_maps
):
    for kind, expected in (("uid", ["related-apart"]), ("tenants", [])):
        client = shard(view := unused(kind), 0)
        for plural in ("services", "endpoints", "pods"):
            await client.watch(f"/api/v1/{plural}")
        assert [each["kind"] for each in (await advise(view, *replicas))["notes"]] == expected

    await client.watch(config_maps.everywhere, paused="mute")
    assert (await advise(view, *replicas))["notes"] == []
    await through(client, config_maps).create("written")
    [note] = (await advise(view, *replicas))["notes"]
    assert (note["kind"], note["resource"]) == ("dropped-updates", "configmaps")
