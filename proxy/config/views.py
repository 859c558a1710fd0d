"""Reading the `views` of the config file."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

from hashring import ShardSelector
from proxy.config.document import Value, parse_bool, parse_count, parse_document, suggest
from proxy.config.readers import duration_from, scalar
from proxy.filters.changes import MAX_PATHS, check_presets, parse_watched
from proxy.filters.coalesce import parse_window
from proxy.filters.jsonpath import JsonPath
from proxy.filters.parameters import DEFAULT_LIMITS, SelectorLimits
from proxy.filters.paused import parse_pause_mode
from proxy.filters.rules import Rule, check_selectors
from proxy.filters.shard import MAX_SHARDS, ShardTerm, parse_shard_key
from proxy.filters.views import (
    BUILT_IN_VIEWS,
    UNSHARDED,
    View,
    parse_view_name,
    shortened,
)
from proxy.kube.fields import parse_fields
from proxy.kube.labels import is_subdomain, parse_labels
from proxy.kube.media import parse_dropped_field
from proxy.kube.names import ACCOUNT_PREFIX
from proxy.kube.patterns import overlap, parse_pattern
from proxy.kube.status import SetupError

MAX_USERS = 1000
"""In all views together. Each request without a view's prefix is compared with every one."""
_MAX_RULES = 256
"""In one view, with those that it inherits. Each is compared with every other."""
_LONGEST_CHAIN = 16
VIEW_ANNOTATION = "shardwatch.io/view"
MAX_CARRIED_BYTES = 16 * 2**10
_MAX_CARRIED_WRITTEN_OUT = 2 * MAX_CARRIED_BYTES

_LONGEST_NAME = 63

Declared = Mapping[str, Mapping[str, Any]]
"""Each view's own keys, before `extends` is applied."""


def read_views(
    value: Value, read_pattern: Callable[[Value], str], limits: SelectorLimits
) -> dict[str, View]:
    readers: dict[str, Callable[[Value], object]] = {
        "extends": lambda parent: parent,
        "resources": partial(_rules, read_pattern),
        "leases": _leases,
        "users": _users,
        "members": _member_settings,
        "shards": scalar(_parse_shard_count),
    }
    declared = {}
    for key, body in value.entries():
        if (name := key.scalar(parse_view_name)) in BUILT_IN_VIEWS:
            raise key.error(f"{name} is built in; choose another name and add `extends: {name}`")
        declared[name] = body.record(readers)

    views = BUILT_IN_VIEWS.copy()
    for key, body in value.entries():
        view = _resolve(key.scalar(str), declared, views, extended_by=())
        if problem := _contradiction(view, declared[view.name], limits):
            raise body.error(problem)
    _check_users(declared)
    return views


