"""Each way in which a client can name, read or write its copy of a Lease."""

import json
import sys

import pytest

from proxy.sandbox.replica import Replica
from tests.conftest import check_log
from tests.sharding.candidates import Candidate, holders
from tests.support import objects
from tests.support.client import name
from tests.support.commands import read_until, start, stop

LONG = "l" * 250
LABELS = {
    "shardwatch.io/view": "v",
    "shardwatch.io/shard": "0-of-2",
    "shardwatch.io/shard-count": "2",
}
RENEWED = "2031-02-03T04:05:06.000000Z"


@pytest.fixture(scope="module")
def home():
    return objects.unique("electing")


@pytest.fixture(scope="module")
def replica(cluster, home):
    listed = [f"{home}/{each}" for each in ("leader", "bucket.*", LONG)]
    views = {"v": {"extends": "by-namespace", "leases": listed}}
    with Replica(cluster, config=str({"apiVersion": "shardwatch/v1", "views": views})) as running:
        yield running
    check_log(running)


@pytest.fixture
async def leases(direct, replica, home):
    found = objects.leases(direct, home)
    yield found
    await direct.delete(found.path)


@pytest.fixture
def shard(replica, connect):
    return lambda which="0-of-2", **options: connect(
        replica, prefix=f"/views/v/shards/{which}", **options
    )


def whole(lease, **metadata):
    spec = {"holderIdentity": "java", "leaseDurationSeconds": 15, "renewTime": RENEWED}
    kind = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
    return kind | {"metadata": {"name": lease, **metadata}, "spec": spec}


def operations(lease):
    return [
        {"op": "replace", "path": "/metadata/name", "value": lease},
        {"op": "add", "path": "/metadata/labels", "value": {}},
        {"op": "replace", "path": "/spec", "value": whole(lease)["spec"]},
    ]


def in_yaml(lease):
    return f"""apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {{name: {lease}}}
spec:
  holderIdentity: java
  leaseDurationSeconds: 15
  renewTime: {RENEWED}
"""


PATCHES = {
    # fabric8 renews with this one: the whole Lease, under the name that it was configured with.
    "merge": ("merge-patch+json", lambda lease: json.dumps(whole(lease))),
    "strategic": (
        "strategic-merge-patch+json",
        lambda lease: json.dumps({"spec": whole(lease)["spec"]}),
    ),
    "json": ("json-patch+json", lambda lease: json.dumps(operations(lease))),
    "apply": ("apply-patch+yaml", lambda lease: json.dumps(whole(lease))),
    "apply-yaml": ("apply-patch+yaml", in_yaml),
}


@pytest.mark.parametrize("kind", PATCHES)
async def test_a_patch_is_renamed_and_passes_the_gate(kind, shard, leases):
    lease, (content_type, body_for) = f"bucket.{kind}", PATCHES[kind]
    for copy in ("0-of-2", "0-of-3"):
        await leases.create(f"{lease}-{copy}", spec={"holderIdentity": ""})

    async def patch(which, **parameters):
        return await shard(which).ask(
            f"{leases.path}/{lease}",
            method="PATCH",
            body=body_for(lease).encode(),
            headers={"Content-Type": f"application/{content_type}; charset=utf-8"},
            fieldManager="test",
            **{"force": "true"} if "apply" in kind else {},
            **parameters,
        )

    assert (await patch("0-of-3", dryRun="All")).status == 200
    patched = await patch("0-of-2")
    assert patched.status == 200, patched.body
    assert patched.body["metadata"]["labels"] == LABELS
    assert patched.body["spec"]["renewTime"] == RENEWED
    assert "stop the old set" in (await patch("0-of-3")).message
    assert await holders(leases) == {
        lease: "shardwatch/v/of-2",
        f"{lease}-0-of-2": "java",
        f"{lease}-0-of-3": "",
    }


async def test_fabric8s_election_creates_and_then_patches_at_the_version_that_it_read(
    shard, leases
):
    client, path = shard(), f"{leases.path}/leader"
    assert (await client.ask(path)).status == 404
    await client.create(leases.path, whole("leader", namespace=leases.namespace))
    seen = (await client.get(path))["metadata"]["resourceVersion"]
    renewal = whole("leader", namespace=leases.namespace, resourceVersion=seen)
    renewal["spec"]["leaseTransitions"] = 1
    assert (await client.ask(path, method="PATCH", body=renewal)).status == 200
    rival = objects.merged(renewal, {"spec": {"holderIdentity": "rival"}})
    assert (await client.ask(path, method="PATCH", body=rival)).status == 409
    assert await holders(leases) == {"leader": "shardwatch/v/of-2", "leader-0-of-2": "java"}


async def test_a_patch_that_only_renews_passes_the_gate_too(shard, leases):
    await leases.create("bucket.held", spec={"holderIdentity": "whole", "leaseDurationSeconds": 9})
    await leases.create("bucket.held-0-of-2", spec={"holderIdentity": "me"})
    path = f"{leases.path}/bucket.held"
    renewal = await shard().ask(path, method="PATCH", body={"spec": {"renewTime": RENEWED}})
    release = await shard().ask(path, method="PATCH", body={"spec": {"holderIdentity": None}})
    assert (renewal.status, release.status) == (409, 200)


async def test_renaming_leaves_alone_what_only_the_api_server_can_read(shard, leases):
    body = b'{"metadata":{"name":"leader","annotations":{"k":"\xe9"}},"spec":null,"x":1e999}'
    headers = {"Content-Type": "application/json"}
    created = await shard().ask(leases.path, method="POST", body=body, headers=headers)
    assert (created.status, name(created.body)) == (201, "leader-0-of-2")


