from dataclasses import replace
from pathlib import Path

import pytest

from proxy.config.load import load_config, unmatched_patterns
from proxy.config.model import CacheSettings, Limits
from proxy.config.views import parse_carried_view
from proxy.filters.jsonpath import JsonPath
from proxy.filters.paused import PauseRule
from proxy.filters.views import MemberSettings
from proxy.kube.status import SetupError

STORED = Path(__file__).parents[1] / "stored/config-v1.yaml"
HEAD = "apiVersion: shardwatch/v1\n"


@pytest.fixture
def load(tmp_path):
    def from_text(content):
        file = tmp_path / "config.yaml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(file)

    return from_text


def test_a_file_of_the_first_format_opens_whole():
    config = load_config(STORED)
    assert config.limits == Limits(100, 10, 8, 2**20, 512, 16)
    allowed, denied = ("pods", "nodes", "*.apps"), ("controllerrevisions.apps",)
    assert config.cache == CacheSettings(allowed, denied, True, 60, 300, 10, 20)
    assert config.pause_rules[-3:] == (
        PauseRule(JsonPath.parse("metadata.annotations['example.com/paused']")),
        PauseRule(JsonPath.parse("metadata.labels['example.com/hold']"), "yes", ("configmaps",)),
        PauseRule(JsonPath.parse("spec.frozen"), "true"),
    )
    workloads, quiet = config.views["workloads"], config.views["quiet"]
    assert workloads.leases == {("kube-system", "workloads")}
    keys = [workloads.rule_for(name).shard_by for name in ("pods", "namespaces")]
    assert keys == ["namespace", "name"]
    pods = config.views["replicasets"].rule_for("pods")
    assert (pods.shard_by, pods.share_ownerless) == ("owner", True)
    machines, nodes = quiet.rule_for("machines.cluster.x-k8s.io"), quiet.rule_for("nodes")
    assert machines.label_selector == "cluster.x-k8s.io/watch-filter=blue"
    assert machines.paused == "mute"
    assert (nodes.field_selector, nodes.coalesce) == ("spec.unschedulable=false", 2)
    assert nodes.shard_selector.ranges[0].end == 2**63
    assert nodes.on_change == ("@scheduling", JsonPath.parse("metadata.annotations"))


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"---\n{text}...\n".replace("\n", "  \n\n"),
        lambda text: text.replace(": 100", ': "100" # quoted').replace(
            "secrets: true", "secrets: Yes"
        ),
        lambda text: text.replace('"yes"', "yes").replace(
            "[kube-system/workloads]", "kube-system/workloads"
        ),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, saved):
    config = load(saved(STORED.read_text()))
    assert replace(config, patterns=()) == replace(load_config(STORED), patterns=())


def test_an_heir_narrows_selectors_and_replaces_other_settings(load):
    config = load(
        HEAD
        + """views:
  child: {extends: parent, resources: {pods: {labelSelector: c, shardBy: none, shareOwnerless: no}}}
  parent:
    resources:
      pods: {labelSelector: b, shardBy: owner, shareOwnerless: yes}
      "*": {labelSelector: a, shardBy: uid}
"""
    )
    pods, nodes = map(config.views["child"].rule_for, ("pods", "nodes"))
    assert (pods.label_selector, pods.shard_by) == ("a,b,c", "none")
    assert (nodes.label_selector, nodes.shard_by) == ("a", "uid")


def test_the_self_check_and_the_memory_limit_are_read(load):
    assert (CacheSettings().verify_interval, Limits().memory_bytes) == (600, None)
    config = load(HEAD + "cache: {verifyInterval: 0s}\nlimits: {memoryBytes: 1Gi}")
    assert (config.cache.verify_interval, config.limits.memory_bytes) == (0, 2**30)


def test_an_heir_takes_member_settings_but_not_the_clients(load):
    config = load(
        HEAD
        + """views:
  parent:
    extends: by-namespace
    users: ["system:serviceaccount:ops:*", "who?"]
    shards: 3
    members: {handover: live, timeout: 5s}
  child: {extends: parent, members: {settle: 1s}}
  other: {users: ["system:serviceaccount:dev:*"]}
"""
    )
    parent, child, other = (config.views[name] for name in ("parent", "child", "other"))
    assert child.members == MemberSettings("live", timeout=5, delay=30, settle=1)
    assert (parent.shards, child.shards, child.users) == (3, None, ())
    assert [view.takes_members for view in (parent, child, other)] == [True, False, False]
    users = ["system:serviceaccount:ops:a", "who?", "whom", "system:serviceaccount:dev:a"]
    assert list(map(config.view_of_user, users)) == [parent, parent, None, other]
    assert list(map(parent.admits, users)) == [True, True, False, False]
    assert child.admits("whom")


def chain(length):
    links = (f"  v{n}: {{extends: v{n + 1}}}\n" for n in range(length))
    return f"{HEAD}views:\n{''.join(links)}  v{length}: {{}}"


