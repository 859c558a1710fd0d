"""Each kubeconfig is given to kubectl and to shardwatch, and they must do the same with it."""

import base64
import json
import os
import textwrap
from functools import partial
from string import Template

import pytest
from typer.testing import CliRunner
from yarl import URL

from proxy.certificates import issue
from proxy.cli.main import app
from proxy.kube.status import SetupError
from proxy.upstream.client import Client, Unreachable
from proxy.upstream.credentials import Credentials
from proxy.upstream.kubeconfig import find_context
from proxy.upstream.outbound import outbound_proxy as choose_proxy
from tests.identity import kubeconfigs
from tests.identity.test_own_credentials import WHO_AM_I
from tests.identity.test_renewal import id_token
from tests.support.commands import kubectl_for, run
from tests.support.outbound import outbound_proxy

PLUGIN = """#!/bin/sh
printf '%s\\0' "$KUBERNETES_EXEC_INFO" "${PROFILE-unset}" "$@" > "${0%/*}/plugin-saw"
printf '%s' "$1"
exit "${EXIT:-0}"
"""


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def account(cluster):
    """A user whose token is a JWT, as an OIDC provider's is."""
    return cluster.service_account("kubeconfigs", "account")


@pytest.fixture
async def proxies(cluster, stack):
    return {
        scheme: await stack.enter_async_context(outbound_proxy(scheme, cluster.serving))
        for scheme in ("http", "https", "socks5")
    }


@pytest.fixture
def fill(cluster, account, proxies, tmp_path):
    """Write the files that the kubeconfigs name, and return a function that fills in `$NAME`."""
    pair = issue("me", issuer=cluster.authority)
    pair.write(tmp_path, "me")
    certificate, key = pair.to_pem()
    (tmp_path / "me.pem").write_bytes(b"Subject: me\n" + key + certificate)
    (tmp_path / "ca.crt").write_bytes(authority := cluster.ca_file.read_bytes())
    (tmp_path / "token").write_text(cluster.tokens["reader"] + "\r\n")
    (tmp_path / "plugin").write_text(PLUGIN)
    (tmp_path / "plugin").chmod(0o755)
    values = {scheme.upper(): proxy.address for scheme, proxy in proxies.items()} | {
        "SERVER": cluster.url,
        "PORT": cluster.port,
        "PROVIDER": f"https://{proxies['https'].address}",
        "READER": cluster.tokens["reader"],
        "NOBODY": cluster.tokens["nobody"],
        "ACCOUNT": account[0],
        "JWT": account[1],
        "EXPIRED": id_token(-60),
        "CA_FILE": cluster.ca_file,
        "CA_WRAPPED": "\n      ".join(textwrap.wrap(base64.b64encode(authority).decode(), 76)),
        "CRT": base64.b64encode(certificate).decode(),
        "KEY": base64.b64encode(key).decode(),
        "CERTIFICATE_JSON": json.dumps(certificate.decode()),
        "KEY_JSON": json.dumps(key.decode()),
    }
    return lambda text: Template(text).substitute(values)


async def ask_kubectl(cluster, file):
    asked = ("auth", "whoami", "-o=jsonpath={.status.userInfo.username}")
    result = await run(*kubectl_for(cluster, file), *asked)
    return result.out if result.code == 0 else f"refused: {result.err}"


async def ask_shardwatch(file):
    try:
        credentials = Credentials(partial(find_context, file), None)
        await credentials.load()
    except SetupError as problem:
        return f"refused: {problem}"
    client = Client(credentials)
    try:
        review = await client.fetch(WHO_AM_I, dict, post={"metadata": {}})
        return review["status"]["userInfo"]["username"]
    except Unreachable as problem:
        return f"refused: {problem.cause}"
    finally:
        await client.close()


@pytest.mark.parametrize("name", kubeconfigs.CASES)
async def test_shardwatch_does_what_kubectl_does(
    name, cluster, fill, proxies, tmp_path, monkeypatch
):
    case, file = kubeconfigs.CASES[name], tmp_path / "kubeconfig"
    file.write_bytes(fill(case.text).encode(case.encoding))
    for variable, value in case.environment.items():
        monkeypatch.setenv(variable, fill(value))

    def what_the_plugin_saw():
        if not (record := tmp_path / "plugin-saw").exists():
            return None
        request, *rest = record.read_bytes().split(b"\0")
        record.unlink()
        return json.loads(request), rest

    def what_the_proxies_saw():
        asked = {scheme: set(proxy.asked) for scheme, proxy in proxies.items()}
        for proxy in proxies.values():
            proxy.asked.clear()
        return asked

    theirs = await ask_kubectl(cluster, file)
    plugin_saw, proxies_saw = what_the_plugin_saw(), what_the_proxies_saw()
    ours = await ask_shardwatch(file)
    if case.refusal:
        assert theirs.startswith("refused") and ours.startswith("refused")
        assert case.refusal in ours and cluster.tokens["reader"] not in ours
        return
    assert ours == theirs == fill(case.user)
    assert (what_the_plugin_saw(), what_the_proxies_saw()) == (plugin_saw, proxies_saw)

    # Pointed back at the API server, what `shardwatch kubeconfig` prints must mean the same again.
    flags = [f"--server={cluster.url}", f"--certificate-authority={cluster.ca_file}"]
    printed = CliRunner().invoke(app, ["kubeconfig", f"--kubeconfig={file}", *flags])
    (tmp_path / "elsewhere").mkdir()
    (copy := tmp_path / "elsewhere/kubeconfig").write_text(printed.stdout)
    assert await ask_kubectl(cluster, copy) == theirs
    assert what_the_plugin_saw() == plugin_saw


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (kubeconfigs.file("token: a, as: b"), "remove `as`"),
        (kubeconfigs.file("token: a, as: b, as-groups: [c]"), "remove `as`, `as-groups`"),
        (kubeconfigs.file('token: "a\\nb"'), "line break"),
        (kubeconfigs.file(cluster="server: 127.0.0.1:1"), "`server` must be an https://"),
        ("a: " + "[" * 100_000, "nest"),
        ("a: &a [*a]", "undefined alias"),
        ("a: &a [1]\n" + "a: &b [*a,*a,*a,*a]\na: &a [*b,*b,*b,*b]\n" * 20, "too many values"),
        ("#" * 2**24 + "\n", "may have 16777216 bytes"),
    ],
    ids=lambda value: value[:24],
)
async def test_what_is_refused_is_named(text, words, fill, tmp_path):
    (file := tmp_path / "kubeconfig").write_text(fill(text))
    assert words in await ask_shardwatch(file)


@pytest.mark.parametrize(
    ("no_proxy", "exempt"),
    [
        ("example.test", ["example.test", "api.example.test"]),
        (" .EXAMPLE.test", ["api.example.test"]),
        ("*.example.test:443", ["api.example.test"]),
        ("example.test:6443,ample.test,10.0.0.0/24", []),
        ("10.0.0.0/8,fd00::/8", ["10.1.2.3", "[fd00::1]"]),
        ("[fd00::1]:443,,10.1.2.3", ["10.1.2.3", "[fd00::1]"]),
    ],
)
def test_no_proxy(no_proxy, exempt, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    hosts = ["example.test", "api.example.test", "10.1.2.3", "[fd00::1]"]
    assert [host for host in hosts if not choose_proxy(URL(f"https://{host}"), "")] == exempt
