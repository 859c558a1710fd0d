"""Views: filters for each resource, which the proxy applies for a client that cannot ask."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from hashring import HashRange
from proxy.filters.criteria import Criteria
from proxy.filters.paused import PauseRule
from proxy.filters.rules import Rule, definition_digest, digest, merged_rule, ownership_digest
from proxy.filters.shard import Shard, ShardTerm
from proxy.kube.fields import without_field
from proxy.kube.labels import is_subdomain
from proxy.kube.patterns import matches
from proxy.kube.resource import Resource

UNSHARDED = "none"
MAX_NAME = 253
SELF = "self"
"""The member name that stands for the Pod to which the caller's token is bound."""

URL_VIEW = "(filter)"
"""The name of every view that is written out in a URL."""

_MOST_MERGED, _LONGEST_MERGED = 256, 512
"""Merged rules are remembered, since every write needs one. The number of rules and the length of
each are limited, since a client can name any resource."""


@dataclass(frozen=True, slots=True)
class MemberSettings:
    handover: str = "restart"
    """A file may also say `live`, which means the same."""
    timeout: float | None = None
    """How long a silent member keeps its ranges. None stands for its Lease's duration, or 15 s."""
    delay: float = 30
    """How long a missing Pod is waited for. Also how long members that are in no workload must
    stay the same before shares are cut for them."""
    settle: float = 0.5
    """How long an heir waits after its watches have caught up, so that its informers can too."""


@dataclass(frozen=True, slots=True)
class View:
    name: str
    rules: tuple[Rule, ...] = ()
    """In the order they apply: inherited before own, general before specific."""
    leases: frozenset[tuple[str, str]] = frozenset()
    """The namespace, and the name or a pattern, of each Lease that every shard gets a copy of."""
    users: tuple[str, ...] = ()
    """The users who get this view without a path prefix. `*` stands for any text."""
    members: MemberSettings = MemberSettings()
    shards: int | None = None
    """How many fixed shards there should be, if that is declared."""
    pause_rules: tuple[PauseRule, ...] | None = None
    """The pause rules that were in force when a member joined. None stands for the config's."""
    sharded: bool = field(init=False, compare=False, repr=False)
    _merged: dict[str, Rule] = field(init=False, compare=False, repr=False, default_factory=dict)

    def __post_init__(self) -> None:
        divides = any(rule.shard_by not in (None, UNSHARDED) for rule in self.rules)
        object.__setattr__(self, "sharded", divides)

    @property
    def carried(self) -> bool:
        return is_carried(self.name)

    @property
    def takes_members(self) -> bool:
        return self.sharded and bool(self.leases or self.users or self.carried)

    def names(self, user_name: str) -> bool:
        """Whether `users` lists this user."""
        return any(matches(pattern, user_name) for pattern in self.users)

    def admits(self, user_name: str) -> bool:
        """Whether this user may be a member. A view without `users` admits anyone."""
        return not self.users or self.names(user_name)

    def lists_lease(self, namespace: str, name: str) -> bool:
        listed = (pattern for where, pattern in self.leases if where == namespace)
        return is_subdomain(name) and any(matches(pattern, name) for pattern in listed)

    def rule_for(self, resource: str) -> Rule:
        if not (rule := self._merged.get(resource)):
            rule = merged_rule(self.rules, resource)
            length = len(resource) + len(rule.label_selector) + len(rule.field_selector)
            if len(self._merged) < _MOST_MERGED and length <= _LONGEST_MERGED:
                self._merged[resource] = rule
        return rule

    def shard_term(self, resource: Resource, ranges: Iterable[HashRange]) -> ShardTerm | None:
        """What the owner of these ranges sees, or None if the view leaves the resource whole."""
        rule = self.rule_for(resource.name)
        key = rule.shard_by or UNSHARDED
        if key == UNSHARDED or (key == "namespace" and not resource.namespaced):
            return None
        shared = rule.shared_namespaces if resource.namespaced else None
        shares_ownerless = key == "owner" and bool(rule.share_ownerless)
        return ShardTerm(key, tuple(ranges), shares_ownerless, shared or frozenset())

    @property
    def ownership_digest(self) -> str:
        """Changes when an object could fall to another shard, and not with the view's filters."""
        return ownership_digest(self.rules)

    def definition_digest(self, pause_rules: tuple[PauseRule, ...]) -> str:
        """Changes when an informer could come to hold something else."""
        of_rules = definition_digest(self.rules, pause_rules)
        # A user who gains or loses the view sees other objects at the same path.
        return digest([of_rules, sorted(self.users)]) if self.users else of_rules


