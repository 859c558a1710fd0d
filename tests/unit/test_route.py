from dataclasses import replace

import pytest

from proxy.config.model import CacheSettings
from proxy.kube.media import JSON, PROTOBUF
from proxy.kube.options import parse_options
from proxy.kube.query import Query
from proxy.kube.request import parse_request
from proxy.kube.resource import Origin
from proxy.kube.status import ApiError
from proxy.reasons import Reason
from proxy.routes.plan import Circumstances, FeedOutlook, plan_read
from proxy.routes.read import Read
from tests.support.client import PREFERS_PROTOBUF, TABLE
from tests.unit.records import PODS, selection

SECRETS = replace(PODS, plural="secrets")
AGGREGATED = replace(PODS, origin=Origin.AGGREGATED)


def plan(
    raw, *, resource=PODS, accept=JSON, obstacle=None, running=False, protobuf=None, **settings
):
    query = Query(raw)
    options = parse_options(parse_request("GET", "/api/v1/pods", query), query)
    filtered = any(word in raw for word in ("shard", "paused"))
    known = Circumstances(
        accept=accept,
        settings=CacheSettings(**settings),
        feeds={
            JSON: FeedOutlook(running, obstacle and Reason(obstacle)),
            PROTOBUF: FeedOutlook(running, (why := protobuf or obstacle) and Reason(why)),
        },
    )
    return plan_read(Read(resource, options, selection(raw), filtered), known)


def route(raw, **circumstances):
    try:
        chosen = plan(raw, **circumstances)
    except ApiError as refusal:
        return refusal.code
    if chosen.refusal:
        return f"ask first, then {chosen.refusal.code}"
    return f"{chosen.route} {chosen.reason}"


@pytest.mark.parametrize(
    ("query", "circumstances", "expected"),
    [
        ("watch=1", {}, "cache cacheable"),
        ("resourceVersion=0", {}, "cache cacheable"),
        ("", {}, "forward one_off_list"),
        ("shard=0-of-2", {}, "relay one_off_list"),
        ("watch=1&fieldSelector=metadata.namespace%3Da", {}, "forward one_namespace"),
        ("watch=1&fieldSelector=metadata.namespace%3Da", {"running": True}, "cache cacheable"),
        ("watch=1&fieldSelector=metadata.namespace%3Da&paused=mute", {}, "cache cacheable"),
        ("", {"running": True}, "cache cacheable"),
        ("watch=1&fieldSelector=metadata.name%3Da", {}, "forward single_object"),
        ("watch=1&fieldSelector=metadata.name%3Da&paused=mute", {}, "cache cacheable"),
        ("resourceVersion=5&limit=1&shard=0-of-2", {"running": True}, "relay exact_version"),
        ("continue=x", {"running": True}, "forward continue"),
        ("watch=1&fieldSelector=spec.x%3D1&shard=0-of-2", {}, "relay field_selector"),
        ("watch=1&shard=0-of-2", {"accept": TABLE}, "relay table"),
        ("watch=1", {"resource": AGGREGATED}, "forward aggregated"),
        ("watch=1", {"resource": SECRETS}, "forward not_permitted"),
        ("watch=1", {"resource": SECRETS, "secrets": True}, "cache cacheable"),
        (
            "watch=1",
            {"resource": SECRETS, "secrets": True, "deny": ("*",)},
            "forward not_permitted",
        ),
        ("watch=1", {"allow": ("nodes",)}, "forward not_permitted"),
        ("watch=1&shard=0-of-2", {"obstacle": "feed_limit"}, "relay feed_limit"),
        ("watch=1&shard=0-of-2&shardBy=owner", {"obstacle": "feed_limit"}, 429),
        ("watch=1&paused=exclude", {"resource": SECRETS}, "relay not_permitted"),
        ("paused=exclude", {"resource": SECRETS}, "relay not_permitted"),
        ("shard=0-of-2", {"accept": "application/yaml"}, 406),
        ("paused=exclude", {"accept": PROTOBUF}, 406),
        ("shard=0-of-2", {"accept": PROTOBUF}, "relay one_off_list"),
        ("watch=1", {"accept": PROTOBUF, "protobuf": "other_encoding"}, "forward other_encoding"),
        ("watch=1&paused=exclude", {"obstacle": "forbidden"}, 429),
        ("watch=1&paused=exclude", {"obstacle": "no_review"}, "ask first, then 429"),
        ("watch=1&paused=exclude", {"obstacle": "gone"}, "ask first, then 429"),
        ("watch=1&paused=exclude", {"resource": AGGREGATED}, 400),
        ("watch=1&paused=exclude", {"resource": replace(AGGREGATED, definition_refused=True)}, 429),
    ],
)
def test_the_route_table(query, circumstances, expected):
    assert route(query, **circumstances) == expected


@pytest.mark.parametrize(
    ("query", "circumstances", "expected"),
    [
        ("watch=1&shard=0-of-2", {}, ("cache", PROTOBUF, False)),
        ("watch=1&paused=mute", {}, ("cache", JSON, False)),
        ("watch=1", {"protobuf": "other_encoding"}, ("cache", JSON, True)),
        ("watch=1", {"protobuf": "unreadable"}, ("cache", JSON, True)),
        ("watch=1&shard=0-of-2", {"resource": SECRETS}, ("relay", PROTOBUF, False)),
        ("shard=0-of-2", {"resource": SECRETS}, ("relay", PROTOBUF, False)),
    ],
)
def test_what_a_client_that_prefers_protobuf_gets(query, circumstances, expected):
    chosen = plan(query, accept=PREFERS_PROTOBUF, **circumstances)
    assert (chosen.route, chosen.output.encoding, chosen.settles) == expected


def test_a_relay_leaves_field_selectors_to_the_api_server():
    query = "watch=1&shard=0-of-2&fieldSelector=spec.nodeName%3Da"
    assert (plan(query).filter.node, plan(query, allow=()).filter.node) == ("a", None)


def test_a_relay_follows_moves_only_where_the_cache_never_answers_or_for_a_member():
    query = Query(raw := "watch=1&shard=0-of-2&shardBy=owner")
    options = parse_options(parse_request("GET", "/api/v1/secrets", query), query)
    read = Read(SECRETS, options, selection(raw), filtered=True, of_member=True)
    in_trouble = {"ruled_out": Reason.FEED_FAILING}
    known = Circumstances(accept=JSON, settings=CacheSettings(secrets=True), **in_trouble)
    assert plan_read(read, known).route == "relay"
    assert route(raw, resource=SECRETS) == "relay not_permitted"
    assert route(raw, obstacle="feed_failing") == 429


def test_a_members_consistent_list_starts_a_feed():
    options = parse_options(parse_request("GET", "/api/v1/pods", Query("")), Query(""))
    read = Read(PODS, options, selection("shard=0-of-2"), filtered=True, of_member=True)
    chosen = plan_read(read, Circumstances(accept=PREFERS_PROTOBUF, settings=CacheSettings()))
    assert (chosen.route, chosen.output.encoding) == ("cache", PROTOBUF)
