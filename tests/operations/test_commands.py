import signal
import socket
import stat
from importlib.metadata import version

import psutil
import pytest
import yaml

from hashring import ShardSelector, equal_ranges
from proxy.certificates import issue
from proxy.cli.main import app
from proxy.kube.status import SetupError
from proxy.sandbox.process import answers, free_port
from tests.operations.in_process import shardwatch_here
from tests.support import objects
from tests.support.commands import SHARDWATCH, kubectl_for, read_until, run, shardwatch, start, stop
from tests.support.waiting import eventually


async def test_ranges_prints_one_selector_a_line():
    lines = (await shardwatch_here("ranges", 3)).ok.splitlines()
    assert [ShardSelector.parse(line).ranges[0] for line in lines] == equal_ranges(3)
    by_variable = await shardwatch("ranges", 1, env={"SHARDWATCH_FIELD": "namespace"})
    whole = "'0x0000000000000000', '0x10000000000000000'"
    assert by_variable.ok == f"shardRange(object.metadata.namespace, {whole})\n"


async def test_version_and_help():
    assert (await shardwatch("--version")).ok == f"shardwatch {version('shardwatch')}\n"
    for command in app.registered_commands:
        printed = (await shardwatch_here(command.name, "--help")).ok
        assert f"Examples:\n    shardwatch {command.name}" in printed
        assert "SHARDWATCH_" in printed


async def test_what_stops_the_start_is_one_clear_line(cluster, tmp_path):
    (bad := tmp_path / "bad.yaml").write_text("apiVersion: shardwatch/v1\nveiws: {}\n")
    nowhere = f"https://127.0.0.1:{free_port()}"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flag, value, words in [
            ("kubeconfig", tmp_path / "absent", "no kubeconfig at"),
            ("kubeconfig", bad, "has no current-context"),
            (
                "kubeconfig",
                cluster.kubeconfig(server=nowhere),
                f"cannot reach the API server at {nowhere}",
            ),
            (
                "kubeconfig",
                cluster.kubeconfig(server=nowhere.replace("s:", ":")),
                "must be an https://",
            ),
            ("kubeconfig", cluster.kubeconfig({"token": "wrong"}), "refuses the proxy"),
            ("context", "sandbx", "did you mean 'sandbox'?"),
            (
                "listen",
                f"127.0.0.1:{taken.getsockname()[1]}",
                "already in use; change it with --listen",
            ),
            ("listen", "8443", "is not HOST:PORT"),
            ("config", bad, "bad.yaml:2:1: unknown key 'veiws'; did you mean 'views'?"),
            ("client-ca-file", bad, "not a PEM certificate"),
        ]:
            usable = {"kubeconfig": cluster.kubeconfig(), "state-dir": tmp_path}
            usable |= {"listen": "127.0.0.1:0", "metrics-listen": "127.0.0.1:0"}
            flags = [f"--{name}={each}" for name, each in (usable | {flag: value}).items()]
            result = await shardwatch("serve", *flags)
            assert (result.code, result.err.count("\n")) == (1, 1), result.err
            assert words in result.err


@pytest.mark.parametrize("kept_before", [False, True])
async def test_serve_and_kubeconfig_work_together_with_no_flags_but_ports(
    cluster, stack, tmp_path, kept_before
):
    """A user of kind or minikube has a certificate, and follows the README."""
    kept = tmp_path / "shardwatch/serving"
    if kept_before:  # The place and the form in which every release has kept it.
        kept.mkdir(parents=True)
        stored = issue("shardwatch").write(kept, "tls").certificate.read_bytes()
    files = issue("me", organizations=["system:masters"], issuer=cluster.authority).write(tmp_path)
    own = cluster.kubeconfig(
        {"client-certificate": str(files.certificate), "client-key": str(files.key)}
    )
    port, metrics_port = free_port(), free_port()
    environment = {"KUBECONFIG": own, "XDG_STATE_HOME": tmp_path}
    environment |= {
        "SHARDWATCH_LISTEN": f"127.0.0.1:{port}",
        "SHARDWATCH_METRICS_LISTEN": f"127.0.0.1:{metrics_port}",
    }
    printed = await shardwatch("kubeconfig", f"--server=https://127.0.0.1:{port}", env=environment)
    assert printed.err == ""
    (pointed := tmp_path / "kubeconfig").write_text(printed.ok)

    serving = await start(*SHARDWATCH, "serve", env=environment)
    stack.push_async_callback(stop, serving)
    await eventually(lambda: answers(metrics_port, "/readyz") and answers(metrics_port, "/livez"))
    assert "kube-system" in (await run(*kubectl_for(cluster, pointed), "get", "namespaces")).ok
    assert stat.S_IMODE((kept / "tls.key").stat().st_mode) == 0o600
    if kept_before:
        assert (kept / "tls.crt").read_bytes() == stored


