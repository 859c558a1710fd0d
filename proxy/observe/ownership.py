"""Explaining, in words, which member or fixed shard an object belongs to."""

from contextlib import suppress
from typing import NamedTuple

from hashring import HashRange, shard_index
from proxy.filters.criteria import Criteria, combine
from proxy.filters.shard import Shard
from proxy.filters.views import View
from proxy.kube.record import Record
from proxy.kube.resource import Resource
from proxy.kube.status import ApiError
from proxy.members.core.state import Phase, Ring, holds
from proxy.observe.advice.census import value_of_key


class Answer(NamedTuple):
    text: str
    orphaned: bool = False


def among_shards(view: View, count: int, resource: Resource, record: Record) -> Answer:
    place = _place(view, "shard", resource, record)
    if isinstance(place, Answer):
        return place
    hashed, why = place
    shard = Shard(shard_index(hashed, count), count)
    verdict = f"belongs to the shard {shard}"
    return Answer(_text(view, resource, record, verdict, why, f"That is in {_span(shard.range)}."))


def among_members(
    view: View, ring: Ring, source: str, resource: Resource, record: Record
) -> Answer:
    place = _place(view, "member", resource, record)
    if isinstance(place, Answer):
        return place
    hashed, why = place
    writer, reasons = ring.owner_of(hashed), [why]
    if writer:
        reasons += (f"That is in {_span(each)}." for each in writer.share if hashed in each)
        if writer.phase is Phase.LEAVING:
            reasons.append("That member is being ended, and works until it exits.")
    for heir in ring.members.values():
        if heir.phase is Phase.WAITING and holds(heir.share, hashed):
            reasons.append(f"Its range is on its way to the member {heir.name}.")
    verdict = f"belongs to the member {writer.name}" if writer else "has no owner at the moment"
    return Answer(_text(view, resource, record, verdict, *reasons, f"From {source}."), not writer)


def _place(view: View, seat: str, resource: Resource, record: Record) -> tuple[int, str] | Answer:
    """Return the object's hash with an explanation, or an `Answer` if the hash does not matter."""

    def answer(verdict: str, why: str) -> Answer:
        return Answer(_text(view, resource, record, verdict, why))

    if _is_hidden(view, resource, record):
        return answer(f"is seen by no {seat}", "The view's selectors do not match it.")
    if not (term := view.shard_term(resource, ())):
        return answer(f"is seen by every {seat}", f"The view does not shard {resource.name}.")
    if record.namespace in term.shared_namespaces:
        return answer(f"is seen by every {seat}", "Its namespace is one of the sharedNamespaces.")
    if term.shares(record):
        return answer(f"is seen by every {seat}", "It has no owner, and shareOwnerless is set.")
    hashed, value = term.hash(record), value_of_key(term.key, record)
    own = "it has no owner, so its own UID " if term.key == "owner" and not record.owner else ""
    rule = f"The view shards {resource.name} by {term.key}"
    return hashed, f"{rule}, and {own}{value!r} hashes to {hashed:#018x}."


def _is_hidden(view: View, resource: Resource, record: Record) -> bool:
    rule = view.rule_for(resource.name)
    selectors = Criteria(label_selector=rule.label_selector, field_selector=rule.field_selector)
    with suppress(ApiError):  # The fields of a custom resource are unknown without its definition.
        selection = combine([selectors], resource=resource, namespace="", pause_rules=())
        return not selection.filter.matches(record)
    return False


def _span(hashes: HashRange) -> str:
    return f"its range from {hashes.start:#018x} up to {hashes.end:#018x}"


def _text(view: View, resource: Resource, record: Record, verdict: str, *reasons: str) -> str:
    return "\n  ".join(
        (f"In the view {view.name}, {resource.kind} {record.key} {verdict}.", *reasons)
    )
