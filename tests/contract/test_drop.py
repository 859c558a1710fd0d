"""Dropping `metadata.managedFields`, asked for in Accept (KEP-5958), in the query or by a view."""

import copy
from dataclasses import replace

import pytest

from proxy.filters.paused import DEFAULT_PAUSE_RULES
from proxy.filters.rules import Rule
from proxy.filters.views import View
from proxy.kube.media import JSON, MANAGED_FIELDS
from proxy.members.ring.definition import define
from tests.contract.conftest import comparable, media_type
from tests.support.client import TABLE, metadata_only, version

DROP = "drop=metadata.managedFields"
AS_ADMIN = {"Impersonate-User": "admin", "Impersonate-Group": "system:masters"}
MANAGED_FIELDS_NUMBER = 17


def dropping(accept):
    return ",".join(f"{each}; {DROP}" for each in accept.split(","))


def stripped(item):
    item = copy.deepcopy(item)
    in_json = item["metadata"].pop("managedFields", None)
    assert in_json or item["metadata by number"].pop(MANAGED_FIELDS_NUMBER)
    return item


@pytest.mark.parametrize("route", ["cache", "relay"])
async def test_lists_and_watches_lack_only_that_field(route, things, direct, proxied):
    headers, path = AS_ADMIN if route == "relay" else {}, things.path
    encodings = JSON if things.plural == "widgets" else direct.accept
    start = version(await things.create("a", {"tier": "web"}))
    await things.create("b", {"tier": "other"})
    await things.touch("a")
    await things.label("a", tier="other")  # It leaves the selector, with a new RV.
    last = version(await things.touch("b"))
    await proxied.ask(path, resourceVersion=last)

    for accept in (encodings, metadata_only(encodings, "PartialObjectMetadataList")):
        for paging in ({}, {"limit": 1}):
            options = {"resourceVersion": last, "resourceVersionMatch": "NotOlderThan"} | paging
            ours = await proxied.ask(path, accept=dropping(accept), headers=headers, **options)
            theirs = await direct.ask(path, accept=accept, **options)
            assert (ours.route, media_type(ours)) == (route, media_type(theirs))
            expected = theirs.body | {"items": [*map(stripped, theirs.items)]}
            assert comparable(ours.body) == comparable(expected)

    for accept in (encodings, metadata_only(encodings, "PartialObjectMetadata")):
        options = {"labelSelector": "tier=web", "resourceVersion": start}
        ours = await proxied.watch(path, accept=dropping(accept), headers=headers, **options)
        whole = await proxied.watch(path, accept=accept, headers=headers, **options)
        theirs = await (await direct.watch(path, accept=accept, **options)).count(2)
        assert (await whole.count(2)).changes == theirs.changes
        expected = [each | {"object": stripped(each["object"])} for each in theirs.changes]
        assert ((await ours.count(2)).changes, ours.route) == (expected, route)


async def test_a_program_that_cannot_ask_gets_it_from_its_url_or_its_view(
    start_replica, connect, direct, pods, config_maps
):
    views = {"lean": {"resources": {"pods": {"drop": ["metadata.managedFields"]}}}}
    replica = await start_replica(views=views)
    await pods.create("a")
    last = version(await config_maps.create("a", data={"a": "b"}))
    expected = [*map(stripped, (await direct.ask(pods.path)).items)]
    for prefix in (f"/filter/resources=pods&{DROP}/-", "/views/lean"):
        client = connect(replica, prefix=prefix)
        watch = await (await client.watch(pods.path)).count(1)
        assert watch.changes[0]["object"].items() >= expected[0].items()
        assert (await client.ask(pods.path, resourceVersion=0)).items == expected
        others = await client.ask(config_maps.path, resourceVersion=last)
        assert others.items == (await direct.ask(config_maps.path)).items
        [row] = (await client.ask(pods.path, accept=TABLE)).body["rows"]
        assert "managedFields" not in row["object"]["metadata"]


@pytest.mark.parametrize("mode", ["json"])
async def test_no_other_field_can_be_dropped(proxied, direct, widgets):
    embedded = {"metadata": {"name": "inner", "managedFields": [{"manager": "kept"}]}}
    written = await widgets.create("a", data=embedded, spec=embedded)
    options = {"resourceVersion": version(written)}
    [item] = (await direct.ask(widgets.path)).items
    ours = await proxied.ask(widgets.path, drop="metadata.managedFields", **options)
    assert ours.items == [stripped(item)]
    assert (await proxied.ask(widgets.path, accept=f"{JSON};drop=spec", **options)).items == [item]
    refused = await proxied.ask(widgets.path, drop="spec")
    assert (refused.status, "only metadata.managedFields" in refused.message) == (400, True)


def test_a_view_without_drop_keeps_the_digests_that_release_0_3_0_stored():
    pods = Rule("pods", label_selector="a=b", paused="mute")
    view = View("v", (Rule("*", shard_by="namespace"), pods))
    lean = replace(view, rules=(view.rules[0], replace(pods, drop=(MANAGED_FIELDS,))))
    assert view.definition_digest(DEFAULT_PAUSE_RULES) == "f460d9e2855afe3e"
    assert define(view, DEFAULT_PAUSE_RULES).digest == "9b5bb83ea3563d09"
    assert lean.definition_digest(DEFAULT_PAUSE_RULES) != "f460d9e2855afe3e"
    assert lean.ownership_digest == view.ownership_digest
    assert define(lean, DEFAULT_PAUSE_RULES).view.rules == lean.rules