async def test_a_kubeconfig_for_a_shard_in_a_pod(cluster):
    flags = ("kubeconfig", "--in-cluster", f"--certificate-authority={cluster.ca_file}")
    printed = await shardwatch_here(*flags, "--view=by-namespace", "--shard=1-of-4")
    assert printed.err == ""
    kubeconfig = yaml.safe_load(printed.ok)
    server = "https://shardwatch.shardwatch.svc/views/by-namespace/shards/1-of-4"
    assert kubeconfig["clusters"][0]["cluster"]["server"] == server
    token_file = "/var/run/secrets/kubernetes.io/serviceaccount/token"
    assert kubeconfig["users"][0]["user"]["tokenFile"] == token_file
    for wrong, words in [("--shard=1-of-4", "needs a --view"), ("--view=by-uid", "needs a shard")]:
        with pytest.raises(SetupError, match=words):
            await shardwatch_here(*flags, wrong)


async def test_a_kubeconfig_with_a_filter_is_checked_against_the_cluster(cluster):
    flags = ("kubeconfig", f"--kubeconfig={cluster.kubeconfig()}", "--filter=shard=1-of-4")
    flags += (f"--certificate-authority={cluster.ca_file}",)
    printed = await shardwatch_here(*flags, "--in-cluster", "--resource=pods", "--resource=*.apps")
    server = "https://shardwatch.shardwatch.svc/filter/resources=pods,*.apps&shard=1-of-4/-"
    assert (yaml.safe_load(printed.ok)["clusters"][0]["cluster"]["server"], printed.err) == (
        server,
        "",
    )
    assert (
        "no resource 'a.later.example' yet"
        in (await shardwatch_here(*flags, "--resource=a.later.example")).err
    )
    for wrong, words in [
        (["--resource=deployment.apps"], "did you mean 'deployments.apps'"),
        (["--resource=pods", "--view=by-uid"], "--filter replaces --view"),
        (["--resource=pods", "--server=https://127.0.0.1:8443?paused=only"], "--filter PARAMETERS"),
    ]:
        with pytest.raises(SetupError, match=words):
            await shardwatch_here(*flags, *wrong)


async def test_the_role_for_members_is_bound_to_the_views_users(
    cluster, direct, namespace, tmp_path
):
    users = ["alice", f"system:serviceaccount:{namespace}:*", "team-*"]
    view = {"extends": "by-namespace", "leases": [f"{namespace}/leader"], "users": users}
    (config := tmp_path / "views.yaml").write_text(
        yaml.safe_dump({"apiVersion": "shardwatch/v1", "views": {"v": view}})
    )
    command = ("role", f"--config={config}", "--view=v")
    assert "give --members, or --shards N" in (await shardwatch(*command)).err
    printed = await shardwatch_here(*command, "--members")
    assert "RBAC cannot bind team-*" in printed.err
    applied = await run(
        *kubectl_for(cluster, cluster.kubeconfig()), "apply", "-f-", stdin=printed.ok
    )
    assert applied.ok.count("shardwatch-members-v created") == 2

    async def allowed(user, where=namespace):
        lease = {"group": "coordination.k8s.io", "resource": "leases", "name": "leader-pod-x7k2p"}
        asked = [lease | {"namespace": where, "verb": v} for v in ("create", "update", "delete")]
        return [await objects.may(direct, user, each) for each in asked]

    for user in ({"user": "alice"}, {"groups": [f"system:serviceaccounts:{namespace}"]}):
        await eventually(lambda user=user: allowed(user), equals=[True, True, False])
    assert (
        await allowed({"user": "bob"}) == await allowed({"user": "alice"}, "default") == [False] * 3
    )


@pytest.mark.e2e
async def test_the_demo_shows_its_counts_and_leaves_no_process(cluster, stack):
    demo = await start(*SHARDWATCH, "demo", "--keep")
    stack.push_async_callback(stop, demo)
    printed = await read_until(demo, " status ")
    children = psutil.Process(demo.pid).children(recursive=True)
    try:
        assert "exactly once: yes (0 missing, 0 duplicated or unexpected)" in printed
        assert "by the API server's metrics: 1\n" in printed
        assert "at most one owner: yes (0 held by two members at once)" in printed
        assert " changes, 0 repeated)" in printed
        assert "told that a live object is gone: yes" in printed
        lines = [line.strip() for line in printed.splitlines()]
        counts = [int(line.split()[1]) for line in lines if line.startswith("?shard=")]
        assert len(counts) == 3 and counts[0] > counts[1] >= counts[2]
        rows = (line.split() for line in lines if line[:2] in ("1 ", "3 ", "2 "))
        assert [row[2::2] for row in rows] == [["24"], ["8"] * 3, ["12"] * 2]
        export = next(line for line in lines if line.startswith("export"))
        for ending, expected in ("get pods", "storefront-0"), ("shop-7", "belongs to the member"):
            command = next(line for line in lines if line.endswith(ending))
            tried = await run("sh", "-c", f"{export}; {command}", env={"HOME": cluster.directory})
            assert expected in tried.ok
    finally:
        demo.send_signal(signal.SIGINT)
        code = await demo.wait()
    assert (code, len(children)) == (0, 4)
    assert not any(child.is_running() for child in children)
