"""A view that is written out in the server's URL: `/filter/resources=pods&shard=0-of-4/-`.

Clients drop the query of a kubeconfig's `server`, but they keep its path. Go decodes that path and
encodes it again in its own way, so no escape in it is sure to arrive. Hence:

- The filter ends at `/-`, and not at the next `/`, which a label's key may hold.
- The path is decoded before it is split at `&`. So the rare value that holds a `&`, or a `/` that
  a client would tidy away, is encoded twice.
"""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from urllib.parse import quote, unquote, urlencode

from proxy.filters.changes import check_presets
from proxy.filters.parameters import (
    OWN_PARAMETERS,
    REPEATABLE,
    SelectorLimits,
    parse_criteria,
    parse_shard,
)
from proxy.filters.rules import Rule, check_selectors
from proxy.filters.views import URL_VIEW, View, Viewpoint
from proxy.kube.options import parse_selectors
from proxy.kube.patterns import CORE_RESOURCES, parse_pattern
from proxy.kube.query import Query
from proxy.kube.status import ApiError, bad_request

START, END = "/filter/", "/-"
_EXAMPLE = f"{START}resources=pods&shard=0-of-4{END}"
_MAX_RESOURCES = 64
_MAX_LENGTH = 64 * 1024
_PARAMETERS = ("resources", "labelSelector", "fieldSelector", *OWN_PARAMETERS)
_MAY_HOLD_A_PLUS = ("fieldSelector", "onChange")
"""In other values a `+` is a space, as in a query."""
_NEEDS_A_SECOND_ESCAPE = re.compile(r"[%&]|/(?=[-./]|$)")


def write_prefix(resources: Sequence[str], pairs: Sequence[tuple[str, str]]) -> str:
    """Leave as much as possible unescaped, since people read and edit the result."""
    written = (
        f"{name}={_NEEDS_A_SECOND_ESCAPE.sub(lambda found: quote(found[0], safe=''), value)}"
        for name, value in [("resources", ",".join(resources)), *pairs]
    )
    return START + quote("&".join(written), safe="&=,/:@*!()+") + END


def read_prefix(prefix: str, limits: SelectorLimits) -> Viewpoint:
    """Raise a 400 for any mistake, since a filter that was ignored would show too much."""
    try:
        query = _query_of(prefix)
        limits.check_query(query)
        viewpoint = _viewpoint(prefix, query)
        check_selectors(viewpoint.view.rules, limits)
        return viewpoint
    except (ApiError, ValueError) as problem:
        raise bad_request(f"invalid filter: {problem}") from None


def _query_of(prefix: str) -> Query:
    if len(prefix) > _MAX_LENGTH:
        raise ValueError(f"it may have {_MAX_LENGTH} characters")
    if not prefix.endswith(END):
        raise ValueError(f"in a URL it must end with {END}, as in {_EXAMPLE}")
    text = unquote(prefix.removeprefix(START).removesuffix(END))
    pairs = [
        (name, unquote(value if name in _MAY_HOLD_A_PLUS else value.replace("+", " ")))
        for name, _, value in (pair.partition("=") for pair in text.split("&") if pair)
    ]
    for name, times in Counter(name for name, _ in pairs).items():
        if name not in _PARAMETERS:
            close = difflib.get_close_matches(name[:64], _PARAMETERS, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(_PARAMETERS[1:])}"
            raise ValueError(f"there is no parameter {name[:64]!r}; {hint}")
        if times > 1 and name not in ("resources", *REPEATABLE):
            raise ValueError(f"{name} is given {times} times")
    if empty := [name for name, value in pairs if not value.strip()]:
        raise ValueError(f"{empty[0]} has no value")  # Most often, a variable that was not set.
    if all(name == "resources" for name, _ in pairs):
        raise ValueError("it has no parameter to filter by, such as shard=0-of-4")
    return Query(urlencode(pairs))


def _viewpoint(prefix: str, query: Query) -> Viewpoint:
    patterns = _patterns(query)
    parse_selectors(query)
    criteria, shard = parse_criteria(query, None), parse_shard(query)
    check_presets(criteria.watched, patterns)
    selector = next((term for term in criteria.shards if term != shard), None)
    rules = tuple(
        Rule(
            pattern,
            label_selector=query.get("labelSelector"),
            field_selector=query.get("fieldSelector"),
            shard_selector=selector,
            shard_by=shard.key if shard else None,
            paused=criteria.paused or None,
            on_change=criteria.watched or None,
            coalesce=criteria.coalesce or None,
            drop=criteria.drop or None,
        )
        for pattern in patterns
    )
    return Viewpoint(View(URL_VIEW, rules), ranges=shard.ranges if shard else (), in_url=prefix)


def _patterns(query: Query) -> list[str]:
    given = ",".join(query.all("resources")).split(",")
    if given == [""]:
        raise ValueError(f"it does not say which resources it is for, as {_EXAMPLE} does")
    if len(given) > _MAX_RESOURCES:
        raise ValueError(f"it may name {_MAX_RESOURCES} resources; `*` can stand for many")
    patterns = [*dict.fromkeys(parse_pattern(each.strip()) for each in given)]
    for pattern in patterns:
        if not ("." in pattern or "*" in pattern or pattern in CORE_RESOURCES):
            raise ValueError(
                f"there is no resource {pattern!r}; write its whole name in the plural, and with "
                "its group if it has one, such as pods or deployments.apps"
            )
    return patterns
