"""An unmodified kopf operator, whose Pods have no path prefix and no Leases."""

import itertools
import sys
from pathlib import Path

import pytest

from tests.support import objects
from tests.support.client import name

pytestmark = pytest.mark.usefixtures("needs_new_etcd")

OPERATOR = Path(__file__).with_name("kopf_operator.py")
GROUP = "members.example.com"
NAMES = [f"parcel-{number}" for number in range(18)]


async def test_each_change_is_handled_by_one_member(direct, namespace, service, kubelet):
    parcels = await objects.define(direct, "Parcel", GROUP, namespace)
    await kubelet.make_account(
        (["get", "list", "watch", "patch"], ["parcels"], {"apiGroups": [GROUP]}),
        (["list", "watch"], ["*"], {"apiGroups": ["apiextensions.k8s.io"]}),
        (["list", "watch"], ["namespaces"]),
        (["create"], ["events"]),
    )
    await service.start(
        {
            "resources": {f"parcels.{GROUP}": {"shardBy": "uid"}},
            "users": [kubelet.user],
            "members": {"handover": "live", "timeout": "6s"},
        }
    )
    members, rounds = [], itertools.count(1)
    history = await direct.follow(parcels.path, await direct.revision())

    async def join(member):
        kubeconfig = await kubelet.make_pod(member, service.url)
        command = [sys.executable, "-m", "kopf", "run", "--standalone", "-A", OPERATOR]
        members.append(kubelet.run(member, command, KUBECONFIG=str(kubeconfig)))
        return members[-1]

    def signatures(number):
        """Each parcel, with each member whose result for this round the API server ever stored."""
        stored = ((name(e["object"]), e["object"].get("status")) for e in history.changes)
        results = ((parcel, status["handle"]) for parcel, status in stored if status)
        return sorted({(parcel, each["by"]) for parcel, each in results if each["round"] == number})

    def calls(reason, number):
        reports = ((report, each.name) for each in members for report in each.reports)
        return sorted((parcel, by) for (r, parcel, n), by in reports if (r, n) == (reason, number))

    async def handled(number):
        await history.until(lambda: {parcel for parcel, _ in signatures(number)} == set(NAMES))
        return number

    async def change_all():
        number = next(rounds)
        for parcel in NAMES:
            await parcels.patch(parcel, spec={"round": number})
        return await handled(number)

    a, b = await join("a"), await join("b")
    await service.divided_among(a, b)
    for parcel in NAMES:
        await parcels.create(parcel, spec={"round": 0})
    created = await handled(0)

    c = await join("c")
    await service.divided_among(a, b, c)
    with_three = await change_all()

    a.lose_node()
    after_a_death = await change_all()
    await service.divided_among(b, c)

    b.freeze()  # On thawing it handles what it was sent meanwhile, and the fence stops the result.
    during_a_freeze = await change_all()
    b.thaw()
    await service.divided_among(b, c)
    last = await change_all()

    for parcel in NAMES:
        await parcels.delete(parcel)
    await history.until(lambda: sum(kind == "DELETED" for kind, _ in history.summary) == len(NAMES))

    signers = {with_three: "abc", after_a_death: "bc", during_a_freeze: "c", last: "bc"}
    for number in created, *signers:
        assert [parcel for parcel, _ in signatures(number)] == sorted(NAMES)
    for number, expected in signers.items():
        assert {by for _, by in signatures(number)} == set(expected)
    assert calls("create", created) == signatures(created)
    assert calls("update", with_three) == signatures(with_three)
    assert calls("update", last) == calls("delete", last) == signatures(last)
    # An heir sees a change that is waiting before it may write, so it calls its handler again.
    assert sorted(set(calls("update", after_a_death))) == signatures(after_a_death)
