from fnmatch import fnmatchcase
from posixpath import normpath
from urllib.parse import quote, unquote, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.cli.filter_flags import filter_prefix
from proxy.filters.parameters import SelectorLimits, parse_criteria
from proxy.filters.prefixes import split_prefix
from proxy.filters.url_view import read_prefix
from proxy.kube.patterns import matches
from proxy.kube.query import Query
from proxy.kube.status import SetupError
from tests.unit.records import PODS


def as_go_sends(path):
    return quote(normpath(unquote(path)), safe="$&+,/:;=@")


def criteria_through(text):
    """What the proxy applies, which must be the same whichever client sends the path."""
    path = filter_prefix(text, ["pods"], None) + "/api/v1/pods"
    split = [split_prefix(sent) for sent in (path, as_go_sends(path))]
    assert [rest for _, rest in split] == ["/api/v1/pods"] * 2
    ours, gos = (read_prefix(prefix, SelectorLimits()).criteria(PODS) for prefix, _ in split)
    assert ours == gos
    return ours


def test_the_prefix_reads_as_it_was_typed():
    typed = "shard=1-of-4&labelSelector=tier=web&paused=exclude"
    assert filter_prefix(typed, ["pods"], None) == f"/filter/resources=pods&{typed}/-"


@given(st.lists(st.sampled_from([*"a/-.&%+?#; é", "%2F", "/-/", "/../"]), min_size=1).map("".join))
def test_any_value_survives_the_url(value):
    selector = f"spec.nodeName={value}"
    assert criteria_through(urlencode({"fieldSelector": selector})).field_selector == selector


@pytest.mark.parametrize(
    "text",
    [
        "shardRange=0x0-0x10&shardRange=0x20-0x30&shardBy=label:example.com/team",
        "shardSelector=shardRange(object.metadata.uid, '0x0000000000000000', '0x8000000000000000')",
        "shard=0-of-2&shardSelector=shardRange(object.metadata.uid, "
        "'0x0000000000000000', '0x8000000000000000')",
        'onChange=status.conditions[?(@.type=="Ready")].status&onChange=@resize&coalesce=2s',
        "paused=mute",
    ],
)
def test_a_filter_means_what_the_same_query_means(text):
    ours, theirs = criteria_through(text), parse_criteria(Query(text), "pods")
    assert set(ours.shards) == set(theirs.shards)
    for setting in ("paused", "watched", "coalesce"):
        assert getattr(ours, setting) == getattr(theirs, setting)


@pytest.mark.parametrize(
    ("text", "resources", "cause"),
    [
        ("shard=0-of-2", [], "needs a --resource"),
        (None, ["pods"], "needs a --filter"),
        ("", ["pods"], "no parameter to filter by"),
        ("shard=4-of-4", ["pods"], "numbered 0 to 3"),
        ("shard=0-of-2&shard=1-of-2", ["pods"], "given 2 times"),
        ("shard=0-of-2;paused=exclude", ["pods"], "join parameters with '&'"),
        ("labelselector=a", ["pods"], "did you mean 'labelSelector'?"),
        ("labelSelector=", ["pods"], "has no value"),
        ("labelSelector=a in b", ["pods"], "expected '('"),
        ("labelSelector=" + ",".join("a" * 257), ["pods"], "limits.selectorTerms"),
        ("limit=5", ["pods"], "no parameter 'limit'"),
        ("shardBy=name", ["pods"], "needs a shard"),
        ("onChange=@resize", ["nodes"], "is for pods"),
        ("shard=0-of-2", ["deployments"], "deployments.apps"),
        ("shard=0-of-2", ["Pods"], "lower case"),
    ],
)
def test_a_mistake_is_reported_when_the_kubeconfig_is_made(text, resources, cause):
    with pytest.raises(SetupError) as refusal:
        filter_prefix(text, resources, None)
    assert cause in str(refusal.value)


@given(st.text("ab*", max_size=7), st.text("ab", max_size=7))
def test_a_pattern_matches_as_in_a_shell(pattern, name):
    assert matches(pattern, name) == fnmatchcase(name, pattern)
