"""The sandbox gives the proxy exactly the rights that the chart would."""

import itertools
import shutil
from dataclasses import replace
from pathlib import Path

import orjson
import pytest
import yaml

from proxy.config.load import load_config
from proxy.sandbox.binaries import installed
from proxy.sandbox.rights import EVERYWHERE, chart_rights
from tests.support import objects
from tests.support.commands import run

CHART = Path(__file__).parents[2] / "deploy/shardwatch"
LIVE = {"extends": "by-uid", "members": {"handover": "live"}}
OWN_CERTIFICATE = {"tls": {"existingSecret": "as-in-the-sandbox"}}
VIEWS = {
    "electing": {"extends": "by-namespace", "leases": ["a/one", "home/two"]},
    "heir": {"extends": "electing", "users": ["system:serviceaccount:b:x", "someone"]},
    "whole": {"resources": {"pods": {"paused": "only"}}, "users": ["system:serviceaccount:c:x"]},
    "leaderless": LIVE | {"users": ["system:serviceaccount:d:*"]},
}


def permissions(rules_by_namespace):
    return {
        (namespace, *each)
        for namespace, rules in rules_by_namespace
        for rule in rules
        for each in itertools.product(
            rule["apiGroups"], rule["resources"], rule["verbs"], rule.get("resourceNames") or [""]
        )
    }


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"cachedResources": ["secrets", "*.example.com"], "clientCerts": True},
        {"config": {"views": VIEWS}},
        {"config": {"views": {"anywhere": LIVE | {"users": ["system:serviceaccount:*:x"]}}}},
    ],
)
async def test_the_sandboxs_rights_are_the_charts(values, tmp_path):
    helm = shutil.which("helm") or installed("helm", "kubernetes-helm") / "helm"
    arguments = ("template", "shardwatch", CHART, "--namespace=home", "--no-hooks", "--values=-")
    printed = await run(helm, *arguments, stdin=orjson.dumps(values | OWN_CERTIFICATE).decode())
    rendered = list(filter(None, yaml.safe_load_all(printed.ok)))
    named = {
        (e["kind"], e["metadata"].get("namespace"), e["metadata"]["name"]): e for e in rendered
    }
    text = named["ConfigMap", "home", "shardwatch"]["data"]["config.yaml"]
    (file := tmp_path / "config.yaml").write_text(text)
    config = load_config(file)
    # The chart lets RBAC decide what is cached. The sandbox grants whatever the config allows.
    *granted, anything = config.cache.allow
    assert anything == "*"
    config.cache = replace(config.cache, allow=granted)
    ours = chart_rights(config, "home", client_certs="clientCerts" in values)

    def bound_rules(binding):
        kind, where = binding["roleRef"]["kind"], binding["metadata"].get("namespace")
        role = named[kind, where if kind == "Role" else None, binding["roleRef"]["name"]]
        return where or EVERYWHERE, role["rules"]

    assert permissions(
        (namespace, [right.to_rule() for right in rights]) for namespace, rights in ours.items()
    ) == permissions(bound_rules(each) for each in rendered if "roleRef" in each)


async def test_a_replica_of_the_tests_is_no_administrator(replica, direct):
    token = yaml.safe_load(replica.kubeconfig.read_text())["users"][0]["user"]["token"]
    review = {"spec": {"token": token}}
    reviewed = await direct.create("/apis/authentication.k8s.io/v1/tokenreviews", review)
    user = reviewed["status"]["user"]
    who = {"user": user["username"], "groups": user["groups"]}
    verbs = ("watch", "get", "update", "delete")
    allowed = [await objects.may(direct, who, {"verb": v, "resource": "pods"}) for v in verbs]
    assert allowed == [True, True, False, False]