def carried_view_name(namespace: str, workload: str) -> str:
    if len(name := f"{namespace}.{workload}") <= _LONGEST_NAME:
        return name
    namespace = shortened(namespace, _LONGEST_NAME // 2)
    return f"{namespace}.{shortened(workload, _LONGEST_NAME - len(namespace) - 1)}"


def parse_carried_view(
    text: str, name: str, namespace: str, limits: SelectorLimits = DEFAULT_LIMITS
) -> View:
    """Read the annotation of a Pod in this namespace, or raise a SetupError."""
    if len(text.encode()) > MAX_CARRIED_BYTES:
        raise SetupError(f"{VIEW_ANNOTATION} may have {MAX_CARRIED_BYTES} bytes")
    return read_carried_view(
        parse_document(text, VIEW_ANNOTATION, MAX_CARRIED_BYTES), name, namespace, limits
    )


def read_carried_view(
    body: Value, name: str, namespace: str, limits: SelectorLimits = DEFAULT_LIMITS
) -> View:
    if body.length_written_out() > _MAX_CARRIED_WRITTEN_OUT:
        raise body.error(
            f"a Pod's view may have {_MAX_CARRIED_WRITTEN_OUT} characters, with what its aliases "
            "stand for"
        )

    def own_lease(text: str) -> tuple[str, str]:
        if (lease := _parse_lease(text))[0] != namespace:
            raise ValueError(f"{text!r} is not in the Pod's own namespace, {namespace}")
        return lease

    readers: dict[str, Callable[[Value], object]] = {
        "extends": lambda parent: parent,
        "resources": partial(_rules, lambda key: key.scalar(parse_pattern)),
        "leases": lambda leases: frozenset(item.scalar(own_lease) for item in leases.items()),
        "members": _member_settings,
    }
    view = _resolve(
        name, {name: (own := body.record(readers))}, BUILT_IN_VIEWS.copy(), extended_by=()
    )
    if not view.rules:
        raise body.error("the view has no rules; give it `extends: by-namespace`, or `resources`")
    if problem := _contradiction(view, own, limits):
        raise body.error(problem)
    return view


def _resolve(
    name: str, declared: Declared, views: dict[str, View], extended_by: tuple[str, ...]
) -> View:
    """Apply `extends`. It does not pass on `users` and `shards`, which describe the clients."""
    if name in views:
        return views[name]
    own, parent = declared[name], View("")
    if extends := own.get("extends"):
        parent_name = extends.scalar(str)
        if parent_name not in (known := [*BUILT_IN_VIEWS, *declared]):
            raise extends.error(f"no view {parent_name!r}; {suggest(parent_name, known)}")
        if parent_name in (chain := (*extended_by, name)):
            circle = " extends ".join((*chain, parent_name))
            raise extends.error(f"a view cannot extend itself: {circle}")
        if len(chain) > _LONGEST_CHAIN:
            raise extends.error(f"`extends` may chain {_LONGEST_CHAIN} views")
        parent = _resolve(parent_name, declared, views, chain)
    views[name] = View(
        name,
        rules=parent.rules + own.get("resources", ()),
        leases=parent.leases | own.get("leases", frozenset()),
        users=tuple(own.get("users", ())),
        members=replace(parent.members, **own.get("members", {})),
        shards=own.get("shards"),
    )
    return views[name]


def _contradiction(view: View, own: Mapping[str, Any], limits: SelectorLimits) -> str | None:
    if len(view.rules) > _MAX_RULES:
        return f"a view may have {_MAX_RULES} rules, with inherited ones; `*` can stand for many"
    try:
        check_selectors(view.rules, limits)
    except ValueError as problem:
        return str(problem)
    shares = any(rule.share_ownerless or rule.shared_namespaces for rule in view.rules)
    for rule in (view.rule_for(each.pattern) for each in view.rules if shares):
        if rule.share_ownerless and rule.shard_by != "owner":
            return f"shareOwnerless for {rule.pattern} needs `shardBy: owner`"
        if rule.shared_namespaces and not view.sharded:
            return f"sharedNamespaces for {rule.pattern} needs a shardBy"
    for key in ("members", "shards"):
        if own.get(key) and not view.sharded:
            return f"`{key}` needs a rule with shardBy, or `extends: by-namespace`"
    return None


def _check_users(declared: Declared) -> None:
    named = [
        (view, user, place)
        for view, own in declared.items()
        for user, place in own.get("users", {}).items()
    ]
    if len(named) > MAX_USERS:
        raise named[MAX_USERS][2].error(f"at most {MAX_USERS} users; `*` can stand for many")
    for (first_view, first, _), (view, user, place) in combinations(named, 2):
        if view != first_view and overlap(first, user):
            through = "" if first == user else f" through {first!r}"
            raise place.error(
                f"{user!r} is also a user of the view {first_view}{through}; "
                "a user can have only one view"
            )


def _member_settings(value: Value) -> dict[str, Any]:
    readers: dict[str, Callable[[Value], object]] = {
        "handover": scalar(_parse_handover),
        "timeout": duration_from(1),
        "delay": duration_from(0),
        "settle": duration_from(0),
    }
    return value.record(readers)


def _rules(read_pattern: Callable[[Value], str], value: Value) -> tuple[Rule, ...]:
    rules = [_rule(read_pattern(key), body) for key, body in value.entries()]
    return tuple(sorted(rules, key=lambda rule: ("*" not in rule.pattern, len(rule.pattern))))


def _rule(pattern: str, value: Value) -> Rule:
    readers: dict[str, Callable[[Value], object]] = {
        "labelSelector": scalar(partial(_checked, parse_labels)),
        "fieldSelector": scalar(partial(_checked, parse_fields)),
        "shardSelector": scalar(lambda text: ShardTerm.from_selector(ShardSelector.parse(text))),
        "shardBy": scalar(lambda text: text if text == UNSHARDED else parse_shard_key(text)),
        "shareOwnerless": scalar(parse_bool),
        "sharedNamespaces": _namespaces,
        "paused": scalar(parse_pause_mode),
        "onChange": partial(_watched, pattern),
        "coalesce": scalar(parse_window),
        "drop": _dropped_fields,
    }
    return Rule(pattern, **value.record(readers))


def _watched(pattern: str, value: Value) -> tuple[JsonPath | str, ...]:
    watched = tuple(item.scalar(parse_watched) for item in value.items())
    if len(watched) > MAX_PATHS:
        raise value.error(f"at most {MAX_PATHS} paths")
    try:
        check_presets(watched, [pattern])
    except ValueError as problem:
        raise value.error(problem) from None
    return watched


def _dropped_fields(value: Value) -> tuple[str, ...]:
    return tuple({item.scalar(parse_dropped_field) for item in value.items()})


def _namespaces(value: Value) -> frozenset[str]:
    return frozenset(item.scalar(_parse_namespace) for item in value.items())


def _leases(value: Value) -> frozenset[tuple[str, str]]:
    return frozenset(item.scalar(_parse_lease) for item in value.items())


def _checked(parse: Callable[[str], object], text: str) -> str:
    parse(text)
    return text


def _parse_namespace(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?", text):
        raise ValueError(f"{text!r} is not the name of a namespace; list each one in full")
    return text


def _parse_lease(text: str) -> tuple[str, str]:
    namespace, _, name = text.partition("/")
    if not (is_subdomain(namespace) and is_subdomain(name.replace("*", "x"))):
        raise ValueError(
            f"{text!r} is not NAMESPACE/NAME, such as kube-system/workloads; "
            "only NAME may hold a `*`"
        )
    return namespace, name


def _users(value: Value) -> dict[str, Value]:
    """Return each name with its place in the file."""
    users = {item.scalar(_parse_user): item for item in value.items()}
    for name, item in users.items():
        # A comma belongs in a name such as CN=alice,O=ops. Elsewhere it was meant to make a list.
        clearly_one_name = "=" in name or (item.is_quoted and item is not value)
        if name.startswith("-") or ("," in name and not clearly_one_name):
            raise item.error(
                f"{name!r} would be the name of one user; write a list as [alice, bob], and put "
                "a name that has a comma in quotes there"
            )
    return users


def _parse_user(text: str) -> str:
    if not text or text != text.strip():
        raise ValueError(f"{text!r} is not a user name such as {ACCOUNT_PREFIX}NAMESPACE:NAME")
    if text.startswith("system:serviceaccounts"):
        raise ValueError(f"{text!r} is a group; for its users write {ACCOUNT_PREFIX}NAMESPACE:*")
    account = text.removeprefix(ACCOUNT_PREFIX)
    if account != text and "*" not in account and not re.fullmatch(r"[^:/]+:[^:/]+", account):
        raise ValueError(f"{text!r} is not of the form {ACCOUNT_PREFIX}NAMESPACE:NAME")
    return text


def _parse_handover(text: str) -> str:
    if text not in ("restart", "live"):
        raise ValueError(f"unknown handover {text!r}; there is only restart")
    return text


def _parse_shard_count(text: str) -> int:
    if (count := parse_count(text)) > MAX_SHARDS:
        raise ValueError(f"at most {MAX_SHARDS} shards")
    return count
