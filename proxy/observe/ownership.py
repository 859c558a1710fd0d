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
from proxy.observe.advice.census import value_of_key
from proxy.sharding.members.rules.stored import Phase, Ranges, StoredRing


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
    view: View, ring: StoredRing, source: str, resource: Resource, record: Record
) -> Answer:
    place = _place(view, "member", resource, record)
    if isinstance(place, Answer):
        return place
    hashed, why = place
    writer = _holder({name: each.granted for name, each in ring.members.items()}, hashed)
    heir = _holder(ring.target, hashed)
    reasons = [why]
    if writer:
        reasons.append(f"That is in {_span(writer[1])}.")
        if ring.members[writer[0]].phase is Phase.LEAVING:
            reasons.append("That member has been told to restart, and works until it exits.")
    if heir and (not writer or heir[0] != writer[0]):
        reasons.append(f"Its range is on its way to the member {heir[0]}.")
    verdict = f"belongs to the member {writer[0]}" if writer else "has no owner at the moment"
    return Answer(_text(view, resource, record, verdict, *reasons, f"From {source}."), not writer)


def _place(view: View, seat: str, resource: Resource, record: Record) -> tuple[int, str] | Answer:
    """Return the object's hash and how it came about, or the answer if no hash decides."""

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


def _holder(ranges: dict[str, Ranges], hashed: int) -> tuple[str, HashRange] | None:
    return next(((name, r) for name, held in ranges.items() for r in held if hashed in r), None)


def _span(hashes: HashRange) -> str:
    return f"its range from {hashes.start:#018x} up to {hashes.end:#018x}"


def _text(view: View, resource: Resource, record: Record, verdict: str, *reasons: str) -> str:
    return "\n  ".join(
        (f"In the view {view.name}, {resource.kind} {record.key} {verdict}.", *reasons)
    )
