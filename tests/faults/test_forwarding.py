"""A forwarded request fails. Its caller is invited to retry only if it surely had no effect."""

import asyncio
import ssl

import pytest

from proxy.certificates import issue
from tests.support import objects
from tests.support.commands import kubectl_for, run

LEASES = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
VIEWS = {"v": {"extends": "by-namespace", "leases": ["default/forwarding-*"]}}


@pytest.fixture
async def replica(start_replica, scripted):
    return await start_replica("--client-certs", server=scripted.url, views=VIEWS)


def cut_after_headers(_):
    raise ConnectionResetError


def invitation(reply):
    return reply.status, reply.headers.get("Retry-After"), reply.body.get("details")


INVITED, NOT_INVITED = (503, "1", {"retryAfterSeconds": 1}), (503, None, None)


async def test_a_write_whose_answer_is_lost_is_carried_out_once(
    cluster, scripted, replica, proxied, config_maps
):
    kubeconfig = cluster.kubeconfig("admin", server=replica.url)
    create = *kubectl_for(cluster, kubeconfig), "create", "--raw", config_maps.path, "-f", "-"
    with scripted.edit(cut_after_headers, "/configmaps$", method="POST", times=1):
        created = await run(*create, stdin='{"metadata": {"generateName": "a-"}}')
    assert (created.code, len(await config_maps.names())) == (1, 1)

    path = f"{config_maps.path}/b"
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    for fault in (scripted.drop, lambda path: scripted.edit(cut_after_headers, path)):
        for method, headers in (("PUT", {}), ("PATCH", {}), ("DELETE", {}), ("GET", upgrade)):
            await proxied.ask(config_maps.path + "/warm")
            with fault("/b$") as rule:
                reply = await proxied.ask(path, method=method, headers=headers)
            assert (invitation(reply), rule.hits) == (NOT_INVITED, 1), method
        with fault("/b$"):
            assert invitation(await proxied.ask(path)) == INVITED


async def test_a_lease_is_offered_again_only_if_it_was_not_sent(scripted, replica, connect):
    shard = connect(replica, prefix="/views/v/shards/0-of-2")

    def claim():
        spec = {"holderIdentity": "a", "leaseDurationSeconds": 15}
        lease = {"metadata": {"name": objects.unique("forwarding")}, "spec": spec}
        return shard.ask(LEASES, method="POST", body=lease, fieldManager="the-shard")

    with scripted.answer(429, "/leases", when=lambda asked: "fieldManager" not in asked.query):
        assert invitation(await claim())[:2] == (429, "1")
    with scripted.edit(cut_after_headers, query={"fieldManager": True}):
        assert invitation(await claim()) == NOT_INVITED


async def test_a_write_that_found_no_connection_may_be_sent_again(
    link, start_replica, connect, config_maps
):
    client = connect(await start_replica(server=link.url))
    await link.__aexit__()
    assert invitation(await client.ask(config_maps.path, method="POST", body={})) == INVITED


async def test_a_refused_impersonation_is_503_in_any_words(
    cluster, scripted, replica, connect, config_maps, tmp_path
):
    files = issue("a", issuer=cluster.authority).write(tmp_path)
    client, path = connect(replica, "", certificate=files), f"{config_maps.path}/a"
    own_refusal = await client.ask(path, method="DELETE")
    assert (
        own_refusal.body
        == (await connect(cluster, "", certificate=files).ask(path, method="DELETE")).body
    )
    assert own_refusal.status == 403

    def refusal(message):
        return {"kind": "Status", "message": message, "reason": "Forbidden", "code": 403}

    for_one_verb = refusal('User "shardwatch" cannot impersonate-on:user-info:delete resource')
    for rule in (
        {"path": path, "body": for_one_verb},
        {"when": lambda asked: "Impersonate-User" in asked.headers, "body": refusal("no")},
    ):
        with scripted.answer(403, **rule):
            reply = await client.ask(path, method="DELETE")
        assert (reply.status, "may not impersonate" in reply.message) == (503, True)
    with scripted.answer(500, "^/version$"):
        assert invitation(await client.ask(path, method="DELETE")) == INVITED


async def test_nothing_is_added_to_a_request_but_its_origin(cluster, scripted, replica, stack):
    tls = ssl.create_default_context(cafile=cluster.ca_file)
    reader, writer = await asyncio.open_connection("127.0.0.1", replica.port, ssl=tls)
    stack.callback(writer.transport.abort)
    scripted.answer(200, "/bare$", body=b"")
    for method, length in (("GET", 0), ("POST", 0), ("PUT", 2)):
        head = f"{method} /bare HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n"
        writer.write(f"{head}x-twice: 1\r\nExpect: 100-continue\r\nX-Twice: 2\r\n\r\n".encode())
        assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
        writer.write(b"x" * length)
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
        sent = [each for each in scripted.requests if each.path == "/bare"][-1]
        assert set(sent.headers) == {"Host", "Content-Length", "X-Twice", "X-Forwarded-For"}
        assert (sent.headers.getall("X-Twice"), len(sent.body)) == (["1", "2"], length)
