"""The proxy's own identity, and its serving certificate, as they rotate."""

import json
import os
import ssl
from datetime import timedelta
from functools import partial

import pytest
import yaml

from proxy.certificates import issue
from proxy.upstream import kubeconfig
from proxy.upstream.client import Client
from proxy.upstream.credentials import Credentials
from proxy.upstream.kubeconfig_model import single_context
from tests.support import objects
from tests.support.commands import log_lines, run
from tests.support.waiting import LEISURELY, eventually

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
PLUGIN = """#!/bin/sh
echo '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status":'
echo '{"expirationTimestamp": "2999-01-01T00:00:00Z", "token": "'$(cat "${0%/*}/token")'"}}'
"""


@pytest.fixture
def new_token(direct, namespace, tmp_path):
    """Write the token of a new account, and delete the old account, which voids its token."""

    async def rotate():
        accounts = objects.Collection(direct, "/api/v1", "serviceaccounts", namespace)
        old = await accounts.names()
        user, token = await objects.service_account(direct, namespace)
        (tmp_path / "token").write_text(f"{token}\n")
        for name in old:
            await accounts.delete(name)
        return user

    return rotate


@pytest.fixture
def identity(stack):
    """Return a function that tells whom the API server takes the proxy for."""

    async def load(file):
        credentials = Credentials(partial(kubeconfig.find_context, file), None)
        await credentials.load()
        client = Client(credentials)
        stack.push_async_callback(client.close)

        async def ask():
            review = await client.fetch(WHO_AM_I, dict, post={"metadata": {}})
            return review["status"]["userInfo"]["username"]

        return ask

    return load


async def test_a_rotated_token_is_picked_up(cluster, identity, new_token, tmp_path, monkeypatch):
    first = await new_token()
    (tmp_path / "ca.crt").write_bytes(cluster.ca_file.read_bytes())
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.port))
    (tmp_path / "plugin").write_text(PLUGIN)
    (tmp_path / "plugin").chmod(0o755)
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin"}
    askers = {"in-cluster": await identity(None)}
    for source, value in (("tokenFile", "token"), ("exec", plugin)):
        askers[source] = await identity(
            cluster.kubeconfig({source: value}).rename(tmp_path / source)
        )

    async def users():
        return {source: await ask() for source, ask in askers.items()}

    assert await users() == dict.fromkeys(askers, first)
    await eventually(users, equals=dict.fromkeys(askers, await new_token()), pause=LEISURELY)


async def test_a_rotated_certificate_is_picked_up(cluster, identity, tmp_path, monkeypatch):
    monkeypatch.setattr("proxy.upstream.credentials._REFRESH_SECONDS", 0.2)
    files = issue("first", issuer=cluster.authority).write(tmp_path)
    user = {"client-certificate": str(files.certificate), "client-key": str(files.key)}
    ask = await identity(cluster.kubeconfig(user))
    assert await ask() == "first"
    issue("second", issuer=cluster.authority).write(tmp_path)
    await eventually(ask, equals="second")


@pytest.mark.e2e
async def test_a_watch_outlives_the_proxys_certificate(
    cluster, start_replica, connect, pods, tmp_path
):
    def renew(lifetime):
        made = issue(
            "a", organizations=["system:masters"], issuer=cluster.authority, lifetime=lifetime
        )
        return made.write(tmp_path)

    files = renew(timedelta(seconds=20))
    user = {"client-certificate": str(files.certificate), "client-key": str(files.key)}
    old = connect(cluster, "", certificate=files)
    replica = await start_replica(
        kubeconfig=cluster.kubeconfig(user), cache={"upstreamWatchTimeout": "3s"}
    )
    client = connect(replica)
    watch = await (await client.inform(pods.path)).synced()
    renew(timedelta(days=1))

    async def old_status():
        return (await old.ask("/api")).status

    await eventually(old_status, equals=401, pause=LEISURELY)
    created = await pods.create("a")
    assert (await client.ask(pods.path)).names == ["a"]
    assert (await watch.reach(created)).summary == [("ADDED", "a")]


async def test_several_files_give_the_context_that_kubectl_picks(cluster, tmp_path, monkeypatch):
    def write(name, current, **servers):
        parts = [
            single_context(context, {"server": server}, {"token": name})
            for context, server in servers.items()
        ]
        lists = {key: [part[key][0] for part in parts] for key in ("clusters", "users", "contexts")}
        (tmp_path / name).write_text(yaml.safe_dump(lists | {"current-context": current}))

    (tmp_path / "empty").touch()
    write("none-current", "", b="https://127.0.0.1:1")
    write("first", "b", a="https://127.0.0.1:2", b="https://127.0.0.1:3")
    write("second", "a", a="https://127.0.0.1:4")
    for names in (("missing", "empty", "none-current", "first", "second"), ("second", "first")):
        listed = os.pathsep.join(str(tmp_path / name) for name in names)
        monkeypatch.setenv("KUBECONFIG", listed)
        command = (cluster.binaries / "kubectl", "config", "view", "--minify", "--raw", "-o=json")
        theirs = json.loads((await run(*command, env={"KUBECONFIG": listed})).ok)
        ours = kubeconfig.find_context(None, None).to_kubeconfig()
        for key in ("current-context", "clusters", "users"):
            assert ours[key] == theirs[key]


async def test_the_serving_certificate_reloads_under_open_watches(
    cluster, start_replica, connect, pods, tmp_path
):
    files = issue("first", issuer=cluster.authority).write(tmp_path)
    flags = f"--tls-cert-file={files.certificate}", f"--tls-private-key-file={files.key}"
    replica = await start_replica(*flags)
    watch = await connect(replica).watch(pods.path)
    served = partial(ssl.get_server_certificate, ("127.0.0.1", replica.port))
    first = files.certificate.read_text()

    files.certificate.write_bytes(cluster.serving.certificate.read_bytes())
    await eventually(
        lambda: any("keeping the old" in line["message"] for line in log_lines(replica))
    )
    assert served() == first, "half of a new pair must not break handshakes"
    files.key.write_bytes(cluster.serving.key.read_bytes())
    await eventually(served, equals=cluster.serving.certificate.read_text())
    await pods.create("a")
    assert (await watch.count(1)).summary == [("ADDED", "a")]


async def test_a_proxy_with_no_rights_of_its_own_still_filters(
    cluster, start_replica, connect, pods
):
    await pods.create(objects.name_in_shard("theirs", 1, 2))
    await pods.create(mine := objects.name_in_shard("mine", 0, 2))
    replica = await start_replica(kubeconfig=cluster.kubeconfig("nobody"))
    half = {"shard": "0-of-2", "shardBy": "name", "resourceVersion": 0}
    reply = await connect(replica).ask(pods.path, **half)
    assert (reply.route, reply.reason, reply.names) == ("relay", "no_review", [mine])
    assert (await connect(replica, "nobody").ask(pods.path, **half)).status == 403
