"""Handovers where a quiet feed cannot be brought up to date, as with an old etcd."""

import pytest

from tests.support.waiting import eventually

BY_NAME = {"configmaps": {"shardBy": "name"}}


@pytest.fixture(autouse=True)
def no_bookmark_reaches_the_feed(stage, scripted):
    stage.server = scripted.url
    choice = {"own": True, "watch": True}
    scripted.edit(lambda e: None if e["type"] == "BOOKMARK" else e, "/configmaps$", **choice)


@pytest.mark.parametrize("streaming", [False, True], ids=["LISTs", "streaming lists"])
async def test_a_live_move_costs_each_informer_one_relist(stage, config_maps, streaming):
    """client-go doubles its pause with each 410, and would soon be taken for frozen."""
    await stage.fill(config_maps, 8)
    await stage.start(BY_NAME, handover="live", settle="100ms")
    loser = stage.join("loser", config_maps, streaming=streaming)
    await stage.divided_among(loser)
    [losing] = loser.informers
    assert losing.lists == 2

    gainer = stage.join("gainer", config_maps, streaming=streaming)
    await stage.divided_among(loser, gainer)
    [gaining] = gainer.informers
    assert (losing.lists, gaining.lists) == (3, 2)
    await stage.check_fence(loser, gainer)
    await eventually(lambda: gaining.told("MODIFIED"))


async def test_by_restart_a_streaming_list_is_not_repeated(stage, config_maps):
    await stage.fill(config_maps, 8)
    await stage.start(BY_NAME)
    [no_member] = stage.clients("")
    await no_member.inform(config_maps.path)  # So the feed is older than the members' ranges.
    members = [stage.join(name, config_maps, streaming=True) for name in "ab"]
    await stage.divided_among(*members)
    await stage.check_fence(*members)
    assert [each.informers[0].lists for each in members] == [1, 1]
