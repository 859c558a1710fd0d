"""The query parameters that shardwatch adds to LIST and WATCH."""

from hashring import UID_FIELD, ShardSelector, shard_range
from proxy.filters.changes import MAX_PATHS, PRESETS, parse_watched
from proxy.filters.coalesce import parse_window
from proxy.filters.criteria import Criteria
from proxy.filters.jsonpath import JsonPath
from proxy.filters.paused import parse_pause_mode
from proxy.filters.shard import Shard, ShardTerm, parse_shard_key
from proxy.kube.options import parse_parameter
from proxy.kube.query import Query
from proxy.kube.status import bad_parameter, bad_request

OWN_PARAMETERS = {
    "shardSelector": str(ShardSelector(UID_FIELD, (shard_range(0, 2),))),
    "shard": "0-of-4",
    "shardBy": "namespace&shard=0-of-4",
    "paused": "exclude",
    "onChange": "status.readyReplicas",
    "coalesce": "500ms",
}
"""Each with the valid form that its errors show."""

_SEPARATORS = {"labelSelector": ",", "fieldSelector": ",", "shardSelector": "||"}


def own_parameters(query: Query) -> list[str]:
    """Name those of our parameters that a query uses. An empty shardSelector means none."""
    if not (query.pairs or query.malformed):
        return []
    for name in OWN_PARAMETERS.keys() & query.malformed:
        problem = "its part of the query has a ';' or a '%' that is not percent-encoded"
        raise bad_parameter(name, problem, OWN_PARAMETERS[name])
    given = [name for name in OWN_PARAMETERS if name in query]
    return [name for name in given if name != "shardSelector" or any(query.all(name))]


def check_selector_sizes(query: Query, *, max_length: int, max_terms: int) -> None:
    for name, separator in _SEPARATORS.items():
        selector = query.get(name)
        if len(selector) > max_length:
            raise bad_request(
                f"{name} has {len(selector)} characters; limits.selectorLength allows {max_length}"
            )
        if (terms := selector.count(separator) + 1) > max_terms:
            raise bad_request(
                f"{name} has {terms} terms and values; limits.selectorTerms allows {max_terms}"
            )


def parse_criteria(query: Query, resource: str) -> Criteria:
    """Read our parameters. Kubernetes' own selectors are read with its other options."""
    shards = []
    if query.get("shardSelector"):
        example = OWN_PARAMETERS["shardSelector"]
        selector = parse_parameter(query, "shardSelector", ShardSelector.parse, example)
        shards.append(ShardTerm.from_selector(selector))
    key = "uid"
    if "shardBy" in query:
        key = parse_parameter(query, "shardBy", parse_shard_key, OWN_PARAMETERS["shardBy"])
        if "shard" not in query:
            raise bad_parameter("shardBy", "it needs a shard as well", OWN_PARAMETERS["shardBy"])
    if "shard" in query:
        shard = parse_parameter(query, "shard", Shard.parse, OWN_PARAMETERS["shard"])
        shards.append(ShardTerm(key, (shard.range,)))
    paused, window = "", 0.0
    if "paused" in query:
        paused = parse_parameter(query, "paused", parse_pause_mode, OWN_PARAMETERS["paused"])
    if "coalesce" in query:
        window = parse_parameter(query, "coalesce", parse_window, OWN_PARAMETERS["coalesce"])
    try:
        watched = _watched(query.all("onChange"), resource)
    except ValueError as problem:
        raise bad_parameter("onChange", problem, OWN_PARAMETERS["onChange"]) from None
    return Criteria(shards=tuple(shards), paused=paused, watched=watched, coalesce=window)


def _watched(texts: list[str], resource: str) -> tuple[JsonPath | str, ...]:
    if len(texts) > MAX_PATHS:
        raise ValueError(f"it may be given {MAX_PATHS} times, not {len(texts)}")
    watched = tuple(map(parse_watched, texts))
    for each in watched:
        if isinstance(each, str) and resource not in PRESETS[each]:
            raise ValueError(f"{each} is for {', '.join(PRESETS[each])}, not for {resource}")
    return watched
