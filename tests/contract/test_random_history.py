"""For random writes, filters, disconnects and resumptions, clients end with the filtered truth."""

import asyncio
import random
from dataclasses import dataclass, field

import pytest

import hashring
from tests.support.client import name, version

PAUSED = "cluster.x-k8s.io/paused"
SHARDS = 3


def labels(item):
    return item["metadata"].get("labels", {})


def is_paused(item):
    return PAUSED in item["metadata"].get("annotations", {})


def owner(item):
    metadata = item["metadata"]
    return (metadata.get("ownerReferences") or [metadata])[0]["uid"]


HASHES = {
    "uid": lambda item: hashring.hash_uid(item["metadata"]["uid"]),
    "owner": lambda item: hashring.hash_uid(owner(item)),
    "name": lambda item: hashring.hash_name(name(item)),
    "label:team": lambda item: hashring.hash_name(labels(item).get("team", "")),
}


@dataclass
class Follower:
    """A client, and the test's own idea of what it should see."""

    parameters: dict
    visible: object = lambda item: True
    worth_sending: object = lambda old, new: True
    events: list = field(default_factory=list)
    watch: object = None
    rv: int = 0

    async def reconnect(self, client, path):
        await self.disconnect()
        self.watch = await client.follow(path, self.rv, **self.parameters)
        assert self.watch.route == "cache"

    async def disconnect(self):
        if self.watch:
            await self.watch.close()
            assert not self.watch.error
            positions = [self.rv, *(version(event["object"]) for event in self.watch.events)]
            assert positions == sorted(positions), "an RV went back"
            summary = zip(self.watch.summary, self.watch.versions, strict=True)
            self.events += [(kind, key, rv) for (kind, key), rv in summary]
            self.rv, self.watch = positions[-1], None

    def expected(self, history):
        for rv, old, new in history:
            was, now = bool(old and self.visible(old)), bool(new and self.visible(new))
            if was != now:
                yield "ADDED" if now else "DELETED", name(old or new), rv
            elif now and (owner(old) != owner(new) or self.worth_sending(old, new)):
                yield "MODIFIED", name(new), rv


def followers():
    def in_shard(key, index):
        return lambda item: hashring.shard_index(HASHES[key](item), SHARDS) == index

    def team_changed(old, new):
        return labels(old).get("team") != labels(new).get("team")

    def is_red(item):
        return labels(item).get("team") == "red"

    sharded = [
        Follower({"shard": f"{index}-of-{SHARDS}", "shardBy": key}, in_shard(key, index))
        for key in HASHES
        for index in range(SHARDS)
    ]
    return sharded, [
        Follower({}),
        Follower({"labelSelector": "team=red"}, is_red),
        Follower(
            {"labelSelector": "team!=red", "paused": "only"},
            lambda o: is_paused(o) and not is_red(o),
        ),
        Follower({"fieldSelector": "metadata.name=thing-1"}, lambda item: name(item) == "thing-1"),
        Follower({"paused": "exclude"}, lambda item: not is_paused(item)),
        Follower(
            {"paused": "mute"}, worth_sending=lambda a, b: not (is_paused(a) and is_paused(b))
        ),
        Follower({"onChange": "metadata.labels.team"}, worth_sending=team_changed),
        Follower({"coalesce": "30ms", "labelSelector": "team=red"}, is_red),
        Follower(
            {"coalesce": "30ms", "onChange": "metadata.labels.team"}, worth_sending=team_changed
        ),
    ]


async def write_at_random(chance, things, existing):
    key = f"thing-{chance.randrange(8)}"
    team = chance.choice(["red", "green", "blue", "grey"])
    boss = {"apiVersion": "v1", "kind": "Pod", "name": team, "uid": team, "controller": True}
    if key not in existing:
        existing.add(key)
        return await things.create(key, {"team": team})
    match chance.randrange(8):
        case 0:
            existing.remove(key)
            return await things.delete(key)
        case 1 | 2:
            return await things.label(key, team=chance.choice([team, None]))
        case 3 | 4:
            return await things.annotate(key, {PAUSED: chance.choice(["", None])})
        case 5:
            return await things.patch(
                key, metadata={"ownerReferences": chance.choice([[boss], None])}
            )
    return await things.touch(key)


def as_history(events):
    state = {}
    for event in events:
        item = event["object"]
        old = state.pop(name(item), None)
        if event["type"] != "DELETED":
            state[name(item)] = item
        yield version(item), old, state.get(name(item))


def final_state(events):
    state = {key: (kind, rv) for kind, key, rv in events}
    return {key: rv for key, (kind, rv) in state.items() if kind != "DELETED"}


@pytest.mark.parametrize("seed", [1, 2])
async def test_every_client_gets_exactly_its_events(
    seed, config_maps, direct, proxied, connect, start_replica, metric
):
    chance = random.Random(seed)
    # Its history holds a few changes, so most who resume on it must be replayed.
    short_history = await start_replica("--protobuf", limits={"historyBytes": "8Ki"})
    forgetful = connect(short_history)
    start = version(await config_maps.create("first"))
    truth = await direct.watch(config_maps.path, resourceVersion=start, accept="application/json")
    sharded, others = followers()
    everyone, existing = sharded + others, set()
    for follower in everyone:
        follower.rv = start
    for _ in range(250):
        await write_at_random(chance, config_maps, existing)
        follower = chance.choice(everyone)
        if chance.random() < 0.2:
            await follower.disconnect()
        else:
            await follower.reconnect(chance.choice([proxied, forgetful]), config_maps.path)
    await asyncio.gather(
        *(
            each.reconnect(chance.choice([proxied, forgetful]), config_maps.path)
            for each in everyone
        )
    )
    end = await config_maps.create("last")
    history = list(as_history((await truth.reach(end)).changes))

    for follower in everyone:
        await follower.watch.reach(end)
        await follower.disconnect()
        expected = list(follower.expected(history))
        if "coalesce" in follower.parameters:
            kept = [each for each in expected if each in follower.events or each[0] != "MODIFIED"]
            assert follower.events == kept, follower.parameters
            assert final_state(follower.events) == final_state(expected)
        else:
            assert follower.events == expected, follower.parameters
    present = {
        name(item): version(item) for item in await config_maps.items() if name(item) != "first"
    }
    for first in range(0, len(sharded), SHARDS):
        parts = [final_state(each.events) for each in sharded[first : first + SHARDS]]
        assert sorted(pair for part in parts for pair in part.items()) == sorted(present.items())
    assert await metric(short_history, "replays_total") > 0
