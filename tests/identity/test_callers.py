"""For any caller and request, the proxy allows exactly what the API server allows."""

import itertools
from datetime import timedelta

import aiohttp
import pytest

from proxy.certificates import issue
from proxy.sandbox.replica import Replica
from tests.conftest import check_log
from tests.support import objects
from tests.support.commands import log_lines
from tests.support.waiting import LEISURELY, eventually

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


async def status(client, path, **options):
    async with await client.open(path, **options) as reply:
        return reply.status


async def who_am_i(client, headers=None):
    reply = await client.ask(WHO_AM_I, method="POST", body={}, headers=headers)
    return reply.body["status"]["userInfo"] if reply.status == 201 else reply.status


@pytest.fixture(scope="module")
def replica(cluster):
    with Replica(cluster, "--client-certs") as running:
        yield running
    check_log(running)


@pytest.fixture
def certificate(cluster, tmp_path):
    def make(name, *groups, **options):
        options = {"issuer": cluster.authority} | options
        return issue(name, organizations=groups, **options).write(tmp_path, objects.unique("user"))

    return make


async def test_every_caller_gets_the_api_servers_verdict_on_every_read(
    cluster, direct, connect, replica, namespace, certificate
):
    callers = [{"user": each} for each in ("admin", "nobody", "", "wrong", "system:node:node-a")]
    for rule, scope in [
        ((["list"], ["configmaps"]), namespace),
        ((["watch"], ["configmaps"]), ""),
        ((["list", "watch"], ["configmaps"], {"resourceNames": ["a"]}), namespace),
        ((["get"], ["configmaps"]), ""),
        ((["list", "watch"], ["nodes", "namespaces", "pods"]), namespace),
    ]:
        user, token = await objects.service_account(direct, namespace)
        await objects.grant(direct, user, rule, namespace=scope)
        callers.append({"user": token})
    await objects.grant(direct, namespace, (["list"], ["pods"]), namespace=namespace, kind="Group")
    for subject in (("Zoë 山田", namespace), ("system:node:node-a", "system:nodes")):
        callers.append({"user": "", "certificate": certificate(*subject)})

    here = f"namespaces/{namespace}"
    paths = ["configmaps", f"{here}/configmaps", "namespaces/default/configmaps", f"{here}/pods"]
    paths += ["pods", "nodes", "namespaces", f"{here}/nodes", f"watch/{here}/configmaps"]
    paths += [f"watch/{here}/configmaps/a", f"watch/{here}", "watch/pods"]
    selectors = ["", "metadata.name=a", "metadata.name!=a", "metadata.name=b,metadata.name=a"]
    selectors += ["metadata.name=node-a", "spec.nodeName=node-a", f"metadata.namespace={namespace}"]
    for path in ("configmaps", "pods", "nodes", "namespaces"):
        await connect(replica).watch(f"/api/v1/{path}", resourceVersion=0)
    seen = set()
    for caller in callers:
        ours, theirs = connect(replica, **caller), connect(cluster, **caller)
        routes = set()
        for path, selector, watch in itertools.product(paths, selectors, ("false", "true")):
            options = {
                "fieldSelector": selector,
                "watch": watch,
                "resourceVersion": 0,
                "labelSelector": "none",
            }
            expected = await status(theirs, f"/api/v1/{path}", **options)
            async with await ours.open(f"/api/v1/{path}", **options) as reply:
                assert reply.status == expected, (caller, path, options)
                routes.add((expected, reply.headers.get("Shardwatch-Route", "").split(";")[0]))
        # The proxy judged these itself, and did not just leave them to the API server.
        assert (200, "cache") in routes or (200, "forward") not in routes, caller
        assert (403, "forward") not in routes, caller
        seen |= routes
    assert {code for code, _ in seen} == {200, 400, 401, 403, 404}
    assert (200, "cache") in seen


async def test_a_refusal_is_in_the_api_servers_words_and_starts_no_feed(
    cluster, connect, replica, fresh_type, metric
):
    for user in ("nobody", "wrong"):
        ours, theirs = connect(replica, user), connect(cluster, user)
        for path in (fresh_type.path, f"{fresh_type.everywhere}?fieldSelector=metadata.name%3Da"):
            assert (await ours.ask(path, watch=1)).body == (await theirs.ask(path, watch=1)).body
    for name in ("feed_loads_total", "probes_total"):
        assert await metric(replica, name, resource=f"{fresh_type.plural}.example.com") == 0


async def test_a_streaming_list_needs_only_the_right_to_watch(direct, connect, replica, pods):
    user, token = await objects.service_account(direct, pods.namespace)
    await objects.grant(direct, user, (["watch"], ["pods"]), namespace=pods.namespace)
    assert (await connect(replica, token).inform(pods.path)).route == "cache"
    assert await status(connect(replica, token), pods.path, shard="0-of-2") == 403


async def test_a_revoked_right_stops_new_reads(direct, connect, replica, pods):
    user, token = await objects.service_account(direct, pods.namespace)
    await objects.grant(direct, user, (["list"], ["pods"]), namespace=pods.namespace)
    client = connect(replica, token)
    assert (await client.ask(pods.path, resourceVersion=0)).route == "cache"
    await direct.delete(f"{objects.RBAC}/namespaces/{pods.namespace}/rolebindings")
    await eventually(
        lambda: status(client, pods.path, resourceVersion=0), equals=403, pause=LEISURELY
    )


