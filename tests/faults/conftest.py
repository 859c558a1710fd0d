import pytest

from tests.support.link import Link


@pytest.fixture
async def link(cluster, stack):
    return await stack.enter_async_context(Link(cluster.port))


@pytest.fixture
async def replica(cluster, link, start_replica):
    """A proxy of this test's own, which reaches the API server over `link`."""
    kubeconfig = cluster.kubeconfig("shardwatch", server=link.url)
    return await start_replica(kubeconfig=kubeconfig, cache={"upstreamWatchTimeout": "3s"})
