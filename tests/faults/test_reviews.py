"""The proxy cannot review its callers, who would have no trouble at the API server."""

import asyncio

from tests.support import objects
from tests.support.waiting import eventually

VIEWS = {"blue": {"users": ["reader"], "resources": {"configmaps": {"labelSelector": "c=blue"}}}}


async def test_a_caller_that_was_named_once_is_forwarded_until_its_token_is_rejected(
    cluster, scripted, start_replica, connect, direct, config_maps
):
    replica = await start_replica(server=scripted.url, views=VIEWS)
    path = f"{config_maps.path}/a"
    await config_maps.create("a")
    tokens = {}
    for fate in ("throttled", "failed", "unanswered"):
        user, tokens[fate] = await objects.service_account(direct, config_maps.namespace)
        await objects.grant(direct, user, (["patch"], ["configmaps"]))
    clients = {fate: connect(replica, token) for fate, token in tokens.items()}
    tokens["revoked"] = cluster.tokens["reader"]

    def write(client):
        return client.ask(path, method="PATCH", body={})

    def review_of(fate):
        return {"path": "/tokenreviews$", "when": lambda asked: tokens[fate].encode() in asked.body}

    async def delete_all():
        return (await connect(replica, "reader").ask(config_maps.path, method="DELETE")).status

    for client in clients.values():
        assert (await write(client)).status == 200
    assert await delete_all() == 400, "its view hides some"
    scripted.answer(201, **review_of("revoked"), body={"status": {}})
    scripted.answer(401, when=lambda r: tokens["revoked"] in r.headers["Authorization"])
    rules = [
        scripted.answer(429, **review_of("throttled")),
        scripted.answer(500, **review_of("failed")),
        scripted.hold(**review_of("unanswered")),
    ]

    async def forwarded_after_each_review():
        reviewed = all(rule.hits for rule in rules)
        replies = await asyncio.gather(*map(write, clients.values()))
        assert [reply.status for reply in replies] == [200] * len(rules)
        return reviewed

    await eventually(forwarded_after_each_review, pause=0.5)
    assert [rule.hits for rule in rules] == [1] * len(rules), "the proxy does not insist"

    await eventually(delete_all, equals=401)
    scripted.answer(429, "/tokenreviews$")
    stranger = await write(connect(replica, "nobody"))
    assert (stranger.status, stranger.headers["Retry-After"]) == (429, "1")
