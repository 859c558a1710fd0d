"""What each informer asks for, and what the manual says that it should then see."""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter

import hashring
from proxy.kube.media import JSON
from tests.soak.writers import NAMESPACES
from tests.support.client import PREFERS_PROTOBUF, TABLE, metadata_only

VIEWS = {
    "red": {"resources": {"*": {"labelSelector": "team=red"}}},
    "owners": {"resources": {"pods": {"shardBy": "owner", "shareOwnerless": True}}},
}

HASHES = {
    "uid": lambda item: hashring.hash_uid(item.uid),
    "owner": lambda item: hashring.hash_uid(item.owner or item.uid),
    "namespace": lambda item: hashring.hash_name(item.namespace),
    "name": lambda item: hashring.hash_name(item.name),
    "node": lambda item: hashring.hash_name(item.node),
    "label:team": lambda item: hashring.hash_name(item.labels.get("team", "")),
}


@dataclass
class Interest:
    resource: str
    parameters: dict = field(default_factory=dict)
    passes: Callable = lambda item: True
    worth_sending: Callable = lambda old, new: True
    route: str = "cache"
    """Of its watches, while nothing is wrong."""
    form: str = "json"
    namespace: str = ""
    prefix: str = ""
    websocket: bool = False

    def sees(self, item):
        return self.namespace in ("", item.namespace) and self.passes(item)

    def wants(self, old, new):
        lifecycle = attrgetter("owner", "deleted_at")
        return lifecycle(old) != lifecycle(new) or self.worth_sending(old, new)

    def accept(self, *, watch):
        kind = "PartialObjectMetadata" if watch else "PartialObjectMetadataList"
        forms = {"json": JSON, "protobuf": PREFERS_PROTOBUF, "table": TABLE}
        return forms.get(self.form) or metadata_only(JSON, kind)

    def __str__(self):
        query = "&".join(f"{name}={value}" for name, value in self.parameters.items())
        form = self.form + " over a WebSocket" * self.websocket
        return f"{self.prefix}/{self.namespace or '*'}/{self.resource}?{query} as {form}"


def _in_half(key, index):
    return lambda item: hashring.shard_index(HASHES[key](item), 2) == index


def _half(resource, key, index, **options):
    parameters = {"shard": f"{index}-of-2", "shardBy": key}
    return Interest(resource, parameters, _in_half(key, index), **options)


def _is_red(item):
    return item.labels.get("team") == "red"


def _team_changed(old, new):
    return old.labels.get("team") != new.labels.get("team")


def _not_muted(old, new):
    return not (old.paused and new.paused) or old.generation != new.generation


def everything():
    red, team = {"labelSelector": "team=red"}, {"onChange": "metadata.labels.team"}
    upper = hashring.ShardSelector(hashring.UID_FIELD, (hashring.shard_range(1, 2),))
    by_namespace = {"prefix": "/views/by-namespace/shards/0-of-2"}
    return [
        Interest("pods"),
        Interest("pods", form="protobuf"),
        Interest("pods", form="metadata", namespace=NAMESPACES[0]),
        Interest("pods", red, _is_red, form="protobuf"),
        Interest("pods", {"fieldSelector": "spec.nodeName="}, lambda item: not item.node),
        Interest("pods", {"fieldSelector": "metadata.name=thing-1"}, lambda o: o.name == "thing-1"),
        Interest("pods", {"shardSelector": str(upper)}, _in_half("uid", 1)),
        *(_half("pods", key, turn % 2) for turn, key in enumerate(HASHES)),
        _half("pods", "owner", 0, form="protobuf"),
        _half("pods", "name", 0, websocket=True),
        Interest("pods", {"paused": "exclude"}, lambda item: not item.paused),
        Interest("pods", team, worth_sending=_team_changed),
        Interest("pods", red | {"coalesce": "2s"}, _is_red),
        Interest("pods", {}, _in_half("namespace", 0), form="protobuf", **by_namespace),
        Interest(
            "pods",
            passes=lambda item: not item.owner or _in_half("owner", 0)(item),
            prefix="/views/owners/shards/0-of-2",
        ),
        Interest("widgets", {"paused": "only"}, lambda item: item.paused),
        Interest("widgets", {"paused": "mute"}, worth_sending=_not_muted),
        Interest("widgets", team | {"coalesce": "1s"}, worth_sending=_team_changed),
        Interest("widgets", passes=_is_red, prefix="/views/red"),
        _half("widgets", "label:team", 0, form="metadata"),
        Interest("podtemplates"),
        Interest("podtemplates", {"coalesce": "100ms"}),
        # Secrets are not cached, and only the API server makes tables.
        Interest("secrets", route="forward"),
        Interest("secrets", red, _is_red, route="forward", form="protobuf"),
        Interest("secrets", passes=_is_red, prefix="/views/red", route="relay"),
        Interest("secrets", {}, _in_half("namespace", 0), route="relay", **by_namespace),
        _half("secrets", "uid", 0, route="relay"),
        _half("secrets", "uid", 1, route="relay", websocket=True),
        _half("secrets", "name", 1, route="relay", form="metadata"),
        _half("pods", "uid", 1, route="relay", form="table"),
    ]
