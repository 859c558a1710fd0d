"""A controller is never allowed to create a child that its own view would hide from it."""

import json

import pytest

from tests.support import objects

OWNED = objects.owned_by("3f1c1f0e-0000-4000-8000-000000000000")


def child(name, colour=None, owner=OWNED):
    labels = {"colour": colour} if colour else {}
    metadata = {"name": name, "labels": labels, **owner}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}


@pytest.fixture(params=["/views/blue", "/filter/resources=configmaps&labelSelector=colour=blue/-"])
async def blue(request, replica, connect):
    return connect(replica, prefix=request.param)


async def apply(client, collection, body, encode=json.dumps):
    return await client.ask(
        f"{collection.path}/{body['metadata']['name']}?fieldManager=test&force=true",
        method="PATCH",
        body=encode(body).encode(),
        headers={"Content-Type": "application/apply-patch+yaml"},
    )


async def test_the_refusal_names_the_label_and_nothing_is_created(blue, config_maps):
    for refusal, cause in [
        (await blue.ask(config_maps.path, method="POST", body=child("a", "red")), "is 'red'"),
        (await blue.ask(config_maps.path, method="POST", body=child("b")), "is missing"),
        (await apply(blue, config_maps, child("c", "red")), "is 'red'"),
        (
            await apply(
                blue, config_maps, child("d", "red"), lambda body: f"---\n{json.dumps(body)}"
            ),
            "is 'red'",
        ),
    ]:
        assert (refusal.status, f"label colour {cause}" in refusal.message) == (403, True)
    assert await config_maps.names() == []


async def test_other_writes_pass(blue, config_maps):
    for body in (child("seen", "blue"), child("ownerless", "red", owner={})):
        assert (await blue.ask(config_maps.path, method="POST", body=body)).status == 201
    assert (await apply(blue, config_maps, child("seen", "red"))).status == 200
    assert await config_maps.names(labelSelector="colour=red") == ["ownerless", "seen"]


async def test_a_shard_by_label_may_create_only_its_own_children(replica, connect, config_maps):
    prefix = "/filter/resources=configmaps&shard=0-of-2&shardBy=label:colour/-"
    for index, status in enumerate((201, 403)):
        body = child(f"child-{index}", objects.name_in_shard("colour", index, 2))
        reply = await connect(replica, prefix=prefix).ask(
            config_maps.path, method="POST", body=body
        )
        assert reply.status == status
