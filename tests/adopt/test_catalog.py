"""`enable` says yes only to an operator that was tested, vouched for, or accepted."""

import pytest

from proxy.adopt.catalog import load_catalog
from proxy.adopt.own_types import OwnType
from proxy.kube.status import SetupError
from proxy.refusals import Reason
from tests.adopt import catalog_tables
from tests.adopt.operator import Operator
from tests.adopt.test_verdicts import reasons, view
from tests.support import objects
from tests.support.waiting import eventually

NODES = (["patch"], "", "nodes")


def own(*names, by_name=True):
    return [OwnType(*name.split(".", 1), True, by_name, [], [], []) for name in names]


@pytest.fixture
def reconciling(install, direct):
    """An operator whose only own type is a real operator's."""

    async def make(kind, group):
        operator = await install(Operator, pod={"serviceAccountName": "real"}, vouched=False)
        definition = objects.definition(kind, group)
        definition["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved"}
        await direct.create(objects.CRDS, definition)

        async def is_served():
            return (await direct.ask(f"/apis/{group}/v1/{kind.lower()}s")).status == 200

        await eventually(is_served)
        user = f"system:serviceaccount:{operator.namespace}:real"
        await operator.grant(user, (["watch", "update"], group, f"{kind.lower()}s"))
        return operator, user

    return make


def test_the_manual_shows_the_catalog():
    page = catalog_tables.PAGE.read_text()
    assert page == catalog_tables.with_current_tables(page), "python -m tests.adopt.catalog_tables"


def test_each_entry_is_recognised_as_itself():
    catalog = load_catalog()
    for entry in catalog.tested:
        types = own(*entry.types, *entry.other_types)
        assert (catalog.find_tested(types), catalog.find_wrong(types)) == (entry, None)
    for entry in catalog.wrong:
        types = own(*entry.types, "things.example.com")
        assert (catalog.find_tested(types), catalog.find_wrong(types)) == (None, entry)


def test_another_operator_with_rights_to_the_same_types_is_not_recognised():
    catalog, endpoints = load_catalog(), "dnsendpoints.externaldns.k8s.io"
    assert not catalog.find_tested(own("rabbitmqclusters.rabbitmq.com", "things.example.com"))
    assert not catalog.find_tested(own("pipelineruns.tekton.dev", "taskruns.tekton.dev"))
    assert not catalog.find_wrong(own(endpoints, "things.example.com", by_name=False))
    assert catalog.find_wrong(own(endpoints, by_name=False))


async def test_an_unknown_operator_needs_someones_word_and_that_hides_nothing_else(install):
    operator = await install(Operator, rules=[NODES], vouched=False)
    assert await reasons(operator) == ["cluster-scoped", "untested"]
    assert await reasons(operator, accepted=[Reason.UNTESTED]) == ["cluster-scoped"]
    for word, expected in [("by-uid", ["untested"]), ("by-namespace", [])]:
        annotations = {"shardwatch.io/shardable": word}
        await operator.workloads.patch("operator", metadata={"annotations": annotations})
        assert await reasons(operator) == ["cluster-scoped", *expected]


async def test_a_sharded_workload_keeps_what_was_accepted_and_no_more(install):
    operator = await install(Operator, rules=[NODES], vouched=False)
    sharded = (await operator.propose(accepted=list(Reason))).manifests[-1]
    await operator.direct.call("PUT", f"{operator.workloads.path}/operator", sharded)
    assert await reasons(operator) == []
    await operator.add_service("api", {"port": 80})
    assert await reasons(operator) == ["serves-requests"]


async def test_a_known_harm_cannot_be_accepted(reconciling):
    operator, _ = await reconciling("DNSEndpoint", "externaldns.k8s.io")
    annotations = {"shardwatch.io/shardable": "by-namespace"}
    await operator.workloads.patch("operator", metadata={"annotations": annotations})
    with pytest.raises(SetupError, match=r"(?s)deletes the others' DNS records.*seen in a run"):
        await operator.propose(accepted=list(Reason))


async def test_a_tested_operator_passes_with_only_the_evidence_that_its_entry_explains(reconciling):
    operator, user = await reconciling("Cluster", group := "postgresql.cnpg.io")
    await operator.add_service("hooks", {"port": 443})
    await operator.add_webhook("hooks", "clusters", group=group)
    assert await reasons(operator) == []
    rules = (await view(operator, view={"extends": "by-namespace"}))["resources"]
    assert rules == {"leases.coordination.k8s.io": {"shardBy": "namespace"}}

    await operator.direct.call("DELETE", operator.webhooks_path, None)
    await operator.add_webhook("hooks", "configmaps")
    await operator.grant(user, NODES)
    assert await reasons(operator) == ["cluster-scoped", "serves-webhooks"]
