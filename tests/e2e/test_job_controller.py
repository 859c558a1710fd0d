"""Kubernetes' own Job controller as members, with default settings and under steady load.

Every test also fails if a Job gets more or fewer Pods than one, or if a process's share changes.
"""

import time

import pytest

from tests.e2e.cluster import OURS, say, until
from tests.e2e.team import JOB_CONTROLLER, NAMESPACE

LEASE_SECONDS = 15
OUTAGE_SECONDS = 20


@pytest.mark.short
def test_scaling_up_and_down(start_jobs, team, figure):
    ledger, before = start_jobs(1), 1
    for replicas in (3, 5, 2, 4):
        start = team.tally()
        team.scale(replicas)
        team.settle(replicas)
        pause, cost = ledger.pause(start.time), team.tally() - start
        figure(f"Scaling {before} to {replicas}", pause, 6, f"{cost.evictions} evicted")
        before = replicas
    assert team.tally().restarts == 0


def test_one_fewer_every_half_minute_and_then_one_more(start_jobs, team, figure):
    ledger, before = start_jobs(7), 7
    for replicas in (6, 5, 4, 3, 4):
        start = team.tally()
        team.scale(replicas)
        team.settle(replicas)
        time.sleep(max(0, start.time + 27 - time.monotonic()))
        pause, cost = ledger.pause(start.time), team.tally() - start
        figure(f"Scaling {before} to {replicas}", pause, 6, f"{cost.evictions} evicted")
        assert cost.evictions <= 5
        before = replicas
    assert team.tally().restarts == 0


@pytest.mark.short
def test_a_rollout_evicts_no_one(start_jobs, team, figure):
    ledger, old, start = start_jobs(4), set(team.pods), team.tally()
    team.roll()
    assert not team.settle(4).keys() & old
    figure("A rollout of 4", ledger.pause(start.time), 4)
    cost = team.tally() - start
    assert (cost.evictions, cost.restarts) == (0, 0)


def test_a_stateful_set_is_scaled_and_rolled_out(start_jobs, team, figure):
    team.kind = "StatefulSet"
    ledger, before = start_jobs(1), 1
    for replicas in (3, 5, 2):
        start = team.tally()
        team.scale(replicas)
        team.settle(replicas)
        pause, cost = ledger.pause(start.time), team.tally() - start
        figure(f"A StatefulSet, {before} to {replicas}", pause, 6, f"{cost.evictions} evicted")
        before = replicas
    start = team.tally()
    team.roll()
    team.settle(2)
    figure("A StatefulSet's rollout", ledger.pause(start.time), 4)
    assert ((team.tally() - start).evictions, team.tally().restarts) == (0, 0)


def test_members_restart_while_a_budget_allows_no_eviction(start_jobs, team, kube, figure):
    ledger = start_jobs(2)
    budget = "poddisruptionbudget", team.name, f"-n{NAMESPACE}"
    kube("create", *budget, f"--selector=app={team.name}", "--min-available=100%")
    start = team.tally()
    team.scale(3)
    team.settle(3)
    pause, cost = ledger.pause(start.time), team.tally() - start
    figure("2 to 3 under a budget of none", pause, None, f"{cost.restarts} restarted")
    assert cost.evictions == 0 < cost.restarts


