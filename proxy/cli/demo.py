"""`shardwatch demo`."""

import asyncio
import shlex
import signal
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import orjson

from proxy.cli.options import examples, flag
from proxy.kube.status import SetupError

if TYPE_CHECKING:
    from proxy.sandbox import demo, members_demo
    from proxy.sandbox.cluster import Cluster
    from proxy.sandbox.replica import Replica

EXAMPLES = examples("shardwatch demo", "shardwatch demo --keep")

_CONFIG = {"apiVersion": "shardwatch/v1", "cache": {"bookmarkInterval": "500ms"}}


def command(
    keep: Annotated[bool, flag("keep", "Stay up afterwards, until Ctrl-C.")] = False,
) -> None:
    """With the `sandbox` extra, show sharding in a test cluster.

    The demo runs etcd and kube-apiserver on loopback. The extra downloads them once: in a clone of
    shardwatch, run `pip install '.[sandbox]'`. Or set KUBEBUILDER_ASSETS to their folder.
    """
    from proxy.sandbox.cluster import Cluster
    from proxy.sandbox.replica import Replica

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(0))  # The `with` blocks stop the servers.
    config = orjson.dumps(_CONFIG)
    with tempfile.TemporaryDirectory(prefix="shardwatch-demo-") as directory:
        cluster = Cluster(Path(directory))
        print("Starting etcd, kube-apiserver and shardwatch on loopback", flush=True)
        with cluster, Replica(cluster, config=config.decode()) as replica:
            try:
                asyncio.run(_show(cluster, replica, keep=keep))
            except TimeoutError:
                raise SetupError("the demo did not finish in time; is this machine busy?") from None


async def _show(cluster: "Cluster", replica: "Replica", *, keep: bool) -> None:
    from proxy.sandbox import demo, members_demo
    from proxy.sandbox.api import Api

    async with (
        Api(cluster.url, cluster.ca_file, cluster.tokens["admin"]) as direct,
        Api(replica.url, cluster.ca_file, cluster.tokens["admin"]) as proxied,
        members_demo.Experiment(cluster, replica, direct) as members,
    ):
        print("Creating, updating and deleting Pods under four shard watchers\n", flush=True)
        _report_shards(await demo.run(direct, proxied))
        print("\nOne LIST of the Pods that are left, with one more filter each time\n")
        _report_filters(await demo.filter_in_steps(direct, proxied))
        print("\nScaling a controller's Deployment while the objects that it signs keep changing\n")
        await _report_members(members)
        if keep:
            _print_things_to_try(cluster, replica)
            await asyncio.Event().wait()


def _report_shards(outcome: "demo.Outcome") -> None:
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
    if outcome.missing or outcome.surplus:
        raise SetupError("the shards did not receive each event exactly once")


def _report_filters(counts: dict[str, int]) -> None:
    print(f"{'query':<56}{'Pods':>6}")
    for query, count in counts.items():
        print(f"{query:<56}{count:>6}", flush=True)


async def _report_members(experiment: "members_demo.Experiment") -> None:
    print(f"{'replicas':<10}objects signed, by Pod", flush=True)
    async for stage in experiment.stages():
        pods = (f"{name.rpartition('-')[2]}: {n:<4}" for name, n in sorted(stage.signed.items()))
        print(f"{stage.replicas:<10}{' '.join(pods).rstrip()}", flush=True)
    changes, twice = len(experiment.orders.signatures), len(experiment.orders.signed_twice)
    vanished = sum(len(each.vanished) for each in experiment.processes)
    shared = len(experiment.shared)
    print(
        f"\nEach object always had at most one owner: {'no' if shared else 'yes'} "
        f"({shared} held by two members at once)\n"
        f"Each change was handled exactly once: {'no' if twice else 'yes'} "
        f"({changes} changes, {twice} repeated)\n"
        f"No Pod was told that a live object is gone: {'no' if vanished else 'yes'}"
    )
    if shared or twice or vanished:
        raise SetupError("an object did not have exactly one owner")


def _print_things_to_try(cluster: "Cluster", replica: "Replica") -> None:
    whole = cluster.kubeconfig(server=replica.url)
    shard = cluster.kubeconfig(server=f"{replica.url}/views/by-uid/shards/0-of-4")
    kubectl = shlex.quote(str(cluster.binaries / "kubectl"))
    shardwatch = f"{shlex.quote(sys.executable)} -m proxy"
    print(
        "\nStill running; Ctrl-C stops it all. In another terminal:\n\n"
        f"  export KUBECONFIG={whole}\n"
        f"  {kubectl} get pods\n"
        f"  {kubectl} get pods --watch --kubeconfig {shard}\n"
        f"  {kubectl} get --raw '/api/v1/pods?shard=1-of-50'\n"
        f"  {shardwatch} owner configmap order -n shop-7\n"
        f"  {shardwatch} status {replica.metrics_url}",
        flush=True,
    )
