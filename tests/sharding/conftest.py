import pytest

from tests.support import objects


@pytest.fixture
def leases(direct, namespace):
    return objects.leases(direct, namespace)
