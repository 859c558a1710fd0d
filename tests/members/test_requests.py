"""What two named members may read and write."""

import asyncio

import pytest
import yaml

from hashring import hash_name, hash_uid
from proxy.members.core.state import holds
from tests.support import objects
from tests.support.client import version
from tests.support.waiting import eventually

OURS, THEIRS = True, False


@pytest.fixture
async def pair(stage, namespace):
    """Clients of two members, and a way to find a value on either side of the first one's share."""
    stage.view = {
        "leases": stage.view["leases"],
        "members": {"timeout": "10m"},
        "resources": {
            "configmaps": {"shardBy": "name"},
            "pods": {"shardBy": "owner"},
            "secrets": {"shardBy": "label:tenant"},
            "serviceaccounts": {"shardBy": "namespace", "sharedNamespaces": [namespace]},
            "events": {"shardBy": "name"},
            "*.example.com": {"shardBy": "name"},
        },
    }
    stage.token = stage.cluster.tokens["admin"]
    await stage.start(work=False)
    clients = await asyncio.gather(stage.elected("a"), stage.elected("b"))
    share = (await stage.ring()).members["a"].share

    def value(ours, hashed=hash_name):
        names = iter(lambda: objects.unique("x"), None)
        return next(name for name in names if holds(share, hashed(name)) is ours)

    return *clients, value


async def test_each_kind_of_write_is_judged_by_its_own_range(pair, stage, direct, namespace):
    client, _, value = pair

    async def status(method, collection, name="", content_type=None, **body):
        path = f"{collection.path}/{name}".rstrip("/")
        whole = objects.merged(collection.template, body) if method == "POST" else body
        if content_type:
            options = {
                "body": yaml.safe_dump(whole).encode(),
                "headers": {"Content-Type": content_type},
            }
            return (await client.ask(path, method=method, fieldManager="test", **options)).status
        return (await client.ask(path, method=method, body=whole)).status

    config_maps, pods = objects.config_maps(direct, namespace), objects.pods(direct, namespace)
    secrets = objects.secrets_in(direct, namespace)
    for ours, created, changed in ((OURS, 201, 200), (THEIRS, 423, 423)):
        for form in (None, "application/yaml"):
            assert (
                await status("POST", config_maps, "", form, metadata={"name": value(ours)})
                == created
            )
            owned = objects.owned_by(value(ours, hash_uid))
            assert (
                await status("POST", pods, "", form, metadata={"generateName": "a"} | owned)
                == created
            )
        name = (await pods.create(objects.unique("pod"), metadata=owned))["metadata"]["name"]
        assert await status("PATCH", pods, f"{name}/status", status={"phase": "Running"}) == changed
        assert await status("DELETE", pods, name) == changed
        labelled = {"name": objects.unique("s"), "labels": {"tenant": value(ours)}}
        applied = {"apiVersion": "v1", "kind": "Secret", "metadata": labelled}
        assert (
            await status(
                "PATCH", secrets, labelled["name"], "application/apply-patch+yaml", **applied
            )
            == created
        )

        await direct.create_namespace(elsewhere := value(ours))
        accounts = objects.Collection(direct, "/api/v1", "serviceaccounts", elsewhere)
        assert await status("POST", accounts, metadata={"name": "a"}) == created
    assert len(await config_maps.items()) == 2

    # These show no range, or are in none.
    unnamed = {"metadata": {"generateName": "a"}}
    for form in [None, *["application/yaml"] * 8]:
        assert await status("POST", config_maps, "", form, **unnamed) == 201
    assert await status("PATCH", pods, "absent", metadata={}) == 404
    outsider = stage.named("outsider")
    assert (await outsider.ask(config_maps.path, method="POST", body=unnamed)).status == 423
    nobody = stage.client(stage.cluster.tokens["nobody"], prefix="/views/v/members/outsider")
    assert (await nobody.ask(config_maps.path, method="POST", body=unnamed)).status == 403
    shared = accounts.within(namespace)
    assert (await outsider.ask(shared.path, method="POST", body=unnamed)).status == 201
    event = {"metadata": {"name": value(THEIRS)}, "involvedObject": {"namespace": namespace}}
    events = objects.Collection(direct, "/api/v1", "events", namespace)
    assert await status("POST", events, **event) == 201
    assert await status("DELETE", config_maps) == 400
    refused = await client.ask(
        config_maps.path, method="POST", body={"metadata": {"name": value(THEIRS)}}
    )
    assert refused.message == "the member a may not write this: its range belongs to the member b"


