"""Dashboards, alerts and scripts that read the release's routes, metrics and status."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from proxy.reasons import Reason
from tests.promises import RELEASES, stored
from tests.support import objects
from tests.support.client import TABLE
from tests.support.commands import log_lines
from tests.support.waiting import eventually

WITHDRAWN = {"coordinator", "shardwatch_handover_relists_total"}
"""The changelog names these. Nothing can cause them any more."""
ADDED_LABELS = {"user_digest"}
"""The changelog names this. A query that sums by the older labels gets what it got."""
HALF = {"shard": "0-of-2"}


@pytest.mark.parametrize("release", RELEASES)
def test_every_reason_keeps_its_name(release):
    assert set(stored(release, "serving.json")["reasons"]) - WITHDRAWN <= set(Reason)


async def test_requests_take_the_routes_that_they_took(proxied, pods, namespace):
    for name in "ab":
        await pods.create(name)
    rv, within = await proxied.revision(), f"/api/v1/namespaces/{namespace}"
    await proxied.watch(pods.path)
    for route, path, options in [
        ("cache; reason=cacheable", pods.path, {"resourceVersion": 0} | HALF),
        ("forward; reason=not_list_or_watch", f"{pods.path}/a", {}),
        ("forward; reason=table", pods.path, {"accept": TABLE}),
        ("relay; reason=table", pods.path, {"accept": TABLE} | HALF),
        ("forward; reason=format", pods.path, {"accept": "application/yaml"}),
        (
            "relay; reason=exact_version",
            pods.path,
            {"resourceVersion": rv, "resourceVersionMatch": "Exact"} | HALF,
        ),
        ("forward; reason=impersonation", pods.path, {"headers": {"Impersonate-User": "reader"}}),
        ("relay; reason=not_permitted", f"{within}/secrets", HALF),
        ("forward; reason=expiring", f"{within}/events", {}),
        ("forward; reason=unknown_resource", f"{within}/nothings", {}),
    ]:
        assert (await proxied.ask(path, **options)).headers["Shardwatch-Route"] == route


@pytest.fixture
async def busy(scripted, start_replica, connect, direct, namespace, fresh_type, metric):
    """A replica that has had cause to count everything."""
    views = {"v": {"extends": "by-namespace", "leases": [f"{namespace}/leader"]}}
    views["m"] = {"extends": "by-namespace", "leases": [f"{namespace}/members"]}
    views["v"]["shards"] = 2
    replica = await start_replica(server=scripted.url, views=views)
    client, leases = connect(replica), objects.leases(direct, namespace)
    await client.watch(objects.pods(direct, namespace).path, **HALF)
    await client.ask(fresh_type.path, shard="wrong")

    before = await fresh_type.create("a")
    last = await fresh_type.touch("a")
    watch = await (await client.inform(fresh_type.path)).synced()
    await (await client.follow(fresh_type.path, before)).reach(last)
    await leases.create("leader", spec={"holderIdentity": "whole", "leaseDurationSeconds": 600})
    await client.ask(fresh_type.path)
    assert scripted.cut(f"/{fresh_type.plural}$", watch=True)
    await watch.reach(await fresh_type.touch("a"))
    crd = f"{objects.CRDS}/{fresh_type.plural}.example.com"
    await direct.patch(crd, {"spec": {"names": {"categories": ["changed"]}}})
    await eventually(lambda: metric(replica, "watcher_drops_total", reason="redefined"))

    for shard in ("0-of-2", "1-of-2"):
        path = f"/views/v/shards/{shard}{leases.path}"
        claim = {"holderIdentity": "me", "leaseDurationSeconds": 15}
        await client.ask(path, method="POST", body={"metadata": {"name": "leader"}, "spec": claim})
        await client.ask(f"{path}/unlisted")

    async def member_leads():
        body = {"metadata": {"name": "members"}, "spec": claim}
        return (await member.ask(leases.path, method="POST", body=body)).status

    member = connect(replica, prefix="/views/m/members/a")
    await eventually(member_leads, equals=201)
    await member.watch(fresh_type.path)
    outsider = connect(replica, prefix="/views/m/members/b")
    assert (await outsider.ask(f"{fresh_type.path}/a", method="DELETE")).status == 423
    await eventually(lambda: any(line.get("status") == 423 for line in log_lines(replica)))
    return replica


async def observe(replica, client):
    async with client.session.get(f"{replica.metrics_url}/metrics") as reply:
        families = text_string_to_metric_families(await reply.text())
    async with client.session.get(f"{replica.metrics_url}/statusz") as reply:
        status = await reply.json()
    requests = [line for line in log_lines(replica) if line["message"] == "request"]
    return {
        "metrics": {
            sample.name: [family.type, *sorted(sample.labels)]
            for family in families
            for sample in family.samples
            if family.name.startswith("shardwatch_")
        },
        "status": sorted(set(fields(status))),
        "accessLog": sorted({field for line in requests for field in fields(line)}),
    }


def fields(value, path=""):
    """Yield the place and the type of each value in a document."""
    if isinstance(value, dict):
        for key, each in value.items():
            key_is_data = path.endswith((".types", ".changes"))
            yield from fields(each, f"{path}.{'*' if key_is_data else key}")
    elif isinstance(value, list):
        for each in value:
            yield from fields(each, f"{path}[]")
    else:
        kind = type(value)
        yield f"{path}: {'number' if kind in (int, float) else kind.__name__}"


async def test_metrics_status_and_access_log_keep_their_names_types_and_labels(busy, direct):
    now = await observe(busy, direct)
    for release in RELEASES:
        then = stored(release, "serving.json")
        for name in then["metrics"].keys() - WITHDRAWN:
            labels = [each for each in now["metrics"][name] if each not in ADDED_LABELS]
            assert labels == then["metrics"][name], name
        for document in ("status", "accessLog"):
            assert set(then[document]) - set(now[document]) == set()
