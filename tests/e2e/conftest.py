import os
import shutil
from pathlib import Path

import pytest

from proxy.sandbox.binaries import control_plane, installed
from tests.e2e.api import Api
from tests.e2e.cluster import Kube
from tests.e2e.journal import Journal
from tests.e2e.ledger import Ledger
from tests.e2e.nodes import Nodes
from tests.e2e.release import Release
from tests.e2e.team import JOB_CONTROLLER, NAMESPACE, Team
from tests.support.objects import unique

collect_ignore = ["programs"]  # They run in Pods, and import what only those have.

HERE = Path(__file__).parent
TENANTS = [f"e2e-tenant-{number}" for number in range(21)]


def pytest_collection_modifyitems(items):
    for item in items:
        if HERE in item.path.parents:
            item.add_marker(pytest.mark.e2e)
            item.add_marker(pytest.mark.timeout(900))


def pytest_terminal_summary(terminalreporter):
    reports = [each for kind in ("passed", "failed") for each in terminalreporter.getreports(kind)]
    rows = dict.fromkeys(v for each in reports for k, v in each.user_properties if k == "figure")
    if rows:
        terminalreporter.section(f"measured, at a load average of {os.getloadavg()[2]:.1f}")
        terminalreporter.line("\n".join(rows))


@pytest.fixture
def figure(record_property):
    """Print a time beside its target. It depends on the machine, so it is not asserted."""

    def record(what, seconds, target, more=""):
        aim = f"target {target} s{', MISSED' * (seconds > target)}" if target else ""
        record_property("figure", f"{what:<52}{seconds:5.1f} s  {aim:<21}{more}")

    return record


@pytest.fixture(scope="session")
def image():
    return os.environ.get("IMAGE") or pytest.exit("set IMAGE to the image to test, as NAME:TAG", 2)


@pytest.fixture(scope="session")
def kube(image):
    kubeconfig = os.environ.get("KUBECONFIG") or pytest.exit("set KUBECONFIG to a test cluster", 2)
    kube = Kube(control_plane() / "kubectl", Path(kubeconfig))
    if found := kube.other_work():
        pytest.exit(f"refusing a cluster that holds other work: {', '.join(found)}", 2)
    if int(kube.json("version")["serverVersion"]["minor"].rstrip("+")) < 32:
        pytest.exit("the tests need Kubernetes 1.32 or later, for a Job's managedBy", 2)
    kube.remove_ours()
    kube.make_namespaces(NAMESPACE, *TENANTS)
    yield kube
    kube.remove_ours()


@pytest.fixture(scope="session")
def any_release(kube, image):
    helm = shutil.which("helm") or installed("helm", "kubernetes-helm") / "helm"
    yield (release := Release(kube, helm, image))
    release.uninstall("--no-hooks")


@pytest.fixture
def release(any_release, tmp_path):
    any_release.install(memberNamespaces=[NAMESPACE])
    yield any_release
    any_release.save_logs(tmp_path)


@pytest.fixture(scope="session")
def nodes(kube, image):
    return Nodes(kube, image, control_plane() / "kube-controller-manager")


@pytest.fixture
def namespace(kube):
    kube.make_namespaces(name := unique("e2e"))
    yield name
    kube("delete", "namespace", name)


@pytest.fixture
def api(kube):
    yield (api := Api(kube.kubeconfig))
    api.close()


@pytest.fixture
def team(kube, api, release, nodes, tmp_path):
    yield (team := Team(kube, api, release, unique("team"), tmp_path))
    team.remove()


@pytest.fixture
def journal(kube, nodes, team):
    metadata = {"name": "object", "labels": {"worked-on": "yes"}}
    kind = {"apiVersion": "v1", "kind": "ConfigMap"}
    kube.apply(*(kind | {"metadata": metadata | {"namespace": each}} for each in TENANTS))
    yield Journal(nodes, team, TENANTS)
    kube("delete", "configmaps", "--all-namespaces", "--selector=worked-on", "--timeout=60s")


@pytest.fixture
def start_jobs(api, team, image):
    """Deploy the Job controller, and return the ledger of its load once all of that is served."""
    ledgers = []

    def start(replicas, *, image=image, **options):
        ledgers.append(ledger := Ledger(api, TENANTS))
        team.deploy(JOB_CONTROLLER, image, replicas, **options)
        if options.get("injected", True):
            team.settle(replicas)
        ledger.all_work()
        return ledger

    yield start
    for ledger in ledgers:
        ledger.close()
