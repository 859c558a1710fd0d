"""`shardwatch top`, and the log line at the end of a watch."""

import asyncio
import json
from pathlib import Path

import pytest
import yaml

from proxy.kube.status import SetupError
from proxy.observe.usage import MAX_PROGRAMS, OTHER_PROGRAMS
from proxy.observe.usage_report import TOP_PATH
from tests.operations.in_process import shardwatch_here
from tests.support import objects
from tests.support.client import TABLE
from tests.support.commands import log_lines
from tests.support.waiting import eventually

CHARTS_ROLE = Path(__file__).parents[2] / "deploy/shardwatch/templates/top.yaml"


def named(program):
    return {"headers": {"User-Agent": f"{program} (linux/amd64) kubernetes/0000000"}}


@pytest.fixture
def top(cluster):
    async def printed(*servers, user="admin", as_json=True):
        flags = [f"--server={each.url}" for each in servers]
        flags.append("--json" if as_json else "--limit=10000")
        flags += (
            f"--kubeconfig={cluster.kubeconfig(user)}",
            f"--certificate-authority={cluster.ca_file}",
        )
        text = (await shardwatch_here("top", *flags)).ok
        return json.loads(text)["clients"] if as_json else text

    return printed


async def test_clients_are_added_up_over_replicas_and_routes(
    start_replica, connect, config_maps, top
):
    first, second = await asyncio.gather(start_replica(), start_replica())
    path = config_maps.path
    greedy = [await connect(each).watch(path, **named("greedy/v1")) for each in (first, second)]
    frugal = await connect(first).watch(path, labelSelector="small", **named("frugal/v1"))
    tables = [
        await connect(first).watch(path, accept=TABLE, **named("forwarded")),
        await connect(first).watch(path, accept=TABLE, shard="0-of-1", **named("relayed")),
    ]
    await config_maps.create("large", data={"filler": "x" * 50_000})
    await config_maps.create("small", {"small": ""})
    for watch in (*greedy, *tables, frugal):
        await watch.count(1 if watch is frugal else 2)
    await connect(second).ask(path, resourceVersion=0, **named("polling"))
    await connect(second).ask(path, accept="application/yaml", **named("polling"))

    clients = await top(first, second, first)  # A replica that is named twice counts once.
    assert [each["bytes"] for each in clients] == sorted(
        (e["bytes"] for e in clients), reverse=True
    )
    by_program = {each["program"]: each for each in clients}
    counts = ("user", "watches", "lists", "events", "routes")
    assert {name: [each[key] for key in counts] for name, each in by_program.items()} == {
        "greedy/v1": ["admin", 2, 0, 4, {"cache": 2}],
        "frugal/v1": ["admin", 1, 0, 1, {"cache": 1}],
        "forwarded": ["admin", 1, 0, 2, {"forward": 1}],
        "relayed": ["admin", 1, 0, 2, {"relay": 1}],
        "polling": ["admin", 0, 2, 0, {"cache": 1, "forward": 1}],
    }
    headers = 400
    for program, received in {
        "greedy/v1": sum(each.bytes for each in greedy),
        "frugal/v1": frugal.bytes,
        "forwarded": tables[0].bytes,
        "relayed": tables[1].bytes,
    }.items():
        assert 0 < by_program[program]["bytes"] - received < 2 * headers, program
    assert by_program["polling"]["bytes"] == pytest.approx(102_000, abs=2000)
    [watch] = by_program["frugal/v1"]["openWatches"]
    assert (watch["resource"], watch["filters"]) == ("configmaps", "labelSelector=small")

    await frugal.close()
    [line] = await eventually(
        lambda: [e for e in log_lines(first) if e["message"] == "watch ended"]
    )
    [after] = [each for each in await top(first) if each["program"] == "frugal/v1"]
    before = by_program["frugal/v1"]["bytes"]
    assert (line["user"], line["program"], line["events"]) == ("admin", "frugal/v1", 1)
    assert (line["bytes"], after["bytes"], after["watches"]) == (before, before, 0)


async def test_it_needs_its_own_right(cluster, replica, connect, direct, namespace, top):
    user, token = await objects.service_account(direct, namespace)
    await objects.grant(direct, user, (["get", "list", "watch"], ["*"]))
    with pytest.raises(SetupError, match=f"`get` on the nonResourceURL {TOP_PATH}"):
        await top(replica, user={"token": token})
    for refused, status in (("", 401), ("forged", 401), (token, 403)):
        assert (await connect(replica, refused).ask(TOP_PATH)).status == status
    with pytest.raises(SetupError, match="is not shardwatch"):
        await top(cluster)

    metadata = {"name": namespace}
    [rule] = yaml.safe_load(CHARTS_ROLE.read_text().partition("\nrules:")[2])
    await direct.create(f"{objects.RBAC}/clusterroles", {"metadata": metadata, "rules": [rule]})
    binding = {
        "roleRef": {"kind": "ClusterRole", **metadata},
        "subjects": [{"kind": "User", "name": user}],
    }
    await direct.create(f"{objects.RBAC}/clusterrolebindings", {"metadata": metadata} | binding)

    async def status():
        return (await connect(replica, token).ask(TOP_PATH)).status

    await eventually(status, equals=200)


async def test_a_clients_text_stays_text_and_its_programs_are_limited(
    replica, connect, direct, config_maps, top
):
    user, token = await objects.service_account(direct, config_maps.namespace)
    await objects.grant(direct, user, (["list", "watch"], ["configmaps"]))
    client, selector = connect(replica, token), "metadata.name!=\x1b[2J\n\u202e"
    await config_maps.create("large", data={"filler": "x" * 900_000})
    await (
        await client.watch(config_maps.path, fieldSelector=selector, **named("[red]\x9b2J"))
    ).count(1)
    table = await top(replica, as_json=False)
    assert "[red]\\x9b2J" in table
    assert table.replace("\n", "").isprintable()

    for number in range(2 * MAX_PROGRAMS):
        await client.ask(config_maps.path, labelSelector="none", **named(f"program-{number}"))

    programs = {
        each["program"]: each["lists"] for each in await top(replica) if each["user"] == user
    }
    assert (len(programs), programs[OTHER_PROGRAMS]) == (MAX_PROGRAMS + 1, MAX_PROGRAMS + 1)
