"""`shardwatch load`, against the real API server, and against proxies that misbehave."""

import asyncio
import gzip
import json
import signal
import time
from collections import Counter

import pytest
from typer.testing import CliRunner

from proxy.certificates import issue
from proxy.cli.main import app
from proxy.load.meters import OwnLoad, cpu_between
from proxy.load.watcher import Watcher
from proxy.sandbox.rights import EVERYWHERE, Right
from tests.support import commands
from tests.support.objects import unique

SMALL = ("--objects=20", "--rate=40", "--duration=500ms")


@pytest.fixture
def arguments(cluster):
    def build(server, *flags, user="admin"):
        own = f"--kubeconfig={cluster.kubeconfig(user)}"
        return (
            "load",
            own,
            f"--server={server}",
            f"--certificate-authority={cluster.ca_file}",
            *flags,
        )

    return build


async def assert_removed(direct, namespace):
    """The sandbox has no namespace controller, so a deleted namespace stays Terminating."""
    assert (await direct.get(f"/api/v1/namespaces/{namespace}"))["status"]["phase"] == "Terminating"
    assert (await direct.get(f"/api/v1/namespaces/{namespace}/configmaps"))["items"] == []


async def test_a_user_with_a_certificate_and_few_rights_gets_both_sides(
    cluster, start_replica, arguments, direct
):
    replica, name = await start_replica("--client-certs"), unique("tester")
    needed = [Right("", "namespaces", "create delete")]
    needed += [Right("", "configmaps", "create patch watch deletecollection")]
    await asyncio.to_thread(cluster.grant, name, {EVERYWHERE: needed})
    files = issue(name, issuer=cluster.authority).write(cluster.directory, name)
    user = {"client-certificate": str(files.certificate), "client-key": str(files.key)}
    flags = *SMALL, "--json", f"--metrics-address={replica.metrics_url}"

    result = json.loads((await commands.shardwatch(*arguments(replica.url, *flags, user=user))).ok)

    without, through = result["direct"], result["proxied"]
    assert (result["ok"], without["events"], through["events"]) == (True, 8 * 40, 2 * 40)
    assert 0 < through["bytes"] < without["bytes"] / 3
    assert 0 < through["median_delay_ms"] <= through["p99_delay_ms"]
    assert through["proxy_cpu_seconds"] > 0
    assert through["api_server_cpu_seconds"] is None
    await assert_removed(direct, result["namespace"])


async def test_a_lost_and_a_repeated_event_are_counted(scripted, arguments):
    updates, seen = [], Counter()

    def repeat_the_first_update_in_place_of_the_second(event):
        seen[event["type"]] += 1
        updates.append(event) if event["type"] == "MODIFIED" else None
        return updates[0] if seen["MODIFIED"] == 2 else event

    async def in_json(request):
        request.headers["Accept"] = "application/json"

    scripted.script(in_json, watch=True)
    scripted.edit(repeat_the_first_update_in_place_of_the_second, watch=True)
    result = await commands.shardwatch(*arguments(scripted.url, *SMALL, "--watchers=1"))
    assert result.code == 1
    assert "the proxied watchers were wrong: 1 lost, 1 repeated." in result.out
    assert "the direct watchers were wrong" not in result.out


async def test_a_watch_that_is_cut_is_resumed_with_no_fault(scripted, arguments, stack):
    flags = "--objects=5", "--watchers=1", "--duration=1", "--json"
    process = await commands.start(*commands.SHARDWATCH, *arguments(scripted.url, *flags))
    stack.push_async_callback(commands.stop, process)
    await commands.read_until(process, "Proxied: following", errors=True)
    assert scripted.cut(watch=True) == 1
    result = json.loads((await process.communicate())[0])
    assert (result["ok"], result["proxied"]["resumed_watches"]) == (True, 1)


async def test_a_server_that_ignores_shards_fails(cluster, arguments):
    result = await commands.shardwatch(*arguments(cluster.url, *SMALL, "--watchers=4", "--json"))
    proxied = json.loads(result.out)["proxied"]
    assert result.code == 1
    assert proxied["faults"] == {"lost": 0, "repeated": 0, "misdirected": 3 * 40, "reordered": 0}
    assert proxied["api_server_cpu_seconds"] > 0


@pytest.mark.parametrize(
    ("number", "step"), [(signal.SIGINT, "Creating"), (signal.SIGTERM, "following")]
)
async def test_a_signal_removes_the_namespace(replica, arguments, direct, stack, number, step):
    flags = arguments(replica.url, "--objects=50", "--duration=10m")
    process = await commands.start(*commands.SHARDWATCH, *flags)
    stack.push_async_callback(commands.stop, process)
    printed = await commands.read_until(process, step, errors=True)
    process.send_signal(number)
    assert await process.wait() == 128 + number
    await assert_removed(direct, printed.splitlines()[0].split()[-1])


async def test_a_user_who_could_not_clean_up_is_told_first(replica, arguments):
    result = await commands.shardwatch(*arguments(replica.url, user="nobody"))
    assert result.code == 1
    assert "you may not create namespaces, delete namespaces, create configmaps" in result.err


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--rate=nan", "--rate must be above 0"),
        ("--duration=soon", "--duration: 'soon' is not a duration"),
        ("--object-size=2Mi", "at most 1000Ki"),
        ("--watchers=2 --shards=3", "each of the 3 shards needs a watcher"),
        ("--objects=5000 --object-size=500Ki", "2.6 GiB to etcd"),
    ],
)
def test_bad_input_is_refused_before_any_request(flags, complaint, tmp_path):
    result = CliRunner().invoke(app, ["load", f"--kubeconfig={tmp_path}/none", *flags.split()])
    assert complaint in str(result.exception)


async def test_a_gzipped_watch_is_read_however_it_is_cut():
    def event(kind, version):
        body = {"type": kind, "object": {"metadata": {"resourceVersion": version}}}
        return gzip.compress(json.dumps(body).encode() + b"\n")

    sent = event("ADDED", "1") + event("BOOKMARK", "2") + event("MODIFIED", "3")
    for size in (1, 7, len(sent)):
        watcher = Watcher()
        watcher.head.set_result({"content-encoding": "gzip"})
        for start in range(0, len(sent), size):
            watcher.receive(sent[start : start + size])
        assert (watcher.versions, watcher.bookmarks, watcher.bytes) == ([1, 3], 1, len(sent))


async def test_a_process_that_cannot_keep_up_knows_it():
    async with OwnLoad() as load:
        time.sleep(0.6)
    assert load.saturated


def test_cpu_is_unknown_if_another_server_answers():
    assert cpu_between({100.0: 5}, {100.0: 7}) == 2
    assert cpu_between({100.0: 5}, {200.0: 7}) is None
