import pytest

from proxy.sandbox.kubelet import workload_controllers
from tests.members.stage import Stage


@pytest.fixture(scope="package")
def controllers(cluster):
    process = workload_controllers(cluster)
    process.start()
    yield
    process.kill()


@pytest.fixture
async def stage(cluster, controllers, direct, start_replica, stack, namespace):
    return await stack.enter_async_context(Stage(cluster, direct, start_replica, stack, namespace))
