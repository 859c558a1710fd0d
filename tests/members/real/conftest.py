import pytest

from tests.members.real.kubelet import Kubelet
from tests.members.real.service import Service


@pytest.fixture(scope="module")
def cluster(private_cluster):
    return private_cluster


@pytest.fixture
def service(direct, start_replica, stack):
    return Service(direct, start_replica, stack)


@pytest.fixture
def kubelet(cluster, direct, namespace, stack):
    return Kubelet(cluster, direct, namespace, stack)
