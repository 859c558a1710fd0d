from dataclasses import replace
from pathlib import Path

import pytest

from hashring import equal_ranges, hash_name
from proxy.config.load import load_config
from proxy.filters.jsonpath import JsonPath
from proxy.filters.parameters import SelectorLimits
from proxy.filters.paused import DEFAULT_PAUSE_RULES
from proxy.filters.prefixes import find_viewpoint, split_prefix
from proxy.filters.rules import Rule
from proxy.filters.shard import ShardTerm
from proxy.filters.views import BUILT_IN_VIEWS, View, Viewpoint
from proxy.kube.resource import Resource
from proxy.kube.status import ApiError
from tests.unit.records import PODS, pod

NODES = Resource("", "v1", "nodes", "Node", "NodeList", False)
BY_NAMESPACE = BUILT_IN_VIEWS["by-namespace"]
SHARED = Rule("pods", shared_namespaces=frozenset({"ops"}))
TEAM = View("team", (*BY_NAMESPACE.rules, SHARED), leases=frozenset({("ops", "lock")}))
VIEWS = BUILT_IN_VIEWS | {"team": TEAM}


def through(path):
    prefix, rest = split_prefix(path)
    return find_viewpoint(prefix, VIEWS, VIEWS, SelectorLimits()), rest


def test_a_path_names_a_member():
    viewpoint, rest = through("/views/team/members/web-0.ops/api/v1/pods")
    assert (viewpoint, rest) == (Viewpoint(TEAM, member="web-0.ops"), "/api/v1/pods")
    assert viewpoint.prefix == "/views/team/members/web-0.ops"


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("/views/team/members", "needs a shard"),
        ("/views/team/members//api", "cannot name a member"),
        ("/views/team/members/$(POD)/api", "cannot name a member"),
        ("/views/by-uid/members/a/api", "give it `leases` or `users`"),
    ],
)
def test_a_wrong_member_path_is_refused(path, advice):
    with pytest.raises(ApiError) as refusal:
        through(path)
    assert refusal.value.code == 400
    assert advice in refusal.value.message


def test_a_member_sees_its_ranges_and_what_is_shared():
    namespaces = ["ops", "mine", *(f"other-{i}" for i in range(8))]
    own = tuple(each for each in equal_ranges(4096) if hash_name("mine") in each)
    for ranges, expected in [((), ["ops"]), (own, ["ops", "mine"])]:
        viewpoint = Viewpoint(TEAM, member="a", ranges=ranges)
        [term] = viewpoint.criteria(PODS).shards
        assert [ns for ns in namespaces if term.matches(pod("p", 1, namespace=ns))] == expected
        assert [ns for ns in namespaces if viewpoint.shows_all(PODS, ns)] == expected
        assert not viewpoint.shows_all(PODS, "")
    assert TEAM.shard_term(NODES, own) is None


def test_a_term_that_shares_or_is_empty_has_no_selector():
    by_uid, ranges = BUILT_IN_VIEWS["by-uid"], equal_ranges(2)[:1]
    assert by_uid.shard_term(PODS, ranges).to_selector()
    assert by_uid.shard_term(PODS, ()).to_selector() is None
    assert View("a", (*by_uid.rules, SHARED)).shard_term(PODS, ranges).to_selector() is None


def test_the_ownership_digest_follows_only_who_owns_what():
    def with_rules(*rules):
        return replace(BY_NAMESPACE, rules=BY_NAMESPACE.rules + rules).ownership_digest

    assert with_rules() == "1e482c33a45eeefe"
    assert with_rules(Rule("pods", label_selector="a", coalesce=1)) == with_rules()
    assert with_rules(Rule("pods", shard_by="namespace")) == with_rules()
    pods, jobs = Rule("pods", shard_by="owner"), Rule("jobs", shard_by="uid")
    assert with_rules(pods, jobs) == with_rules(jobs, pods)
    changes = [(), (pods,), (replace(pods, share_ownerless=True),), (SHARED,), (jobs,)]
    assert len({with_rules(*rules) for rules in changes}) == len(changes)


def test_the_definition_digest_follows_what_an_informer_holds():
    def with_rule(pause_rules=DEFAULT_PAUSE_RULES, **settings):
        return View("a", (Rule("pods", **settings),)).definition_digest(pause_rules)

    assert with_rule() == with_rule(coalesce=1) == with_rule(pause_rules=())
    edits = [
        {},
        {"label_selector": "a"},
        {"field_selector": "a"},
        {"shard_by": "uid"},
        {"shard_selector": ShardTerm("uid", tuple(equal_ranges(2)[:1]))},
        {"on_change": (JsonPath.parse("spec"),)},
        {"on_change": (JsonPath.parse("status"),)},
        {"on_change": (JsonPath.parse('status.conditions[?(@.type=="Ready")].status'),)},
        {"paused": "only"},
        {"paused": "only", "pause_rules": ()},
    ]
    assert len({with_rule(**edit) for edit in edits}) == len(edits)
    assert View("a", users=("b",)).definition_digest(()) != View("a").definition_digest(())
    stored = load_config(Path(__file__).parents[1] / "stored/config-v1.yaml")
    assert stored.views["quiet"].definition_digest(stored.pause_rules) == "b9665f13921a2f8f"
