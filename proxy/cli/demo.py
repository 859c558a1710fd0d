"""`shardwatch demo`."""

import asyncio
import shlex
import signal
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from proxy.cli.options import examples, flag
from proxy.kube.status import SetupError

if TYPE_CHECKING:
    from proxy.sandbox.cluster import Cluster
    from proxy.sandbox.demo import Outcome
    from proxy.sandbox.replica import Replica

EXAMPLES = examples("shardwatch demo", "shardwatch demo --keep")

_CONFIG = "apiVersion: shardwatch/v1\ncache: {bookmarkInterval: 500ms}\n"


def command(
    keep: Annotated[bool, flag("keep", "Stay up afterwards, until Ctrl-C.")] = False,
) -> None:
    """Start a sandbox cluster and the proxy, and show sharding at work."""
    from proxy.sandbox.cluster import Cluster
    from proxy.sandbox.replica import Replica

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(0))  # Unwinding stops the children.
    with tempfile.TemporaryDirectory(prefix="shardwatch-demo-") as directory:
        cluster = Cluster(Path(directory))
        print("Starting etcd, kube-apiserver and shardwatch on loopback", flush=True)
        with cluster, Replica(cluster, config=_CONFIG) as replica:
            print("Creating, updating and deleting Pods under four shard watchers\n", flush=True)
            outcome = asyncio.run(_experiment(cluster, replica))
            _print_outcome(outcome)
            if outcome.missing or outcome.surplus:
                raise SetupError("the shards did not receive each event exactly once")
            if keep:
                _print_things_to_try(cluster, replica)
                signal.pause()


async def _experiment(cluster: "Cluster", replica: "Replica") -> "Outcome":
    from proxy.sandbox import demo
    from proxy.sandbox.api import Api

    token = cluster.tokens["admin"]
    async with (
        Api(cluster.url, cluster.ca_file, token) as direct,
        Api(replica.url, cluster.ca_file, token) as proxied,
    ):
        return await demo.run(direct, proxied)


def _print_outcome(outcome: "Outcome") -> None:
    count, whole = len(outcome.shards), outcome.direct
    rows = {f"shard={index}-of-{count}": each for index, each in enumerate(outcome.shards)}
    print(f"{'watcher':<20}{'events':>8}{'bytes':>12}{'share':>8}")
    for name, each in (rows | {"unsharded, direct": whole}).items():
        print(f"{name:<20}{len(each.events):>8}{each.bytes:>12,}{each.bytes / whole.bytes:>8.0%}")
    verdict = "no" if outcome.missing or outcome.surplus else "yes"
    print(
        f"\nEach event arrived exactly once: {verdict} "
        f"({outcome.missing} missing, {outcome.surplus} duplicated or unexpected)\n"
        f"Upstream watches for the {count} shards, by the API server's metrics: "
        f"{outcome.upstream_watches}"
    )


def _print_things_to_try(cluster: "Cluster", replica: "Replica") -> None:
    whole = cluster.kubeconfig(server=replica.url)
    shard = cluster.kubeconfig(server=f"{replica.url}/views/by-uid/shards/0-of-4")
    kubectl = shlex.quote(str(cluster.binaries / "kubectl"))
    print(
        "\nStill running; Ctrl-C stops it all. In another terminal:\n\n"
        f"  export KUBECONFIG={whole}\n"
        f"  {kubectl} get pods\n"
        f"  {kubectl} get pods --watch --kubeconfig {shard}\n"
        f"  {kubectl} get --raw '/api/v1/pods?shard=1-of-50'\n"
        f"  {shlex.quote(sys.executable)} -m proxy status {replica.metrics_url}",
        flush=True,
    )
