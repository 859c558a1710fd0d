"""The proxy's credentials as they expire, before a mock API server that accepts chosen tokens."""

import asyncio
import base64
import json
import os
import shutil
import tempfile
import time
from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace

import pytest
from aiohttp import web
from multidict import CIMultiDict

from proxy.certificates import issue
from proxy.kube.status import ApiError, SetupError
from proxy.upstream.client import Client
from proxy.upstream.credentials import Credentials
from proxy.upstream.kubeconfig import find_context
from proxy.upstream.kubeconfig_model import single_context
from tests.identity.kubeconfigs import BETA
from tests.support.commands import SHARDWATCH, start, stop
from tests.support.outbound import serving_context
from tests.support.waiting import PATIENCE, eventually

PLUGIN = """
echo run >> "$0/runs"
if [ -e "$0/hold" ]; then printf 'Enter the code WDJB-MJHT: ' >&2; fi
while [ -e "$0/hold" ]; do sleep 0.05; done
cat "$0/output"
"""


def id_token(seconds):
    """Its payload has both of the characters by which base64url differs from base64."""
    claims = json.dumps({"name": "???>>>???", "exp": time.time() + seconds}).encode()
    payload = base64.urlsafe_b64encode(claims).decode().rstrip("=")
    assert "-" in payload and "_" in payload
    return f"e30.{payload}.signature"


@pytest.fixture
async def api(aiohttp_server, tmp_path):
    """It echoes the Authorization header, unless the token is in `revoked`."""
    authority = issue("authority")
    mock = SimpleNamespace(revoked=set(), paths=[], file=tmp_path / "kubeconfig")

    async def answer(request):
        mock.paths.append(request.path)
        header = request.headers.get("Authorization", "").removeprefix("Bearer ")
        return web.json_response(header, status=401 if header in mock.revoked else 200)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    tls = serving_context(issue("server", issuer=authority).write(tmp_path))
    mock.url = f"https://127.0.0.1:{(await aiohttp_server(app, ssl=tls)).port}"
    trusted = base64.b64encode(authority.to_pem()[0]).decode()
    cluster = {"server": mock.url, "certificate-authority-data": trusted}
    mock.write = lambda user: mock.file.write_text(json.dumps(single_context("a", cluster, user)))
    return mock


@pytest.fixture
def load(api, stack):
    async def client(file=api.file):
        credentials = Credentials(partial(find_context, file), None)
        await credentials.load()
        made = Client(credentials)
        stack.push_async_callback(made.close)
        made.own_token = partial(made.fetch, "/api", str)
        return made

    return client


@pytest.fixture
def plugin(api, tmp_path):
    """The kubeconfig's plugin. It does not finish while `hold` exists."""

    def prints(token, seconds=None):
        expiry = seconds and datetime.fromtimestamp(time.time() + seconds, UTC).isoformat()
        status = {"token": token, "expirationTimestamp": expiry}
        (tmp_path / "output").write_text(json.dumps({"apiVersion": BETA, "status": status}))

    api.write(
        {"exec": {"apiVersion": BETA, "command": "sh", "args": ["-c", PLUGIN, str(tmp_path)]}}
    )
    (runs := tmp_path / "runs").touch()
    hold = tmp_path / "hold"
    yield SimpleNamespace(prints=prints, hold=hold, runs=lambda: len(runs.read_text().split()))
    hold.unlink(missing_ok=True)


async def test_an_idle_proxy_renews_its_token_before_it_expires(plugin, load, monkeypatch):
    monkeypatch.setattr("proxy.upstream.credentials._REFRESH_SECONDS", 0.01)
    plugin.prints("first", seconds=3600)
    credentials = (await load()).credentials
    plugin.prints("second")
    later = time.time() + 2000
    monkeypatch.setattr("proxy.upstream.credentials.time", SimpleNamespace(time=lambda: later))
    await eventually(lambda: credentials.authorization, equals="Bearer second")


async def test_only_requests_that_need_a_slow_plugin_wait_for_it(api, plugin, load):
    plugin.prints("first", seconds=-1)
    client = await load()
    plugin.hold.touch()
    plugin.prints("second")
    await eventually(plugin.runs, equals=2)

    async def send(as_proxy):
        headers = CIMultiDict(Authorization="Bearer caller")
        async with await client.send("GET", "/api", headers, None, as_proxy=as_proxy) as reply:
            return await reply.json()

    impersonating = asyncio.create_task(send(as_proxy=True))
    assert await send(as_proxy=False) == "caller"
    assert await client.own_token() == "first"
    api.revoked.add("first")
    with pytest.raises(ApiError) as refused:  # So a caller's read is relayed, and does not wait.
        await client.own_token()
    assert (refused.value.code, impersonating.done()) == (401, False)
    plugin.hold.unlink()
    assert (await impersonating, plugin.runs()) == ("second", 2)


