"""The chart's life: an upgrade under running members, a new install, and the removal."""

import os
import re

import pytest

from tests.e2e.cluster import CommandFailed, say, until
from tests.e2e.release import NAME, last_releases_chart
from tests.e2e.team import BUCKETS, NAMESPACE


@pytest.mark.skipif(not os.environ.get("OLD_IMAGE"), reason="set OLD_IMAGE to the image of 0.3.0")
def test_members_keep_running_through_the_upgrade_from_the_last_release(
    kube, release, team, start_jobs, figure, tmp_path
):
    team.view = "jobs"
    account = f"system:serviceaccount:{NAMESPACE}:{team.name}"
    view = {"extends": "by-namespace", "users": [account], "leases": [f"{NAMESPACE}/{team.name}"]}
    config = {"views": {team.view: view}}
    release.uninstall("--no-hooks")
    kube("delete", "namespace", NAME)
    release.install(last_releases_chart(tmp_path), os.environ["OLD_IMAGE"], config=config)
    ledger = start_jobs(3, annotated=False)
    shares, ca, start = team.settle(3), release.ca(), team.tally()

    release.install(config=config)
    until(lambda: len(kube("get", "pods", f"-n{NAME}", "--output=name").split()) == 2)
    figure("The upgrade from 0.3.0", ledger.pause(start.time), None)
    assert (team.settle(3), release.ca()) == (shares, ca)
    assert (team.tally() - start).evictions == 0

    team.scale(4)
    team.settle(4)
    ledger.all_work()
    assert (team.tally() - start).restarts == 0


@pytest.mark.short
def test_an_uninstall_names_the_injected_workloads_and_leaves_the_ca(kube, release, team, image):
    team.deploy(BUCKETS, image, 0)
    ca = release.ca()
    with pytest.raises(CommandFailed, match=f"deployment/{team.name} -n {NAMESPACE}") as refusal:
        release.uninstall()
    say(refusal.value)
    assert len(list(release.statuses())) == 2
    release.helm(*re.search(r"helm (rollback \S+ \d+)", str(refusal.value))[1].split())
    release.install(memberNamespaces=[NAMESPACE])

    team.remove()
    release.uninstall()
    assert NAME not in kube("get", "clusterroles,clusterrolebindings,flowschemas", "--output=name")
    release.install(memberNamespaces=[NAMESPACE])
    assert release.ca() == ca
