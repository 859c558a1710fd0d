"""Watches over a WebSocket, from the cache and by relay."""

import asyncio
import base64

import aiohttp
import orjson
import pytest

from proxy.kube.media import JSON, PROTOBUF
from tests.support import objects, protobuf
from tests.support.client import name, version
from tests.support.commands import log_lines
from tests.support.waiting import PATIENCE, eventually

HALF = {"shard": "0-of-2", "shardBy": "name"}


def token_protocol(token):
    encoded = base64.urlsafe_b64encode(token.encode()).rstrip(b"=").decode()
    return f"base64url.bearer.authorization.k8s.io.{encoded}"


@pytest.fixture
def dial(stack):
    """Open a watch as fabric8 does: with an Origin, bookmarks and a timeout."""

    def open_watch(client, path, *, accept=None, protocols=(), **parameters):
        usual = {"allowWatchBookmarks": "true", "timeoutSeconds": 600, "watch": "true"}
        return stack.enter_async_context(
            client.session.ws_connect(
                client.url + path,
                params=usual | parameters,
                headers={"Accept": accept or client.accept},
                origin="https://127.0.0.1",
                protocols=protocols,
                autoping=False,
            )
        )

    return open_watch


def route(socket):
    return socket._response.headers["Shardwatch-Route"].partition(";")[0]


def decode(message):
    read = {aiohttp.WSMsgType.TEXT: orjson.loads, aiohttp.WSMsgType.BINARY: protobuf.read_event}
    return read[message.type](message.data)


async def changes(socket, count):
    found = []
    async with asyncio.timeout(PATIENCE):
        while len(found) < count:
            if (event := decode(await socket.receive()))["type"] != "BOOKMARK":
                found.append(event)
    return found


async def test_messages_are_the_api_servers(config_maps, direct, proxied, dial):
    start = version(await config_maps.create("before"))
    ours, theirs = [
        await dial(each, config_maps.path, resourceVersion=start) for each in (proxied, direct)
    ]
    await config_maps.create("a")
    await config_maps.patch("a", data={"several-frames": "名" * 100_000})
    await config_maps.delete("a")
    events = await changes(ours, 3)
    assert [event["type"] for event in events] == ["ADDED", "MODIFIED", "DELETED"]
    assert (route(ours), events) == ("cache", await changes(theirs, 3))


@pytest.mark.parametrize(("plural", "expected"), [("configmaps", "cache"), ("secrets", "relay")])
async def test_a_shard_is_filtered_with_its_token_in_a_header_or_a_subprotocol(
    cluster,
    direct,
    connect,
    replica,
    namespace,
    dial,
    mode,
    plural,
    expected,
):
    things = objects.Collection(direct, "/api/v1", plural, namespace)
    names = [objects.name_in_shard(f"thing-{n}", n % 2, 2) for n in range(6)]
    for each in names[:4]:
        await things.create(each)
    token = cluster.tokens["admin"]
    options = {"accept": PROTOBUF if mode == "protobuf" else JSON, **HALF}
    in_header = await dial(connect(replica), things.path, **options)
    protocols = (token_protocol(token), "base64.binary.k8s.io")
    in_protocol = await dial(connect(replica, ""), things.path, protocols=protocols, **options)
    for each in reversed(names[4:]):
        await things.create(each)
    for socket in (in_header, in_protocol):
        assert [name(event["object"]) for event in await changes(socket, 3)] == names[::2]
        assert route(socket) == expected
    assert in_protocol.protocol == "base64.binary.k8s.io"
    await eventually(
        lambda: sum(line.get("path") == things.path for line in log_lines(replica)), equals=2
    )
    assert token_protocol(token) not in replica.process.log.read_text()


@pytest.mark.parametrize("mode", ["json"])
async def test_a_subprotocols_token_is_judged_as_the_api_server_judges_it(
    cluster, connect, replica, pods, dial
):
    admin, nobody = (token_protocol(cluster.tokens[user]) for user in ("admin", "nobody"))
    for protocols, status in [
        ((nobody, "other"), 403),
        ((token_protocol("wrong"), "other"), 401),
        ((admin,), 401),
        ((admin, nobody, "other"), 401),
        ((token_protocol("") + "%", "other"), 401),
    ]:
        for server, filters in ((cluster, {}), (replica, {}), (replica, HALF)):
            with pytest.raises(aiohttp.WSServerHandshakeError) as refusal:
                await dial(connect(server, ""), pods.path, protocols=protocols, **filters)
            assert refusal.value.status == status, (protocols, server)

    def users():
        lines = (line for line in log_lines(replica) if line.get("path") == pods.path)
        return {line["user"] for line in lines if line["status"] == 403}

    await eventually(users, equals={"nobody"})


async def test_a_watch_answers_pings_and_closes_after_a_bookmark(pods, proxied, dial):
    start = version(await pods.create("a"))
    socket = await dial(proxied, pods.path, resourceVersion=start, timeoutSeconds=1, **HALF)
    await socket.ping(b"there?")
    messages = [message async for message in socket]
    assert [m.data for m in messages if m.type is aiohttp.WSMsgType.PONG] == [b"there?"]
    last = [message for message in messages if message.type is not aiohttp.WSMsgType.PONG][-1]
    assert (decode(last)["type"], socket.close_code) == ("BOOKMARK", 1000)


@pytest.mark.parametrize("mode", ["json"])
async def test_a_client_that_closes_frees_its_watch(replica, proxied, fresh_type, dial, metric):
    def watchers():
        return metric(replica, "watchers", resource=f"{fresh_type.plural}.example.com")

    socket = await dial(proxied, fresh_type.path, paused="exclude")
    assert await watchers() == 1
    await socket.close()
    await eventually(watchers, equals=0)


@pytest.mark.parametrize("mode", ["json"])
async def test_a_filtered_read_with_half_a_handshake_is_refused(pods, proxied):
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    for watch in (0, 1):
        assert (await proxied.ask(pods.path, headers=upgrade, watch=watch, **HALF)).status == 400
