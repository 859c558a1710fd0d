"""The real fabric8 client, which watches by WebSocket and renews its Lease by PATCH.

Only Maven publishes it, so this runs when FABRIC8_CLASSPATH names its jars, as in `lib/*`. Other
tests send its requests as its source does.
"""

import asyncio
import os
from pathlib import Path

import pytest

from tests.support.commands import start, stop
from tests.support.waiting import eventually

CLASSPATH = os.environ.get("FABRIC8_CLASSPATH")
PROGRAM = Path(__file__).with_name("Fabric8Member.java")

pytestmark = pytest.mark.skipif(not CLASSPATH, reason="FABRIC8_CLASSPATH is not set")


class JavaMember:
    def __init__(self, process):
        self.process, self.keys, self.events = process, set(), []
        self.reading = asyncio.create_task(self._read())

    async def _read(self):
        async for line in self.process.stdout:
            self.events.append(event := tuple(line.decode().split()))
            (self.keys.discard if event[0] == "DELETED" else self.keys.add)(event[1])


async def test_two_members_hand_over_live_and_keep_their_leases(
    stage, cluster, config_maps, stack, metric, needs_new_etcd
):
    async def join(name):
        server = f"{stage.replicas[0].url}/views/v/members/{name}"
        java = ("java", "-XX:TieredStopAtLevel=1", "-cp", CLASSPATH, PROGRAM, stage.namespace)
        process = await start(*java, env={"KUBECONFIG": cluster.kubeconfig(server=server)})
        member = JavaMember(process)
        stack.push_async_callback(stop, process)
        stack.push_async_callback(asyncio.wait, [member.reading])
        stack.callback(member.reading.cancel)  # `stop` reads the rest of its output.
        return member

    await stage.fill(config_maps, 12)
    await stage.start({"configmaps": {"shardBy": "name"}}, handover="live")
    await stage.divided_among(first := await join("first"))
    await stage.divided_among(first, second := await join("second"))
    assert {key for kind, key in first.events if kind == "DELETED"} == second.keys

    within, item = stage.items[0]
    await within.touch(name := item["metadata"]["name"])
    modified = ("MODIFIED", f"{within.namespace}/{name}")
    await eventually(lambda: sum(modified in each.events for each in (first, second)), equals=1)
    renewed = (await stage.direct.get(f"{stage.leases.path}/leader-first"))["spec"]
    assert renewed["renewTime"] > renewed["acquireTime"]
    assert (first.process.returncode, second.process.returncode) == (None, None)
    assert await metric(stage.replicas[0], "handover_relists_total") == 0
