from proxy.config.load import load_config
from proxy.members.ring.definition import define

FILE = """
apiVersion: shardwatch/v1
pauseRules:
  - {annotation: "odd.example.com/a.key", value: "1", resources: [pods]}
  - {path: '.status.conditions[?(@.type=="Held")].status'}
views:
  v:
    extends: by-namespace
    users: ["system:serviceaccount:ops:*"]
    leases: [ops/leader, "ops/bucket-*"]
    resources:
      pods:
        shardBy: owner
        shareOwnerless: true
        sharedNamespaces: [ops, kube-system]
        labelSelector: tier in (a,b)
        fieldSelector: spec.nodeName!=
        shardSelector: "shardRange(object.metadata.uid, '0x0000000000000000', '0x8000000000000000')"
        paused: mute
        onChange: [".spec.containers[*].image", "@resize"]
        coalesce: 250ms
      secrets: {onChange: []}
"""


def defined(tmp_path, text):
    (file := tmp_path / "config.yaml").write_text(text)
    config = load_config(file)
    return config, define(config.views["v"], config.pause_rules)


def test_every_rule_is_stored_with_the_ring(tmp_path):
    config, stored = defined(tmp_path, FILE)
    filed, view = config.views["v"], stored.view
    assert (view.rules, view.leases, view.users) == (filed.rules, filed.leases, filed.users)
    assert view.pause_rules == config.pause_rules


def test_only_an_edit_that_a_process_could_see_ends_it(tmp_path):
    digest = defined(tmp_path, FILE)[1].digest
    for old, new, ends in [
        ("    resources:\n", "    members: {delay: 1s}\n    resources:\n", False),
        ("250ms", "1s", False),
        ("(a,b)", "(a)", True),
        ('value: "1"', 'value: "2"', True),
        ("ops/leader", "ops/other", True),
        ("ops:*", "ops:one", True),
    ]:
        assert (defined(tmp_path, FILE.replace(old, new))[1].digest != digest) is ends
