"""Every change of one resource, from a watch of the API server that no fault touches."""

import asyncio
from bisect import bisect_right
from dataclasses import dataclass, replace
from operator import attrgetter

import orjson

from proxy.sandbox.api import lines
from tests.support.client import version

PAUSED = "cluster.x-k8s.io/paused"


@dataclass(frozen=True, slots=True)
class Item:
    """What the checks need of one version of an object."""

    namespace: str
    name: str
    uid: str
    rv: int
    labels: dict
    annotations: dict
    owner: str
    node: str
    generation: int
    deleted_at: str
    digest: int
    """Of the whole object, less its resourceVersion and type."""

    @classmethod
    def of(cls, document):
        metadata = document["metadata"]
        content = document | {"kind": "", "apiVersion": ""}
        content["metadata"] = metadata | {"resourceVersion": ""}
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            uid=metadata["uid"],
            rv=version(document),
            labels=metadata.get("labels", {}),
            annotations=metadata.get("annotations", {}),
            owner=next((each["uid"] for each in metadata.get("ownerReferences", [])), ""),
            node=document.get("spec", {}).get("nodeName", ""),
            generation=metadata.get("generation", 0),
            deleted_at=metadata.get("deletionTimestamp", ""),
            digest=0 if "by number" in document else hash(_canonical(content)),
        )

    @property
    def key(self):
        return f"{self.namespace}/{self.name}"

    @property
    def paused(self):
        return PAUSED in self.annotations

    def same_as(self, other, *, whole):
        compared = attrgetter("key", "uid", "rv", "labels", "annotations", *["digest"] * whole)
        return compared(self) == compared(other)


def _canonical(document):
    return orjson.dumps(document, option=orjson.OPT_SORT_KEYS)


@dataclass(frozen=True, slots=True)
class Event:
    type: str
    item: Item

    def __str__(self):
        return f"{self.type} {self.item.key} at {self.item.rv}"


@dataclass(frozen=True, slots=True)
class Change:
    rv: int
    old: Item | None
    new: Item | None

    def event_for(self, interest):
        was, now = (bool(item and interest.sees(item)) for item in (self.old, self.new))
        if was and not now:
            return Event("DELETED", replace(self.old, rv=self.rv))
        if now and not was:
            return Event("ADDED", self.new)
        if now and interest.wants(self.old, self.new):
            return Event("MODIFIED", self.new)
        return None


class Truth:
    def __init__(self, collection):
        self.collection = collection
        self.changes = []
        self.state = {}
        self.rv = 0
        self._news = asyncio.Condition()

    async def load(self):
        listed = await self.collection.api.get(self.collection.everywhere)
        self.state = {item.key: item for item in map(Item.of, listed["items"])}
        self.rv = version(listed)

    async def follow(self):
        while True:
            path = self.collection.everywhere
            async with await self.collection.api.open(path, watch=1, resourceVersion=self.rv) as r:
                r.raise_for_status()
                async for line in lines(r):
                    self._note(orjson.loads(line))
                    async with self._news:
                        self._news.notify_all()

    async def reach(self, rv):
        """Wait until every change up to an RV is known. The writers never leave a type quiet."""
        async with self._news:
            await self._news.wait_for(lambda: self.rv >= rv)

    def between(self, after, until):
        return self.changes[self._count(after) : self._count(until)]

    def state_at(self, rv):
        state = dict(self.state)
        for change in reversed(self.changes[self._count(rv) :]):
            state[(change.old or change.new).key] = change.old
        return {key: item for key, item in state.items() if item}

    def _count(self, rv):
        return bisect_right(self.changes, rv, key=attrgetter("rv"))

    def _note(self, event):
        assert event["type"] != "ERROR", f"the soak's own watch of the API server broke: {event}"
        item = Item.of(event["object"])
        old = self.state.pop(item.key, None)
        if event["type"] != "DELETED":
            self.state[item.key] = item
        self.changes.append(Change(item.rv, old, self.state.get(item.key)))
        self.rv = item.rv
