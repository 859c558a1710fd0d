"""Run the scenarios on a sandbox of their own, and write the results."""

import argparse
import asyncio
import gc
import resource
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import uvloop
from rich.console import Console

from bench.clients import DroppedByApiServer
from bench.rig import PODS, Rig, another_api_server
from bench.scenarios import bills, fan_out, handovers, lists, members, replayed, requests
from bench.table import Results, Scenario
from proxy.kube.status import SetupError
from proxy.sandbox.api import Api
from proxy.sandbox.cluster import Cluster

_ATTEMPTS = 2
_LONGEST_ROUND_SECONDS = 900

SCENARIOS = {
    each.name: each
    for each in (
        *(bills.CONTROLLER, bills.AGENTS, bills.SHARDS),
        *(lists.PAGES, lists.WHOLE, replayed.LARGE, requests.SMALL_READS),
        *(fan_out.LABELS, fan_out.OWN_COST, fan_out.BY_NODE, fan_out.MEMORY, replayed.SATURATION),
        *(requests.FORWARDING, members.WRITES, members.BACKLOG, handovers.HANDOVERS),
    )
}

progress = Console(stderr=True, markup=False, highlight=False, log_path=False)


async def measure_round(rig: Rig, scenario: Scenario, results: Results) -> None:
    place = f"Round {rig.round + 1} of `{scenario.name}`"
    for attempts_left in reversed(range(_ATTEMPTS)):
        gc.collect()
        started = time.monotonic()
        try:
            async with asyncio.timeout(_LONGEST_ROUND_SECONDS):
                figures = await scenario.measure(rig)
        except Exception as problem:  # The other scenarios' figures are still worth having.
            if ExceptionGroup("", [problem]).subgroup(DroppedByApiServer):
                fate = "repeated" if attempts_left else "dropped"
                rig.mishaps.append(f"{place} was {fate}: the API server closed a slow watch.")
                progress.log(rig.mishaps[-1])
                continue
            rig.mishaps.append(f"{place} failed, and was dropped: {problem!r}.")
            results.failed = True
            progress.print_exception()
            return
        else:
            results.rounds[scenario.name].append(figures)
            shown = "; ".join(f"{name} {value:.4g}" for name, value in figures.items())
            progress.log(f"{place} took {time.monotonic() - started:.0f} s: {shown}")
            return


async def run(cluster: Cluster, second_url: str, arguments: argparse.Namespace) -> Results:
    usual = [name for name, each in SCENARIOS.items() if each.in_short_run or not arguments.short]
    results = Results([SCENARIOS[name] for name in dict.fromkeys(arguments.only or usual)])
    wanted = arguments.rounds or (1 if arguments.short else None)
    credentials = cluster.ca_file, cluster.tokens["admin"]
    async with Api(cluster.url, *credentials) as api, Api(second_url, *credentials) as writer:
        rig = Rig(cluster, api, writer, pods=arguments.pods, short=arguments.short)
        progress.log(f"Creating {rig.pods:,} Pods")
        await rig.populate()
        try:
            for rig.round in range(wanted or max(each.rounds for each in results.scenarios)):
                for scenario in results.scenarios:
                    if rig.round < (wanted or scenario.rounds):
                        await measure_round(rig, scenario, results)
        finally:  # An interrupted run keeps what it has measured.
            print(results.write(rig, arguments.out))
    return results


def _at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"it must be at least {least}")
        return int(text)

    return count


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--short", action="store_true", help="one small round, to see it work")
    parser.add_argument("--rounds", type=_at_least(1), metavar="N", help="else 3, or 1 for some")
    parser.add_argument(
        "--only", nargs="+", choices=SCENARIOS, metavar="NAME", help=", ".join(SCENARIOS)
    )
    parser.add_argument("--pods", type=_at_least(1500), default=PODS, metavar="N")
    parser.add_argument("--out", type=Path, default=Path("bench-results"))
    arguments = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding stops the servers.
    gc.disable()  # A collection here would show as the servers' latency.
    try:
        with (
            tempfile.TemporaryDirectory() as scratch,
            Cluster(Path(scratch)) as cluster,
            another_api_server(cluster) as (_, second_url),
        ):
            results = uvloop.run(run(cluster, second_url, arguments))
    except SetupError as problem:
        sys.exit(f"bench: {problem}")
    print(f"The table, its JSON and a chart are in {arguments.out}")
    sys.exit("bench: a scenario failed" if results.failed else 0)


main()
