"""Members on the relay route, and over a WebSocket."""

import aiohttp
import pytest

from tests.members import reference
from tests.members.reference import key_of
from tests.support import objects
from tests.support.client import version
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("needs_new_etcd")

LIVE = {"handover": "live", "settle": "100ms"}
BY_TENANT = {"shardBy": "label:tenant"}


class WebSocketInformer(reference.Informer):
    async def _follow(self):
        client = self._member.client
        query = {"watch": "true", "resourceVersion": self._rv, **self._options}
        async with client.session.ws_connect(client.url + self._path, params=query) as socket:
            async for message in socket:
                if message.type is aiohttp.WSMsgType.TEXT:
                    self._take(message.json(), [])
        return socket.close_code == aiohttp.WSCloseCode.OK


async def test_a_relayed_object_moves_between_members_when_its_label_changes(stage, namespace):
    secrets = objects.secrets_in(stage.direct, namespace)
    await stage.fill(secrets, 8)
    await stage.start({"secrets": BY_TENANT}, **LIVE)
    first = stage.join("first", secrets, streaming=True)
    await stage.divided_among(first)
    second = stage.join("second", secrets)
    await stage.divided_among(first, second)
    [loser], [gainer] = first.informers, second.informers
    assert (loser.watch.route, loser.lists, gainer.lists) == ("relay", 1, 1)

    # One object has just been handed over, and the other was in the informer's first list.
    handed_over, kept = gainer.store[min(second.keys)], loser.store[min(first.keys)]
    for item, like, old, new in (
        (handed_over, kept, gainer, loser),
        (kept, handed_over, loser, gainer),
    ):
        key, labels = key_of(item), item["metadata"]["labels"]
        within = secrets.within(item["metadata"]["namespace"])
        moved = await within.label(key.split("/")[1], tenant=like["metadata"]["labels"]["tenant"])
        await eventually(
            lambda key=key, old=old, new=new: key in new.store.keys() - old.store.keys()
        )
        left, entered = old.watch.changes[-1], new.watch.changes[-1]
        assert (left["type"], left["object"]["metadata"]["labels"]) == ("DELETED", labels)
        assert (left["object"]["kind"], version(left["object"])) == ("Secret", version(moved))
        assert entered == {"type": "ADDED", "object": moved}

        await within.delete(key.split("/")[1])
        await eventually(lambda key=key, new=new: key not in new.store)
        assert old.told("DELETED")[-1:] == [key] and old.watch.changes[-1] == left


async def test_websocket_members_are_handed_ranges_through_a_replica_that_does_not_coordinate(
    stage, config_maps, namespace, monkeypatch
):
    monkeypatch.setattr(reference, "Informer", WebSocketInformer)
    secrets = objects.secrets_in(stage.direct, namespace)
    for collection in (config_maps, secrets):
        await stage.fill(collection, 8)
    await stage.start({"configmaps": BY_TENANT, "secrets": BY_TENANT}, replicas=2, **LIVE)
    first = stage.join("first", config_maps, secrets)
    await stage.divided_among(first)
    coordinator = await stage.coordinator()
    second = stage.join("second", config_maps, secrets)
    second.forget(coordinator)
    await stage.divided_among(first, second)
    for staying, joining in zip(first.informers, second.informers, strict=True):
        assert sorted(staying.told("DELETED")) == sorted(joining.store)
        assert (staying.lists, joining.lists) == (1, 1)