async def test_a_plugin_is_not_run_again_while_its_token_is_good(plugin, load, monkeypatch):
    monkeypatch.setattr("proxy.upstream.credentials._REFRESH_SECONDS", 0.01)
    plugin.prints("first")
    credentials = (await load()).credentials
    for _ in range(3):
        began = credentials._renewal_began
        await eventually(lambda before=began: credentials._renewal_began > before)
    assert plugin.runs() == 1


async def test_renewal_outlives_a_failed_plugin_and_the_kubeconfig(
    api, plugin, load, tmp_path, caplog
):
    plugin.prints("first", seconds=-1)
    client = await load()
    api.file.unlink()
    (tmp_path / "output").unlink()
    await eventually(lambda: plugin.runs() >= 2 and "No such file" in caplog.text)
    assert await client.own_token() == "first"
    plugin.prints("second")
    await eventually(client.own_token, equals="second")


async def test_the_user_sees_a_plugins_prompt_while_it_waits(api, plugin, stack, tmp_path):
    plugin.hold.touch()
    flags = ("--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0", f"--state-dir={tmp_path}")
    serve = await start(
        *SHARDWATCH, "serve", f"--kubeconfig={api.file}", "--log-level=error", *flags
    )
    stack.push_async_callback(stop, serve)
    stack.callback(plugin.hold.unlink)
    line = await asyncio.wait_for(serve.stderr.readline(), PATIENCE)
    assert json.loads(line)["message"] == "credential plugin: Enter the code WDJB-MJHT:"


async def test_an_oidc_token_is_read_from_the_file_and_never_refreshed(api, load):
    def save(token):
        config = {
            "id-token": token,
            "refresh-token": "once",
            "client-id": "a",
            "client-secret": "b",
        }
        config["idp-issuer-url"] = f"{api.url}/provider"
        api.write({"auth-provider": {"name": "oidc", "config": config}})
        return token

    save(id_token(-1))
    with pytest.raises(SetupError, match="has expired; run kubectl once"):
        await load()
    first = save(id_token(3600))
    client = await load()
    assert await client.own_token() == first
    api.revoked.add(first)
    second = save(id_token(7200))
    await client.credentials.refresh(rejected=True)
    await eventually(lambda: client.credentials.authorization, equals=f"Bearer {second}")
    assert set(api.paths) == {"/api"}


async def test_a_password(api, load):
    api.write({"username": "zoë", "password": "a:b"})
    assert await (await load()).own_token() == "Basic em/DqzphOmI="


async def test_a_kubeconfig_from_a_pipe_with_a_key_needs_no_disk(api, load, tmp_path, monkeypatch):
    certificate, key = (base64.b64encode(each).decode() for each in issue("me").to_pem())
    (token := tmp_path / "token").write_text("first")
    api.write(
        {"client-certificate-data": certificate, "client-key-data": key, "tokenFile": str(token)}
    )
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = await start(shutil.which("cp"), api.file, pipe)
    client = await load(pipe)
    await writer.communicate()
    token.write_text("second")
    await client.credentials.refresh(rejected=True)
    await eventually(client.own_token, equals="second")


async def test_callers_are_served_while_the_plugin_hangs(
    cluster, start_replica, connect, plugin, pods, api
):
    await pods.create("a")
    plugin.prints(cluster.tokens["admin"], seconds=-1)
    user = json.loads(api.file.read_text())["users"][0]["user"]
    replica = await start_replica(kubeconfig=cluster.kubeconfig(user))
    plugin.hold.touch()
    await eventually(lambda: "WDJB-MJHT" in replica.process.log.read_text())
    caller = connect(replica)
    assert (await caller.ask(pods.path, resourceVersion=0)).names == ["a"]
    assert (await caller.ask(f"{pods.path}/a")).status == 200


async def test_a_plugin_can_ask_on_the_terminal(cluster, stack, tmp_path):
    script = f"""printf 'Token: ' >&2; read token
    echo '{{"apiVersion": "{BETA}", "status": {{"token": "'$token'"}}}}'"""
    user = {"exec": {"apiVersion": BETA, "command": "sh", "args": ["-c", script]}}
    flags = ("--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0", f"--state-dir={tmp_path}")
    keyboard, terminal = os.openpty()
    stack.callback(os.close, keyboard)
    serve = await asyncio.create_subprocess_exec(
        *(*SHARDWATCH, "serve", f"--kubeconfig={cluster.kubeconfig(user)}", *flags),
        stdin=terminal,
        stderr=terminal,
    )
    stack.push_async_callback(stop, serve)
    os.close(terminal)

    def screen_until(words, seen=b""):
        while words not in seen:
            seen += os.read(keyboard, 4096)
        return seen

    assert await asyncio.to_thread(screen_until, b"Token: ") == b"Token: "
    os.write(keyboard, f"{cluster.tokens['admin']}\n".encode())
    await asyncio.to_thread(screen_until, b'"serving"')