def is_carried(view_name: str) -> bool:
    """Whether Pods carry the view in an annotation. A name in the config file has no dot."""
    return "." in view_name


BUILT_IN_VIEWS = {
    "by-uid": View("by-uid", (Rule("*", shard_by="uid"),)),
    "by-namespace": View(
        "by-namespace",
        (
            Rule("*", shard_by="namespace"),
            Rule("namespaces", shard_by="name"),
            Rule("leases.coordination.k8s.io", shard_by=UNSHARDED),
        ),
    ),
}

PAUSE_RULES = View("config.pause-rules", (Rule("*", paused="exclude"),))
"""Stands for the config's `pauseRules`, so that editing those counts as editing a view."""


@dataclass(frozen=True, slots=True)
class Viewpoint:
    """A view, and the fixed shard or the member of it that a client is."""

    view: View
    shard: Shard | None = None
    member: str = ""
    ranges: tuple[HashRange, ...] = ()
    """A member's share, or the shard in a URL. A fixed shard's range follows from its number."""
    in_url: str = ""
    """The path prefix that spells this view out, if the view has no name of its own."""

    def __post_init__(self) -> None:
        name = self.view.name
        if self.view.sharded and not (self.shard or self.member or self.in_url):
            raise ValueError(f"the view {name} has shardBy, so it needs a shard such as 0-of-4")
        if (self.shard or self.member) and not self.view.sharded:
            raise ValueError(f"the view {name} has no shardBy, so every shard would see the same")
        if self.shard and self.member:
            raise ValueError("a client is a fixed shard or a member, not both")
        if self.member and not self.view.takes_members:
            raise ValueError(f"the view {name} takes no members: give it `leases` or `users`")

    @property
    def prefix(self) -> str:
        if self.member:
            return member_prefix(self.view.name, self.member)
        return self.in_url or view_prefix(self.view.name, self.shard)

    def criteria(self, resource: Resource) -> Criteria:
        rule = self.view.rule_for(resource.name)
        own = self.view.shard_term(resource, (self.shard.range,) if self.shard else self.ranges)
        fields = rule.field_selector
        if not resource.namespaced:  # The API server would refuse this field for Nodes.
            fields = without_field(fields, "metadata.namespace")
        return Criteria(
            label_selector=rule.label_selector,
            field_selector=fields,
            shards=tuple(filter(None, (rule.shard_selector, own))),
            paused=rule.paused or "",
            watched=rule.on_change or (),
            coalesce=rule.coalesce or 0,
            drop=rule.drop or (),
        )

    def shows_all(self, resource: Resource, namespace: str) -> bool:
        """Whether nothing in this namespace, or in the cluster if it is empty, is hidden."""
        criteria = self.criteria(resource)
        if namespace:
            others = tuple(term for term in criteria.shards if not term.covers_namespace(namespace))
            criteria = replace(criteria, shards=others)
        return not criteria.hides_objects


def view_prefix(name: str, shard: Shard | None) -> str:
    return f"/views/{name}/shards/{shard}" if shard else f"/views/{name}"


def member_prefix(view_name: str, member: str) -> str:
    return f"/views/{view_name}/members/{member}"


def parse_view_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?", text):
        raise ValueError(
            f"{text!r} cannot name a view: use up to 63 lower-case letters, digits and inner '-'"
        )
    return text


def parse_member_name(text: str) -> str:
    if not is_subdomain(text):
        raise ValueError(
            f"{text!r} cannot name a member: use {SELF}, or a name that a Pod could have, of up "
            "to 253 lower-case letters, digits and inner '-' or '.'"
        )
    return text


def shortened(name: str, limit: int) -> str:
    """Cut a name down to a length, and keep it distinct by ending it in a hash of the whole."""
    if len(name) <= limit:
        return name
    hashed = digest(name)
    return f"{name[: limit - len(hashed) - 1].rstrip('.-')}-{hashed}"