def test_members_restart_while_a_webhook_fails_every_eviction(start_jobs, team, kube, figure):
    ledger = start_jobs(3)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/eviction"]}
    webhook = {
        "name": "evictions.example.com",
        "rules": [rule | {"operations": ["CREATE"]}],
        "clientConfig": {"service": {"namespace": NAMESPACE, "name": "absent"}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    kind = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
    }
    kube.apply(kind | {"metadata": {"name": team.name, "labels": OURS}, "webhooks": [webhook]})
    try:
        start = team.tally()
        team.scale(2)
        team.settle(2)
        pause, cost = ledger.pause(start.time), team.tally() - start
    finally:
        kube("delete", "validatingwebhookconfiguration", team.name)
    figure("3 to 2 while every eviction fails", pause, 120, f"{cost.restarts} restarted")
    assert cost.evictions == 0 < cost.restarts


def test_a_sidecar_that_keeps_crashing_blocks_no_member(start_jobs, team, kube, figure):
    team.sidecars = [{"name": "sidecar", "command": ["false"]}]
    ledger = start_jobs(3)
    (victim, _), *healthy = team.settle(3).items()
    start = team.tally()
    kube("delete", "pod", victim, f"-n{NAMESPACE}")
    shares = team.settle(3)
    assert [(name, shares[name]) for name, _ in healthy] == healthy
    figure("A Pod deleted, with crashing sidecars", ledger.pause(start.time), 6)
    assert (team.tally().evictions, team.tally().restarts) == (0, 0)


def test_a_pod_that_keeps_crashing_is_replaced(start_jobs, team, nodes, figure):
    ledger = start_jobs(3)
    (victim, _), *healthy = team.settle(3).items()
    pod, start = team.pods[victim], team.tally()

    def killed_until_it_is_evicted():
        nodes.signal(pod, "KILL")
        return victim in team.evicted

    until(killed_until_it_is_evicted)
    shares = team.settle(3)
    figure("A Pod that keeps crashing", ledger.pause(start.time), 60)
    assert [(name, shares[name], team.restarts[name]) for name, _ in healthy] == [
        (name, ranges, 0) for name, ranges in healthy
    ]


@pytest.mark.parametrize(
    "fate", [pytest.param("frozen", marks=pytest.mark.short), "on a lost node"]
)
def test_a_silent_member_disturbs_no_other(fate, start_jobs, team, nodes, figure):
    """With its runtime stopped, a Pod stays Terminating and seems to run, as on a lost node."""
    ledger, lost = start_jobs(3), fate != "frozen"
    (victim, _), *healthy = team.settle(3).items()
    pod, start = team.pods[victim], team.tally()
    say(f"freeze {victim}")
    assert nodes.signal(pod, "STOP", with_runtime=lost)
    try:
        figure(f"A member {fate}", ledger.pause(start.time), LEASE_SECONDS + 6)
        assert victim in team.pods or not lost
    finally:
        nodes.signal(pod, "CONT", with_runtime=lost)
    shares = team.settle(3)
    ledger.all_work()
    assert [(name, shares.get(name), team.restarts[name]) for name, _ in healthy] == [
        (name, ranges, 0) for name, ranges in healthy
    ]


@pytest.mark.short
def test_either_proxy_is_killed(start_jobs, team, release, nodes, figure):
    ledger, shares = start_jobs(3), team.settle(3)
    for number, pod in enumerate(release.pods(), 1):
        start = team.tally()
        say(f"kill {pod['metadata']['name']}")
        assert nodes.signal(pod, "KILL")
        ledger.all_work()
        until(lambda: len(list(release.statuses())) == 2)
        time.sleep(max(0, start.time + LEASE_SECONDS - time.monotonic()))  # Any timer may yet end.
        figure(f"Proxy {number} of 2 killed", ledger.pause(start.time), 2)
    ledger.count_lost_answers()
    assert team.settle(3) == shares
    assert (team.tally().evictions, team.tally().restarts) == (0, 0)


def test_the_api_server_is_away(start_jobs, team, nodes, image, figure):
    def outage():
        start = team.tally()
        say("freeze the API server")
        nodes.freeze_api_server(OUTAGE_SECONDS)
        say("thaw the API server")
        ledger.all_work()
        time.sleep(LEASE_SECONDS)  # A controller that has lost its Lease may work on for a while.
        return ledger.pause(start.time)

    ledger = start_jobs(1, injected=False)
    unsharded = outage()
    team.remove()
    team.deploy(JOB_CONTROLLER, image, 3)
    shares = team.settle(3)
    ledger.all_work()
    more = f"{(members := outage()):.1f} s, against {unsharded:.1f} s"
    figure("The API server away for 20 s: later than unsharded", members - unsharded, 10, more)
    assert team.settle(3) == shares
    assert team.evicted == set()


@pytest.mark.parametrize("replicas", [4, 2], ids=["going up", "going down"])
def test_no_range_is_lost_while_new_pods_cannot_start(replicas, start_jobs, team, kube, figure):
    ledger, start = start_jobs(3), team.tally()
    schedulable = kube("get", "nodes", "--output=name").split()
    kube("cordon", *schedulable)
    try:
        team.scale(replicas)
        until(lambda: any(not pod["spec"].get("nodeName") for pod in list(team.pods.values())))
        ledger.all_work(seconds=180)
        time.sleep(2 * LEASE_SECONDS)
        pause = ledger.pause(start.time)
        assert team.shares()
    finally:
        kube("uncordon", *schedulable)
    figure(f"3 to {replicas} while no Pod can start", pause, None)
    start = team.tally()
    team.settle(replicas)
    pause, cost = ledger.pause(start.time), team.tally() - start
    figure("  and once Pods start again", pause, 6, f"{cost.evictions} evicted")
    assert cost.restarts == 0
