import pytest

from tests.support.link import Link


@pytest.fixture
async def link(cluster, stack):
    return await stack.enter_async_context(Link(cluster.port))


@pytest.fixture
async def replica(link, start_replica):
    """A proxy of this test's own, which reaches the API server over `link`."""
    return await start_replica(server=link.url, cache={"upstreamWatchTimeout": "3s"})
