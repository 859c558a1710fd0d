import pytest

from tests.operations.in_process import shardwatch_here


@pytest.fixture
def kubeconfig_for(cluster, replica, tmp_path):
    """Write a kubeconfig as a user would: with `shardwatch kubeconfig`."""

    async def write(*flags):
        printed = await shardwatch_here(
            "kubeconfig",
            f"--kubeconfig={cluster.kubeconfig()}",
            f"--server={replica.url}",
            f"--certificate-authority={cluster.ca_file}",
            *flags,
        )
        (file := tmp_path / "kubeconfig").write_text(printed.ok)
        return file

    return write
