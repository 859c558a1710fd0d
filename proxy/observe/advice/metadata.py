"""What advice reads of an object: the values that place it in a shard, and its owner."""

from typing import Any

import msgspec
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError

from proxy.kube.media import JSON, PROTOBUF
from proxy.kube.record import Record, object_key
from proxy.wire import messages

_UNREADABLE = (DecodeError, msgspec.DecodeError, RecursionError)
_OWNER = {"kind": (1, str), "name": (3, str), "uid": (4, str), "apiVersion": (5, str)}
_METADATA: messages.Schema = {
    "name": (1, str),
    "namespace": (3, str),
    "uid": (5, str),
    "labels": (11, messages.STRING_MAP),
    "ownerReferences": (13, [_OWNER | {"controller": (6, bool)}]),
}
_OBJECT = messages.message_type({"metadata": (1, _METADATA)})
_BY_KIND = {
    "Pod": messages.message_type(
        {"metadata": (1, _METADATA), "spec": (2, {"nodeName": (10, str)})}
    ),
    "Status": messages.message_type({"details": (5, {"uid": (6, str)})}),
}


class Owner(msgspec.Struct, rename="camel"):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None

    @property
    def qualified_kind(self) -> str:
        return qualified_kind(self.kind, self.api_version.rpartition("/")[0])


class Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] | None = None
    owner_references: list[Owner] | None = None


class _Spec(msgspec.Struct, rename="camel"):
    node_name: Any = ""


class Object(msgspec.Struct):
    """An object, or the Status that answers some deletions, which has only its `details`."""

    metadata: Metadata = msgspec.field(default_factory=Metadata)
    details: Metadata = msgspec.field(default_factory=Metadata)
    spec: _Spec = msgspec.field(default_factory=_Spec)

    @property
    def owner(self) -> Owner | None:
        return next((o for o in self.metadata.owner_references or () if o.controller), None)

    def record(self, namespace: str, name: str) -> Record:
        """Make a record with no body. The arguments stand in for what a Status leaves out."""
        meta, owner = self.metadata, self.owner
        namespace, name = meta.namespace or namespace, meta.name or name
        return Record(
            key=object_key(namespace, name),
            namespace=namespace,
            name=name,
            uid=meta.uid or self.details.uid,
            version="",
            labels=meta.labels or {},
            owner=owner.uid if owner else "",
            fields=(self.spec.node_name,),
            body=b"",
        )


def qualified_kind(kind: str, group: str) -> str:
    return f"{kind}.{group}" if group else kind


def read_object(body: bytes, encoding: str) -> Object:
    """Read a reply or a cached object. One that cannot be read gives an empty result."""
    try:
        if encoding == JSON:
            return msgspec.json.decode(body, type=Object)
        if encoding == PROTOBUF:
            return _read_protobuf(body)
    except _UNREADABLE:
        pass
    return Object()


def _read_protobuf(body: bytes) -> Object:
    kind = ""
    if body.startswith(messages.MAGIC):
        envelope = messages.Envelope.FromString(body.removeprefix(messages.MAGIC))
        kind, body = envelope.typeMeta.kind, envelope.raw
    document = MessageToDict(_BY_KIND.get(kind, _OBJECT).FromString(body))
    metadata = document.setdefault("metadata", {})
    metadata["labels"] = {each["key"]: each.get("value", "") for each in metadata.get("labels", ())}
    return msgspec.convert(document, Object)
