"""Which range a write falls in, where its path does not say."""

import pytest

from hashring import hash_name, hash_uid
from tests.support import objects

OURS, THEIRS = True, False


@pytest.fixture
async def member(stage, config_maps, pods, namespace):
    """A client of one of two members, and a way to find a value on either side of its ranges."""
    await stage.fill(config_maps, 8)
    rules = {
        "configmaps": {"shardBy": "name"},
        "pods": {"shardBy": "owner"},
        "secrets": {"shardBy": "namespace", "sharedNamespaces": [namespace]},
        "services": {"shardBy": "label:tenant"},
        "events": {"shardBy": "name"},
    }
    await stage.start(rules)
    both = [stage.join(name, config_maps) for name in "ab"]
    await stage.divided_among(*both)
    ranges = (await stage.ring()).members["a"].granted

    def value(ours, hashed=hash_name):
        names = iter(lambda: objects.unique("x"), None)
        return next(n for n in names if any(hashed(n) in each for each in ranges) is ours)

    return both[0].client, value


async def test_each_kind_of_write_is_judged_by_its_own_range(member, stage, direct, namespace):
    client, value = member

    async def status(method, collection, name="", **body):
        path = f"{collection.path}/{name}".rstrip("/")
        whole = objects.merged(collection.template, body) if method == "POST" else body
        return (await client.ask(path, method=method, body=whole)).status

    config_maps, pods = objects.config_maps(direct, namespace), objects.pods(direct, namespace)
    services = objects.Collection(
        direct, "/api/v1", "services", namespace, {"spec": {"clusterIP": "None"}}
    )
    for ours, created, changed in ((OURS, 201, 200), (THEIRS, 423, 423)):
        assert await status("POST", config_maps, metadata={"name": value(ours)}) == created
        owned = objects.owned_by(value(ours, hash_uid))
        assert await status("POST", pods, metadata={"generateName": "a"} | owned) == created
        name = (await pods.create(objects.unique("pod"), metadata=owned))["metadata"]["name"]
        assert await status("PATCH", pods, f"{name}/status", status={"phase": "Running"}) == changed
        assert await status("DELETE", pods, name) == changed
        labelled = {"name": objects.unique("s"), "labels": {"tenant": value(ours)}}
        assert await status("POST", services, metadata=labelled) == created

        await direct.create_namespace(elsewhere := value(ours))
        secrets = objects.secrets_in(direct, elsewhere)
        assert await status("POST", secrets, metadata={"name": "a"}) == created

    # These show no range, or are in none.
    assert await status("POST", config_maps, metadata={"generateName": "a"}) == 201
    assert await status("PATCH", pods, "absent", metadata={}) == 404
    [outsider] = stage.clients("outsider")
    anonymous_name = {"metadata": {"generateName": "a"}}
    assert (await outsider.ask(config_maps.path, method="POST", body=anonymous_name)).status == 423
    [nobody] = stage.clients("outsider", "nobody")
    assert (await nobody.ask(config_maps.path, method="POST", body=anonymous_name)).status == 403
    shared = objects.secrets_in(direct, namespace)
    assert (await outsider.ask(shared.path, method="POST", body=anonymous_name)).status == 201
    event = {"metadata": {"name": value(THEIRS)}, "involvedObject": {"namespace": namespace}}
    assert (
        await status("POST", objects.Collection(direct, "/api/v1", "events", namespace), **event)
        == 201
    )
    assert await status("DELETE", config_maps) == 400