async def test_a_relayed_object_moves_between_members_when_its_label_changes(
    pair, direct, namespace
):
    first, second, value = pair
    secrets = objects.secrets_in(direct, namespace)
    before = await secrets.create("moving", {"tenant": value(OURS)})
    loser = await first.follow(secrets.path, (await first.ask(secrets.path)).rv)
    query = {"watch": "true", "resourceVersion": (await second.ask(secrets.path)).rv}
    async with second.session.ws_connect(second.url + secrets.path, params=query) as gainer:
        moved = await secrets.label("moving", tenant=value(THEIRS))
        assert await gainer.receive_json() == {"type": "ADDED", "object": moved}
    [left] = (await loser.count(1)).changes
    assert (loser.route, left["type"], version(left["object"])) == (
        "relay",
        "DELETED",
        version(moved),
    )
    assert left["object"]["metadata"]["labels"] == before["metadata"]["labels"]


async def test_nothing_that_a_client_sends_spoils_the_stored_shares(pair, stage, direct, namespace):
    client, _, value = pair
    ring, config_maps = await stage.ring(), objects.config_maps(direct, namespace)
    anonymous = stage.client("", prefix="/views/v/members/anonymous")
    assert (await anonymous.ask(config_maps.path)).status == 403
    for number in range(50):
        reply = await client.ask(f"/apis/group-{number}.example.com/v1/things", watch="true")
        assert reply.status == 404
    copy = await client.get(path := f"{stage.leases.path}/leader")
    copy["spec"]["holderIdentity"] = "x" * 400_000
    await client.call("PUT", path, copy)
    await stage.leases.annotate("leader-b", {"shardwatch.io/member": "\x00/" * 1000})
    labels = {"shardwatch.io/view": "v", "shardwatch.io/member": "gone"}
    marked = {"annotations": {"shardwatch.io/member": "gone"}}
    await stage.leases.create("kube-scheduler", labels, metadata=marked)
    await stage.leases.create("leader-gone", labels, metadata=marked)
    await eventually(
        stage.leases.names, equals=["kube-scheduler", "leader", "leader-a", "leader-b"]
    )

    async def shares():
        try:
            return {key: member.share for key, member in (await stage.ring()).members.items()}
        except ValueError:
            return None

    expected = {key: member.share for key, member in ring.members.items()}
    await stage.proxy_leases.annotate("shardwatch-members-v", {"shardwatch.io/ring": "junk"})
    await eventually(shares, equals=expected)
    await stage.proxy_leases.delete("shardwatch-members-v")
    await eventually(shares, equals=expected)
    await client.create(config_maps.path, {"metadata": {"name": value(OURS)}})
    stored = await stage.proxy_leases.items()
    assert max(len(str(each["metadata"]["annotations"])) for each in stored) < 2000


async def test_a_renewal_through_another_replica_is_one_request(stage, scripted):
    await stage.start(replicas=2, work=False, server=scripted.url)
    copy = await (await stage.elected("a", server=stage.replicas[0])).get(
        path := f"{stage.leases.path}/leader"
    )

    async def phases():
        rings = (await stage.status(stage.replicas[1]))["rings"]
        return [member["phase"] for ring in rings for member in ring["members"]]

    await eventually(phases, equals=["working"])
    scripted.requests.clear()
    await stage.named("a", server=stage.replicas[1]).call("PUT", path, copy)
    assert (scripted.count("/leader-a$"), scripted.count("/subjectaccessreviews$")) == (1, 0)


async def test_one_that_could_be_ended_in_neither_way_is_pointed_to_fixed_shards(stage):
    del stage.view["leases"]
    await stage.start(work=False)
    reply = await stage.named("a").ask("/api/v1/configmaps")
    assert (reply.status, "use fixed shards" in reply.message) == (400, True)


async def test_named_members_restart_to_take_new_shares(stage):
    stage.hurry()
    await stage.start()
    stage.run_named("a")
    await stage.divided_among(1)
    stage.run_named("b")
    assert await stage.divided_among(2) == {"a": 6, "b": 6}
    assert [each.name for each in stage.processes] == ["a", "b", "a"]
