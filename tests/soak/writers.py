"""Random writes that move objects into and out of every filter."""

import asyncio
from contextlib import suppress

import aiohttp

from tests.soak.truth import PAUSED
from tests.support import objects
from tests.support.client import version

NAMESPACES = [f"soak-{number}" for number in range(4)]
SHARES = {"pods": 4, "widgets": 2, "secrets": 3, "podtemplates": 1}
"""How the writes are divided among the resources."""

_NAMES = 4
_TEAMS = ["red", "green", "blue", "grey"]


class Writer:
    def __init__(self, rig, name, choose_client):
        self._rig = rig
        self._chance = rig.chance(name)
        self._choose_client = choose_client

    async def run(self, share):
        while True:
            await asyncio.sleep(self._chance.expovariate(self._rig.write_rate * share))
            [resource] = self._chance.choices(list(SHARES), list(SHARES.values()))
            method, path, body = self._choose(self._rig.truths[resource])
            client = self._choose_client(self._chance)
            with suppress(aiohttp.ClientError):
                reply = await client.ask(path, method=method, body=body)
                # Two writers race, so an object may have just come or gone.
                if reply.status in (400, 401, 403):
                    self._rig.tally.fail("a write was refused", f"{method} {path}: {reply.body}")
                # A DELETE may be answered with a Status, or with an object that has no RV.
                elif reply.status < 300 and "resourceVersion" in reply.body["metadata"]:
                    acknowledged = self._rig.acknowledged
                    acknowledged[resource] = max(acknowledged[resource], version(reply.body))

    def _choose(self, truth):
        chance = self._chance
        collection = truth.collection.within(chance.choice(NAMESPACES))
        name, team = f"thing-{chance.randrange(_NAMES)}", chance.choice(_TEAMS)
        path = f"{collection.path}/{name}"
        found = truth.state.get(f"{collection.namespace}/{name}")
        if not found:
            metadata = {"name": name, "labels": {"team": team}}
            return "POST", collection.path, collection.template | {"metadata": metadata}
        match chance.randrange(10):
            case 0:
                return "DELETE", path, {"gracePeriodSeconds": 0}
            case 1 | 2 | 3:
                metadata = {"labels": {"team": chance.choice([team, "red", None])}}
            case 4 | 5:
                metadata = {"annotations": {PAUSED: chance.choice(["", None])}}
            case 6:
                metadata = chance.choice([objects.owned_by(team), {"ownerReferences": None}])
            case 7 if collection.plural == "pods" and not found.node:
                binding = {"metadata": {"name": name}, "target": {"name": team}}
                return "POST", f"{path}/binding", binding
            case 7 if collection.plural == "widgets":
                return "PATCH", path, {"spec": {"colour": team}}
            case _:
                metadata = {"annotations": {"touched": str(chance.getrandbits(32))}}
        return "PATCH", path, {"metadata": metadata}
