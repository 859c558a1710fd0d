"""Run the scenarios on a sandbox of their own, and write the results."""

import argparse
import gc
import resource
import signal
import sys
import tempfile
from pathlib import Path

import uvloop
from rich.console import Console

from bench.clients import DroppedByApiServer
from bench.rig import Rig
from bench.scenarios import fan_out, replayed, requests, shards
from bench.table import Round, Scenario, write_results
from proxy.kube.status import SetupError
from proxy.sandbox.api import Api
from proxy.sandbox.cluster import Cluster

_ATTEMPTS = 4

SCENARIOS = {
    each.name: each
    for each in (
        *(fan_out.LABELS, fan_out.UNFILTERED, fan_out.BY_NODE),
        *(shards.SYNC, shards.EVENTS, shards.STAMPEDE, shards.CONTROLLER_MANAGER),
        *(requests.LISTS, requests.GETS),
        *(replayed.INGEST, replayed.LARGE, replayed.SATURATION),
    )
}


async def measure_one(rig: Rig, scenario: Scenario, progress: Console) -> Round:
    for _ in range(_ATTEMPTS):
        gc.collect()
        try:
            return await scenario.measure(rig)
        except DroppedByApiServer:
            progress.log(f"The API server dropped a watcher of its own; repeating {scenario.name}")
    raise SetupError(f"this machine is too busy for the API server's side of {scenario.name}")


async def measure(rig: Rig, scenarios: list[Scenario], count: int) -> dict[str, list[Round]]:
    progress = Console(stderr=True, markup=False, highlight=False, log_path=False)
    progress.log(f"Creating {rig.pods:,} Pods")
    await rig.populate()
    rounds: dict[str, list[Round]] = {each.name: [] for each in scenarios}
    for rig.round in range(count):
        for number, scenario in enumerate(scenarios, start=1):
            figures = await measure_one(rig, scenario, progress)
            rounds[scenario.name].append(figures)
            shown = "; ".join(f"{name} {value:.4g}" for name, value in figures.items())
            place = f"Round {rig.round + 1} of {count}, {number} of {len(scenarios)}"
            progress.log(f"{place}, {scenario.name}: {shown}")
    return rounds


async def run(cluster: Cluster, arguments: argparse.Namespace) -> str:
    scenarios = [SCENARIOS[name] for name in arguments.only or SCENARIOS]
    async with Api(cluster.url, cluster.ca_file, cluster.tokens["admin"]) as api:
        rig = Rig(cluster, api, short=arguments.short)
        rounds = await measure(rig, scenarios, 1 if arguments.short else arguments.rounds)
    return write_results(rounds, scenarios, rig, arguments.out)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--short", action="store_true", help="one small round, to see it work")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    parser.add_argument("--only", nargs="+", choices=SCENARIOS)
    parser.add_argument("--out", type=Path, default=Path("bench-results"))
    arguments = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding stops the servers.
    gc.disable()  # A collection here would show as the servers' latency.
    try:
        with tempfile.TemporaryDirectory() as scratch, Cluster(Path(scratch)) as cluster:
            print(uvloop.run(run(cluster, arguments)))
    except SetupError as problem:
        sys.exit(f"bench: {problem}")
    print(f"The table, its JSON and a chart are in {arguments.out}")


main()
