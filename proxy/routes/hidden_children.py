"""Refusing to create an owned object that its creator's view would hide by label.

A controller counts the children that it sees. If a new child is hidden from it, the controller
makes another, and goes on doing so for ever.
"""

from contextlib import suppress

import orjson

from proxy.filters.shard import ShardTerm
from proxy.filters.views import Viewpoint
from proxy.kube.labels import LabelTerm, parse_labels
from proxy.kube.media import JSON, PROTOBUF
from proxy.kube.record import Record
from proxy.kube.request import RequestInfo
from proxy.kube.resource import Resource
from proxy.kube.status import forbidden
from proxy.routes.ask import object_to_be_created
from proxy.routes.call import Call
from proxy.routes.forward import Forwarder
from proxy.wire.codec import WireError
from proxy.wire.formats import reader_for


async def refuse_hidden_child(call: Call, viewpoint: Viewpoint, forwarder: Forwarder) -> None:
    info = call.info
    if info.subresource or info.verb not in ("create", "patch"):
        return
    terms = _label_terms(info, viewpoint)
    if not (terms and (info.verb == "create" or call.is_apply)):
        return
    # Most writes can be cleared by their body. For the others only a dry run can tell, since
    # admission may add the label, and an apply may be for an object that exists.
    body = await call.http.read()
    with suppress(WireError):
        encoding = PROTOBUF if call.http.content_type == PROTOBUF else JSON
        if not _hiding_label(_metadata(body, encoding), terms):
            return
    if not (stored := await object_to_be_created(forwarder, call, body)):
        return
    child = _metadata(orjson.dumps(stored), JSON)
    if label := _hiding_label(child, terms):
        has = f"is {child.labels[label]!r}" if label in child.labels else "is missing"
        raise forbidden(
            f"shardwatch refuses to create this object of {info.resource}: its label {label} "
            f"{has}, so {viewpoint.prefix} would hide it from its owner's controller, which "
            "would then create it again and again. Set that label in the owner's template"
        )


def _label_terms(info: RequestInfo, viewpoint: Viewpoint) -> list[LabelTerm | ShardTerm]:
    rule = viewpoint.view.rule_for(info.resource)
    terms: list[LabelTerm | ShardTerm] = []
    if rule.label_selector:
        terms += parse_labels(rule.label_selector)
    # The fence already keeps a member from writing outside its share.
    if (rule.shard_by or "").startswith("label:") and not viewpoint.member:
        resource = Resource(info.group, info.version, info.plural, "", "", bool(info.namespace))
        shards = viewpoint.criteria(resource).shards
        terms += (
            term
            for term in shards
            if term.key == rule.shard_by and not term.covers_namespace(info.namespace)
        )
    return terms


def _hiding_label(record: Record, terms: list[LabelTerm | ShardTerm]) -> str:
    failed = (term.key for term in terms if record.owner and not term.matches(record))
    return next(failed, "").removeprefix("label:")


def _metadata(body: bytes, encoding: str) -> Record:
    """Every type keeps its metadata in the same place, so discovery is not needed."""
    return reader_for(Resource("", "", "", "", "", namespaced=True), encoding).single(body)