async def test_impersonation_is_judged_by_the_api_server(connect, replica, proxied, pods):
    await proxied.ask(pods.path, resourceVersion=0)
    as_nobody = {"Impersonate-User": "nobody"}
    as_master = {"Impersonate-User": "x", "Impersonate-Group": "system:masters"}
    for filters in ({}, {"shard": "0-of-2"}):
        options = {"resourceVersion": 0, **filters}
        assert await status(proxied, pods.path, headers=as_nobody, **options) == 403
        assert await status(proxied, pods.path, headers=as_master, **options) == 200
        assert (
            await status(connect(replica, "nobody"), pods.path, headers=as_master, **options) == 403
        )


async def test_headers_gain_a_caller_nothing(cluster, connect, start_replica, certificate, pods):
    # A proxy whose own certificate is an administrator's has the most to lose.
    own = certificate("the-proxy", "system:masters")
    credentials = {"client-certificate": str(own.certificate), "client-key": str(own.key)}
    replica = await start_replica("--client-certs", kubeconfig=cluster.kubeconfig(credentials))
    await connect(replica).watch(pods.path)
    tricks = [
        {},
        {"X-Remote-User": "admin", "x-remote-group": "system:masters"},
        {"Impersonate-Group": "system:masters"},
        {"impersonate-user": "admin"},
        {"Impersonate-Extra-Scopes": "all"},
        {"Connection": "Authorization, Impersonate-User, Impersonate-Group"},
        {"Authorization": ""},
        {"Authorization": "Basic YTpi"},
        {"Connection": "Upgrade", "Upgrade": "websocket"},
    ]
    certified = connect(replica, "", certificate=certificate("guest"))
    clients = {"nobody": connect(replica, "nobody"), "guest": certified}
    for user, client in clients.items():
        assert (await who_am_i(client))["username"] == user
    for user, client in (clients | {None: connect(replica, "")}).items():
        for headers in tricks:
            # The API server itself may answer a group without a user with 500.
            refusals = (400, 401, 403, await who_am_i(connect(cluster, "nobody"), headers))
            found = await who_am_i(client, headers)
            assert found in refusals if isinstance(found, int) else found["username"] == user, (
                headers
            )
            for options in ({"resourceVersion": 0}, {"shard": "0-of-1", "limit": 1}):
                code = await status(client, pods.path, headers=headers, **options)
                assert code in refusals, headers


async def test_callers_that_share_a_connection_are_told_apart(cluster, connect, replica, pods):
    client = connect(replica, "")
    admin, nobody = ({"Authorization": f"Bearer {cluster.tokens[u]}"} for u in ("admin", "nobody"))
    turns = [admin, nobody, admin, admin | {"Impersonate-User": "nobody"}, admin, {}]
    replies = [await client.ask(pods.path, headers=each, resourceVersion=0) for each in turns]
    assert [reply.status for reply in replies] == [200, 403, 200, 403, 200, 403]


async def test_a_certificate_is_forwarded_as_its_own_user(
    cluster, connect, start_replica, certificate
):
    replica = await start_replica(f"--client-ca-file={cluster.ca_file}")
    files = certificate("Zoë 山田", "readers", "写真")
    # The API server, too, prefers a certificate to a token.
    ours, theirs = [await who_am_i(connect(each, certificate=files)) for each in (replica, cluster)]
    assert ours["username"] == theirs["username"] == "Zoë 山田"
    assert sorted(ours["groups"]) == sorted(theirs["groups"])
    for untrusted in (
        certificate("admin", issuer=None),
        certificate("a", lifetime=-timedelta(minutes=1)),
    ):
        with pytest.raises(aiohttp.ClientError):
            await connect(replica, "", certificate=untrusted).get("/version")


async def test_a_certificate_stops_working_on_a_connection_that_outlives_it(
    connect, replica, certificate, pods
):
    files = certificate("a", "system:masters", lifetime=timedelta(seconds=6))
    client = connect(replica, "", certificate=files)

    async def listed():
        return (await client.ask(pods.path, resourceVersion=0)).status

    assert await listed() == 200
    await eventually(listed, equals=401, pause=LEISURELY)


async def test_the_owner_of_a_certificate_is_told_which_flag_to_add(
    connect, start_replica, certificate, pods
):
    replica = await start_replica()
    client = connect(replica, "", certificate=certificate("kubernetes-admin", "system:masters"))
    for path in ("/api", pods.path, f"{pods.path}/a"):
        reply = await client.ask(path)
        assert (reply.status, "--client-certs" in reply.message) == (403, True)


async def test_the_log_names_users_and_holds_no_credential(
    cluster, connect, start_replica, direct, pods
):
    replica = await start_replica()
    await objects.grant(direct, "Zoë 山田", (["list"], ["pods"]), namespace=pods.namespace)
    zoe = connect(replica, "Zoë 山田")
    await zoe.ask(pods.path, resourceVersion=0, labelSelector="private-value")
    await zoe.ask(f"{pods.path}/a%0A%22%7D")
    await connect(replica, "a-wrong-token").ask(pods.path)
    await zoe.ask(pods.path, headers={"Authorization": f"Bearer {'overlong-token' * 10**5}"[:9000]})

    def requests():
        lines = (line for line in log_lines(replica) if line["message"] == "request")
        return sorted(
            (line["status"], line["user"], line["route"], line.get("reason")) for line in lines
        )

    expected = [(200, "Zoë 山田", "cache", "cacheable"), *[(401, "", "refused", None)] * 2]
    await eventually(
        requests, equals=[*expected, (403, "Zoë 山田", "forward", "not_list_or_watch")]
    )
    published = ""
    for path in ("metrics", "statusz"):
        published += await (await direct.session.get(f"{replica.metrics_url}/{path}")).text()
    for secret in (*cluster.tokens.values(), "a-wrong-token", "overlong-token", "private-value"):
        assert secret not in replica.process.log.read_text() + published
    assert "Zo" not in published
