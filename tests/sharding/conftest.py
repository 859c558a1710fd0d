import pytest

from tests.support import objects


@pytest.fixture
def leases(direct, namespace):
    return objects.leases(direct, namespace)


@pytest.fixture
async def coloured(config_maps):
    for colour in ("blue", "red"):
        await config_maps.create(colour, {"colour": colour})
    return config_maps
