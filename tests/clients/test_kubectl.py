import asyncio
import json
import re
import secrets
from urllib.parse import urlencode

import pytest

from tests.clients.kubelet import kubelet
from tests.support import objects
from tests.support.client import STREAMING_LIST
from tests.support.commands import kubectl_for, log_lines, read_until, run, start, stop
from tests.support.waiting import eventually

PAUSED = "cluster.x-k8s.io/paused"


@pytest.fixture
async def kubectl(cluster, kubeconfig_for, namespace):
    file = await kubeconfig_for("--view=blue")
    return *kubectl_for(cluster, file), f"--namespace={namespace}"


@pytest.fixture
def in_background(stack):
    async def begin(*command, **options):
        process = await start(*command, **options)
        stack.push_async_callback(stop, process)
        return process

    return begin


def manifest(name, colour):
    metadata = {"name": name, "labels": {"colour": colour}}
    return json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})


async def test_apply_get_describe_and_delete(kubectl, config_maps):
    await run(*kubectl, "apply", "-f-", stdin=manifest("sky", "blue") + manifest("rose", "red"))
    assert await config_maps.names() == ["rose", "sky"]
    table = (await run(*kubectl, "get", "configmaps")).ok
    assert [line.split()[0] for line in table.splitlines()] == ["NAME", "sky"]
    assert (await run(*kubectl, "get", "configmaps", "-oname")).ok == "configmap/sky\n"
    assert "colour=red" in (await run(*kubectl, "describe", "configmap", "rose")).ok
    assert "deleted" in (await run(*kubectl, "delete", "configmaps", "--all")).ok
    assert await config_maps.names() == ["rose"]


async def test_without_a_view_kubectl_prints_what_it_prints_directly(cluster, kubeconfig_for, pods):
    await pods.create("a")
    files = (await kubeconfig_for(), cluster.kubeconfig())
    for output in ("yaml", "custom-columns=NAME:metadata.name"):
        command = ("get", "pods", f"-n{pods.namespace}", f"-o{output}")
        ours, theirs = [(await run(*kubectl_for(cluster, each), *command)).ok for each in files]
        assert ours == theirs


async def test_get_watch_and_wait(kubectl, config_maps, in_background):
    await config_maps.create("first", {"colour": "blue"})
    await config_maps.create("rose", {"colour": "red"})
    watching = await in_background(*kubectl, "get", "configmaps", "--watch")
    condition = "--for=jsonpath={.metadata.labels.done}=yes"
    waiting = await in_background(*kubectl, "wait", "configmap/rose", condition, "--timeout=90s")
    printed = await read_until(watching, "first")
    await config_maps.label("rose", done="yes")
    await config_maps.create("second", {"colour": "blue"})
    printed += await read_until(watching, "second")
    assert [line.split()[0] for line in printed.splitlines()] == ["NAME", "first", "second"]
    assert "condition met" in await read_until(waiting, "rose")


@pytest.mark.parametrize("output", [[], ["-oname"]])
async def test_get_watch_under_a_filter_from_the_kubeconfig(
    cluster, kubeconfig_for, config_maps, in_background, output
):
    text = "shard=0-of-1&labelSelector=example.com/tier in (web)&paused=exclude&onChange=data.a"
    file = await kubeconfig_for("--resource=configmaps", f"--filter={text}")
    web = {"example.com/tier": "web"}
    await config_maps.create("first", web)
    await config_maps.create("other")
    await config_maps.create("paused", web, metadata={"annotations": {PAUSED: ""}})
    command = "get", "configmaps", f"-n{config_maps.namespace}", "--watch", *output
    watching = await in_background(*kubectl_for(cluster, file), *command)
    printed = await read_until(watching, "first")
    await config_maps.touch("first")
    await config_maps.annotate("paused", {PAUSED: None})
    printed += await read_until(watching, "paused")
    assert re.findall("first|other|paused", printed) == ["first", "paused"]


async def test_as_is_held_to_the_other_users_rights(kubectl, direct, config_maps):
    await config_maps.create("sky", {"colour": "blue"})
    await config_maps.create("rose", {"colour": "red"})
    await objects.grant(
        direct, "guest", (["list"], ["configmaps"]), namespace=config_maps.namespace
    )
    assert (
        await run(*kubectl, "get", "configmaps", "-oname", "--as=guest")
    ).ok == "configmap/sky\n"
    assert 'User "guest" cannot list' in (await run(*kubectl, "get", "pods", "--as=guest")).err


@pytest.fixture
async def pod_log(cluster, direct, pods, stack):
    """Run the Pod `app` on a mock kubelet, and return the queue of its log."""
    lines, nodes, node = asyncio.Queue(), objects.nodes(direct), objects.unique("node")
    port = await stack.enter_async_context(kubelet(cluster.serving, lines))
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    }
    await nodes.create(node, status=status)
    await pods.create("app", spec={"nodeName": node})
    await pods.set_status("app", phase="Running")
    return lines


async def test_logs_are_followed_as_they_come(kubectl, pod_log, in_background):
    following = await in_background(*kubectl, "logs", "-f", "app")
    for line in ("first\n", "второй\n"):
        pod_log.put_nowait(line.encode())
        assert await read_until(following, "\n") == line
    pod_log.put_nowait(None)
    assert await following.wait() == 0


@pytest.fixture(params=["WebSocket", "SPDY"])
async def protocol(request, replica, namespace):
    """The environment that picks a protocol. Afterwards: kubectl did not fall back to the other."""
    websocket = request.param == "WebSocket"
    yield {
        f"KUBECTL_{each}_WEBSOCKETS": str(websocket).lower()
        for each in ("REMOTE_COMMAND", "PORT_FORWARD")
    }

    def upgrades():
        lines = (
            line for line in log_lines(replica) if f"{namespace}/pods/app/" in line.get("path", "")
        )
        return [(line["method"], line["status"]) for line in lines]

    await eventually(upgrades, equals=[("GET" if websocket else "POST", 101)])


async def test_exec_carries_megabytes_both_ways(kubectl, pod_log, protocol):
    text = secrets.token_hex(2**21)
    result = await run(*kubectl, "exec", "-i", "app", "--", "cat", stdin=text, env=protocol)
    assert hash(result.ok) == hash(text)


async def test_port_forward_carries_megabytes_both_ways(kubectl, pod_log, protocol, in_background):
    forward = ("port-forward", "--address=127.0.0.1", "app", ":80")
    announced = await read_until(
        await in_background(*kubectl, *forward, env=protocol), "Forwarding"
    )
    reader, writer = await asyncio.open_connection("127.0.0.1", announced.split(":")[1].split()[0])
    writer.write(data := secrets.token_bytes(2**22))
    assert hash(await reader.readexactly(len(data))) == hash(data)
    writer.close()


async def test_go_gets_each_event_of_a_gzipped_watch_without_waiting_for_the_next(
    cluster, start_replica, config_maps, in_background, needs_new_etcd
):
    replica = await start_replica(cache={"bookmarkInterval": "10m"})
    kubectl = kubectl_for(cluster, cluster.kubeconfig(server=replica.url))
    query = urlencode(STREAMING_LIST | {"watch": 1, "shard": "0-of-1"})
    watching = await in_background(*kubectl, "get", "--raw", f"{config_maps.path}?{query}")
    await read_until(watching, "k8s.io/initial-events-end")
    await config_maps.create("only")
    await read_until(watching, '"name":"only"')
