"""The rings and heartbeats that earlier releases stored for working members."""

import json
from pathlib import Path

import pytest

from proxy.config.views import parse_carried_view
from proxy.filters.paused import DEFAULT_PAUSE_RULES
from proxy.filters.views import BUILT_IN_VIEWS
from proxy.members.ring.definition import define
from proxy.members.ring.migration import migrated
from proxy.members.ring.stored import RING_ANNOTATION, decode, encode, read_heartbeat, read_ring
from proxy.sandbox.orders import Orders
from tests.support import objects
from tests.support.commands import log_lines

STORED = json.loads((Path(__file__).parents[1] / "stored/0.2.0/ring.json").read_text())


def stored_by_0_3(name):
    return json.loads((Path(__file__).parents[1] / f"stored/0.3.0/{name}.json").read_text())


async def test_members_of_0_3_keep_their_shares(stage, direct, proxy_namespace):
    stored, leases = stored_by_0_3("named-members"), objects.leases(direct, proxy_namespace)
    await direct.create_namespace(proxy_namespace)
    await direct.create_namespace("stored-named")
    for lease in stored["leases"]:
        await direct.create(leases.path, lease)
    before = read_ring(stored["leases"][0]["metadata"]["annotations"])
    stage.orders, stage.view = Orders(direct, "stored-named", 12), stored["view"]
    stage.token = stage.cluster.tokens["admin"]
    await stage.start()
    since, ours = await direct.revision(), {"labelSelector": stage.orders.selector}
    for name, held in stored["held"].items():
        watch = await (member := stage.named(name)).follow("/api/v1/configmaps", since, **ours)
        for namespace in held:
            path = f"/api/v1/namespaces/{namespace}/configmaps/order"
            await member.patch(path, {"data": {"seen": name}})
        changes = (await watch.count(len(held))).changes
        assert [each["object"]["metadata"]["namespace"] for each in changes] == held
    after = await stage.ring()
    assert (after.plan, after.definitions) == (before.plan, before.definitions)
    assert {(each.phase, each.epoch) for each in after.members.values()} == {
        (each.phase, each.epoch) for each in before.members.values()
    }


def test_a_pods_view_and_heartbeat_of_0_3_mean_the_same_today():
    stored = stored_by_0_3("members-in-pods")
    ring, heartbeat = (each["metadata"]["annotations"] for each in stored["leases"])
    ring, heartbeat = read_ring(ring), read_heartbeat(heartbeat)
    view = parse_carried_view(stored["annotation"], "stored-pods.operator", "stored-pods")
    defined = define(view, DEFAULT_PAUSE_RULES)
    assert (ring.from_annotation, ring.definitions) == (True, {defined.digest: defined.definition})
    assert sorted(each.name for each in ring.members.values()) == sorted(stored["held"])
    assert heartbeat.sightings.keys() == ring.members.keys()


async def test_members_of_0_2_keep_their_ranges_and_go_on(stage, direct, proxy_namespace):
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
