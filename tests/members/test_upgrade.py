"""The ring that release 0.2.0 stored for three working members, by `extends: by-namespace`."""

import json
from pathlib import Path

import pytest

from proxy.filters.paused import DEFAULT_PAUSE_RULES
from proxy.filters.views import BUILT_IN_VIEWS
from proxy.members.ring.definition import define
from proxy.members.ring.migration import migrated
from proxy.members.ring.stored import RING_ANNOTATION, decode, encode
from proxy.sandbox.orders import Orders
from tests.support import objects
from tests.support.commands import log_lines

STORED = json.loads((Path(__file__).parents[1] / "stored/0.2.0/ring.json").read_text())


async def test_its_members_keep_their_ranges_and_go_on(stage, direct, proxy_namespace):
    await direct.create_namespace(proxy_namespace)
    await direct.create(objects.leases(direct, proxy_namespace).path, STORED["lease"])
    stage.orders = Orders(direct, "stored", 12)
    settings = {"handover": "live", "timeout": "10m"}
    stage.view = {"extends": "by-namespace", "leases": stage.view["leases"], "members": settings}
    await stage.start()
    before = await direct.revision()
    for name, held in STORED["held"].items():
        member, ours = await stage.elected(name), {"labelSelector": stage.orders.selector}
        watch = await member.follow("/api/v1/configmaps", before, **ours)
        for namespace in stage.orders.namespaces:
            path = f"/api/v1/namespaces/{namespace}/configmaps/order"
            reply = await member.ask(path, method="PATCH", body={"data": {"seen": name}})
            assert reply.status == (200 if namespace in held else 423)
        changes = (await watch.count(len(held))).changes
        assert sorted(each["object"]["metadata"]["namespace"] for each in changes) == held
    assert sum("handover: live" in each["message"] for each in log_lines(stage.replicas[0])) == 1


async def test_the_ring_of_a_view_that_was_removed_is_no_fault(stage, direct, proxy_namespace):
    await direct.create_namespace(proxy_namespace)
    await direct.create(objects.leases(direct, proxy_namespace).path, STORED["lease"])
    stage.view = None
    await stage.start(work=False)
    assert await stage.check() == []


@pytest.mark.parametrize(
    ("view", "changes", "ended"),
    [
        ("by-namespace", {}, ""),
        ("by-namespace", {"acknowledged": False}, "a"),
        ("by-namespace", {"granted": [{"start": 0, "end": 1}]}, "a"),
        ("by-namespace", {"phase": "waiting", "granted": [], "claim": []}, "a"),
        ("by-uid", {}, "abc"),
    ],
    ids=["at rest", "in a live handover", "giving", "shown an empty list", "another division"],
)
def test_a_member_whose_informers_are_in_doubt_is_ended(view, changes, ended):
    old = decode(STORED["lease"]["metadata"]["annotations"][RING_ANNOTATION], dict)
    old["members"]["a"] |= changes
    defined = define(BUILT_IN_VIEWS[view], DEFAULT_PAUSE_RULES)
    ring = migrated({RING_ANNOTATION: encode(old)}, defined)
    assert (
        "".join(sorted(each.name for each in ring.members.values() if each.predates_view)) == ended
    )