def many_rules(count):
    return f"{HEAD}views:\n  a: {{resources: { ({f'r{n}': {} for n in range(count)}) }}}"


def rule(text):
    return f"{HEAD}views:\n  a:\n    resources:\n      pods:\n        {text}\n"


@pytest.mark.parametrize(
    ("content", "place", "advice"),
    [
        ("", "", "start it with `apiVersion: shardwatch/v1`"),
        ("views: {}", ":1:1", "add `apiVersion: shardwatch/v1`"),
        ("apiVersion: shardwatch/v2", ":1:13", "this release reads shardwatch/v1"),
        (HEAD + "view: {}", ":2:1", "did you mean 'views'?"),
        (HEAD + "limits:\n\tfeeds: 1", ":3:1", "spaces, not tabs"),
        ("apiVersion:\xa0shardwatch/v1\nviews: {}", ":2:6", "line 1 has a no-break space"),
        (HEAD + "limits: {feeds: 0}", ":2:17", "from 1 up"),
        (HEAD + "limits: {}\nlimits: {}", ":3:1", "already on line 2"),
        (HEAD + "cache: {idleTimeout: 30}", ":2:22", "with a unit"),
        (HEAD + "cache: {allow: [Pod]}", ":2:17", "lower case and plural"),
        (HEAD + "cache:\n  allow:\n  - *.apps", ":4:6", "in quotes"),
        (HEAD + "views: {My_View: {}}", ":2:9", "lower-case letters"),
        (HEAD + "views: {by-uid: {}}", ":2:9", "`extends: by-uid`"),
        (HEAD + "views: {a: {extends: by-namespaces}}", ":2:22", "did you mean 'by-namespace'?"),
        (HEAD + "views: {a: {extends: b}, b: {extends: a}}", ":2:39", "a extends b extends a"),
        (HEAD + "views: {a: {leases: [workloads]}}", ":2:22", "NAMESPACE/NAME"),
        (HEAD + "pauseRules: [{value: x}]", ":2:14", "exactly one of"),
        (HEAD + "---\n" + HEAD, ":3:1", "a second YAML document"),
        (rule("shardby: uid"), ":6:9", "did you mean 'shardBy'?"),
        (rule("shardBy: UID"), ":6:18", "not one of uid, owner"),
        (rule("shardBy:uid"), ":6:9", "a space after the colon"),
        (rule("labelSelector: !canary"), ":6:24", "put it in quotes"),
        (rule("labelSelector: ! canary"), ":6:24", "put it in quotes"),
        (rule("labelSelector: &a !!canary"), ":6:24", "put it in quotes"),
        (HEAD + 'x-a: "\\U99999999"', ":2:9", "invalid Unicode"),
        (rule("labelSelector:"), ":6:23", "the value is missing"),
        (rule("labelSelector: a in b"), ":6:24", "expected '('"),
        (rule("onChange: @resize"), ":6:19", "in quotes"),
        (rule("shareOwnerless: true"), ":4:5", "needs `shardBy: owner`"),
        (rule("sharedNamespaces: [ops]"), ":4:5", "needs a shardBy"),
        (rule("sharedNamespaces: ['ops-*']"), ":6:28", "list each one in full"),
        (HEAD + "cache: {verifyInterval: 1ms}", ":2:25", "0s to turn the check off"),
        (HEAD + "limits: {memoryBytes: 512}", ":2:23", "give a unit"),
        (HEAD + "views: {a: {shards: 2}}", ":2:12", "needs a rule with shardBy"),
        (HEAD + "views: {a: {members: {handover: Live}}}", ":2:33", "there is only restart"),
        (HEAD + "views: {a: {users: ['system:serviceaccount:x']}}", ":2:21", "NAMESPACE:NAME"),
        (HEAD + "views: {a: {users: ['system:serviceaccounts:x']}}", ":2:21", "is a group"),
        (HEAD + "views: {a: {users: [x]}, b: {users: [x]}}", ":2:38", "user of the view a;"),
        (HEAD + "views: {a: {users: [x*]}, b: {users: [xy]}}", ":2:39", "through 'x*'"),
        (HEAD + "views: {a: {users: [x*]}, b: {users: ['*y']}}", ":2:39", "only one view"),
        (HEAD + "views:\n  a:\n    users: alice, bob", ":4:12", "as [alice, bob]"),
        (HEAD + "views: {a: {users: 'alice,bob'}}", ":2:20", "as [alice, bob]"),
        (HEAD + "views:\n  a:\n    users:\n    - alice, bob", ":5:7", "as [alice, bob]"),
        (HEAD + "views:\n  a:\n    users:\n      -alice\n      -bob", ":5:7", "as [alice, bob]"),
        (HEAD + "pauseRules: [{annotation: 'hold: true'}]", ":2:27", "the key 'hold: true' must"),
        (HEAD + "pauseRules: [{label: a=b, value: c}]", ":2:14", "two values"),
        (HEAD + "pauseRules:\n- label: a\n  resources:", ":4:13", "the value is missing"),
        (HEAD + "cache:\n  allow:", ":3:9", "the value is missing"),
        pytest.param(
            rule(f"labelSelector: {'a,' * 256}a"), ":4:5", "allows 256", id="long selector"
        ),
        (HEAD.encode() + b"# \xff", "", "not YAML in UTF-8"),
        (f"```yaml\n{HEAD}```", ":1:1", "remove the line that starts with ```"),
        ('{\n// Ours\n"apiVersion": "a",\n}', ":3:13", "only # starts a comment"),
        pytest.param(HEAD + f"? {'a' * 9000}", ":2:3", "a...a", id="a long key"),
        pytest.param(chain(2000), ":19:18", "may chain 16 views", id="a long chain"),
        pytest.param(many_rules(257), ":3:6", "may have 256 rules", id="many rules"),
        pytest.param(HEAD + "#" * 2**20, "", "may have 1048576 bytes", id="too large"),
    ],
)
def test_a_mistake_is_reported_with_its_place_and_a_fix(load, content, place, advice):
    with pytest.raises(SetupError) as refusal:
        load(content)
    assert f"config.yaml{place}: " in str(refusal.value)
    assert advice in str(refusal.value)


