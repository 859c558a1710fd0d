"""Taking a cluster back in time, resource versions and all, as a restore of etcd does."""

import asyncio
import shutil


async def take(cluster, directory):
    await asyncio.to_thread(_copy, cluster, cluster.directory / "etcd", directory / "backup")


async def restore(cluster, directory):
    await asyncio.to_thread(_copy, cluster, directory / "backup", cluster.directory / "etcd")


def _copy(cluster, source, target):
    cluster.api_server.kill()
    cluster.etcd.terminate()
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target)
    cluster.etcd.start()
    cluster.api_server.start()
