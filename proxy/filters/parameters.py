"""The query parameters that shardwatch adds to LIST and WATCH."""

from dataclasses import dataclass

from hashring import UID_FIELD, ShardSelector, merge, shard_range
from proxy.filters.changes import MAX_PATHS, check_presets, parse_watched
from proxy.filters.coalesce import parse_window
from proxy.filters.criteria import Criteria
from proxy.filters.jsonpath import JsonPath
from proxy.filters.paused import parse_pause_mode
from proxy.filters.shard import Shard, ShardTerm, parse_range, parse_shard_key
from proxy.kube.media import MANAGED_FIELDS, parse_dropped_field
from proxy.kube.options import parse_parameter
from proxy.kube.query import Query
from proxy.kube.status import bad_parameter, bad_request

OWN_PARAMETERS = {
    "shardSelector": str(ShardSelector(UID_FIELD, (shard_range(0, 2),))),
    "shard": "0-of-4",
    "shardRange": "0x0000000000000000-0x8000000000000000",
    "shardBy": "namespace&shard=0-of-4",
    "paused": "exclude",
    "onChange": "status.readyReplicas",
    "coalesce": "500ms",
    "drop": MANAGED_FIELDS,
}
"""Each with the valid form that its errors show."""

REPEATABLE = ("shardRange", "onChange")
_SEPARATORS = {"labelSelector": ",", "fieldSelector": ",", "shardSelector": "||"}


@dataclass(frozen=True, slots=True)
class SelectorLimits:
    """A selector is measured before it is parsed, since parsing is what costs."""

    length: int = 16_384
    terms: int = 256

    def check(self, name: str, selector: str) -> None:
        if len(selector) > self.length:
            raise ValueError(
                f"{name} has {len(selector)} characters; limits.selectorLength allows {self.length}"
            )
        self._check_terms(name, selector.count(_SEPARATORS[name]) + 1)

    def check_query(self, query: Query) -> None:
        for name in _SEPARATORS:
            self.check(name, query.get(name))
        self._check_terms("shardRange", len(query.all("shardRange")))

    def _check_terms(self, name: str, terms: int) -> None:
        if terms > self.terms:
            raise ValueError(
                f"{name} has {terms} terms and values; limits.selectorTerms allows {self.terms}"
            )


DEFAULT_LIMITS = SelectorLimits()


def own_parameters(query: Query) -> list[str]:
    """Name those of our parameters that a query uses. An empty shardSelector means none."""
    if not (query.pairs or query.malformed):
        return []
    for name in OWN_PARAMETERS.keys() & query.malformed:
        problem = "its part of the query has a ';' or a '%' that is not percent-encoded"
        raise bad_parameter(name, problem, OWN_PARAMETERS[name])
    given = [name for name in OWN_PARAMETERS if name in query]
    return [name for name in given if name != "shardSelector" or any(query.all(name))]


def parse_criteria(query: Query, resource: str | None) -> Criteria:
    """Read our parameters. Kubernetes' own selectors are read with its other options.

    A preset of `onChange` must be one for the resource, if a resource is given.
    """
    shards = []
    if query.get("shardSelector"):
        example = OWN_PARAMETERS["shardSelector"]
        selector = parse_parameter(query, "shardSelector", ShardSelector.parse, example)
        shards.append(ShardTerm.from_selector(selector))
    if shard := parse_shard(query):
        shards.append(shard)
    paused, window = "", 0.0
    if "paused" in query:
        paused = parse_parameter(query, "paused", parse_pause_mode, OWN_PARAMETERS["paused"])
    if "coalesce" in query:
        window = parse_parameter(query, "coalesce", parse_window, OWN_PARAMETERS["coalesce"])
    try:
        watched = _watched(query.all("onChange"), resource)
    except ValueError as problem:
        raise bad_parameter("onChange", problem, OWN_PARAMETERS["onChange"]) from None
    drop: tuple[str, ...] = ()
    if "drop" in query:
        drop = (parse_parameter(query, "drop", parse_dropped_field, MANAGED_FIELDS),)
    return Criteria(
        shards=tuple(shards), paused=paused, watched=watched, coalesce=window, drop=drop
    )


def parse_shard(query: Query) -> ShardTerm | None:
    """Read `shardBy`, with `shard` or `shardRange`."""
    key = "uid"
    if "shardBy" in query:
        key = parse_parameter(query, "shardBy", parse_shard_key, OWN_PARAMETERS["shardBy"])
    if "shard" in query and "shardRange" in query:
        raise bad_request("give shard or shardRange, not both")
    if "shard" in query:
        shard = parse_parameter(query, "shard", Shard.parse, OWN_PARAMETERS["shard"])
        return ShardTerm(key, (shard.range,))
    if "shardRange" in query:
        try:
            return ShardTerm(key, tuple(merge(map(parse_range, query.all("shardRange")))))
        except ValueError as problem:
            raise bad_parameter("shardRange", problem, OWN_PARAMETERS["shardRange"]) from None
    if "shardBy" in query:
        missing = "it needs a shard or a shardRange as well"
        raise bad_parameter("shardBy", missing, OWN_PARAMETERS["shardBy"])
    return None


def _watched(texts: list[str], resource: str | None) -> tuple[JsonPath | str, ...]:
    if len(texts) > MAX_PATHS:
        raise ValueError(f"it may be given {MAX_PATHS} times, not {len(texts)}")
    watched = tuple(map(parse_watched, texts))
    if resource is not None:
        check_presets(watched, [resource])
    return watched
