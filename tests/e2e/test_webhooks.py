"""`enable` and `disable` on an operator whose Pods answer the API server's admission calls."""

import asyncio
import base64
import itertools
import sys
from collections import Counter
from dataclasses import replace

import pytest

from proxy.certificates import issue
from proxy.kube.status import ApiError
from tests.e2e.cluster import OURS, call, say, until
from tests.e2e.conftest import TENANTS
from tests.e2e.nodes import SHARED
from tests.e2e.release import NAME
from tests.e2e.team import BUCKETS, NAMESPACE

PORT = 9443


class Intruder:
    """Asks without pause to make a Pod in each protected namespace."""

    def __init__(self, api):
        self.answers = Counter()
        self._api, self._in_a_row = api, 0
        api.start(self._ask())

    def until_refused_everywhere(self):
        self._in_a_row = 0
        until(lambda: self._in_a_row >= len(TENANTS), 180)

    async def _ask(self):
        pod = {"metadata": {"name": "any"}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
        for tenant in itertools.cycle(TENANTS):
            try:
                await self._api.ask_once(
                    "POST", f"/api/v1/namespaces/{tenant}/pods?dryRun=All", pod
                )
                answer = "allowed"
            except ApiError as error:
                answer = "refused" if "denied the request" in error.message else "unanswered"
            self.answers[answer] += 1
            self._in_a_row = self._in_a_row + 1 if answer == "refused" else 0
            await asyncio.sleep(0.05)


@pytest.fixture
def guard(kube, team, journal, image):
    """Its webhook fails closed, and judges the Pods of all namespaces but its own."""
    certificate, key = issue("guard", hosts=[f"{team.name}.{NAMESPACE}.svc"]).to_pem()
    program = replace(
        BUCKETS,
        command=["python", f"{SHARED}/guard.py", "{team}"],
        variables={"KEY_PAIR": (certificate + key).decode()},
        ready_on=PORT,
    )
    team.deploy(program, image, 1, injected=False)
    journal.all_work()
    named = {"name": team.name, "namespace": NAMESPACE}
    elsewhere = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [NAMESPACE]}
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    webhook = {
        "name": "guard.example.com",
        "clientConfig": {"service": named, "caBundle": base64.b64encode(certificate).decode()},
        "rules": [pods | {"operations": ["CREATE"]}],
        "namespaceSelector": {"matchExpressions": [elsewhere]},
        "sideEffects": "None",
        "timeoutSeconds": 2,
        "admissionReviewVersions": ["v1"],
    }
    service = {"selector": {"app": team.name}, "ports": [{"port": 443, "targetPort": PORT}]}
    kube.apply(
        {"apiVersion": "v1", "kind": "Service", "metadata": named, "spec": service},
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": team.name, "labels": OURS},
            "webhooks": [webhook],
        },
    )
    yield
    kube("delete", "validatingwebhookconfiguration", team.name)


def test_no_member_answers_and_the_proxy_can_start_without_the_webhook(
    guard, kube, api, team, journal, release
):
    def shardwatch(command, *flags):
        say(call(sys.executable, "-m", "proxy", command, *team.arguments, *flags))

    intruder = Intruder(api)
    intruder.until_refused_everywhere()
    intruder.answers.clear()

    shardwatch("enable", "--accept=no-own-type")
    team.scale(3)
    team.settle(3)
    journal.all_work()
    intruder.until_refused_everywhere()
    assert intruder.answers.keys() == {"refused"}, intruder.answers

    say("stop the proxy and the observers together")
    kube("scale", f"deployment/{NAME}", f"-n{NAME}", "--replicas=0")
    until(lambda: not kube("get", "pods", f"-n{NAME}", "--output=name"))
    kube("delete", "pods", f"-n{NAMESPACE}", f"--selector=shardwatch.io/observer-of={team.name}")
    until(lambda: intruder.answers["unanswered"])
    kube("scale", f"deployment/{NAME}", f"-n{NAME}", "--replicas=2")
    intruder.until_refused_everywhere()
    team.settle(3)
    journal.all_work()

    shardwatch("disable")
    journal.all_work()
    intruder.until_refused_everywhere()
    say(intruder.answers)
    assert intruder.answers["allowed"] == 0
    assert journal.shared_objects() == {}
