"""Release 0.3.0 gave an operator with a webhook observers, and edited more than its template."""

from pathlib import Path

import pytest
import yaml

from proxy.adopt.edits import edited
from proxy.adopt.view import default_view
from proxy.kube.status import SetupError
from proxy.refusals import Reason
from tests.adopt import shapes
from tests.adopt.test_switching import fields_of_enable, is_as_before, is_member
from tests.adopt.test_verdicts import view
from tests.support import objects
from tests.support.waiting import eventually

STORED = (Path(__file__).parents[1] / "stored/0.3.0/enabled.yaml").read_text()
TEMPLATE = ["spec", "template"]
CA = [*TEMPLATE, "metadata", "annotations", "shardwatch/certificate-authority"]
PORT = [*TEMPLATE, "spec", "containers", {"name": "main"}, "env"]
PORT += [{"name": "KUBERNETES_SERVICE_PORT"}, "value"]


async def enabled_by_the_release(install, replica, namespace):
    """Only the namespace, and the proxy's port and CA, differ from what was stored."""
    operator = await install(shapes.Judges, replica, namespace=namespace, vouched=False)
    await operator.finish_work("first")
    before, [unsharded] = await operator.snapshot(), operator.working
    here = [(CA, operator.cluster.ca_file.read_text()), (PORT, replica.url.rpartition(":")[2])]
    async with operator.connect() as api:
        for each in yaml.safe_load_all(STORED.replace("stored", namespace)):
            each = edited(each, here) if each["kind"] == "Deployment" else each
            if await api.read(each):
                await api.edit(each, lambda live, new=each: new | {"metadata": merged(live, new)})
            else:
                await api.create(each)
    await eventually(lambda: unsharded not in operator.programs.values())
    await objects.leases(operator.direct, namespace).patch("lock", spec={"holderIdentity": ""})
    await eventually(lambda: len(operator.programs), equals=3)
    await eventually(lambda: [is_member(each) for each in operator.working], equals=[True])
    return operator, before


def merged(live, stored):
    return live["metadata"] | stored["metadata"]


async def test_disable_takes_all_of_it_back(install, replica):
    operator, before = await enabled_by_the_release(install, replica, "taken-back")
    assert len(await operator.finish_work("sharded")) == 1
    await operator.disable()
    await is_as_before(operator, before)
    service = await operator.direct.get(f"/api/v1/namespaces/{operator.namespace}/services/webhook")
    assert fields_of_enable(service) == fields_of_enable(await operator.manifest()) == {}


@pytest.mark.e2e
async def test_enable_removes_the_observers_only_when_told_to(install, replica):
    operator, before = await enabled_by_the_release(install, replica, "upgraded")
    with pytest.raises(SetupError, match=r"add --accept serves-webhooks$"):
        await operator.enable()
    await operator.enable(accepted=[Reason.SERVES_WEBHOOKS])
    await eventually(
        lambda: [is_member(each) for each in operator.programs.values()], equals=[True]
    )
    now = await operator.snapshot()
    for kind in ("Service", "ValidatingWebhookConfiguration"):
        assert now[kind] == before[kind]
    assert await view(operator) == default_view("upgraded", [operator.group], ["lock"])
    assert fields_of_enable(await operator.manifest())["f:spec"].keys() == {"f:template"}
    await operator.disable()
    await is_as_before(operator, before)