async def test_a_lease_can_be_created_in_yaml(shard, leases):
    headers = {"Content-Type": "application/yaml"}
    for lease in ("bucket.yaml", "unlisted"):
        await shard().ask(leases.path, method="POST", body=in_yaml(lease).encode(), headers=headers)
    assert await leases.names() == ["bucket.yaml", "bucket.yaml-0-of-2", "unlisted"]


@pytest.mark.parametrize(
    ("content_type", "body", "status"),
    [
        ("merge-patch+json", b"[]", 400),
        ("merge-patch+json", b'{"metadata": {"labels": 1}}', 400),
        ("merge-patch+json", b'{"a":' * 20_000 + b"1" + b"}" * 20_000, 400),
        ("json-patch+json", b"{", 400),
        ("apply-patch+yaml", b"a: &a [" + b"1," * 50 + b"]\nb: [" + b"*a," * 50 + b"]", 400),
        ("apply-patch+yaml", b"? [a]\n: \xff", 400),
        ("apply-patch+cbor", b"", 415),
    ],
    ids=range(7),
)
async def test_a_body_that_cannot_be_renamed_is_refused(shard, leases, content_type, body, status):
    headers = {"Content-Type": f"application/{content_type}"}
    reply = await shard().ask(f"{leases.path}/leader", method="PATCH", body=body, headers=headers)
    assert (reply.status, await leases.names()) == (status, [])


async def test_a_list_or_watch_by_name_shows_what_a_get_does(shard, leases):
    client, selector = shard(), "metadata.name=leader"
    watches = [
        await client.watch(leases.path, fieldSelector=selector),
        await client.stream(leases.path.replace("/v1/", "/v1/watch/") + "/leader"),
    ]
    assert await Candidate(client, leases).leads()
    for watch in watches:
        assert (await watch.count(1)).summary == [("ADDED", "leader-0-of-2")]
    everywhere = f"metadata.namespace={leases.namespace},metadata.name==leader"
    for path, fields in ((leases.path, selector), (leases.everywhere, everywhere)):
        assert (await client.ask(path, fieldSelector=fields)).names == ["leader-0-of-2"]
    assert (await client.ask(leases.path)).names == ["leader", "leader-0-of-2"]


async def test_a_pattern_gives_each_shard_a_copy_of_each_bucket(shard, leases):
    buckets = ["bucket.00-of-02", "bucket.01-of-02"]
    for _ in ("created", "renewed"):
        for bucket in buckets:
            for which in ("0-of-2", "1-of-2"):
                assert await Candidate(shard(which), leases, lease=bucket).leads()
    assert not await Candidate(shard("0-of-3"), leases, lease=buckets[0]).leads()
    suffixes = ("", "-0-of-2", "-1-of-2")
    assert await leases.names() == [bucket + suffix for bucket in buckets for suffix in suffixes]
    labelled = await leases.names(labelSelector="shardwatch.io/view=v,shardwatch.io/shard=1-of-2")
    assert labelled == [f"{bucket}-1-of-2" for bucket in buckets]


async def test_a_name_with_no_room_for_its_suffix_is_shortened(shard, leases):
    copies = set()
    for which in ("0-of-2", "1-of-2", "0-of-2"):
        claimed = await Candidate(shard(which), leases, lease=LONG).claim()
        copies.add(name(claimed.body))
    assert [len(each) for each in copies] == [253, 253]
    refused = await shard().ask(f"{leases.path}/bucket.{'l' * 245}")
    assert (refused.status, "by its whole name" in refused.message) == (400, True)


async def test_coordinated_leader_election_is_refused_with_the_flag_to_set(shard, leases):
    path = f"/apis/coordination.k8s.io/v1beta1/namespaces/{leases.namespace}/leasecandidates"

    def stand_for(lease):
        body = {"metadata": {"name": "me"}, "spec": {"leaseName": lease}}
        return shard().ask(path, method="POST", body=body)

    assert "CoordinatedLeaderElection=false" in (await stand_for("leader")).message
    assert (await stand_for("unlisted")).status == 404, "the test cluster does not serve the type"


async def test_shards_cannot_share_kopfs_peering(shard, direct, cluster, stack, tmp_path):
    peerings = await objects.define(direct, "ClusterKopfPeering", "kopf.dev", "", scope="Cluster")
    own = objects.unique("own")

    def keep_alive(which, peering):
        body = {"status": {which: {"priority": 0}}}
        return shard(which).ask(f"{peerings.path}/{peering}", method="PATCH", body=body)

    await peerings.create(own)
    assert [(await keep_alive(which, own)).status for which in ("0-of-2", "0-of-3")] == [200, 200]
    assert "--standalone" in (await keep_alive("1-of-2", own)).message

    await peerings.create("default")
    stack.push_async_callback(peerings.delete, "default")
    (operator := tmp_path / "handlers.py").write_text(
        "import kopf\nkopf.on.event('configmaps')(lambda **_: None)\n"
    )
    kubeconfig = cluster.kubeconfig(server=shard().url)
    command = sys.executable, "-m", "kopf", "run", "--all-namespaces", operator
    kopf = await start(*command, env={"KUBECONFIG": kubeconfig})
    stack.push_async_callback(stop, kopf)
    # It usually exits then, but not always.
    await read_until(kopf, "run kopf with --standalone", errors=True)