def test_a_resource_that_the_cluster_lacks_is_described(load):
    config = load(HEAD + "cache: {allow: [pods, deployments]}")
    [warning] = unmatched_patterns(config, {"pods", "deployments.apps"})
    assert ":2:23: " in warning
    assert warning.endswith("no resource 'deployments' yet; did you mean 'deployments.apps'?")


@pytest.mark.parametrize(
    ("typed", "paused", "running"),
    [
        (
            "annotation: example.com/hold=true",
            {"metadata": {"annotations": {"example.com/hold": "true"}}},
            {"metadata": {"annotations": {"example.com/hold": "false"}}},
        ),
        (
            "label: hold, value: True",
            {"metadata": {"labels": {"hold": "true"}}},
            {"metadata": {"labels": {"hold": "false"}}},
        ),
        ("path: spec.hold", {"spec": {"hold": True}}, {"spec": {"hold": False}}),
        ("path: spec.hold, value: True", {"spec": {"hold": True}}, {"spec": {"hold": False}}),
        ("path: spec.active, value: no", {"spec": {"active": False}}, {"spec": {"active": True}}),
        (
            "path: status.held, value: True",
            {"status": {"held": "True"}},
            {"status": {"held": "Yes"}},
        ),
    ],
)
def test_a_pause_rule_means_what_was_typed(load, typed, paused, running):
    rule = load(f"{HEAD}pauseRules: [{{{typed}}}]").pause_rules[-1]
    assert (rule.holds(paused), rule.holds(running)) == (True, False)


def test_a_comma_can_be_part_of_a_users_name(load):
    views = load(HEAD + "views:\n  a:\n    users: CN=a,O=b\n  b: {users: ['Smith, J']}").views
    assert (views["a"].users, views["b"].users) == (("CN=a,O=b",), ("Smith, J",))


@pytest.mark.parametrize("value", ["a,b:[c]", "{a:}", r"\ud83d\ude00"])
def test_mending_a_file_never_changes_a_value(load, value):
    untidy = "\t\nviews: {a: {users:[b]}}\n\t# A comment\n" + r'x-a: "\ud83d\ude00"'
    config = load(f"{HEAD}pauseRules:\n- label: a\n  value: '{value}'\n{untidy}")
    assert (config.pause_rules[-1].value, config.views["a"].users) == (value, ("b",))


@pytest.mark.parametrize(
    ("selector", "patterns", "cause"),
    [
        (",".join(f"{'k' * 32}-{n}" for n in range(250)), 256, "with what its aliases stand for"),
        (",".join("a" * 200), 2, "limits.selectorTerms"),
    ],
    ids=["aliases", "rules that add up"],
)
def test_a_pods_view_is_measured_with_its_aliases_expanded(selector, patterns, cause):
    rules = "".join(f"  '*{n}*': *r\n" for n in range(patterns))
    with pytest.raises(SetupError, match=cause):
        parse_carried_view(
            f"x-r: &r {{labelSelector: '{selector}'}}\nresources:\n{rules}", "a.b", "a"
        )


def test_rules_that_never_add_up_are_not_counted_together(load):
    rules = {f"*.group-{n}.example": {"labelSelector": "a,b,c"} for n in range(100)}
    config = load(f"{HEAD}views: { ({'a': {'resources': {'*': {'labelSelector': 'd'}} | rules}}) }")
    assert config.views["a"].rule_for("x.group-7.example").label_selector == "d,a,b,c"
