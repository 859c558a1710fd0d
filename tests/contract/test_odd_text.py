"""The API server stores some text as it came, though it is not valid Unicode."""

import json

import pytest

from proxy.kube.media import JSON, PROTOBUF
from proxy.wire import messages
from tests.support.client import STREAMING_LIST, TABLE, metadata_only, version

ODD = {
    "high": rb'"\ud800"',
    "low": rb'{"\uDC00 \/d \\ud800":"\ud83d\ude00"}',
    "bytes": b'{"\xff":"a\xc3("}',
}
WHOLE = {"shard": "0-of-1"}


@pytest.fixture
def mode():
    return "json"


@pytest.fixture
async def claims(direct, namespace):
    yield (path := f"/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaims")
    await (await direct.open(path, method="DELETE")).read()


async def write_claim(direct, claims, name, value, **labels):
    """With labels, replace the claim. A patch would encode its parameters anew."""
    opaque = {"driver": "example.com", "parameters": {"value": "VALUE"}}
    claim = {
        "metadata": {"name": name, "labels": labels},
        "spec": {"devices": {"config": [{"opaque": opaque}]}},
    }
    body = json.dumps(claim).encode().replace(b'"VALUE"', value)
    method, path = ("PUT", f"{claims}/{name}") if labels else ("POST", claims)
    written = await direct.open(path, method=method, body=body, headers={"Content-Type": JSON})
    assert written.ok, await written.read()
    return version(parsed(await written.read()))


def parsed(body):
    """Two bodies that differ in an odd byte or a half surrogate also differ here."""
    return json.loads(body.decode(errors="surrogateescape"))


async def listed(client, path, accept=JSON, **parameters):
    reply = await client.open(path, headers={"Accept": accept}, **parameters)
    assert reply.status == 200, await reply.read()
    return reply.headers.get("Shardwatch-Route", "").partition(";")[0], parsed(await reply.read())


async def first_events(client, path, count, **parameters):
    async with await client.open(path, watch=1, **parameters) as reply:
        events = []
        while len(events) < count:
            if (event := parsed(await reply.content.readline()))["type"] != "BOOKMARK":
                events.append(event)
        return reply.headers.get("Shardwatch-Route", "").partition(";")[0], events


@pytest.mark.parametrize("route", ["cache", "relay"])
async def test_odd_json_is_served_as_by_the_api_server(
    route, start_replica, connect, direct, claims, etcd_reports_progress
):
    denied = ["resourceclaims.resource.k8s.io"] if route == "relay" else []
    proxied = connect(await start_replica(cache={"deny": denied}))
    start = await write_claim(direct, claims, "plain", b"1")
    await write_claim(direct, claims, "before-the-load", ODD["high"])
    await listed(proxied, claims, resourceVersion=0, **WHOLE)
    for name, value in ODD.items():
        last = await write_claim(direct, claims, name, value)
    filters = [WHOLE, {"paused": "exclude"}]

    for own in filters:
        for accept in (JSON, metadata_only(JSON, "PartialObjectMetadataList")):
            answered_by, ours = await listed(proxied, claims, accept, resourceVersion=last, **own)
            _, theirs = await listed(direct, claims, accept, resourceVersion=last)
            assert (answered_by, ours["items"]) == (route, theirs["items"])
    _, table = await listed(proxied, claims, TABLE, includeObject="Object", **WHOLE)
    assert [row["object"]["spec"] for row in table["rows"]] == [
        each["spec"] for each in (await listed(direct, claims))[1]["items"]
    ]
    # With an old etcd the API server has no streaming lists, so a plain watch gives the objects.
    streaming = {"resourceVersion": last, **STREAMING_LIST}
    initial = streaming if etcd_reports_progress else {"resourceVersion": 0}
    _, theirs = await first_events(direct, claims, 5, **initial)
    ours = await first_events(proxied, claims, 5, **initial, **WHOLE)
    assert ours[0] == route
    assert sorted(ours[1], key=str) == sorted(theirs, key=str)

    for name in ODD:  # Each enters the selector and leaves it, which is sent with a new RV.
        for tier in ("web", "other"):
            await write_claim(direct, claims, name, ODD[name], tier=tier)
    if route == "cache":
        filters += [{"onChange": ["spec", "metadata.labels"]}, {"paused": "mute"}]
    for selector, count in (("", 10), ("tier=web", 6)):
        common = {"resourceVersion": start, "labelSelector": selector}
        _, theirs = await first_events(direct, claims, count, **common)
        for own in filters if route == "cache" else [WHOLE]:
            assert await first_events(proxied, claims, count, **common, **own) == (route, theirs)


@pytest.mark.parametrize("mode", ["protobuf"])
async def test_protobuf_strings_that_are_not_utf8(direct, proxied, config_maps):
    owner = {"kind": (1, str), "name": (3, str), "uid": (4, bytes), "apiVersion": (5, str)}
    metadata = {"name": (1, str), "owners": (13, [owner | {"controller": (6, bool)}])}
    reference = {"kind": "Pod", "name": "a", "uid": b"\xff\xe7\xa9", "apiVersion": "v1"}
    config_map = messages.message_type({"metadata": (1, metadata)})(
        metadata={"name": "odd", "owners": [reference | {"controller": True}]}
    )
    envelope = messages.Envelope(
        typeMeta={"apiVersion": "v1", "kind": "ConfigMap"}, raw=config_map.SerializeToString()
    )
    body, headers = messages.MAGIC + envelope.SerializeToString(), {"Content-Type": PROTOBUF}
    created = await direct.ask(config_maps.path, method="POST", body=body, headers=headers)
    assert created.status == 201

    async def shards_that_have_it(accept):
        by_owner = {"shardBy": "owner", "resourceVersion": created.rv, "accept": accept}
        path = config_maps.path
        return [
            index
            for index in range(16)
            if (await proxied.ask(path, shard=f"{index}-of-16", **by_owner)).names == ["odd"]
        ]

    [in_protobuf], [in_json] = await shards_that_have_it(PROTOBUF), await shards_that_have_it(JSON)
    assert in_protobuf == in_json
